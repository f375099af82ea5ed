//! Checks a ClusterManager, and builds its objects.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{PodSpec, Secret};
use kube::ResourceExt;
use towline_access::installation::{hub_rules, service_key};
use towline_api::{
    access::{self, ACCESS_ANNOTATION},
    cluster_manager::{
        AGENT_LABEL_KEYS_ANNOTATION, ClusterManager, ClusterManagerSpec, HOLD_ANNOTATION, HubMode,
        PROPAGATION_ANNOTATION, WorkDriver,
    },
    cluster_profile, names,
    operator::AuthType,
};
use towline_control::{Key, Manifest, json, rbac};
use towline_hub::{Controllers, NAMESPACE, installation};

use super::certificate::{AccessCertificate, serving_key};
use crate::{
    access_listener,
    feature_gates::{FeatureGates, KnownGates},
    pod::{self, Program, Setting},
};

const CREATED_BY_LABEL: &str = "open-cluster-management.io/created-by-clustermanager";
pub(crate) const HUB_POD_LABEL: [&str; 2] = ["app", "clustermanager-hub"];
const CERTIFICATE_MOUNT: &str = "/access";
const PEERS_SERVICE: &str = "towline-access-peers";
const ADDON_GATE: &str = "AddonManagement";

const REGISTRATION_GATES: KnownGates = KnownGates {
    field: "registrationConfiguration",
    switchable: &["ManagedClusterAutoApproval", cluster_profile::GATE],
    always_on: &["DefaultClusterSet", "ResourceCleanup"],
    never_on: &["V1beta1CSRAPICompatibility", "ClusterImporter", "NetworkPolicies"],
};
const WORK_GATES: KnownGates = KnownGates {
    field: "workConfiguration",
    switchable: &["NilExecutorValidating"],
    always_on: &["CleanUpCompletedManifestWork", "ManifestWorkReplicaSet"],
    never_on: &["CloudEventsDrivers"],
};
const PLACEMENT_GATES: KnownGates = KnownGates {
    field: "placementConfiguration",
    switchable: &[],
    always_on: &[],
    never_on: &["SIGPlacementDecision", "PlacementDebugServer"],
};
const ADDON_GATES: KnownGates = KnownGates {
    field: "addOnManagerConfiguration",
    switchable: &[ADDON_GATE],
    always_on: &[],
    never_on: &[],
};

pub(crate) struct Plan<'a> {
    name: String,
    spec: &'a ClusterManagerSpec,
    hold_percent: Option<u8>,
    pub(super) offers_access: bool,
    pub(super) gates: FeatureGates,
    pub(crate) hub: towline_hub::Options,
    /// The fields that are set and do nothing.
    pub(crate) ignored: Vec<String>,
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum InvalidClusterManager {
    #[error("a cluster has one hub, and ClusterManager {oldest} is this one's")]
    NotTheOldest { oldest: Key },
    #[error("deployOption.mode Hosted is not supported")]
    Hosted,
    #[error("its name must be at most 63 lower-case letters, digits and inner hyphens")]
    Name,
    #[error("{0:?} in the annotation {AGENT_LABEL_KEYS_ANNOTATION} is not a label key")]
    LabelKey(String),
    #[error("the user to approve {0:?} holds a comma; list each user on its own")]
    UserWithComma(String),
    #[error("the annotation {PROPAGATION_ANNOTATION} must be true or false")]
    Propagation,
    #[error("the annotation {ACCESS_ANNOTATION} must be true or false")]
    Access,
    #[error("{0}")]
    Controllers(String),
    #[error("the annotation {HOLD_ANNOTATION}: {0}")]
    HoldPercent(String),
}

pub fn deployment_key(manager: &str) -> Key {
    Key::new(NAMESPACE, &format!("{manager}-hub"))
}

