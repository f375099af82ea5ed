//! The clusters whose work could not be written, for a reason that lasts. There is no work to keep
//! that on, so it is kept in memory, and a hub that restarts finds it out again.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Mutex,
};

use towline_control::{Failure, Key, lock};

use super::plan::Plan;
use crate::work::ownership::WriteError;

/// The reasons, by cluster.
pub(super) type Unwritable = BTreeMap<String, String>;

/// By replica set, with the digest of the template that met them.
#[derive(Default)]
pub(super) struct Obstacles(Mutex<HashMap<Key, (String, Unwritable)>>);

impl Obstacles {
    pub(super) fn of(&self, replica_set: &Key, template: &str) -> Unwritable {
        let all = lock(&self.0);
        let known = all.get(replica_set).filter(|(met_by, _)| met_by == template);
        known.map(|(_, clusters)| clusters.clone()).unwrap_or_default()
    }

    pub(super) fn remember(&self, replica_set: &Key, template: &str, clusters: Unwritable) {
        if clusters.is_empty() {
            self.forget(replica_set);
        } else {
            lock(&self.0).insert(replica_set.clone(), (template.to_owned(), clusters));
        }
    }

    pub(super) fn forget(&self, replica_set: &Key) {
        lock(&self.0).remove(replica_set);
    }
}

/// What the failed writes of one pass come to.
#[derive(Default)]
pub(super) struct Sorted {
    /// The next pass counts these clusters as failed.
    pub(super) unwritable: Unwritable,
    /// Those that the plan has already counted and named.
    pub(super) counted: Vec<Failure>,
    pub(super) failures: Vec<Failure>,
}

/// A cluster stays unwritable until it has its work or is no longer chosen.
pub(super) fn sort(known: Unwritable, plan: &Plan<'_>, errors: Vec<(Key, WriteError)>) -> Sorted {
    let is_hindered = |cluster: &str| {
        plan.standings.iter().any(|standing| standing.hindered.contains_key(cluster))
    };
    let mut sorted = Sorted { unwritable: known, ..Sorted::default() };
    sorted.unwritable.retain(|cluster, _| is_hindered(cluster));
    for (work, error) in errors {
        let is_lasting = error.is_lasting();
        let failure = Failure { step: format!("write ManifestWork {work}"), cause: error.into() };
        if is_lasting {
            sorted.unwritable.insert(work.namespace.clone(), format!("The hub {failure}"));
        }
        if is_lasting && is_hindered(&work.namespace) {
            sorted.counted.push(failure);
        } else {
            sorted.failures.push(failure);
        }
    }
    sorted
}
