//! The objects that make a team's grant.

use k8s_openapi::api::{
    core::v1::{Namespace, ResourceQuota},
    rbac::v1::{ClusterRole, ClusterRoleBinding, Role, RoleBinding, Subject},
};
use serde_json::{Value, json};
use towline_api::{
    access::{CLUSTER_GROUP, HUB_PREFIX},
    application::{KEEP_ANNOTATION, WAVE_ANNOTATION},
    cluster::{UNAVAILABLE_TAINT, UNREACHABLE_TAINT},
    cluster_set::ManagedClusterSetBinding,
    names::service_account_user,
    placement::Placement,
    replica_set::ManifestWorkReplicaSet,
    team::{self, Grant, TEAM_LABEL},
};
use towline_application::hub_objects::SECRETS_ROLE;
use towline_control::{
    Key, Kind, Manifest,
    rbac::{self, READ, READ_WRITE, named, rule},
};

use crate::{NAMESPACE, hub_account};

/// What a team may do in its namespaces on the hub, and in the whole hub.
const MEMBER_ROLE: &str = "towline:team";
const READER_ROLE: &str = "towline:team:fleet";
const EXECUTOR_ROLE: &str = "towline:team:executor";

pub(super) fn shared_roles() -> [Manifest; 2] {
    let cluster = "cluster.open-cluster-management.io";
    let member = vec![
        rule("work.open-cluster-management.io", "manifestworkreplicasets", READ_WRITE),
        rule("towline.dev", "bundles", READ_WRITE),
        rule("towline.dev", "templaterevisions", READ),
        rule(cluster, "placements", READ_WRITE),
        rule(cluster, "placementdecisions managedclustersetbindings", READ),
        rule("policy.karmada.io", "propagationpolicies overridepolicies", READ_WRITE),
        rule("policy.karmada.io", "federatedresourcequotas", READ),
        rule("autoscaling.karmada.io", "federatedhpas cronfederatedhpas", READ_WRITE),
        rule("work.karmada.io", "resourcebindings", READ),
        rule("", "namespaces", &["get"]),
        rule("", "events", READ),
        rule("events.k8s.io", "events", READ),
        // These are the templates that it may propagate.
        rule("", "configmaps secrets services serviceaccounts persistentvolumeclaims", READ_WRITE),
        rule("apps", "deployments statefulsets daemonsets", READ_WRITE),
        rule("batch", "jobs cronjobs", READ_WRITE),
        rule("autoscaling", "horizontalpodautoscalers", READ_WRITE),
        rule("policy", "poddisruptionbudgets", READ_WRITE),
        rule("networking.k8s.io", "networkpolicies", READ_WRITE),
    ];
    // RBAC cannot narrow a list. Each cluster decides what a request through its proxy may read.
    let reader = vec![
        rule(cluster, "managedclusters managedclustersets", READ),
        rule("config.karmada.io", "resourceinterpretercustomizations", READ),
        rule(CLUSTER_GROUP, "clusters", READ),
        rule(CLUSTER_GROUP, "clusters/proxy", &["get"]),
    ];
    [(MEMBER_ROLE, member), (READER_ROLE, reader)].map(|(name, rules)| {
        Manifest::of(&ClusterRole {
            metadata: Key::global(name).metadata(),
            rules: Some(rules),
            aggregation_rule: None,
        })
    })
}

pub(super) fn namespace(team: &str, name: &str) -> Manifest {
    manifest::<Namespace>(team, &Key::global(name), json!({}))
}

/// What one of the team's namespaces on the hub holds, besides the binding of its people.
pub(super) fn contents(team: &str, grant: &Grant, namespace: &str) -> Vec<Manifest> {
    let key = |name: &str| Key::new(namespace, name);
    let account = team::executor_account(team);
    let executor = service_account_user(&account.namespace, &account.name);
    let execute = named(
        rule("work.open-cluster-management.io", "manifestworks", &["execute-as"]),
        &[&executor],
    );
    let mut objects = vec![
        // A hub with nodes would otherwise run the templates.
        manifest::<ResourceQuota>(
            team,
            &key("towline-no-pods"),
            json!({ "spec": { "hard": { "pods": "0" } } }),
        ),
        manifest::<Role>(team, &key(EXECUTOR_ROLE), json!({ "rules": [execute] })),
        binding::<RoleBinding>(
            team,
            &key("towline-hub-secrets"),
            "ClusterRole",
            SECRETS_ROLE,
            vec![rbac::account(&hub_account())],
        ),
    ];
    objects.extend(grant.cluster_sets.iter().map(|set| set_binding(team, namespace, set)));
    objects
}

