//! An object's health, for the work's status.

use std::time::Duration;

use jiff::Timestamp;
use serde_json::Value;
use towline_control::json;
use towline_kinds::{
    health::{Health, State, pods},
    interpreter::Interpreter,
};

use super::reconciler::ManifestReconciler;

const RETRY_POD_WATCH_AFTER: Duration = Duration::from_secs(30);
/// How long a new custom resource's controller has to give it a status. Many never do.
const FIRST_STATUS_WAIT: Duration = Duration::from_secs(5);

impl ManifestReconciler<'_> {
    /// `object` has its `apiVersion` and `kind`. Its pods are watched only while it is not healthy.
    pub(super) async fn health(
        &mut self,
        object: &Value,
        interpreter: &Interpreter,
        expects_status: bool,
    ) -> Option<Health> {
        let earlier_watch = self.state.pods.take();
        let health = match interpreter.health(object) {
            Some(health) => health,
            None if expects_status => return self.wait_for_first_status(object),
            None => return None,
        };
        if health.state == State::Healthy {
            self.state.last_progress = pods::LastProgress::default();
            return Some(health);
        }
        let is_counted = self.is_asked_for_unschedulable_pods() && !self.target.kind.is_known();
        let selector =
            if is_counted { pods::selector_of_any_kind(object) } else { pods::selector(object) };
        let Some(selector) = selector else { return Some(health) };
        self.state.pods = earlier_watch.filter(|watch| watch.is_for(self.target, &selector));
        if self.state.pods.is_none() {
            self.state.pods =
                self.pass.context.pod_watches.start(self.pass.id, self.target, selector).await;
        }
        let Some(watch) = &self.state.pods else {
            self.requeue_after(RETRY_POD_WATCH_AFTER);
            return Some(health);
        };
        let pods = watch.pods();
        let last = &mut self.state.last_progress;
        Some(health.with_pods_after(last, object, pods.iter().map(|pod| &**pod)))
    }

    fn wait_for_first_status(&mut self, object: &Value) -> Option<Health> {
        if object.get("status").is_some() {
            return None;
        }
        let created: Timestamp = json::metadata(object, "creationTimestamp").parse().ok()?;
        let age = Timestamp::now().duration_since(created).unsigned_abs();
        self.requeue_after(FIRST_STATUS_WAIT.checked_sub(age)?);
        Some(Health::new(State::Progressing, "Its controller has not reported yet."))
    }
}
