//! The RBAC objects that say what bootstrap tokens and agents may do on the hub.

use k8s_openapi::api::rbac::v1::{
    ClusterRole, ClusterRoleBinding, PolicyRule, RoleBinding, Subject,
};
use kube::api::ObjectMeta;
use towline_access::installation::tunnel_rule;
use towline_api::{
    credentials::{self, RECOVERY_NAME},
    names::{self, BOOTSTRAP_ACCOUNT, BOOTSTRAP_GROUP, HUB_NAMESPACE, OPERATOR_NAMESPACE},
    operation::{ROOT_CA_CONFIG_MAP, ROUTE_SECRET},
};
use towline_control::{
    Key,
    rbac::{self, cluster_role_ref, named, rule, subject},
};

use super::{cluster_label::labelled_metadata, holder::Holder};

/// Keeps the agent's rights on its works while the namespace, or the cluster, is being deleted.
const WORK_BINDING_FINALIZER: &str = towline_api::work::WORK_FINALIZER;

const CLUSTER_GROUP: &str = "cluster.open-cluster-management.io";
pub(crate) const BOOTSTRAP_ROLE: &str = "open-cluster-management:bootstrap";
pub(super) const RECOVERY_ROLE: &str = "towline:recovery";

/// The two ClusterRoles that every agent is bound to in its cluster's namespace.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum AgentRole {
    Registration,
    Work,
}

impl AgentRole {
    fn suffix(self) -> &'static str {
        match self {
            Self::Registration => "registration",
            Self::Work => "work",
        }
    }

    pub(crate) fn name(self) -> String {
        role_name(self.suffix())
    }

    pub(crate) fn binding_key(self, cluster: &str) -> Key {
        Key::new(cluster, &format!("{}:{}", role_name(cluster), self.suffix()))
    }
}

pub(super) fn role_name(cluster: &str) -> String {
    format!("open-cluster-management:managedcluster:{cluster}")
}

/// The place of a cluster's own ClusterRole, and of its ClusterRoleBinding.
pub(crate) fn cluster_role_key(cluster: &str) -> Key {
    Key::global(&role_name(cluster))
}

/// The roles that belong to no single cluster.
pub(crate) fn shared() -> [ClusterRole; 4] {
    let addon = "addon.open-cluster-management.io";
    let work = "work.open-cluster-management.io";
    let registration = vec![
        rule("coordination.k8s.io", "leases", &["get", "list", "watch", "update"]),
        rule(addon, "managedclusteraddons", &["get", "list", "watch"]),
        rule(addon, "managedclusteraddons/status", &["patch", "update"]),
        rule("events.k8s.io", "events", &["create"]),
        rule("towline.dev", "clusterqueries", rbac::READ),
        rule("towline.dev", "clusterqueries/status", &["patch"]),
        named(rule("", "secrets", &["get"]), &[RECOVERY_NAME, ROUTE_SECRET]),
        named(rule("", "configmaps", rbac::READ), &[ROOT_CA_CONFIG_MAP]),
    ];
    let delivery = vec![
        rule("", "events", &["create", "patch", "update"]),
        rule("events.k8s.io", "events", &["create", "patch", "update"]),
        rule(work, "manifestworks", &["get", "list", "watch", "update", "patch"]),
        rule(work, "manifestworks/status", &["patch", "update"]),
    ];
    let bootstrap = vec![
        named(rule("", "configmaps", &["get"]), &["cluster-info", "kube-root-ca.crt"]),
        certificate_requests(),
        rule(CLUSTER_GROUP, "managedclusters", &["get", "create", "list", "watch"]),
        rule(CLUSTER_GROUP, "managedclustersets/join", &["create"]),
    ];
    let agent_role = |agent_role: AgentRole, rules| {
        role(labelled_metadata(&Key::global(&agent_role.name()), ""), rules)
    };
    [
        agent_role(AgentRole::Registration, registration),
        agent_role(AgentRole::Work, delivery),
        role(Key::global(BOOTSTRAP_ROLE).metadata(), bootstrap),
        role(Key::global(RECOVERY_ROLE).metadata(), vec![certificate_requests()]),
    ]
}

