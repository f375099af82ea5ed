//! An overview, with the further details that the dashboard shows.

use std::{
    collections::{BTreeMap, HashMap},
    fmt,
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

    /// Why nothing may be concluded from the lack of an object of these kinds, if that is so.
    pub(crate) fn gap(&self, plurals: &[&str]) -> Option<Gap> {
        let unread = self.unread.iter().filter(|unread| plurals.contains(&&*unread.plural));
        unread.map(|unread| if unread.is_forbidden { Gap::Forbidden } else { Gap::Failing }).min()
    }

    /// It is set if no work has been read at all.
    pub(crate) fn gap_in_works(&self) -> Option<Gap> {
        self.lacks_works.then(|| self.gap(&["manifestworks"]).unwrap_or(Gap::Failing))
    }
}

/// Why a kind is missing from a view. It displays as words that follow "is" or "are".
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Gap {
    Forbidden,
    Failing,
}

impl fmt::Display for Gap {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(match self {
            Self::Forbidden => "not visible to you",
            Self::Failing => "not readable at present",
        })
    }
}
