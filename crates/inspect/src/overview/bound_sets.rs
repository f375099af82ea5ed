//! One namespace's part of the fleet: its own works, and the clusters that it uses or may use.

use std::collections::HashSet;

use kube::{Client, ResourceExt};
use towline_api::cluster_set::{ManagedClusterSet, ManagedClusterSetBinding};
use towline_control::{Cache, Failure, Key, Objects, Scope, Step};

use super::snapshot::Snapshot;

pub(super) struct BoundSets {
    namespace: String,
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
        let (of_bindings, of_sets) = tokio::join!(bindings.check_current(), sets.check_current());
        let listed = of_bindings.and(of_sets);
        listed.step(format_args!("read the cluster sets of namespace {namespace}"))?;
        Ok(Self { namespace: namespace.into(), bindings, sets })
    }

    pub(super) fn narrow(&self, snapshot: &mut Snapshot) {
        let bound = self.bindings.all().into_iter();
        let sets: Vec<_> =
            bound.filter_map(|(key, _)| self.sets.get(&Key::global(&key.name))).collect();
        let sets: Vec<_> = sets.iter().filter_map(|set| set.to_members().ok()).collect();
        let bindings = || snapshot.propagation.iter().filter_map(|it| it.binding.as_ref());
        let with_copies: HashSet<_> =
            bindings().flat_map(|it| &it.copies).map(|it| &it.cluster).collect();
        let propagated: HashSet<_> = bindings().map(|binding| &binding.work).collect();
        snapshot.clusters.retain(|cluster| {
            with_copies.contains(&cluster.name_any())
                || sets.iter().any(|set| set.include(cluster.labels()))
        });
        let shown: HashSet<_> =
            snapshot.clusters.iter().map(|cluster| cluster.name_any()).collect();
        snapshot.works.retain(|cluster, works| {
            works.retain(|work| match &work.rollout {
                Some((rollout, _)) => rollout.namespace == self.namespace,
                None => propagated.contains(&work.name),
            });
            shown.contains(cluster)
        });
        if sets.is_empty() && snapshot.rollouts.is_empty() && snapshot.propagation.is_empty() {
            snapshot.unused_namespace = Some(self.namespace.clone());
        }
    }
}
