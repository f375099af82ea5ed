//! The RBAC objects that say what bootstrap tokens and agents may do on the hub.

use k8s_openapi::api::rbac::v1::{
    ClusterRole, ClusterRoleBinding, PolicyRule, RoleBinding, Subject,
};
use kube::api::ObjectMeta;
use towline_api::names::{
    self, BOOTSTRAP_ACCOUNT, BOOTSTRAP_GROUP, CLUSTER_NAME_LABEL, OPERATOR_NAMESPACE,
};
use towline_control::{
    Key,
    rbac::{self, cluster_role_ref, named, rule, subject},
};

use super::holder::Holder;

/// Keeps the agent's rights on its works while the namespace, or the cluster, is being deleted.
pub(super) const WORK_BINDING_FINALIZER: &str = towline_api::work::WORK_FINALIZER;

const CLUSTER: &str = "cluster.open-cluster-management.io";
const BOOTSTRAP_ROLE: &str = "open-cluster-management:bootstrap";

/// The two sets of rights that an agent has in its cluster's namespace.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Duty {
    Registration,
    Work,
}

impl Duty {
    fn word(self) -> &'static str {
        match self {
            Self::Registration => "registration",
            Self::Work => "work",
        }
    }

    pub(crate) fn binding_key(self, cluster: &str) -> Key {
        Key::new(cluster, &format!("{}:{}", role_name(cluster), self.word()))
    }
}

pub(crate) fn role_name(cluster: &str) -> String {
    format!("open-cluster-management:managedcluster:{cluster}")
}

pub(crate) fn duty_roles() -> [String; 2] {
    [Duty::Registration, Duty::Work].map(|duty| role_name(duty.word()))
}

pub(crate) fn shared() -> [ClusterRole; 3] {
    let (addon, work) = ("addon.open-cluster-management.io", "work.open-cluster-management.io");
    let registration = vec![
        rule("coordination.k8s.io", "leases", &["get", "list", "watch", "update"]),
        rule(addon, "managedclusteraddons", &["get", "list", "watch"]),
        rule(addon, "managedclusteraddons/status", &["patch", "update"]),
        rule("events.k8s.io", "events", &["create"]),
    ];
    let delivery = vec![
        rule("", "events", &["create", "patch", "update"]),
        rule("events.k8s.io", "events", &["create", "patch", "update"]),
        rule(work, "manifestworks", &["get", "list", "watch", "update", "patch"]),
        rule(work, "manifestworks/status", &["patch", "update"]),
    ];
    let bootstrap = vec![
        named(rule("", "configmaps", &["get"]), &["cluster-info", "kube-root-ca.crt"]),
        requests(),
        rule(CLUSTER, "managedclusters", &["get", "create", "list", "watch"]),
        rule(CLUSTER, "managedclustersets/join", &["create"]),
    ];
    [
        role(metadata(&Key::global(&role_name(Duty::Registration.word())), Some("")), registration),
        role(metadata(&Key::global(&role_name(Duty::Work.word())), Some("")), delivery),
        role(metadata(&Key::global(BOOTSTRAP_ROLE), None), bootstrap),
    ]
}

pub(crate) fn bootstrap_bindings() -> [ClusterRoleBinding; 2] {
    let account = rbac::account(&Key::new(OPERATOR_NAMESPACE, BOOTSTRAP_ACCOUNT));
    [("agent-registration", account), ("managedcluster", subject("Group", BOOTSTRAP_GROUP))].map(
        |(suffix, subject)| {
            rbac::cluster_binding(&format!("{BOOTSTRAP_ROLE}:{suffix}"), BOOTSTRAP_ROLE, subject)
        },
    )
}

/// A denied cluster may only read its ManagedCluster, which tells it so.
pub(super) fn cluster_role(cluster: &str, accepted: bool) -> ClusterRole {
    let own = |resource, verbs| named(rule(CLUSTER, resource, verbs), &[cluster]);
    let rules = match accepted {
        false => vec![own("managedclusters", &["get", "list", "watch"])],
        true => vec![
            requests(),
            rule(
                "register.open-cluster-management.io",
                "managedclusters/clientcertificates",
                &["renew"],
            ),
            own("managedclusters", &["get", "list", "update", "watch"]),
            own("managedclusters/status", &["patch", "update"]),
        ],
    };
    role(metadata(&Key::global(&role_name(cluster)), Some(cluster)), rules)
}

pub(super) fn cluster_binding(cluster: &str, holder: &Holder) -> ClusterRoleBinding {
    ClusterRoleBinding {
        metadata: metadata(&Key::global(&role_name(cluster)), Some(cluster)),
        role_ref: cluster_role_ref(&role_name(cluster)),
        subjects: Some(subjects(cluster, holder)),
    }
}

pub(super) fn rejoin_key(cluster: &str) -> Key {
    Key::global(&format!("{}:rejoin", role_name(cluster)))
}

/// Lets a retired agent ask for a new certificate, as a bootstrap token could.
pub(super) fn rejoin(cluster: &str, user: &str) -> (ClusterRole, ClusterRoleBinding) {
    let key = rejoin_key(cluster);
    let own = named(rule(CLUSTER, "managedclusters", rbac::READ), &[cluster]);
    let binding = ClusterRoleBinding {
        metadata: metadata(&key, Some(cluster)),
        role_ref: cluster_role_ref(&key.name),
        subjects: Some(vec![subject("User", user)]),
    };
    (role(metadata(&key, Some(cluster)), vec![requests(), own]), binding)
}

pub(super) fn duty_binding(cluster: &str, duty: Duty, holder: &Holder) -> RoleBinding {
    let finalizers = (duty == Duty::Work).then(|| vec![WORK_BINDING_FINALIZER.into()]);
    RoleBinding {
        metadata: ObjectMeta { finalizers, ..metadata(&duty.binding_key(cluster), Some(cluster)) },
        role_ref: cluster_role_ref(&role_name(duty.word())),
        subjects: Some(subjects(cluster, holder)),
    }
}

/// Certificates cannot be revoked, and every one issued for a name is in its group. So once a
/// name has changed hands, rights go to its present agent alone.
fn subjects(cluster: &str, holder: &Holder) -> Vec<Subject> {
    match holder.sole_user() {
        Some("") => Vec::new(),
        Some(user) => vec![subject("User", user)],
        None => [names::cluster_group(cluster), format!("open-cluster-management:{cluster}")]
            .map(|group| subject("Group", &group))
            .into(),
    }
}

pub(super) fn metadata(key: &Key, cluster: Option<&str>) -> ObjectMeta {
    ObjectMeta {
        labels: cluster.map(|cluster| [(CLUSTER_NAME_LABEL.into(), cluster.into())].into()),
        ..key.metadata()
    }
}

fn role(metadata: ObjectMeta, rules: Vec<PolicyRule>) -> ClusterRole {
    ClusterRole { metadata, rules: Some(rules), aggregation_rule: None }
}

fn requests() -> PolicyRule {
    rule("certificates.k8s.io", "certificatesigningrequests", &["create", "get", "list", "watch"])
}
