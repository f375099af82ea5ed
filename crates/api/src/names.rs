//! Names that hub and agent must agree on, and the rules that Kubernetes sets for names.

pub const MAX_LABEL_CHARS: usize = 63;

pub const CLUSTER_NAME_LABEL: &str = "open-cluster-management.io/cluster-name";
pub const ADDON_NAME_LABEL: &str = "open-cluster-management.io/addon-name";
/// The part of a ManagedCluster's annotations that its agent may set.
pub const AGENT_PREFIX: &str = "agent.open-cluster-management.io/";
pub const CLUSTER_LEASE: &str = "managed-cluster-lease";
pub const CLIENT_SIGNER: &str = "kubernetes.io/kube-apiserver-client";
/// The group that every agent is in.
pub const ALL_CLUSTERS_GROUP: &str = "system:open-cluster-management:managed-clusters";
/// Bootstrap tokens in this group may ask to join.
pub const BOOTSTRAP_GROUP: &str = "system:bootstrappers:managedcluster";

/// Holds the operator, and on a hub the bootstrap account.
pub const OPERATOR_NAMESPACE: &str = "open-cluster-management";
/// Its tokens may ask to join.
pub const BOOTSTRAP_ACCOUNT: &str = "agent-registration-bootstrap";
/// Holds the hub's own records.
pub const HUB_NAMESPACE: &str = "open-cluster-management-hub";
pub const AGENT_NAMESPACE: &str = "open-cluster-management-agent";
pub const ADDON_NAMESPACE: &str = "open-cluster-management-agent-addon";
pub const BOOTSTRAP_SECRET: &str = "bootstrap-hub-kubeconfig";
pub const IDENTITY_SECRET: &str = "hub-kubeconfig-secret";
/// The key of the agent's name in its identity Secret, and in its notes while it waits to be accepted.
pub const AGENT_NAME_KEY: &str = "agent-name";

/// On a CSR: the UID of the asking cluster's `kube-system` namespace.
pub const CLUSTER_UID_ANNOTATION: &str = "towline.dev/cluster-uid";
/// On a ManagedCluster whose name another cluster has taken over: the only user that may act for
/// it, or "" while nobody may.
pub const HOLDER_ANNOTATION: &str = "towline.dev/agent";
/// On a ManagedCluster that its agent has created again: the user that it has a certificate for.
pub const RETURNING_ANNOTATION: &str = "towline.dev/returning-agent";
/// On a ManagedCluster that is removed on purpose: how, as a comma-separated list of options.
pub const REMOVAL_ANNOTATION: &str = "towline.dev/removal";

/// Names that would give a cluster someone else's namespace, group or role.
pub const RESERVED_NAMES: [&str; 7] = [
    "default",
    "kube-system",
    "kube-public",
    "kube-node-lease",
    "managed-clusters",
    "registration",
    "work",
];
pub const RESERVED_PREFIX: &str = "open-cluster-management";

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum ClusterNameError {
    #[error("a cluster's name must be at most 63 lower-case letters, digits and inner hyphens")]
    Malformed,
    #[error("that name is reserved; choose another")]
    Reserved,
}

/// `kubectl apply` keeps a copy of the whole object in it, which may hold a Secret's data.
pub const LAST_APPLIED_ANNOTATION: &str = "kubectl.kubernetes.io/last-applied-configuration";
/// The ConfigMaps that Kubernetes, OpenShift and Istio put into every namespace.
pub const NAMESPACE_CONFIG_MAPS: [&str; 4] =
    ["kube-root-ca.crt", "openshift-service-ca.crt", "istio-ca-root-cert", "istio-ca-crl"];
/// The RoleBindings that OpenShift puts into every namespace.
pub const NAMESPACE_ROLE_BINDINGS: [&str; 3] =
    ["system:deployers", "system:image-builders", "system:image-pullers"];

/// The user as which a service account authenticates.
pub fn service_account_user(namespace: &str, name: &str) -> String {
    format!("system:serviceaccount:{namespace}:{name}")
}

