//! Membership, seen from the hub: who may join, what a member may do, whether it is alive, and
//! how it leaves. Each concern has a queue of its own, so that one stuck step holds up no other.

mod access;
pub(crate) mod addon_access;
mod addons;
pub(crate) mod admission;
mod agent_admission;
mod approval;
mod census;
pub(crate) mod holder;
mod kept;
mod liveness;
mod marks;
mod namespace;
pub(crate) mod record;
pub(crate) mod removal;
pub(crate) mod request;
pub(crate) mod roles;
mod sets;

use std::{convert::Infallible, sync::Arc};

use jiff::Timestamp;
use kube::ResourceExt;
use towline_api::{Condition, cluster::ManagedCluster};
use towline_control::{Cache, Failure, Key, Queue, Scope, Step, persist};

use self::{access::Access, approval::Approval, liveness::Liveness, marks::Marks, sets::Sets};
pub(crate) use self::{access::denied, marks::was_accepted};
use crate::{Options, fleet::Fleet};

/// Reconciles in flight for each queue.
const WORKERS: usize = 16;

pub(crate) async fn run(fleet: &Fleet, options: &Options) -> Infallible {
    let client = &fleet.client;
    persist(|| admission::check_in_force(client)).await;
    let clusters = fleet.clusters().clone();
    let addons = Cache::of(client, Scope::default());
    let approval = Approval::new(client, &clusters, &options.auto_approved_users);
    let access = Access::new(client, &clusters, &approval, &options.labels);
    let liveness = Liveness::new(client, &clusters);
    let marks = Marks { clusters: &clusters, addons: &addons, holders: &approval.holders };
    let sets = Sets::new(fleet);
    tokio::join!(clusters.synced(), addons.synced(), approval.synced());
    census::keep(&clusters);
    fleet.note_started();
    tokio::select! {
        never = approval.run() => never,
        never = access.run() => never,
        never = liveness.run() => never,
        never = marks.run() => never,
        never = sets.run() => never,
        never = addons::run(&clusters, &addons) => never,
    }
}

/// Queues the cluster that each changed object belongs to.
fn wake<T: PartialEq + Send + Sync + 'static>(
    queue: &Queue<String>,
    cache: &Cache<T>,
    cluster_of: fn(&Key, &T) -> String,
) {
    let queue = queue.clone();
    cache.on_change(move |key, old, new| {
        for name in [old, new].into_iter().flatten().map(|object| cluster_of(key, object)) {
            if !name.is_empty() {
                queue.add(name);
            }
        }
    });
}

fn by_name<T>(key: &Key, _: &T) -> String {
    key.name.clone()
}

fn by_namespace<T>(key: &Key, _: &T) -> String {
    key.namespace.clone()
}

async fn set_conditions(
    clusters: &Cache<ManagedCluster>,
    cluster: &Arc<ManagedCluster>,
    conditions: impl IntoIterator<Item = Condition>,
) -> Result<Arc<ManagedCluster>, Failure> {
    let old = cluster.status.clone().unwrap_or_default();
    let mut status = old.clone();
    for condition in conditions {
        status.conditions.set(condition, Timestamp::now());
    }
    let written = clusters.patch_status(cluster, Some(&old), &status).await;
    written.step(format_args!("update the status of cluster {}", cluster.name_any()))
}
