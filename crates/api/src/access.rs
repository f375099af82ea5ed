//! The names that hub, agent, operator and commands share for access to clusters through the hub.

use kube::ResourceExt;

use crate::cluster::{AVAILABLE, ManagedCluster};
pub use crate::condition::TUNNEL;

/// On a ClusterManager, `"true"` turns access on. On a Klusterlet, it is the cluster's consent.
/// On a `Karmada`, `"false"` turns it off.
pub const ACCESS_ANNOTATION: &str = "towline.dev/access";
/// On a ClusterManager or a `Karmada`: whether its access API is served.
pub const ACCESS_CONDITION: &str = "towline.dev/Access";
/// An agent makes this claim while its cluster consents. An agent that knows nothing of access
/// drops the claim, whereas it would leave the condition.
pub const ACCESS_CLAIM: &str = "towline.dev/access";
pub const MODE_CLAIM: &str = "towline.dev/mode";
/// The mode of an agent that runs outside its cluster.
pub const HOSTED_MODE: &str = "hosted";

pub const CLUSTER_GROUP: &str = "cluster.karmada.io";
pub const TUNNEL_GROUP: &str = "access.towline.dev";
/// The hub serves these groups itself, so they fail while it is away. They have nothing to store.
pub const GROUPS: [&str; 2] = [CLUSTER_GROUP, TUNNEL_GROUP];
pub const VERSION: &str = "v1alpha1";
/// In place of a cluster's name, it asks all clusters.
pub const ALL_CLUSTERS: &str = "*";
/// The query parameter that narrows [`ALL_CLUSTERS`] by their labels.
pub const CLUSTER_SELECTOR: &str = "clusterSelector";
/// The parameter that narrows it to some clusters, with commas between their names.
pub const CLUSTER_NAMES: &str = "clusterNames";
/// On each object that a search finds: its cluster.
pub const FROM_CLUSTER_ANNOTATION: &str = "resource.karmada.io/cached-from-cluster";
/// Each `Warning` about clusters that a search has left out starts with this word.
pub const SKIPPED_WARNING: &str = "Skipped";
/// The agent puts it before the name of each user and group of the hub.
pub const HUB_PREFIX: &str = "towline:hub:";

/// The path on the hub under which a cluster's own API is served.
pub fn proxy_path(cluster: &str) -> String {
    format!("/apis/{CLUSTER_GROUP}/{VERSION}/clusters/{cluster}/proxy")
}

/// Reads [`ACCESS_ANNOTATION`]. Returns `None` for a value other than `true` and `false`.
pub fn is_on(object: &impl ResourceExt, default: bool) -> Option<bool> {
    match object.annotations().get(ACCESS_ANNOTATION) {
        Some(value) => value.parse().ok(),
        None => Some(default),
    }
}

impl ManagedCluster {
    pub fn consents_to_access(&self) -> bool {
        self.claim(ACCESS_CLAIM) == Some("true")
    }

    /// Only a cluster that was accepted once has a record of its liveness.
    pub fn has_been_denied(&self) -> bool {
        !self.spec.hub_accepts_client && self.conditions().get(AVAILABLE).is_some()
    }

    /// What its agent last reported. The agent may have gone silent since.
    pub fn has_tunnel(&self) -> bool {
        let is_connected = self.status.as_ref().is_some_and(|it| it.conditions.is_true(TUNNEL));
        self.consents_to_access() && is_connected
    }
}
