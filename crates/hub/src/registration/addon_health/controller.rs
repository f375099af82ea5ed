use jiff::Timestamp;
use towline_api::cluster::ManagedCluster;
use towline_control::{Cache, Controller, Key, Next, ObjectRef, Outcome, Watches};

use super::plan;
use crate::stored_addon::AddOn;

pub(crate) struct AddOnHealthController<'a> {
    clusters: &'a Cache<ManagedCluster>,
    addons: &'a Cache<AddOn>,
}

impl<'a> AddOnHealthController<'a> {
    pub(crate) fn new(clusters: &'a Cache<ManagedCluster>, addons: &'a Cache<AddOn>) -> Self {
        Self { clusters, addons }
    }
}

impl Controller for AddOnHealthController<'_> {
    /// A cluster's name.
    type Key = String;

    const NAME: &'static str = "add-on health";
    /// An add-on must not look healthy for longer because a watch is down. At worst the controller
    /// writes `Unknown` on old news, which the agent corrects.
    const RUNS_ON_STALE_CACHES: bool = true;

    fn watches(&self) -> Watches<String> {
        Watches::new()
            .map(self.clusters, |key, _| [key.name.clone()])
            .map(self.addons, |key, _| [key.namespace.clone()])
    }

    async fn reconcile(&self, name: &String) -> Outcome {
        let Some(cluster) = self.clusters.get(&Key::global(name)) else { return Ok(Next::Idle) };
        let Some(condition) = plan::addon_condition(&cluster) else { return Ok(Next::Idle) };
        for (_, addon) in self.addons.in_namespace(name) {
            let mut status = addon.status_or_default();
            status.conditions.set(condition.clone(), Timestamp::now());
            addon.write_status(self.addons, &status).await?;
        }
        Ok(Next::Idle)
    }

    fn object(&self, name: &String) -> Option<ObjectRef> {
        Some(self.clusters.object_ref(&Key::global(name)))
    }
}