/// The namespace and the name of the service account that a user is, if it is one.
pub fn service_account_of(user: &str) -> Option<(&str, &str)> {
    user.strip_prefix("system:serviceaccount:")?.split_once(':')
}

pub fn check_cluster_name(name: &str) -> Result<(), ClusterNameError> {
    if !is_dns_label(name) {
        Err(ClusterNameError::Malformed)
    } else if RESERVED_NAMES.contains(&name) || name.starts_with(RESERVED_PREFIX) {
        Err(ClusterNameError::Reserved)
    } else {
        Ok(())
    }
}

/// The Secret for the state that an agent keeps across restarts, other than its identity.
pub fn notes_secret(identity_secret: &str) -> String {
    format!("{identity_secret}-notes")
}

/// The Secrets in which an agent may keep its last works, in the order in which it fills them.
pub fn saved_works_secrets(identity_secret: &str) -> Vec<String> {
    const COUNT: usize = 64;
    (0..COUNT).map(|number| format!("{identity_secret}-works-{number}")).collect()
}

/// The lease that the agents of one identity compete for.
pub fn agent_lease(identity_secret: &str) -> String {
    format!("{identity_secret}-leader")
}

pub fn cluster_group(cluster: &str) -> String {
    format!("system:open-cluster-management:{cluster}")
}

pub fn agent_user(cluster: &str, agent: &str) -> String {
    format!("{}:{agent}", cluster_group(cluster))
}

/// The agent part of a user name, if the name is that of one of `cluster`'s agents.
pub fn agent_of<'a>(user: &'a str, cluster: &str) -> Option<&'a str> {
    user.strip_prefix(&agent_user(cluster, "")).filter(|a| !a.is_empty() && !a.contains(':'))
}

/// The name of most kinds of object.
pub fn is_dns_subdomain(name: &str) -> bool {
    let is_plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    let is_part = |part: &str| {
        part.starts_with(is_plain)
            && part.ends_with(is_plain)
            && part.chars().all(|c| is_plain(c) || c == '-')
    };
    name.len() <= 253 && name.split('.').all(is_part)
}

pub fn is_dns_label(name: &str) -> bool {
    is_word(name, |c| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-')
}

/// Whether Kubernetes takes this as the key of a label or an annotation.
pub fn is_qualified_name(key: &str) -> bool {
    let (prefix, name) = key.split_once('/').map_or((None, key), |(p, name)| (Some(p), name));
    prefix.is_none_or(|prefix| prefix.len() <= 253 && prefix.split('.').all(is_dns_label))
        && !name.is_empty()
        && is_label_value(name)
}

pub fn is_label_value(value: &str) -> bool {
    value.is_empty() || is_word(value, |c| c.is_ascii_alphanumeric() || "-_.".contains(c))
}

fn is_word(word: &str, allowed: impl Fn(char) -> bool) -> bool {
    let edge = |c: char| c.is_ascii_alphanumeric();
    word.len() <= MAX_LABEL_CHARS
        && word.starts_with(edge)
        && word.ends_with(edge)
        && word.chars().all(allowed)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_agent_belongs_to_exactly_one_cluster() {
        let agent = |user| agent_of(user, "prod");
        assert_eq!(agent("system:open-cluster-management:prod:abcde"), Some("abcde"));
        assert_eq!(agent("system:open-cluster-management:prod-2:abcde"), None);
        assert_eq!(agent("system:open-cluster-management:prod:"), None);
        assert_eq!(agent("system:open-cluster-management:prod:a:b"), None);
    }

    #[test]
    fn names_follow_the_rules_of_kubernetes() {
        assert!(is_dns_label("edge-7") && is_qualified_name("a.b/C_d.e") && is_label_value(""));
        for name in ["", "Edge", "-a", "a-", "a.b", "é", &"a".repeat(64)] {
            assert!(!is_dns_label(name), "{name}");
        }
        for key in ["", "a/", "/a", "a/b/c", "A.b/c", "a b"] {
            assert!(!is_qualified_name(key), "{key}");
        }
    }
}