pub(super) fn set_binding(team: &str, namespace: &str, set: &str) -> Manifest {
    let mut binding = manifest::<ManagedClusterSetBinding>(
        team,
        &Key::new(namespace, set),
        json!({ "spec": { "clusterSet": set } }),
    );
    // Every team's rollout shares those of the hub's own namespace.
    if namespace == NAMESPACE {
        binding.body["metadata"]["labels"] = json!({});
    }
    binding
}

pub(super) fn people_in(team: &str, grant: &Grant, namespace: &str) -> [Manifest; 2] {
    [("ClusterRole", MEMBER_ROLE), ("Role", EXECUTOR_ROLE)].map(|(kind, role)| {
        binding::<RoleBinding>(team, &Key::new(namespace, role), kind, role, groups(grant, ""))
    })
}

pub(super) fn people_in_hub(team: &str, grant: &Grant) -> Manifest {
    let key = Key::global(&format!("{READER_ROLE}:{team}"));
    binding::<ClusterRoleBinding>(team, &key, "ClusterRole", READER_ROLE, groups(grant, ""))
}

/// The Placement and the rollout that give the team its namespaces and rights on the clusters.
pub(super) fn on_clusters(team: &str, grant: &Grant) -> [Manifest; 2] {
    let key = Key::new(NAMESPACE, &format!("team-{team}"));
    let tolerations = [UNREACHABLE_TAINT, UNAVAILABLE_TAINT]
        .map(|key| json!({ "key": key, "operator": "Exists" }));
    let placement =
        json!({ "spec": { "clusterSets": grant.cluster_sets, "tolerations": tolerations } });

    let account = team::executor_account(team);
    let executor = rbac::account(&Key::new(&account.namespace, &account.name));
    let mut manifests = Vec::new();
    for name in &grant.namespaces {
        let labels = json!({ "pod-security.kubernetes.io/enforce": grant.pod_security });
        let metadata =
            json!({ "name": name, "labels": labels, "annotations": { KEEP_ANNOTATION: "true" } });
        manifests.push(json!({ "apiVersion": "v1", "kind": "Namespace", "metadata": metadata }));
        let bind = |suffix, role, subjects| {
            let key = Key::new(name, &format!("towline:team:{team}:{suffix}"));
            let mut body = binding::<RoleBinding>(team, &key, "ClusterRole", role, subjects).body;
            // The team gets no rights until its namespaces enforce their Pod Security level.
            body["metadata"]["annotations"] = json!({ WAVE_ANNOTATION: "1" });
            body
        };
        manifests.push(bind("executor", "admin", vec![executor.clone()]));
        manifests.extend(
            (!grant.groups.is_empty()).then(|| bind("people", "view", groups(grant, HUB_PREFIX))),
        );
    }
    // Without force, a namespace that has another Pod Security level keeps it, and the rollout says so.
    let namespaces = json!({ "resource": "namespaces", "name": "*" });
    let server_side = json!({ "type": "ServerSideApply", "serverSideApply": { "fieldManager": "work-agent-teams" } });
    let orphans: Vec<_> = grant
        .namespaces
        .iter()
        .map(|name| json!({ "resource": "namespaces", "name": name }))
        .collect();
    let template = json!({
        "workload": { "manifests": manifests },
        "manifestConfigs": [{ "resourceIdentifier": namespaces, "updateStrategy": server_side }],
        "deleteOption": { "propagationPolicy": "SelectivelyOrphan", "selectivelyOrphans": { "orphaningRules": orphans } },
    });
    let rollout = json!({ "spec": { "placementRefs": [{ "name": key.name }], "manifestWorkTemplate": template } });
    [
        manifest::<Placement>(team, &key, placement),
        manifest::<ManifestWorkReplicaSet>(team, &key, rollout),
    ]
}

fn groups(grant: &Grant, prefix: &str) -> Vec<Subject> {
    grant.groups.iter().map(|group| rbac::subject("Group", &format!("{prefix}{group}"))).collect()
}

fn binding<K: kube::Resource<DynamicType = ()>>(
    team: &str,
    key: &Key,
    kind: &str,
    role: &str,
    subjects: Vec<Subject>,
) -> Manifest {
    let role = json!({ "apiGroup": rbac::GROUP, "kind": kind, "name": role });
    manifest::<K>(team, key, json!({ "roleRef": role, "subjects": subjects }))
}

fn manifest<K: kube::Resource<DynamicType = ()>>(
    team: &str,
    key: &Key,
    mut body: Value,
) -> Manifest {
    body["apiVersion"] = K::api_version(&()).into();
    body["kind"] = K::kind(&()).into();
    body["metadata"] = json!(key.metadata());
    body["metadata"]["labels"] = json!({ TEAM_LABEL: team });
    Manifest { kind: Kind::of::<K>(), body }
}
