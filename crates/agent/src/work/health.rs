//! An object's health, for the work's status. A workload's pods are watched only while it is not healthy.

use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::core::v1;
use serde_json::Value;
use tokio::{sync::OwnedSemaphorePermit, time::timeout};
use towline_control::{Cache, Objects, Scope, json};
use towline_kinds::health::{
    Health, State,
    pods::{self, Pod},
};

use super::visit::Visit;

/// Workloads whose pods are watched at one time. The others wait for a turn.
pub(super) const MAX_POD_WATCHES: usize = 200;
const WAIT_FOR_A_TURN: Duration = Duration::from_secs(30);
const FIRST_LIST_PATIENCE: Duration = Duration::from_secs(2);
/// How long a new custom resource's controller has to give it a status. Many never do.
const FIRST_STATUS_PATIENCE: Duration = Duration::from_secs(5);

pub(super) struct PodWatch {
    selector: String,
    cache: Cache<Pod>,
    _turn: OwnedSemaphorePermit,
}

impl PodWatch {
    pub(super) fn has_only_idle_pods(&self) -> bool {
        let pods = self.cache.values();
        pods.iter().any(|pod| pod.has_problem()) && pods.iter().all(|pod| !pod.may_be_running())
    }
}

impl Visit<'_> {
    /// `object` has its `apiVersion` and `kind`.
    pub(super) async fn judge(&mut self, object: &Value, awaits_status: bool) -> Option<Health> {
        let earlier = self.tracker.pods.take();
        let Some(health) = Health::of(object) else {
            return awaits_status.then(|| self.await_first_status(object))?;
        };
        let Some(selector) = pods::selector(object).filter(|_| health.state != State::Healthy)
        else {
            return Some(health);
        };
        self.tracker.pods = match earlier.filter(|watch| watch.selector == selector) {
            Some(watch) => Some(watch),
            None => self.watch_pods(selector).await,
        };
        let pods = self.tracker.pods.as_ref().map(|watch| watch.cache.values()).unwrap_or_default();
        Some(health.with_pods(object, pods.iter().map(|pod| &**pod)))
    }

    fn await_first_status(&mut self, object: &Value) -> Option<Health> {
        if object.get("status").is_some() {
            return None;
        }
        let created: Timestamp = json::metadata(object, "creationTimestamp").parse().ok()?;
        let age = Timestamp::now().duration_since(created).unsigned_abs();
        self.again_in(FIRST_STATUS_PATIENCE.checked_sub(age)?);
        Some(Health::new(State::Progressing, "Its controller has not reported yet."))
    }

    async fn watch_pods(&mut self, selector: String) -> Option<PodWatch> {
        let delivery = self.pass.delivery;
        let Ok(turn) = delivery.pod_watches.clone().try_acquire_owned() else {
            self.again_in(WAIT_FOR_A_TURN);
            return None;
        };
        let scope =
            Scope { labels: selector.clone(), ..Scope::namespace(&self.target.meta.namespace) };
        let cache =
            Cache::start(Objects::of::<v1::Pod>(delivery.local), scope, |pod| Some(Pod::of(&pod)));
        let _ = timeout(FIRST_LIST_PATIENCE, cache.is_current()).await;
        let queue = delivery.queue.clone();
        let work = self.pass.id.clone();
        cache.on_change(move |_, old, new| {
            if old.into_iter().chain(new).any(Pod::has_problem) {
                queue.add(work.clone());
            }
        });
        Some(PodWatch { selector, cache, _turn: turn })
    }
}
