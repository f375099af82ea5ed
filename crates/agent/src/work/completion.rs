//! An object that has run to its end is not written, nor made again, until its manifest changes.
//! That is every Job, and any object with a `Complete` rule.

use std::fmt;

use serde_json::Value;
use towline_api::{
    Condition, abridge,
    work_status::{APPLIED, COMPLETE},
};
use towline_control::json;
use towline_kinds::{
    health::{self, Health, State},
    workload,
};

use super::{
    WorkId,
    desired::{Desired, Strategy},
    feedback,
    live::Watch,
    record::Notes,
    status::{self, Observed},
    visit::Visit,
};

const MAX_REASON_CHARS: usize = 300;
const LOST: &str = "It was deleted while the agent was not watching, and may have run to its end. It is not run again until its manifest changes.";

/// How far the present manifest has run. The AppliedManifestWork keeps it.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Run {
    Started,
    /// By a rule, which doesn't say how.
    Ended,
    Succeeded,
    Failed(String),
}

impl Run {
    /// A note is a manifest's digest, and then the run as text.
    fn from_note(note: &str, digest: &str) -> Option<Self> {
        Some(match note.strip_prefix(digest)? {
            " started" => Self::Started,
            " succeeded" => Self::Succeeded,
            rest => rest
                .strip_prefix(" failed ")
                .map_or(Self::Ended, |reason| Self::Failed(reason.into())),
        })
    }

    pub(super) fn has_ended(&self) -> bool {
        *self != Self::Started
    }

    fn health(&self) -> Option<Health> {
        match self {
            Self::Started => Some(Health::new(State::Unknown, LOST)),
            Self::Ended => None,
            Self::Succeeded => Some(Health::new(State::Healthy, "It has succeeded.")),
            Self::Failed(reason) => Some(Health::new(State::Failed, reason)),
        }
    }
}

impl fmt::Display for Run {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Started => f.write_str(" started"),
            Self::Ended => Ok(()),
            Self::Succeeded => f.write_str(" succeeded"),
            Self::Failed(reason) => write!(f, " failed {reason}"),
        }
    }
}

