//! The operator's own objects, which `init` and `join` install. The Helm chart makes the same.

use k8s_openapi::api::rbac::v1::PolicyRule;
use towline_api::{
    names::OPERATOR_NAMESPACE,
    operator::{NodePlacement, ResourceRequirement},
};
use towline_control::{
    Key, Manifest,
    rbac::{self, READ, READ_WRITE, rule},
};

use crate::pod::{self, Program};
pub use crate::pod::{Setting, assigns_users};

/// The name of the Deployment, its account, its role and its lease.
pub const NAME: &str = towline_api::operator::OPERATOR_NAME;
pub const MANAGED_BY: &str = "app.kubernetes.io/managed-by";

pub fn key() -> Key {
    Key::new(OPERATOR_NAMESPACE, NAME)
}

/// The Deployment is last.
pub fn manifests(setting: &Setting) -> Vec<Manifest> {
    let program = Program {
        key: key(),
        selector: [("app.kubernetes.io/name".into(), NAME.into())].into(),
        args: vec!["operator".into(), format!("--image={}", setting.image)],
        account: NAME,
        setting,
    };
    let pod = program.pod(&NodePlacement::default(), &ResourceRequirement::default());
    let mut all = vec![pod::account(&key())];
    all.extend(rbac::grant(&Key::global(NAME), rules(), rbac::account(&key())));
    all.push(Manifest::of(&program.deployment(1, pod)));
    pod::add_label(&mut all, MANAGED_BY, "towline");
    all
}

/// It makes the roles of hubs and agents, so it may grant what it does not hold.
fn rules() -> Vec<PolicyRule> {
    let operator = "operator.open-cluster-management.io";
    let admission = "admissionregistration.k8s.io";
    vec![
        rule("", "namespaces serviceaccounts secrets configmaps services", READ_WRITE),
        rule("", "serviceaccounts/token", &["create"]),
        rule("", "nodes pods", READ),
        rule("", "events", &["list"]),
        // These are used only in dry runs, to learn whether a control plane's priority class and claims are allowed.
        rule("", "pods persistentvolumeclaims", &["create"]),
        rule("events.k8s.io", "events", &["create"]),
        rule("apps", "deployments statefulsets", READ_WRITE),
        rule("policy", "poddisruptionbudgets", READ_WRITE),
        rule("storage.k8s.io", "storageclasses", &["list"]),
        rule("coordination.k8s.io", "leases", READ_WRITE),
        rule(rbac::GROUP, "clusterroles clusterrolebindings roles rolebindings", READ_WRITE),
        rule(rbac::GROUP, "clusterroles roles", &["escalate", "bind"]),
        rule("apiextensions.k8s.io", "customresourcedefinitions", &["get", "create", "patch"]),
        rule(
            admission,
            "validatingadmissionpolicies validatingadmissionpolicybindings",
            READ_WRITE,
        ),
        rule(admission, "validatingwebhookconfigurations", &["get"]),
        rule("apiregistration.k8s.io", "apiservices", READ_WRITE),
        rule(operator, "clustermanagers klusterlets", &["get", "list", "watch", "patch"]),
        rule(operator, "clustermanagers/status klusterlets/status", &["patch"]),
        rule("operator.karmada.io", "karmadas", &["get", "list", "watch", "patch"]),
        rule("operator.karmada.io", "karmadas/status", &["patch"]),
        rule("cluster.open-cluster-management.io", "managedclusters", &["list"]),
        rule(
            "work.open-cluster-management.io",
            "appliedmanifestworks",
            &["list", "patch", "delete"],
        ),
    ]
}
