//! Tells an outage of the whole fleet, such as a failed proxy, from the loss of single clusters.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
    time::Duration,
};

use jiff::{SignedDuration, Timestamp};
use towline_api::cluster::{AVAILABLE, ManagedCluster};
use towline_control::Next;
use towline_schedule::{
    outage::{self, Reachability, Sighting},
    placement::name,
};

/// Lets the rest of a wave arrive before its first cluster is judged.
pub(super) const SETTLE: Duration = Duration::from_secs(3);
const WHILE_HOLDING: Duration = Duration::from_secs(10);
/// A healthy agent is silent for at most one and a quarter lease durations.
const SILENT_LEASES: u32 = 2;
/// A proxy for fewer clusters may well have gone down with their site, and their failover is no mass one.
const MIN_CLUSTERS_OF_PROXY: usize = 5;

#[derive(Debug, Default, PartialEq)]
pub(super) struct Verdicts {
    /// Each with the time of its taint, so that a verdict is not taken for its next outage.
    pub(super) released: HashMap<String, Timestamp>,
    pub(super) held: BTreeSet<String>,
    /// Lost together with most of the others that use their proxy.
    pub(super) behind_lost_proxy: BTreeSet<String>,
}

impl Verdicts {
    /// The clusters on which the two differ.
    pub(super) fn differences(&self, other: &Self) -> BTreeSet<String> {
        let released = self.released.keys().chain(other.released.keys());
        let released =
            released.filter(|name| self.released.get(*name) != other.released.get(*name));
        let behind_proxy = self.behind_lost_proxy.symmetric_difference(&other.behind_lost_proxy);
        released
            .chain(self.held.symmetric_difference(&other.held))
            .chain(behind_proxy)
            .cloned()
            .collect()
    }
}

pub(super) fn unreachable_since(cluster: &ManagedCluster) -> Option<Timestamp> {
    let taint = cluster.spec.taints.iter().find(|taint| taint.says_unreachable())?;
    Some(taint.time_added.as_ref().and_then(|time| time.timestamp()).unwrap_or(Timestamp::MIN))
}

/// `heartbeats` are by cluster. They are needed only while a cluster has recently turned unreachable.
pub(super) fn plan(
    clusters: &[Arc<ManagedCluster>],
    heartbeats: &HashMap<String, Timestamp>,
    hold_percent: u8,
    now: Timestamp,
) -> (Verdicts, Next) {
    let sighting = |cluster: &Arc<_>| sighting(cluster, heartbeats.get(name(cluster)), now);
    let sightings: Vec<_> = clusters.iter().map(sighting).collect();
    let mut verdicts = Verdicts::default();
    let mut next = Next::Idle;
    for (cluster, is_shared) in clusters.iter().zip(outage::shared(&sightings, hold_percent, now)) {
        let Some(since) = unreachable_since(cluster) else { continue };
        let seconds_gone = u64::try_from(now.duration_since(since).as_secs());
        if is_shared {
            verdicts.held.insert(name(cluster).to_owned());
            next = next.min(Next::After(WHILE_HOLDING));
        } else if seconds_gone.is_ok_and(|seconds| seconds < SETTLE.as_secs()) {
            next = Next::After(Duration::ZERO);
        } else {
            verdicts.released.insert(name(cluster).to_owned(), since);
        }
    }
    verdicts.behind_lost_proxy = behind_lost_proxy(clusters, &sightings, hold_percent, now);
    if !verdicts.behind_lost_proxy.is_empty() {
        next = next.min(Next::After(WHILE_HOLDING));
    }
    (verdicts, next)
}

fn behind_lost_proxy(
    clusters: &[Arc<ManagedCluster>],
    sightings: &[Sighting],
    hold_percent: u8,
    now: Timestamp,
) -> BTreeSet<String> {
    let mut by_proxy = HashMap::<String, (Vec<&str>, Vec<Sighting>)>::new();
    for (cluster, sighting) in clusters.iter().zip(sightings) {
        if let Some(proxy) = cluster.agent().and_then(|agent| agent.proxy) {
            let (names, sightings) = by_proxy.entry(proxy).or_default();
            names.push(name(cluster));
            sightings.push(*sighting);
        }
    }
    let mut held = BTreeSet::new();
    for (names, sightings) in
        by_proxy.values().filter(|(names, _)| names.len() >= MIN_CLUSTERS_OF_PROXY)
    {
        let verdicts = names.iter().zip(outage::shared(sightings, hold_percent, now));
        held.extend(
            verdicts.filter(|(_, is_shared)| *is_shared).map(|(name, _)| (*name).to_owned()),
        );
    }
    held
}

fn sighting(cluster: &ManagedCluster, heartbeat: Option<&Timestamp>, now: Timestamp) -> Sighting {
    let conditions = cluster.conditions();
    let patience = SignedDuration::try_from(cluster.lease_duration() * SILENT_LEASES);
    let patience = patience.unwrap_or(SignedDuration::MAX);
    let is_overdue = heartbeat.is_some_and(|time| now.duration_since(*time) > patience);
    let standing = if let Some(since) = unreachable_since(cluster) {
        Reachability::Unreachable { since }
    } else if is_overdue || !conditions.is_true(AVAILABLE) {
        Reachability::Silent
    } else {
        let since = conditions.get(AVAILABLE).and_then(|c| c.last_transition_time.timestamp());
        Reachability::Available { since: since.unwrap_or(Timestamp::MIN) }
    };
    let created = cluster.metadata.creation_timestamp.as_ref();
    Sighting { joined: created.map_or(Timestamp::MIN, |time| time.0), standing }
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};
    use towline_api::cluster::UNREACHABLE_TAINT;

    use super::*;

    const NOW: Timestamp = Timestamp::constant(1_000_000, 0);

    fn cluster(index: usize, seconds_gone: Option<i64>) -> Arc<ManagedCluster> {
        let taints = Vec::from_iter(seconds_gone.map(|seconds| {
            let added = NOW - SignedDuration::from_secs(seconds);
            json!({ "key": UNREACHABLE_TAINT, "effect": "NoSelect", "timeAdded": added.to_string() })
        }));
        let available = json!({
            "type": AVAILABLE, "status": if taints.is_empty() { "True" } else { "Unknown" },
            "reason": "R", "message": "", "lastTransitionTime": "1970-01-01T00:00:00Z",
        });
        let cluster = json!({
            "metadata": { "name": index.to_string() },
            "spec": { "taints": taints },
            "status": { "conditions": [available] },
        });
        Arc::new(from_value(cluster).unwrap())
    }

    #[test]
    fn a_lone_cluster_is_released_and_most_of_a_fleet_is_held() {
        let at_once = Next::After(Duration::ZERO);
        for (gone, released, held, next) in [
            ([None; 5], 0, 0, Next::Idle),
            ([Some(10), None, None, None, None], 1, 0, Next::Idle),
            ([Some(1), None, None, None, None], 0, 0, at_once),
            ([Some(10), Some(10), Some(9), Some(8), None], 0, 4, Next::After(WHILE_HOLDING)),
        ] {
            let fleet: Vec<_> = gone.iter().enumerate().map(|(i, s)| cluster(i, *s)).collect();
            let (verdicts, actual_next) = plan(&fleet, &HashMap::new(), 50, NOW);
            let actual = (verdicts.released.len(), verdicts.held.len(), actual_next);
            assert_eq!(actual, (released, held, next), "{gone:?}");
            assert_eq!(verdicts.differences(&Verdicts::default()).len(), released + held);
        }
    }
}
