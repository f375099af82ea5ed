//! An object that has run to its end is not written, nor made again, until its manifest changes.

use towline_api::{
    Condition,
    work_status::{APPLIED, COMPLETE},
};
use towline_control::json;

use super::{feedback, status::Observed, visit::Visit};

impl Visit<'_> {
    pub(super) fn is_complete(&mut self) -> bool {
        let can_complete = self.report.rule_types.iter().any(|type_| type_ == COMPLETE);
        let digest = can_complete.then(|| json::digest(&self.target.manifest));
        // OCM's agent leaves no note, only the condition.
        let is_reported =
            self.completion.is_none() && self.was_true(APPLIED) && self.was_true(COMPLETE);
        self.completion =
            digest.filter(|digest| is_reported || self.completion.as_ref() == Some(digest));
        self.completion.is_some()
    }

    /// An object that is already being cleared away cannot be applied, and has still run.
    pub(super) fn note_completion(&mut self, has_this_manifest: bool) {
        let mut results = self.report.observed.iter().flat_map(|observed| &observed.from_rules);
        let has_ended =
            results.any(|result| result.type_ == COMPLETE && result.status == true.into());
        let is_ours = has_this_manifest || self.report.applied.status == true.into();
        self.completion = (has_ended && is_ours).then(|| json::digest(&self.target.manifest));
    }

    /// A finished object that is gone keeps its last results.
    pub(super) fn keep_completion(&mut self) {
        if self.completion.is_none() {
            return;
        }
        let earlier = self.earlier().cloned().unwrap_or_default();
        let is_another_rules =
            |c: &&Condition| c.type_ != COMPLETE && self.report.rule_types.contains(&c.type_);
        let complete =
            Condition::new(COMPLETE, true, "ConditionRuleEvaluated", "Manifest is Complete");
        self.report.observed = Some(Observed {
            synced: earlier
                .conditions
                .get(feedback::SYNCED)
                .cloned()
                .unwrap_or_else(feedback::nothing_asked),
            from_rules: earlier
                .conditions
                .iter()
                .filter(is_another_rules)
                .cloned()
                .chain([complete])
                .collect(),
            values: earlier.status_feedback.values,
        });
    }
}
