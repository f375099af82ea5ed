use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
};

use jiff::Timestamp;
use towline_api::{
    cluster::ManagedCluster,
    operation::{ClustersInState, FleetOperation},
    placement::Placement,
    replica_set::ManifestWorkReplicaSet,
    signing,
};
use towline_control::Key;
use towline_hub::{Decision, addon::Definition};

use super::{propagated::Propagated, work::ReportedWork};
use crate::addons::Installed;

/// Everything that an overview is built from.
#[derive(Default)]
pub(super) struct Snapshot {
    pub(super) clusters: Vec<Arc<ManagedCluster>>,
    /// The last heartbeat of each cluster.
    pub(super) heartbeats: HashMap<String, Timestamp>,
    /// When each cluster's oldest unsigned certificate request was approved.
    pub(super) unsigned_since: HashMap<String, Timestamp>,
    /// When each cluster asked for a credential with its recovery token, if that is still pending.
    pub(super) recovering_since: HashMap<String, Timestamp>,
    /// The fingerprints of the authorities that the hub publishes.
    pub(super) published_authorities: Vec<String>,
    pub(super) operations: Vec<Arc<FleetOperation>>,
    pub(super) addon_definitions: Vec<Arc<Definition>>,
    /// In the order of their clusters, and then of their names.
    pub(super) addons: Vec<Arc<Installed>>,
    /// The user may not read the works, so only the rollouts' own counts are known.
    pub(super) lacks_works: bool,
    /// The user may not read PlacementDecisions, so a rollout's clusters are not known.
    pub(super) lacks_decisions: bool,
    /// The namespace that was asked for, if nothing of the fleet is in it.
    pub(super) unused_namespace: Option<String>,
    /// The last time that the hub could not be watched.
    pub(super) hub_loss: Option<HubLoss>,
    /// The works in each namespace, which is named after their cluster.
    pub(super) works: HashMap<String, Vec<Arc<ReportedWork>>>,
    pub(super) rollouts: Vec<Arc<ManifestWorkReplicaSet>>,
    pub(super) placements: Vec<Arc<Placement>>,
    /// The PlacementDecisions of each Placement.
    pub(super) decisions: BTreeMap<Key, Vec<Arc<Decision>>>,
    /// Bindings, after the objects that steer them.
    pub(super) propagation: Vec<Arc<Propagated>>,
    /// A sentence for each APIService of the access API that is unavailable.
    pub(super) access_problems: Vec<String>,
    /// A sentence for each part of the fleet that could not be read.
    pub(super) read_problems: Vec<String>,
}

#[derive(Clone, Copy)]
pub(super) struct HubLoss {
    pub(super) since: Timestamp,
    /// It is unset while the hub is still lost.
    pub(super) until: Option<Timestamp>,
}

impl Snapshot {
    /// Those that are under way, or have a failure that still stands. The newest is first.
    pub(super) fn current_operations(&self) -> Vec<Arc<FleetOperation>> {
        let mut all = self.operations.clone();
        all.sort_by_key(|operation| Reverse(operation.sort_key()));
        all.retain(|operation| {
            !operation.has_ended() || !self.standing_failures(operation).is_empty()
        });
        all
    }

    /// A failure stands until its cluster leaves, or is part of a later operation of the same type.
    pub(super) fn standing_failures(&self, operation: &FleetOperation) -> Vec<ClustersInState> {
        let entries = operation.status.iter().flat_map(|status| &status.clusters);
        let mut failures: Vec<_> = entries.filter(|it| it.state.is_failure()).cloned().collect();
        if failures.is_empty() {
            return failures;
        }
        let mut concerned: BTreeSet<_> =
            self.clusters.iter().filter_map(|it| it.metadata.name.as_deref()).collect();
        let is_later = |other: &&Arc<FleetOperation>| {
            other.spec.type_ == operation.spec.type_ && other.sort_key() > operation.sort_key()
        };
        for cluster in self.operations.iter().filter(is_later).flat_map(|later| later.clusters()) {
            concerned.remove(cluster);
        }
        failures.retain_mut(|entry| {
            entry.names.retain(|name| concerned.contains(name.as_str()));
            !entry.names.is_empty()
        });
        failures
    }

    pub(super) fn is_signing_overdue(&self, cluster: &str, now: Timestamp) -> bool {
        self.unsigned_since.get(cluster).is_some_and(|since| signing::is_overdue(*since, now))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_failure_stands_until_its_own_cluster_gets_a_later_order_or_leaves() {
        let operation = |number: u8, cluster: &str, state: &str| {
            let status = json!({"clusters": [{"state": state, "names": [cluster]}]});
            let spec = json!({"type": "Reroute", "groups": [{"clusters": [cluster]}]});
            let metadata = json!({"name": format!("reroute-{number}")});
            let object = json!({"metadata": metadata, "spec": spec, "status": status});
            Arc::new(serde_json::from_value::<FleetOperation>(object).unwrap())
        };
        for (present, later, expected) in [("a", "b", 1), ("a", "a", 0), ("b", "b", 0)] {
            let mut cluster = ManagedCluster::default();
            cluster.metadata.name = Some(present.into());
            let operations = vec![operation(1, "a", "Failed"), operation(2, later, "Succeeded")];
            let snapshot =
                Snapshot { clusters: vec![cluster.into()], operations, ..Snapshot::default() };
            assert_eq!(snapshot.current_operations().len(), expected, "{present} {later}");
        }
    }
}