impl<'a> Plan<'a> {
    /// `all` are the cluster's ClusterManagers, of which only the oldest gets a hub.
    pub(crate) fn new<'b>(
        manager: &'a ClusterManager,
        all: impl IntoIterator<Item = &'b ClusterManager>,
    ) -> Result<Self, InvalidClusterManager> {
        let name = manager.name_any();
        let spec = &manager.spec;
        let oldest =
            all.into_iter().min_by_key(|other| (other.creation_timestamp(), other.name_any()));
        if let Some(oldest) = oldest
            && oldest.name_any() != name
        {
            return Err(InvalidClusterManager::NotTheOldest { oldest: Key::of(oldest) });
        }
        if spec.deploy_option.mode == HubMode::Hosted {
            return Err(InvalidClusterManager::Hosted);
        }
        if !names::is_dns_label(&name) {
            return Err(InvalidClusterManager::Name);
        }
        let gates = feature_gates(spec);
        let mut ignored = ignored_fields(spec);
        ignored.extend(gates.ignored.iter().cloned());
        let hub = towline_hub::Options {
            agent_label_keys: agent_label_keys(manager)?,
            auto_approved_users: auto_approved_users(spec, &gates, &mut ignored)?,
            controllers: controllers(manager, &gates)?,
            guard_default_executor: gates.get("NilExecutorValidating") == Some(true),
            ..Default::default()
        };
        let offers_access = access::is_on(manager, false).ok_or(InvalidClusterManager::Access)?;
        Ok(Self {
            name,
            spec,
            hold_percent: hold_percent(manager)?,
            offers_access,
            gates,
            hub,
            ignored,
        })
    }

    /// The objects that this ClusterManager owns, in the order of writing. The Deployment is last.
    /// There is a `certificate` if the hub offers access.
    pub(super) fn objects(
        &self,
        setting: &Setting,
        pull_secret: Option<&Secret>,
        replicas: i32,
        certificate: Option<&AccessCertificate>,
    ) -> Vec<Manifest> {
        let mut objects = self.rbac();
        if let Some(source) = pull_secret {
            objects.push(pod::pull_secret_copy(source, NAMESPACE));
        }
        if let Some(certificate) = certificate {
            objects.extend(certificate.secrets());
            objects.push(access_listener::service(&service_key(), &selector()));
            objects.push(access_listener::peers_service(
                &Key::new(NAMESPACE, PEERS_SERVICE),
                &selector(),
            ));
        }
        objects.push(self.deployment(setting, replicas, certificate));
        pod::add_label(&mut objects, CREATED_BY_LABEL, &self.name);
        objects
    }

    /// The account of the hub's pods, with its roles and bindings.
    fn rbac(&self) -> Vec<Manifest> {
        let account = deployment_key(&self.name);
        let role = format!("open-cluster-management:{}:hub", self.name);
        let grant = |key: Key, rules| rbac::grant(&key, rules, rbac::account(&account));
        let mut objects = vec![pod::account(&account)];
        let mut rules = installation::cluster_rules(&self.hub);
        if self.offers_access {
            rules.extend(hub_rules());
        }
        objects.extend(grant(Key::global(&role), rules));
        objects.extend(grant(Key::new(NAMESPACE, &role), installation::namespace_rules()));
        objects
    }

    fn deployment(
        &self,
        setting: &Setting,
        replicas: i32,
        certificate: Option<&AccessCertificate>,
    ) -> Manifest {
        let key = deployment_key(&self.name);
        let program = Program {
            selector: selector(),
            args: self.args(),
            account: &key.name,
            key: key.clone(),
            setting,
        };
        let pod = program.pod(&self.spec.node_placement, &self.spec.resource_requirement);
        let mut pod = PodSpec { affinity: Some(pod::spread_over_nodes(&program.selector)), ..pod };
        let Some(certificate) = certificate else {
            return Manifest::of(&program.deployment(replicas, pod));
        };
        pod::mount_secret(&mut pod, "access", &serving_key().name, CERTIFICATE_MOUNT);
        access_listener::add_to_pod(
            &mut pod,
            CERTIFICATE_MOUNT,
            &format!("{PEERS_SERVICE}.{NAMESPACE}.svc"),
        );
        let mut deployment = program.deployment(replicas, pod);
        // The pods follow a renewal by themselves. A new authority cannot wait for the kubelet.
        let digest = json::digest(&certificate.serving.authority.as_str().into());
        pod::restart_on_change(&mut deployment.spec.get_or_insert_default().template, digest);
        Manifest::of(&deployment)
    }

    fn args(&self) -> Vec<String> {
        let mut args = vec!["hub".into(), "--no-install".into()];
        let controllers = &self.hub.controllers;
        let list = controller_list(controllers.propagates(), controllers.manages_addons());
        if list != "*" {
            args.push(format!("--controllers={list}"));
        }
        if controllers.publishes_profiles() {
            args.push(format!("--feature-gates={}=true", cluster_profile::GATE));
        }
        for user in &self.hub.auto_approved_users {
            args.push(format!("--auto-approved-csr-users={user}"));
        }
        if let Some(percent) = self.hold_percent {
            args.push(format!("--hold-decisions-above={percent}"));
        }
        args
    }
}

fn selector() -> BTreeMap<String, String> {
    BTreeMap::from([HUB_POD_LABEL.map(String::from).into()])
}

