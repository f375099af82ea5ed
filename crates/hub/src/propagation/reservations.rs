//! Room that the scheduler has given away, and that the cluster has yet to report as taken.

use std::{
    collections::{HashMap, VecDeque},
    sync::Mutex,
    time::Duration,
};

use tokio::time::Instant;
use towline_api::capacity::Capacity;
use towline_control::lock;

/// By then the pods exist, and the agent has counted them.
const KEPT_FOR: Duration = Duration::from_secs(20);
const SHARED_FOR: Duration = Duration::from_secs(2);

/// By cluster, the oldest first.
#[derive(Default)]
pub(super) struct Reservations(Mutex<HashMap<String, VecDeque<Ceiling>>>);

/// What was reported free at one time, less all that has been placed since. As a ceiling on later
/// reports, it counts no replica twice.
struct Ceiling {
    since: Instant,
    free: Capacity,
}

impl Reservations {
    pub(super) fn reserve(&self, cluster: &str, reported: &Capacity, amount: &Capacity) {
        let mut all = lock(&self.0);
        let ceilings = all.entry(cluster.to_owned()).or_default();
        if ceilings.back().is_none_or(|last| last.since.elapsed() > SHARED_FOR) {
            ceilings.push_back(Ceiling { since: Instant::now(), free: reported.clone() });
        }
        for ceiling in ceilings {
            ceiling.free.take(amount);
        }
    }

    /// For a placement that could not be written.
    pub(super) fn cancel(&self, cluster: &str, amount: &Capacity) {
        for ceiling in lock(&self.0).get_mut(cluster).into_iter().flatten() {
            ceiling.free.add(amount);
        }
    }

    pub(super) fn ceiling(&self, cluster: &str) -> Option<Capacity> {
        let mut all = lock(&self.0);
        let ceilings = all.get_mut(cluster)?;
        ceilings.retain(|ceiling| ceiling.since.elapsed() < KEPT_FOR);
        let Some(mut lowest) = ceilings.front().map(|first| first.free.clone()) else {
            all.remove(cluster);
            return None;
        };
        for ceiling in ceilings {
            lowest.lower_to(&ceiling.free);
        }
        Some(lowest)
    }
}
