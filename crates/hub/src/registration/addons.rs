//! While a cluster is silent, nothing is known of its add-ons either.

use std::convert::Infallible;

use jiff::Timestamp;
use towline_api::{
    Condition, ConditionStatus,
    addon::{self, ManagedClusterAddOn},
    cluster::{AVAILABLE, ManagedCluster},
};
use towline_control::{Cache, Key, Next, Queue, Step};

use super::{WORKERS, by_name, by_namespace, wake};

pub(super) async fn run(
    clusters: &Cache<ManagedCluster>,
    addons: &Cache<ManagedClusterAddOn>,
) -> Infallible {
    let queue = Queue::of_names(clusters.objects(), "");
    wake(&queue, clusters, by_name);
    wake(&queue, addons, by_namespace);
    let reconcile = async |name: String| {
        let conditions =
            clusters.get(&Key::global(&name)).map(|c| c.conditions()).unwrap_or_default();
        let Some(silent) =
            conditions.get(AVAILABLE).filter(|c| c.status == ConditionStatus::Unknown)
        else {
            return Ok(Next::Idle);
        };
        for (key, addon) in addons.in_namespace(&name) {
            let mut status = addon.status_or_default();
            let unknown =
                Condition::new(addon::AVAILABLE, silent.status, &silent.reason, &silent.message);
            status.conditions.set(unknown, Timestamp::now());
            let written = addons.patch_status(&addon, addon.status.as_ref(), &status).await;
            written.step(format_args!("update add-on {key}"))?;
        }
        Ok(Next::Idle)
    };
    queue.run("add-on health", WORKERS, reconcile).await
}