fn agent_label_keys(manager: &ClusterManager) -> Result<Vec<String>, InvalidClusterManager> {
    let Some(list) = manager.annotations().get(AGENT_LABEL_KEYS_ANNOTATION) else {
        return Ok(Vec::new());
    };
    let mut keys = Vec::new();
    for key in list.split(',').map(str::trim).filter(|key| !key.is_empty()) {
        if !names::is_qualified_name(key) {
            return Err(InvalidClusterManager::LabelKey(key.to_owned()));
        }
        keys.push(key.to_owned());
    }
    Ok(keys)
}

fn auto_approved_users(
    spec: &ClusterManagerSpec,
    gates: &FeatureGates,
    ignored: &mut Vec<String>,
) -> Result<Vec<String>, InvalidClusterManager> {
    let registration = &spec.registration_configuration;
    let driver = registration.registration_drivers.iter().find(|driver| {
        driver.auth_type == AuthType::Csr && !driver.csr.auto_approved_identities.is_empty()
    });
    let users = match driver {
        Some(driver) => &driver.csr.auto_approved_identities,
        None => &registration.auto_approve_users,
    };
    if !users.is_empty() && gates.get("ManagedClusterAutoApproval") != Some(true) {
        let field = "the users to approve (they need the feature gate ManagedClusterAutoApproval)";
        ignored.push(field.into());
        return Ok(Vec::new());
    }
    // The hub's flag would split such a name into two users, and approve both.
    if let Some(user) = users.iter().find(|user| user.contains([',', '\0'])) {
        return Err(InvalidClusterManager::UserWithComma(user.clone()));
    }
    Ok(users.clone())
}

fn controllers(
    manager: &ClusterManager,
    gates: &FeatureGates,
) -> Result<Controllers, InvalidClusterManager> {
    let propagates = match manager.annotations().get(PROPAGATION_ANNOTATION).map(String::as_str) {
        Some("true") => true,
        Some("false") | None => false,
        Some(_) => return Err(InvalidClusterManager::Propagation),
    };
    let list = controller_list(propagates, gates.get(ADDON_GATE) != Some(false));
    let controllers = list.parse::<Controllers>().map_err(InvalidClusterManager::Controllers)?;
    Ok(controllers.with_cluster_profiles(gates.get(cluster_profile::GATE) == Some(true)))
}

fn controller_list(propagates: bool, manages_addons: bool) -> String {
    let parts = [(true, "*"), (!propagates, ",-propagation"), (!manages_addons, ",-addon")];
    parts.into_iter().filter_map(|(is_needed, part)| is_needed.then_some(part)).collect()
}

fn hold_percent(manager: &ClusterManager) -> Result<Option<u8>, InvalidClusterManager> {
    let Some(text) = manager.annotations().get(HOLD_ANNOTATION) else { return Ok(None) };
    match towline_hub::percent(text) {
        Ok(percent) => Ok(Some(percent)),
        Err(error) => Err(InvalidClusterManager::HoldPercent(error.to_string())),
    }
}

fn feature_gates(spec: &ClusterManagerSpec) -> FeatureGates {
    let mut gates = FeatureGates::default();
    gates.add(&REGISTRATION_GATES, &spec.registration_configuration.feature_gates);
    gates.add(&WORK_GATES, &spec.work_configuration.feature_gates);
    gates.add(&PLACEMENT_GATES, &spec.placement_configuration.feature_gates);
    gates.add(&ADDON_GATES, &spec.add_on_manager_configuration.feature_gates);
    gates
}

