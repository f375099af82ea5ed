use jiff::Timestamp;
use serde_json::json;
use towline_api::{cluster::ManagedCluster, names};
use towline_control::{Cache, Controller, Key, Next, ObjectRef, Outcome, Step, Watches, json};

use super::plan;
use crate::{
    registration::holder::{Holder, HolderCache},
    stored_addon::AddOn,
};

pub(crate) struct TaintsAndLabelsController<'a> {
    clusters: &'a Cache<ManagedCluster>,
    addons: &'a Cache<AddOn>,
    holders: &'a Cache<Holder>,
}

impl<'a> TaintsAndLabelsController<'a> {
    pub(crate) fn new(
        clusters: &'a Cache<ManagedCluster>,
        addons: &'a Cache<AddOn>,
        holders: &'a HolderCache,
    ) -> Self {
        Self { clusters, addons, holders: &holders.stored }
    }
}

impl Controller for TaintsAndLabelsController<'_> {
    /// A cluster's name.
    type Key = String;

    const NAME: &'static str = "cluster taints";
    /// A grant waits for the finalizer, and an agent learns of its retirement from the annotation.
    /// Neither may depend on the watch of add-ons. The one write names the cluster's version.
    const RUNS_ON_STALE_CACHES: bool = true;

    fn watches(&self) -> Watches<String> {
        Watches::new()
            .map(self.clusters, |key, _| [key.name.clone()])
            .map(self.addons, |key, _| [key.namespace.clone()])
            .map(self.holders, |_, holder| holder.cluster())
    }

    async fn reconcile(&self, name: &String) -> Outcome {
        let key = Key::global(name);
        let Some(cluster) = self.clusters.get(&key) else { return Ok(Next::Idle) };
        // The access controller never lets such a cluster in, so it would never remove a finalizer.
        if names::check_cluster_name(name).is_err() {
            return Ok(Next::Idle);
        }
        let addons: Vec<_> =
            self.addons.in_namespace(name).into_iter().map(|(_, addon)| addon).collect();
        let holder = self.holders.get(&Holder::key(name)).unwrap_or_default();
        let desired = plan::desired_cluster(&cluster, &addons, &holder, Timestamp::now());
        if desired == *cluster {
            return Ok(Next::at(plan::end_of_pause(&cluster)));
        }
        let patch = json::merge_patch(&json!(cluster), &json!(desired));
        let patched = self.clusters.patch(&cluster, patch).await;
        patched.step("update its taints, labels and finalizers")?;
        if let Some(event) = plan::availability_event(&cluster.spec.taints, &desired.spec.taints) {
            event.record_on(&self.clusters.object_ref(&key));
        }
        Ok(Next::Idle)
    }

    fn object(&self, name: &String) -> Option<ObjectRef> {
        Some(self.clusters.object_ref(&Key::global(name)))
    }
}
