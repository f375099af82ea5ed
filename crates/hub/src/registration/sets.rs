//! Cluster sets: their conditions, the two built-in ones, their bindings, and the namespaces that
//! they ask of their members.

use std::{convert::Infallible, sync::Arc};

use jiff::Timestamp;
use kube::{Resource, ResourceExt};
use serde_json::json;
use towline_api::{
    Condition,
    cluster::{ManagedCluster, ManagedNamespace},
    cluster_set::{
        ClusterSelector, DEFAULT_SET, GLOBAL_SET, ManagedClusterSet, ManagedClusterSetBinding,
        ManagedClusterSetSpec, SelectorType, SetStatus,
    },
    selector::LabelSelector,
};
use towline_control::{Cache, Failure, Key, Next, Queue, Step, json};

use super::{WORKERS, by_name, wake};
use crate::fleet::Fleet;

const AUTO_UPDATE: &str = "cluster.open-cluster-management.io/autoupdate";
const EMPTY: &str = "ClusterSetEmpty";
const BOUND: &str = "Bound";

pub(super) struct Sets<'a> {
    clusters: &'a Cache<ManagedCluster>,
    sets: Cache<ManagedClusterSet>,
    bindings: Cache<ManagedClusterSetBinding>,
}

impl<'a> Sets<'a> {
    pub(super) fn new(fleet: &'a Fleet) -> Self {
        Self {
            clusters: fleet.clusters(),
            sets: fleet.sets().clone(),
            bindings: fleet.bindings().clone(),
        }
    }

    pub(super) async fn run(&self) -> Infallible {
        tokio::join!(self.sets.synced(), self.bindings.synced());
        let sets = Queue::of_names(self.sets.objects(), "");
        let bindings = Queue::of(self.bindings.objects());
        let members = Queue::of_names(self.clusters.objects(), "");
        wake(&sets, &self.sets, by_name);
        wake(&sets, &self.bindings, |_, binding| binding.spec.cluster_set.clone());
        wake(&members, self.clusters, by_name);
        [DEFAULT_SET, GLOBAL_SET].into_iter().for_each(|name| sets.add(name.to_owned()));
        self.clusters.on_change({
            let (queue, all) = (sets.clone(), self.sets.clone());
            move |_, old, new| {
                if old.map(ResourceExt::labels) == new.map(ResourceExt::labels) {
                    return;
                }
                for (key, set) in all.all() {
                    let holds = |cluster: Option<&ManagedCluster>| {
                        cluster.is_some_and(|c| set.members().is_ok_and(|m| m.include(c.labels())))
                    };
                    if holds(old) != holds(new) {
                        queue.add(key.name);
                    }
                }
            }
        });
        // A change of what sets ask for concerns every cluster, once for any number of changes.
        let everyone = Queue::default();
        self.sets.on_change({
            let everyone = everyone.clone();
            move |_, old, new| {
                let asks = |set: &&ManagedClusterSet| !set.spec.managed_namespaces.is_empty();
                if old.filter(asks).map(|set| &set.spec) != new.filter(asks).map(|set| &set.spec) {
                    everyone.add("all");
                }
            }
        });
        let queue_everyone = async |_| {
            self.clusters.all().into_iter().for_each(|(key, _)| members.add(key.name));
            Ok(Next::Idle)
        };
        tokio::select! {
            never = sets.run("set", WORKERS, async |name: String| self.set(&name, &bindings).await) => never,
            never = bindings.run("binding", WORKERS, async |key| self.binding(&key).await) => never,
            never = members.run("set membership", WORKERS, async |name: String| self.member(&name).await) => never,
            never = everyone.run("sets", 1, queue_everyone) => never,
        }
    }

    async fn set(&self, name: &str, bindings: &Queue<Key>) -> Result<Next, Failure> {
        let bound =
            self.bindings.all().into_iter().filter(|(_, binding)| binding.spec.cluster_set == name);
        bound.for_each(|(key, _)| bindings.add(key));
        let Some(set) = self.restore(name).await? else {
            return Ok(Next::Idle);
        };
        let condition = match set.members() {
            Err(problem) => Condition::new(
                EMPTY,
                true,
                "NoClusterMatched",
                format!("The selector is invalid: {problem}."),
            ),
            Ok(members)
                if self
                    .clusters
                    .all()
                    .iter()
                    .any(|(_, cluster)| members.include(cluster.labels())) =>
            {
                Condition::new(EMPTY, false, "ClustersSelected", "The set has members.")
            }
            Ok(_) => Condition::new(EMPTY, true, "NoClusterMatched", "No cluster is in the set."),
        };
        report(&self.sets, &set, set.status.as_ref(), condition).await
    }

