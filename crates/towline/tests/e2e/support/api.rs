//! Objects on a server, by kind and `namespace/name`.

use std::collections::BTreeMap;

use kube::Client;
use serde_json::{Value, json};
use towline_connect::{Access, RequestError};
use towline_control::{Key, Objects, Scope, json};

use super::{retry_on_conflict, until};

/// An `apiVersion`, a kind and its plural.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Kind(pub(crate) &'static str, pub(crate) &'static str, pub(crate) &'static str);

const CLUSTER_GROUP: &str = "cluster.open-cluster-management.io/v1beta2";
const RBAC: &str = "rbac.authorization.k8s.io/v1";
pub(crate) const ACCOUNT: Kind = Kind("v1", "ServiceAccount", "serviceaccounts");
pub(crate) const ADDON: Kind =
    Kind("addon.open-cluster-management.io/v1beta1", "ManagedClusterAddOn", "managedclusteraddons");
const ADDON_ALPHA_GROUP: &str = "addon.open-cluster-management.io/v1alpha1";
pub(crate) const ADDON_ALPHA: Kind = Kind(ADDON_ALPHA_GROUP, ADDON.1, ADDON.2);
pub(crate) const DEFINITION: Kind =
    Kind(ADDON.0, "ClusterManagementAddOn", "clustermanagementaddons");
pub(crate) const DEFINITION_ALPHA: Kind = Kind(ADDON_ALPHA_GROUP, DEFINITION.1, DEFINITION.2);
pub(crate) const ADDON_TEMPLATE: Kind = Kind(ADDON_ALPHA_GROUP, "AddOnTemplate", "addontemplates");
pub(crate) const ADDON_CONFIG: Kind =
    Kind(ADDON_ALPHA_GROUP, "AddOnDeploymentConfig", "addondeploymentconfigs");
pub(crate) const BUNDLE: Kind = Kind("towline.dev/v1", "Bundle", "bundles");
pub(crate) const CLAIM: Kind =
    Kind("cluster.open-cluster-management.io/v1alpha1", "ClusterClaim", "clusterclaims");
pub(crate) const CLUSTER: Kind =
    Kind("cluster.open-cluster-management.io/v1", "ManagedCluster", "managedclusters");
pub(crate) const CLUSTER_BINDING: Kind = Kind(RBAC, "ClusterRoleBinding", "clusterrolebindings");
pub(crate) const CLUSTER_ROLE: Kind = Kind(RBAC, "ClusterRole", "clusterroles");
pub(crate) const CONFIG_MAP: Kind = Kind("v1", "ConfigMap", "configmaps");
pub(crate) const CRD: Kind =
    Kind("apiextensions.k8s.io/v1", "CustomResourceDefinition", "customresourcedefinitions");
pub(crate) const CSR: Kind =
    Kind("certificates.k8s.io/v1", "CertificateSigningRequest", "certificatesigningrequests");
pub(crate) const CUSTOMIZATION: Kind = Kind(
    "config.karmada.io/v1alpha1",
    "ResourceInterpreterCustomization",
    "resourceinterpretercustomizations",
);
pub(crate) const DEPLOYMENT: Kind = Kind("apps/v1", "Deployment", "deployments");
pub(crate) const KLUSTERLET: Kind =
    Kind("operator.open-cluster-management.io/v1", "Klusterlet", "klusterlets");
pub(crate) const MANAGER: Kind =
    Kind("operator.open-cluster-management.io/v1", "ClusterManager", "clustermanagers");
pub(crate) const LEASE: Kind = Kind("coordination.k8s.io/v1", "Lease", "leases");
pub(crate) const NAMESPACE: Kind = Kind("v1", "Namespace", "namespaces");
pub(crate) const OPERATION: Kind = Kind(BUNDLE.0, "FleetOperation", "fleetoperations");
pub(crate) const POLICY: Kind =
    Kind("policy.karmada.io/v1alpha1", "PropagationPolicy", "propagationpolicies");
pub(crate) const HUB_WIDE_POLICY: Kind =
    Kind(POLICY.0, "ClusterPropagationPolicy", "clusterpropagationpolicies");
pub(crate) const OVERRIDE: Kind = Kind(POLICY.0, "OverridePolicy", "overridepolicies");
pub(crate) const BINDING: Kind =
    Kind("work.karmada.io/v1alpha2", "ResourceBinding", "resourcebindings");
pub(crate) const PAGE: Kind = Kind(PLACEMENT.0, "PlacementDecision", "placementdecisions");
pub(crate) const PLACEMENT: Kind =
    Kind("cluster.open-cluster-management.io/v1beta1", "Placement", "placements");