pub(crate) fn bootstrap_bindings() -> [ClusterRoleBinding; 2] {
    let bind = |suffix: &str, subject| {
        rbac::cluster_binding(&format!("{BOOTSTRAP_ROLE}:{suffix}"), BOOTSTRAP_ROLE, subject)
    };
    [
        bind("agent-registration", rbac::account(&Key::new(OPERATOR_NAMESPACE, BOOTSTRAP_ACCOUNT))),
        bind("managedcluster", subject("Group", BOOTSTRAP_GROUP)),
    ]
}

pub(super) fn accepted_cluster_role(cluster: &str, offers_access: bool) -> ClusterRole {
    let own = |resource, verbs| named(rule(CLUSTER_GROUP, resource, verbs), &[cluster]);
    let mut rules = vec![
        certificate_requests(),
        rule(
            "register.open-cluster-management.io",
            "managedclusters/clientcertificates",
            &["renew"],
        ),
        own("managedclusters", &["get", "list", "update", "watch"]),
        own("managedclusters/status", &["patch", "update"]),
    ];
    if offers_access {
        rules.push(named(tunnel_rule(), &[cluster]));
    }
    role(labelled_metadata(&cluster_role_key(cluster), cluster), rules)
}

/// A denied cluster may only read its ManagedCluster, which tells it that it is denied.
pub(super) fn denied_cluster_role(cluster: &str) -> ClusterRole {
    role(labelled_metadata(&cluster_role_key(cluster), cluster), vec![read_own_cluster(cluster)])
}

pub(super) fn cluster_role_binding(cluster: &str, holder: &Holder) -> ClusterRoleBinding {
    ClusterRoleBinding {
        metadata: labelled_metadata(&cluster_role_key(cluster), cluster),
        role_ref: cluster_role_ref(&role_name(cluster)),
        subjects: Some(subjects(cluster, holder)),
    }
}

pub(super) fn rejoin_key(cluster: &str) -> Key {
    Key::global(&format!("{}:rejoin", role_name(cluster)))
}

/// Lets a retired agent ask for a new certificate, as a bootstrap token could.
pub(super) fn rejoin_role(cluster: &str) -> ClusterRole {
    let rules = vec![certificate_requests(), read_own_cluster(cluster)];
    role(labelled_metadata(&rejoin_key(cluster), cluster), rules)
}

pub(super) fn rejoin_binding(cluster: &str, user: &str) -> ClusterRoleBinding {
    let key = rejoin_key(cluster);
    ClusterRoleBinding {
        metadata: labelled_metadata(&key, cluster),
        role_ref: cluster_role_ref(&key.name),
        subjects: Some([subject("User", user)].into_iter().chain(token_account(user)).collect()),
    }
}

pub(super) fn role_binding(cluster: &str, role: AgentRole, holder: &Holder) -> RoleBinding {
    let mut metadata = labelled_metadata(&role.binding_key(cluster), cluster);
    if role == AgentRole::Work {
        metadata.finalizers = Some(vec![WORK_BINDING_FINALIZER.into()]);
    }
    RoleBinding {
        metadata,
        role_ref: cluster_role_ref(&role.name()),
        subjects: Some(subjects(cluster, holder)),
    }
}

/// Certificates cannot be revoked, and every one issued for a name is in its group. So once a
/// name has changed hands, rights go to its present agent alone.
pub(crate) fn subjects(cluster: &str, holder: &Holder) -> Vec<Subject> {
    let mut subjects = match holder.sole_user() {
        Some("") => Vec::new(),
        Some(user) => vec![subject("User", user)],
        None => [names::cluster_group(cluster), format!("open-cluster-management:{cluster}")]
            .map(|group| subject("Group", &group))
            .into(),
    };
    subjects.extend(token_account(&holder.user).filter(|_| holder.has_token));
    subjects
}

/// The account of an agent that has a token.
pub(super) fn token_account(user: &str) -> Option<Subject> {
    Some(rbac::account(&Key::new(HUB_NAMESPACE, &credentials::agent_account(user)?)))
}

fn read_own_cluster(cluster: &str) -> PolicyRule {
    named(rule(CLUSTER_GROUP, "managedclusters", rbac::READ), &[cluster])
}

fn role(metadata: ObjectMeta, rules: Vec<PolicyRule>) -> ClusterRole {
    ClusterRole { metadata, rules: Some(rules), aggregation_rule: None }
}

fn certificate_requests() -> PolicyRule {
    rule("certificates.k8s.io", "certificatesigningrequests", &["create", "get", "list", "watch"])
}
