//! The feedback values that no JSONPath can give.

use serde_json::{Value, json};
use towline_api::{
    work_extension::{REFLECTION_FEEDBACK, Reflection, UNSCHEDULABLE_FEEDBACK},
    work_status::FeedbackValue,
};
use towline_kinds::{health::pods, interpreter::Interpreter};

use super::{feedback, reconciler::ManifestReconciler};

impl ManifestReconciler<'_> {
    /// It tells the hub that the scripts have run here, even if it holds no status.
    pub(super) fn reflection(
        &self,
        object: &Value,
        interpreter: &Interpreter,
        reports_status: bool,
    ) -> Option<FeedbackValue> {
        if self.target.options.feedback.is_empty() {
            return None;
        }
        let reflection =
            if reports_status { interpreter.reflect(object) } else { Reflection::default() };
        Some(feedback::text(REFLECTION_FEEDBACK, json!(reflection).to_string()))
    }

    pub(super) fn is_asked_for_unschedulable_pods(&self) -> bool {
        let mut paths = self.target.options.feedback.iter().flat_map(|rule| &rule.json_paths);
        paths.any(|path| path.name == UNSCHEDULABLE_FEEDBACK)
    }

    /// To be called after the health is judged, which watches the pods if any may be amiss.
    pub(super) fn unschedulable_pods(&self, object: &Value) -> Option<FeedbackValue> {
        let watch = self.state.pods.as_ref().filter(|_| self.is_asked_for_unschedulable_pods())?;
        let all = watch.pods();
        let count = pods::count_unschedulable(object, all.iter().map(|pod| &**pod));
        (count > 0).then(|| feedback::integer(UNSCHEDULABLE_FEEDBACK, count.into()))
    }
}
