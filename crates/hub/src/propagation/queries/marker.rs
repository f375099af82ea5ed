//! Keeps the annotation that has an agent watch its queries, so that one with none makes no call.

use kube::ResourceExt;
use serde_json::json;
use towline_api::query::QUERIES_ANNOTATION;
use towline_control::{Controller, Key, Next, ObjectRef, Outcome, Step, Watches};

use crate::propagation::caches::Caches;

pub(in crate::propagation) struct MarkerController<'a>(pub(in crate::propagation) &'a Caches);

impl Controller for MarkerController<'_> {
    /// A cluster's name.
    type Key = String;
    const NAME: &'static str = "query markers";

    fn watches(&self) -> Watches<String> {
        let is_marked = |cluster: &towline_api::cluster::ManagedCluster| {
            cluster.annotations().contains_key(QUERIES_ANNOTATION)
        };
        Watches::new()
            .on_each_and_change(self.0.queries.cache(), |queue, key, old, new| {
                if old.is_some() != new.is_some() {
                    queue.add(key.namespace.clone());
                }
            })
            .on_each_and_change(&self.0.clusters, move |queue, key, old, new| {
                if old.is_some_and(is_marked) != new.is_some_and(is_marked) {
                    queue.add(key.name.clone());
                }
            })
    }

    async fn reconcile(&self, name: &String) -> Outcome {
        let Some(cluster) = self.0.clusters.get(&Key::global(name)) else { return Ok(Next::Idle) };
        let has_queries = !self.0.queries.cache().in_namespace(name).is_empty();
        if cluster.annotations().contains_key(QUERIES_ANNOTATION) != has_queries {
            let annotations = json!({ QUERIES_ANNOTATION: has_queries.then_some("true") });
            let patch = json!({ "metadata": { "annotations": annotations } });
            self.0.clusters.patch(&cluster, patch).await.step("tell its agent of its queries")?;
        }
        Ok(Next::Idle)
    }

    fn object(&self, name: &String) -> Option<ObjectRef> {
        Some(self.0.clusters.object_ref(&Key::global(name)))
    }
}
