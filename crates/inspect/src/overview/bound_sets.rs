//! The clusters that one namespace may use.

use std::sync::Arc;

use kube::{Client, ResourceExt};
use towline_api::{
    cluster::ManagedCluster,
    cluster_set::{ManagedClusterSet, ManagedClusterSetBinding},
};
use towline_control::{Cache, Failure, Key, Objects, Scope, Step};

use super::watch_status::watch_failure;

pub(super) struct BoundSets {
    /// A binding has the name of its set.
    bindings: Cache<()>,
    sets: Cache<ManagedClusterSet>,
}

impl BoundSets {
    pub(super) async fn watch(client: &Client, namespace: &str) -> Result<Self, Failure> {
        let scope = Scope::namespace(namespace).metadata_only();
        let bindings =
            Cache::start(Objects::of::<ManagedClusterSetBinding>(client), scope, |_| Some(()));
        let sets = Cache::of(client, Scope::default());
        tokio::join!(bindings.is_current(), sets.is_current());
        match watch_failure(&bindings.health()).or(watch_failure(&sets.health())) {
            Some(error) => {
                Err(error).step(format_args!("read the cluster sets of namespace {namespace}"))
            }
            None => Ok(Self { bindings, sets }),
        }
    }

    pub(super) fn keep_members(&self, clusters: &mut Vec<Arc<ManagedCluster>>) {
        let bound = self.bindings.all().into_iter();
        let sets: Vec<_> =
            bound.filter_map(|(key, _)| self.sets.get(&Key::global(&key.name))).collect();
        let sets: Vec<_> = sets.iter().filter_map(|set| set.to_members().ok()).collect();
        clusters.retain(|cluster| sets.iter().any(|set| set.include(cluster.labels())));
    }
}