    /// The set, with a built-in one first put back as it should be.
    async fn restore(&self, name: &str) -> Result<Option<Arc<ManagedClusterSet>>, Failure> {
        let set = self.sets.get(&Key::global(name));
        let cluster_selector = match name {
            DEFAULT_SET => ClusterSelector::default(),
            GLOBAL_SET => ClusterSelector {
                selector_type: SelectorType::LabelSelector,
                label_selector: Some(LabelSelector::default()),
            },
            _ => return Ok(set),
        };
        let written = match set {
            None => {
                let spec =
                    ManagedClusterSetSpec { cluster_selector, managed_namespaces: Vec::new() };
                self.sets.create(&ManagedClusterSet::new(name, spec)).await
            }
            Some(set)
                if set.spec.cluster_selector != cluster_selector
                    && set.annotations().get(AUTO_UPDATE).is_none_or(|value| value != "false") =>
            {
                let patch =
                    json::merge_patch(&json!(set.spec.cluster_selector), &json!(cluster_selector));
                self.sets.patch(&set, json!({ "spec": { "clusterSelector": patch } })).await
            }
            Some(set) => Ok(set),
        };
        written.map(Some).step("restore the built-in set")
    }

    async fn binding(&self, key: &Key) -> Result<Next, Failure> {
        let Some(binding) = self.bindings.get(key) else {
            return Ok(Next::Idle);
        };
        let condition = match self.sets.is_absent(&Key::global(&binding.spec.cluster_set)) {
            true => Condition::new(BOUND, false, "ClusterSetNotFound", "There is no such set."),
            false => {
                Condition::new(BOUND, true, "ClusterSetBound", "The namespace may use the set.")
            }
        };
        report(&self.bindings, &binding, binding.status.as_ref(), condition).await
    }

    async fn member(&self, name: &str) -> Result<Next, Failure> {
        let Some(cluster) = self.clusters.get(&Key::global(name)) else {
            return Ok(Next::Idle);
        };
        let old = cluster.status.clone().unwrap_or_default();
        let mut status = old.clone();
        status.managed_namespaces = self
            .sets
            .all()
            .iter()
            .flat_map(|(_, set)| asked(set, &cluster, &old.managed_namespaces))
            .collect();
        self.clusters
            .patch_status(&cluster, Some(&old), &status)
            .await
            .step("list its managed namespaces")?;
        Ok(Next::Idle)
    }
}

/// The namespaces that a set asks of a cluster, by name, with what its agent has reported.
fn asked(
    set: &ManagedClusterSet,
    cluster: &ManagedCluster,
    listed: &[ManagedNamespace],
) -> Vec<ManagedNamespace> {
    if set.spec.managed_namespaces.is_empty() {
        return Vec::new();
    }
    let cluster_set = set.name_any();
    let listed = || listed.iter().filter(|entry| entry.cluster_set == cluster_set);
    // A mistyped selector changes nothing.
    let is_member =
        set.members().map_or_else(|_| listed().next().is_some(), |m| m.include(cluster.labels()));
    let mut names: Vec<&String> =
        set.spec.managed_namespaces.iter().map(|n| &n.name).filter(|_| is_member).collect();
    names.sort();
    let entry = |name: &String| ManagedNamespace {
        name: name.clone(),
        cluster_set: cluster_set.clone(),
        conditions: listed()
            .find(|entry| entry.name == *name)
            .map(|e| e.conditions.clone())
            .unwrap_or_default(),
    };
    names.into_iter().map(entry).collect()
}

async fn report<K: Resource + PartialEq + Send + Sync + 'static>(
    cache: &Cache<K>,
    object: &Arc<K>,
    old: Option<&SetStatus>,
    condition: Condition,
) -> Result<Next, Failure> {
    let mut status = old.cloned().unwrap_or_default();
    status.conditions.set(condition, Timestamp::now());
    cache.patch_status(object, old, &status).await.step("update its status").map(|_| Next::Idle)
}