pub(crate) const REPLICA_SET: Kind = Kind(
    "work.open-cluster-management.io/v1alpha1",
    "ManifestWorkReplicaSet",
    "manifestworkreplicasets",
);
pub(crate) const SCORE: Kind = Kind(CLAIM.0, "AddOnPlacementScore", "addonplacementscores");
pub(crate) const POD: Kind = Kind("v1", "Pod", "pods");
pub(crate) const RECORD: Kind =
    Kind("work.open-cluster-management.io/v1", "AppliedManifestWork", "appliedmanifestworks");
pub(crate) const ROLE: Kind = Kind(RBAC, "Role", "roles");
pub(crate) const ROLE_BINDING: Kind = Kind(RBAC, "RoleBinding", "rolebindings");
pub(crate) const SECRET: Kind = Kind("v1", "Secret", "secrets");
pub(crate) const SERVICE: Kind = Kind("v1", "Service", "services");
pub(crate) const SET: Kind = Kind(CLUSTER_GROUP, "ManagedClusterSet", "managedclustersets");
pub(crate) const SET_BINDING: Kind =
    Kind(CLUSTER_GROUP, "ManagedClusterSetBinding", "managedclustersetbindings");
pub(crate) const WORK: Kind =
    Kind("work.open-cluster-management.io/v1", "ManifestWork", "manifestworks");

impl Kind {
    /// An object of this kind, with the top-level fields in `rest`.
    pub(crate) fn object(self, path: &str, mut rest: Value) -> Value {
        let Key { namespace, name } = key(path);
        let metadata = json::map_at(&mut rest, &["metadata"]);
        metadata.insert("name".into(), name.into());
        metadata.extend((!namespace.is_empty()).then(|| ("namespace".into(), namespace.into())));
        (rest["apiVersion"], rest["kind"]) = (self.0.into(), self.1.into());
        rest
    }

    pub(crate) fn group(self) -> &'static str {
        self.0.split_once('/').map_or("", |(group, _)| group)
    }
}

pub(crate) fn key(path: &str) -> Key {
    path.split_once('/').map_or(Key::global(path), |(namespace, name)| Key::new(namespace, name))
}

#[derive(Clone)]
pub(crate) struct Api(pub(crate) Client);

impl Api {
    pub(crate) fn new(access: &Access) -> Self {
        Self(access.link().client())
    }

    pub(crate) fn objects(&self, kind: Kind) -> Objects {
        Objects::new(&self.0, kind.group(), kind.0.rsplit('/').next().unwrap(), kind.2)
    }

    /// Null if it, or its kind, is absent.
    pub(crate) async fn get(&self, kind: Kind, path: &str) -> Value {
        match self.objects(kind).get(&key(path)).await {
            Err(error) if error.is_not_found() => Value::Null,
            found => found.unwrap().unwrap_or_default(),
        }
    }

    pub(crate) async fn list(&self, kind: Kind, scope: Scope) -> Vec<Value> {
        self.objects(kind).list_as(&scope).await.unwrap()
    }

    pub(crate) async fn try_create(
        &self,
        kind: Kind,
        path: &str,
        rest: Value,
    ) -> Result<Value, RequestError> {
        self.objects(kind).create(&kind.object(path, rest)).await
    }

    pub(crate) async fn create(&self, kind: Kind, path: &str, rest: Value) -> Value {
        self.try_create(kind, path, rest).await.unwrap()
    }

    pub(crate) async fn patch(&self, kind: Kind, path: &str, patch: Value) -> Value {
        self.objects(kind).merge(&key(path), &patch).await.unwrap()
    }

    /// Reads an object, edits it and replaces it, while its controllers may write it too.
    pub(crate) async fn try_update(
        &self,
        kind: Kind,
        path: &str,
        edit: impl Fn(&mut Value),
    ) -> Result<Value, RequestError> {
        retry_on_conflict(async || {
            let mut object = self.get(kind, path).await;
            edit(&mut object);
            self.objects(kind).replace(&object).await
        })
        .await
    }

    pub(crate) async fn patch_status(&self, kind: Kind, path: &str, status: Value) -> Value {
        self.objects(kind)
            .merge_subresource(&key(path), "status", &json!({"status": status}))
            .await
            .unwrap()
    }

    pub(crate) async fn delete(&self, kind: Kind, path: &str) {
        self.objects(kind).delete(&key(path), Value::Null).await.unwrap();
    }

    pub(crate) async fn until(
        &self,
        kind: Kind,
        path: &str,
        holds: impl Fn(&Value) -> bool,
    ) -> Value {
        until(&format!("{} {path}", kind.1), async || self.get(kind, path).await, holds).await
    }

    pub(crate) async fn until_present(&self, kind: Kind, path: &str) -> Value {
        self.until(kind, path, |object| !object.is_null()).await
    }

