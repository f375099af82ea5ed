//! An object that has run to its end is not written, nor created again, until its manifest changes.
//! That applies to every Job, and to any object with a `Complete` rule.

use serde_json::Value;
use towline_api::{
    ConditionStatus, abridge,
    work_status::{APPLIED, COMPLETE},
};
use towline_application::object::RunOn;
use towline_control::json;
use towline_kinds::{
    health::{self, State},
    workload,
};

use super::{reconciler::ManifestReconciler, run::Run};
use crate::{
    applied_work::Notes,
    cluster::watches::Watch,
    object::desired::{Desired, Strategy},
    status::{self, FEEDBACK_SYNCED, Observed},
};

const MAX_REASON_CHARS: usize = 300;

impl ManifestReconciler<'_> {
    /// What the record says of this manifest.
    pub(super) fn recorded_run(&mut self) -> Option<Run> {
        let note = self.notes.completion.take();
        if !self.can_end() {
            return None;
        }
        let digest = json::digest(&self.target.manifest());
        let run = match note {
            Some(note) if self.target.lifecycle.run_on == Some(RunOn::Install) => {
                Run::success_in(&note).or_else(|| Run::from_note(&note, &digest))
            }
            Some(note) => Run::from_note(&note, &digest),
            // OCM's agent leaves no note, only the condition.
            None if self.was_true(APPLIED) && self.was_true(COMPLETE) => Some(Run::Ended),
            None if !self.has_existed() => self.run_in_another_work(&digest),
            None => None,
        };
        self.set_run(run.as_ref());
        run
    }

    /// For an object that is gone. If it has run, this reports how it ended and returns true.
    pub(super) async fn report_if_has_run(
        &mut self,
        recorded: Option<Run>,
        desired: Option<&Desired>,
        watch: &Watch,
    ) -> bool {
        if !self.can_end() {
            return false;
        }
        let mut run = recorded;
        // The stamp of an object that is only created says nothing of its manifest.
        if let Some(desired) = desired
            && (run.is_some() || !matches!(desired.strategy, Strategy::CreateOnly))
            && let Some(last) = watch.last_seen(&self.target.key())
            && desired.is_applied_to(&last)
        {
            let last = self.observe(last, false).await;
            if !run.as_ref().is_some_and(Run::has_ended) {
                run = self.result_of(&last);
            }
        }
        self.set_run(run.as_ref());
        let Some(run) = run else {
            self.report.observed = None;
            return false;
        };
        if self.report.observed.is_none() {
            self.restore_results(&run).await;
        }
        self.state.pods = None;
        self.state.failed_write = None;
        self.report.health = run.health();
        self.report.available = if run.has_ended() && !self.has_complete_rule() {
            status::finished_and_removed()
        } else {
            status::available(false)
        };
        true
    }

    /// For an object that exists. One that is already being deleted cannot be applied, but has still
    /// run if it had this manifest before.
    pub(super) fn record_run(&mut self, recorded: Option<Run>, object: &Value, had_manifest: bool) {
        let has_manifest = had_manifest || self.report.applied.status == ConditionStatus::True;
        if !self.can_end() || !has_manifest {
            return self.set_run(None);
        }
        let run = match (self.result_of(object), recorded) {
            // The first reason stays, because the pods that gave it may be gone by now.
            (Some(Run::Failed(_)), Some(first @ Run::Failed(_))) => {
                self.report.health = first.health();
                self.state.pods = None;
                Some(first)
            }
            (Some(result), _) => Some(result),
            (None, _) if self.target.kind.runs_once => Some(Run::Started),
            (None, _) => None,
        };
        self.set_run(run.as_ref());
    }

    fn has_complete_rule(&self) -> bool {
        self.report.rule_types.iter().any(|type_| type_ == COMPLETE)
    }

    fn can_end(&self) -> bool {
        self.has_complete_rule() || (self.target.kind.runs_once && !self.target.is_read_only())
    }

    fn set_run(&mut self, run: Option<&Run>) {
        self.notes.completion =
            run.map(|run| format!("{}{run}", json::digest(&self.target.manifest())));
    }

    /// A manifest that moves to another work, or with its work to another hub, has still run.
    fn run_in_another_work(&self, digest: &str) -> Option<Run> {
        let context = self.pass.context;
        let mut others = context.works_by_object.find(&self.target.meta.kind, &self.target.key());
        others.extend(context.applied_works.ids_under_each_hub(&self.pass.id.name));
        let object = self.target.id();
        others.iter().find_map(|id| {
            let applied = context.applied_works.get(id)?;
            let note = Notes::of(&applied).get(&object).completion?;
            Run::from_note(&note, digest).filter(Run::has_ended)
        })
    }

    /// How the object that was just observed has ended, if it has.
    fn result_of(&self, object: &Value) -> Option<Run> {
        let mut results = self.report.observed.iter().flat_map(|observed| &observed.from_rules);
        let has_ended_by_rule = results
            .any(|result| result.type_ == COMPLETE && result.status == ConditionStatus::True);
        if !has_ended_by_rule && !workload::has_ended(object) {
            return None;
        }
        if !workload::has_finished(object) {
            return Some(Run::Ended);
        }
        Some(match &self.report.health {
            Some(health) if health.state == State::Failed => {
                Run::Failed(abridge(&health.reason, MAX_REASON_CHARS))
            }
            Some(_) => Run::Succeeded,
            None => Run::Ended,
        })
    }

    /// A finished object that is gone keeps its last feedback and the results of its rules.
    async fn restore_results(&mut self, run: &Run) {
        if !run.has_ended() {
            return;
        }
        let previous = self.previous.cloned().unwrap_or_default();
        let rule_types = &self.report.rule_types;
        let final_health = run.health().map(|health| health.condition().status);
        let shows_the_end = previous.conditions.status(health::CONDITION) == final_health
            && rule_types.iter().all(|type_| previous.conditions.get(type_).is_some());
        // The hub was away when it ended, or this work never saw it run. The rules then read a
        // stand-in, made from the manifest.
        if self.target.kind.runs_once && *run != Run::Ended && !shows_the_end {
            let stand_in = workload::finished(&self.target.manifest(), *run == Run::Succeeded);
            let entry = self.entry.clone();
            self.observe(stand_in, false).await;
            self.entry = entry;
            return;
        }
        let mut from_rules: Vec<_> = previous.conditions.iter().cloned().collect();
        from_rules.retain(|condition| {
            condition.type_ != COMPLETE && rule_types.contains(&condition.type_)
        });
        if self.has_complete_rule() {
            from_rules.push(status::rule_evaluated(COMPLETE, true, "Manifest is Complete"));
        }
        let synced = previous.conditions.get(FEEDBACK_SYNCED).cloned();
        self.report.observed = Some(Observed {
            values: previous.status_feedback.values,
            synced: synced.unwrap_or_else(status::feedback_not_requested),
            from_rules,
        });
    }
}