fn ignored_fields(spec: &ClusterManagerSpec) -> Vec<String> {
    let unset = ClusterManagerSpec::default();
    let registration = &spec.registration_configuration;
    let is_named = |image: &String, default: &String| !image.is_empty() && image != default;
    let fields = [
        (
            "registrationImagePullSpec",
            is_named(&spec.registration_image_pull_spec, &unset.registration_image_pull_spec),
        ),
        ("workImagePullSpec", is_named(&spec.work_image_pull_spec, &unset.work_image_pull_spec)),
        (
            "placementImagePullSpec",
            is_named(&spec.placement_image_pull_spec, &unset.placement_image_pull_spec),
        ),
        (
            "addOnManagerImagePullSpec",
            is_named(&spec.add_on_manager_image_pull_spec, &unset.add_on_manager_image_pull_spec),
        ),
        ("deployOption.default", !spec.deploy_option.default.0.is_empty()),
        ("deployOption.hosted", !spec.deploy_option.hosted.0.is_empty()),
        ("serverConfiguration", !spec.server_configuration.0.is_empty()),
        (
            "registrationConfiguration.importerConfiguration",
            !registration.importer_configuration.0.is_empty(),
        ),
        (
            "registrationConfiguration.registrationDrivers other than csr",
            registration
                .registration_drivers
                .iter()
                .any(|driver| driver.auth_type != AuthType::Csr),
        ),
        ("workConfiguration.workDriver", spec.work_configuration.work_driver != WorkDriver::Kube),
    ];
    let set = fields.into_iter().filter(|(_, is_set)| *is_set).map(|(name, _)| name.to_owned());
    set.chain(pod::ignored_resource_field(&spec.resource_requirement)).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};
    use towline_control::json::digest;

    use super::*;

    fn manager(name: &str, annotations: Value, spec: Value) -> ClusterManager {
        let metadata = json!({"name": name, "annotations": annotations});
        serde_json::from_value(json!({"metadata": metadata, "spec": spec})).unwrap()
    }

    fn with_registration(registration: Value) -> ClusterManager {
        manager("m", json!({}), json!({"registrationConfiguration": registration}))
    }

    fn annotated(key: &str, value: &str) -> ClusterManager {
        manager("m", json!({key: value}), json!({}))
    }

    fn approval_gate() -> Value {
        json!([{"feature": "ManagedClusterAutoApproval", "mode": "Enable"}])
    }

    #[test]
    fn a_spec_becomes_flags_and_ignored_fields() {
        let gate = approval_gate();
        let drivers = json!([{"authType": "csr", "csr": {"autoApprovedIdentities": ["b"]}}]);
        let plain = "--controllers=*,-propagation";
        let cases = [
            (with_registration(json!({})), vec![plain], vec![]),
            (annotated(PROPAGATION_ANNOTATION, "true"), vec![], vec![]),
            (annotated(HOLD_ANNOTATION, "30%"), vec![plain, "--hold-decisions-above=30"], vec![]),
            (
                with_registration(json!({"autoApproveUsers": ["a"], "featureGates": gate})),
                vec![plain, "--auto-approved-csr-users=a"],
                vec![],
            ),
            (
                with_registration(
                    json!({"autoApproveUsers": ["a"], "registrationDrivers": drivers, "featureGates": gate}),
                ),
                vec![plain, "--auto-approved-csr-users=b"],
                vec![],
            ),
            (
                with_registration(json!({"autoApproveUsers": ["a"]})),
                vec![plain],
                vec![
                    "the users to approve (they need the feature gate ManagedClusterAutoApproval)",
                ],
            ),
            (
                manager("m", json!({}), json!({"workImagePullSpec": "example.com/work"})),
                vec![plain],
                vec!["workImagePullSpec"],
            ),
        ];
        for (manager, flags, ignored) in cases {
            let plan = Plan::new(&manager, [&manager]).unwrap();
            assert_eq!(plan.args()[2..], flags);
            assert_eq!(plan.ignored, ignored);
        }
    }

    #[test]
    fn a_spec_that_cannot_work_is_refused_with_its_cause() {
        let rival = manager("n", json!({}), json!({}));
        let comma = json!({"autoApproveUsers": ["a,b"], "featureGates": approval_gate()});
        let cases = [
            (manager("z", json!({}), json!({})), "ClusterManager n is this one's"),
            (manager("a.b", json!({}), json!({})), "its name must be"),
            (manager("m", json!({}), json!({"deployOption": {"mode": "Hosted"}})), "Hosted"),
            (annotated(AGENT_LABEL_KEYS_ANNOTATION, "zone, a b"), "\"a b\" in the annotation"),
            (annotated(PROPAGATION_ANNOTATION, "yes"), "must be true or false"),
            (annotated(HOLD_ANNOTATION, "101"), "from 0 to 100"),
            (with_registration(comma), "holds a comma"),
        ];
        for (manager, cause) in cases {
            let error = Plan::new(&manager, [&manager, &rival]).err().unwrap();
            assert!(error.to_string().contains(cause), "{error}");
        }
    }

    /// A change to one of these digests restarts such hubs when their operator is upgraded.
    #[test]
    fn the_deployment_does_not_change_by_accident() {
        let minimal = ClusterManager::new("cluster-manager", Default::default());
        let full = include_str!("../../testdata/cluster_manager.json");
        let full = serde_json::from_str(full).unwrap();
        let cases = [
            (minimal, false, "ce082f4dc6cb0de1f53ec6e1908f5ce5"),
            (full, true, "d43697df511c4bc741c99a5b88858d12"),
        ];
        for (manager, is_set, expected) in cases {
            let setting = Setting {
                image: "towline:1".into(),
                has_pull_secret: is_set,
                assigns_users: is_set,
            };
            let deployment = Plan::new(&manager, []).unwrap().deployment(&setting, 2, None);
            assert_eq!(digest(&deployment.body), expected, "{}", deployment.body);
        }
    }
}
