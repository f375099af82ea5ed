//! The fleet in numbers, for the hub's metrics.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Mutex,
};

use jiff::Timestamp;
use towline_api::cluster::{ClusterPhase, ManagedCluster};
use towline_control::{Cache, lock, vitals};

#[derive(Default)]
struct Census {
    phases: BTreeMap<ClusterPhase, i64>,
    /// Each with its cluster.
    expiries: BTreeSet<(Timestamp, String)>,
}

pub(super) fn keep(clusters: &Cache<ManagedCluster>) {
    ClusterPhase::ALL.into_iter().for_each(|phase| vitals::set_clusters(phase.word(), 0));
    let census = Mutex::<Census>::default();
    clusters.on_change(move |key, old, new| {
        let mut census = lock(&census);
        for (cluster, step) in [(old, -1), (new, 1)] {
            let Some(cluster) = cluster else { continue };
            let count = census.phases.entry(cluster.phase()).or_default();
            *count += step;
            vitals::set_clusters(cluster.phase().word(), *count);
            match cluster
                .agent()
                .filter(|_| cluster.spec.hub_accepts_client)
                .and_then(|agent| agent.certificate_expiry)
                .map(|end| (end, key.name.clone()))
            {
                Some(entry) if step > 0 => census.expiries.insert(entry),
                entry => entry.is_some_and(|entry| census.expiries.remove(&entry)),
            };
        }
        vitals::set_expiry("fleet", census.expiries.first().map(|(end, _)| *end));
    });
}
