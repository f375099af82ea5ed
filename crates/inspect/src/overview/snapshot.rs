use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use jiff::Timestamp;
use towline_api::{
    Condition, cluster::ManagedCluster, placement::Placement, replica_set::ManifestWorkReplicaSet,
    signing,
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
    pub(super) fn is_signing_overdue(&self, cluster: &str, now: Timestamp) -> bool {
        self.unsigned_since.get(cluster).is_some_and(|since| signing::is_overdue(*since, now))
    }
}
