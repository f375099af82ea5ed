//! An overview, with the further details that the dashboard shows.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
    time::Instant,
};

use jiff::Timestamp;
use towline_api::{operation::FleetOperation, replica_set::ManifestWorkReplicaSet};
use towline_connect::RequestError;
use towline_control::Key;

use super::{
    cluster::Cluster, propagated::Propagated, rollout::Rollout, summary::Overview,
    watch_status::Unread,
};
use crate::addons::{Installed, Summary};

pub(crate) struct View {
    pub(crate) built: Instant,
    pub(crate) overview: Overview,
    pub(crate) outage: Option<HubOutage>,
    /// The kinds that are missing or out of date.
    pub(crate) unread: Vec<Unread>,
    pub(crate) lacks_works: bool,
    pub(crate) stored_rollouts: BTreeMap<Key, Arc<ManifestWorkReplicaSet>>,
    /// Those that are under way or have failed, from the newest.
    pub(crate) operations: Vec<Arc<FleetOperation>>,
    pub(crate) addons: Vec<Summary>,
    pub(crate) installed_addons: Vec<Arc<Installed>>,
    pub(crate) propagation: Vec<Arc<Propagated>>,
    /// Where each cluster is in the overview's list.
    pub(super) cluster_places: HashMap<String, usize>,
}

/// The hub's API server cannot be watched.
pub(crate) struct HubOutage {
    pub(crate) since: Timestamp,
    pub(crate) cause: RequestError,
}

impl View {
    pub(crate) fn cluster(&self, name: &str) -> Option<&Cluster> {
        self.overview.clusters.get(*self.cluster_places.get(name)?)
    }

    pub(crate) fn is_reporting(&self, cluster: &str) -> bool {
        self.cluster(cluster).is_some_and(|it| it.is_reporting(self.overview.time))
    }

    pub(crate) fn rollout(&self, key: &Key) -> Option<(&Rollout, &Arc<ManifestWorkReplicaSet>)> {
        let rollout = self.overview.rollouts.iter().find(|rollout| rollout.key() == *key)?;
        Some((rollout, self.stored_rollouts.get(key)?))
    }

    pub(crate) fn propagated(&self, kind: &str, key: &Key) -> Option<&Propagated> {
        self.propagation.iter().map(|it| &**it).find(|it| it.kind == kind && it.key == *key)
    }

    pub(crate) fn is_current(&self, plural: &str) -> bool {
        self.unread.iter().all(|unread| unread.plural != plural)
    }

    /// Whether the user can learn nothing of the kind that has this plural.
    pub(crate) fn lacks(&self, plural: &str) -> bool {
        self.unread.iter().any(|unread| unread.plural == plural && unread.is_forbidden)
    }
}
