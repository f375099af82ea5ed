use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
};

use jiff::Timestamp;
use towline_api::{
    Condition, cluster::ManagedCluster, operation::FleetOperation, placement::Placement,
    replica_set::ManifestWorkReplicaSet, signing,
};
use towline_control::Key;
use towline_hub::Decision;

use super::work::ReportedWork;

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
    /// The user may not read the works, so only the rollouts' own counts are known.
    pub(super) lacks_works: bool,
    /// The works in each namespace, which is named after their cluster.
    pub(super) works: HashMap<String, Vec<Arc<ReportedWork>>>,
    pub(super) rollouts: Vec<Arc<ManifestWorkReplicaSet>>,
    pub(super) placements: Vec<Arc<Placement>>,
    /// The PlacementDecisions of each Placement.
    pub(super) decisions: BTreeMap<Key, Vec<Arc<Decision>>>,
    /// The bindings that are not scheduled or not sent, each with the condition that says so.
    pub(super) blocked_bindings: Vec<(Key, Condition)>,
    /// A sentence for each APIService of the access API that is unavailable.
    pub(super) access_problems: Vec<String>,
    /// A sentence for each part of the fleet that could not be read.
    pub(super) read_problems: Vec<String>,
}

impl Snapshot {
    /// Those that are under way, and the last of each type if it has failed somewhere. The newest is first.
    pub(super) fn current_operations(&self) -> Vec<Arc<FleetOperation>> {
        let mut all = self.operations.clone();
        all.sort_by_key(|operation| Reverse(operation.sort_key()));
        let mut seen = BTreeSet::new();
        all.retain(|operation| {
            let is_newest = seen.insert(operation.spec.type_);
            let mut entries = operation.status.iter().flat_map(|status| &status.clusters);
            !operation.has_ended() || (is_newest && entries.any(|entry| entry.state.is_failure()))
        });
        all
    }

    pub(super) fn is_signing_overdue(&self, cluster: &str, now: Timestamp) -> bool {
        self.unsigned_since.get(cluster).is_some_and(|since| signing::is_overdue(*since, now))
    }
}