impl Visit<'_> {
    fn has_complete_rule(&self) -> bool {
        self.report.rule_types.iter().any(|type_| type_ == COMPLETE)
    }

    fn can_end(&self) -> bool {
        self.has_complete_rule() || (self.target.kind.runs_once && !self.target.is_read_only())
    }

    fn set_run(&mut self, run: Option<&Run>) {
        self.completion = run.map(|run| format!("{}{run}", json::digest(&self.target.manifest)));
    }

    /// What the record says of this manifest.
    pub(super) fn recorded_run(&mut self) -> Option<Run> {
        let note = self.completion.take();
        if !self.can_end() {
            return None;
        }
        let digest = json::digest(&self.target.manifest);
        let run = match note {
            Some(note) => Run::from_note(&note, &digest),
            // OCM's agent leaves no note, only the condition.
            None if self.was_true(APPLIED) && self.was_true(COMPLETE) => Some(Run::Ended),
            None if !self.has_existed() => self.run_in_another_work(&digest),
            None => None,
        };
        self.set_run(run.as_ref());
        run
    }

    /// A manifest that moves to another work, or with its work to another hub, has still run.
    fn run_in_another_work(&self, digest: &str) -> Option<Run> {
        let delivery = self.pass.delivery;
        let others = delivery.wanted.works_listing(&self.target.meta.kind, &self.target.key());
        let others =
            others.into_iter().map(|name| WorkId { hub_hash: delivery.hub_hash.clone(), name });
        let former = delivery
            .agent_ids
            .iter()
            .map(|hub| WorkId { hub_hash: hub.clone(), name: self.pass.id.name.clone() });
        let key = Notes::key(&self.target.id());
        others.chain(former).filter_map(|id| delivery.record_of(&id)).find_map(|record| {
            Run::from_note(Notes::of(&record).completions.get(&key)?, digest).filter(Run::has_ended)
        })
    }

    /// For an object that is gone: reports how it ended and says true, unless it is to be made again.
    pub(super) async fn report_departed(
        &mut self,
        recorded: Option<Run>,
        desired: &Desired,
        watch: &Watch,
    ) -> bool {
        if !self.can_end() {
            return false;
        }
        let mut run = recorded;
        // The stamp of an object that is only created says nothing of its manifest.
        let can_tell = run.is_some() || !matches!(desired.strategy, Strategy::CreateOnly);
        if let Some(last) = watch
            .last_seen(&self.target.key())
            .filter(|last| can_tell && desired.is_applied_to(last))
        {
            let seen = self.observe(last, false).await;
            if !run.as_ref().is_some_and(Run::has_ended) {
                run = self.result_of(&seen);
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
        self.tracker.pods = None;
        self.tracker.setback = None;
        self.report.health = run.health();
        self.report.available = match run {
            Run::Started => status::available(false),
            _ if self.has_complete_rule() => status::available(false),
            _ => status::finished_and_removed(),
        };
        true
    }

    /// Nothing while the object, just observed, has not ended.
    fn result_of(&self, object: &Value) -> Option<Run> {
        let mut results = self.report.observed.iter().flat_map(|observed| &observed.from_rules);
        let has_ended_by_rule =
            results.any(|result| result.type_ == COMPLETE && result.status == true.into());
        if !has_ended_by_rule && !workload::has_ended(object) {
            return None;
        }
        Some(match self.report.health.as_ref().filter(|_| workload::has_finished(object)) {
            Some(health) if health.state == State::Failed => {
                Run::Failed(abridge(&health.reason, MAX_REASON_CHARS))
            }
            Some(_) => Run::Succeeded,
            None => Run::Ended,
        })
    }

    /// For an object that exists. One that is already being cleared away cannot be applied, and has still run.
    pub(super) fn note_run(
        &mut self,
        recorded: Option<Run>,
        object: &Value,
        has_this_manifest: bool,
    ) {
        let is_ours = has_this_manifest || self.report.applied.status == true.into();
        if !self.can_end() || !is_ours {
            return self.set_run(None);
        }
        let run = match (self.result_of(object), recorded) {
            // The pods that gave the reason may be gone by now.
            (Some(Run::Failed(_)), Some(first @ Run::Failed(_))) => {
                self.report.health = first.health();
                self.tracker.pods = None;
                Some(first)
            }
            (Some(result), _) => Some(result),
            (None, _) => self.target.kind.runs_once.then_some(Run::Started),
        };
        self.set_run(run.as_ref());
    }

    /// A finished object that is gone keeps its last results.
    async fn restore_results(&mut self, run: &Run) {
        let earlier = self.earlier().cloned().unwrap_or_default();
        let verdict = earlier.conditions.status(health::CONDITION);
        let knew_the_end = verdict == run.health().map(|health| health.condition().status);
        let has_all_rules =
            self.report.rule_types.iter().all(|type_| earlier.conditions.get(type_).is_some());
        // The hub was away when it ended, or this work never saw it run.
        if self.target.kind.runs_once
            && matches!(run, Run::Succeeded | Run::Failed(_))
            && !(knew_the_end && has_all_rules)
        {
            let entry = self.entry.clone();
            self.observe(workload::finished(&self.target.manifest, *run == Run::Succeeded), false)
                .await;
            self.entry = entry;
            return;
        }
        if !run.has_ended() {
            return;
        }
        let is_another_rules =
            |c: &&Condition| c.type_ != COMPLETE && self.report.rule_types.contains(&c.type_);
        let complete = self.has_complete_rule().then(|| {
            Condition::new(COMPLETE, true, "ConditionRuleEvaluated", "Manifest is Complete")
        });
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
                .chain(complete)
                .collect(),
            values: earlier.status_feedback.values,
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_note_holds_for_its_own_manifest_alone_and_a_bare_digest_means_ended() {
        for run in
            [Run::Started, Run::Ended, Run::Succeeded, Run::Failed("It failed badly.".into())]
        {
            assert_eq!(Run::from_note(&format!("abc{run}"), "abd"), None);
            assert_eq!(Run::from_note(&format!("abc{run}"), "abc"), Some(run));
        }
        assert_eq!(Run::from_note("abc", "abc"), Some(Run::Ended));
    }
}