    pub(crate) async fn until_gone(&self, kind: Kind, path: &str) {
        self.until(kind, path, Value::is_null).await;
    }

    /// Waits for a condition's status, at the object's generation if it states one, and returns it.
    pub(crate) async fn until_condition(
        &self,
        kind: Kind,
        path: &str,
        type_: &str,
        status: &str,
    ) -> Value {
        let holds = |object: &Value| {
            let found = condition(&object["status"], type_);
            found["status"] == status
                && [&Value::Null, &object["metadata"]["generation"]]
                    .contains(&&found["observedGeneration"])
        };
        condition(&self.until(kind, path, holds).await["status"], type_).clone()
    }

    /// A ClusterRole called `name`, bound to `subject`.
    pub(crate) async fn grant(&self, name: &str, subject: Value, rules: Value) {
        self.create(CLUSTER_ROLE, name, json!({"rules": rules})).await;
        self.create(
            CLUSTER_BINDING,
            name,
            json!({"roleRef": {"kind": "ClusterRole", "name": name}, "subjects": [subject]}),
        )
        .await;
    }

    /// As an add-on's own manager would, without overwriting the hub's conditions.
    pub(crate) async fn add_addon_condition(&self, path: &str, condition: Value) {
        let add = async || {
            let mut addon = self.get(ADDON, path).await;
            let mut conditions = json::items(&addon["status"]["conditions"]).to_vec();
            conditions.push(condition.clone());
            let metadata = json!({"resourceVersion": addon["metadata"]["resourceVersion"].take()});
            let patch = json!({"metadata": metadata, "status": {"conditions": conditions}});
            self.objects(ADDON).merge_subresource(&key(path), "status", &patch).await
        };
        until(text(&condition["type"]), add, Result::is_ok).await.unwrap();
    }

    pub(crate) async fn server_metrics(&self) -> String {
        self.0.request_text(http::Request::get("/metrics").body(Vec::new()).unwrap()).await.unwrap()
    }

    /// How many watches the server has open, by plural.
    pub(crate) async fn open_watches(&self) -> BTreeMap<String, u32> {
        let metrics = self.server_metrics().await;
        let mut counts = BTreeMap::new();
        for line in metrics.lines().filter(|it| it.starts_with("apiserver_longrunning_requests{")) {
            let plural = line.split_once(",resource=\"").unwrap().1.split('"').next().unwrap();
            let count: u32 = line.rsplit(' ').next().unwrap().parse().unwrap();
            *counts.entry(plural.to_owned()).or_default() += count;
        }
        counts
    }

    /// Creates a service account, and returns a token of it.
    pub(crate) async fn account(&self, path: &str) -> String {
        self.create(ACCOUNT, path, json!({})).await;
        self.token(path).await
    }

    pub(crate) async fn token(&self, path: &str) -> String {
        let issued = self
            .objects(ACCOUNT)
            .post_subresource(&key(path), "token", &json!({"spec": {"expirationSeconds": 36000}}))
            .await;
        text(&issued.unwrap()["status"]["token"]).to_owned()
    }

    pub(crate) async fn approve(&self, request: &Value) {
        let approved = json!({"status": {"conditions": [{"type": "Approved", "status": "True"}]}});
        self.objects(CSR)
            .merge_subresource(&Key::of_json(request), "approval", &approved)
            .await
            .unwrap();
    }

    pub(crate) async fn whoami(&self) -> Result<String, RequestError> {
        let review = Objects::new(&self.0, "authentication.k8s.io", "v1", "selfsubjectreviews")
            .create(&json!({}))
            .await?;
        Ok(text(&review["status"]["userInfo"]["username"]).to_owned())
    }
}

/// Null if `holder` (a status, or a manifest's) lacks it.
pub(crate) fn condition<'a>(holder: &'a Value, type_: &str) -> &'a Value {
    json::items(&holder["conditions"])
        .iter()
        .find(|condition| condition["type"] == type_)
        .unwrap_or(&Value::Null)
}

pub(crate) fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub(crate) fn uid(object: &Value) -> &str {
    object["metadata"]["uid"].as_str().unwrap()
}

pub(crate) fn rule(groups: &[&str], resources: &[&str], verbs: &[&str]) -> Value {
    json!({"apiGroups": groups, "resources": resources, "verbs": verbs})
}

pub(crate) fn account_subject(path: &str) -> Value {
    json!({"kind": "ServiceAccount", "namespace": key(path).namespace, "name": key(path).name})
}

#[track_caller]
pub(crate) fn assert_says(text: impl AsRef<str>, part: &str) {
    assert!(text.as_ref().contains(part), "{part:?} is not in: {}", text.as_ref());
}
