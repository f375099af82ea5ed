//! When an object is written: at once, after a back-off, or later because another controller keeps
//! undoing our writes. `object/writer.rs` sends the requests.

use std::{sync::Arc, time::Duration};

use serde_json::Value;
use tokio::time::Instant;
use towline_api::{ConditionStatus, work_status::APPLIED};
use towline_control::{Backoff, json};

use super::{
    reconciler::ManifestReconciler,
    state::{FailedWrite, RunningWrite, Versions},
};
use crate::{
    cluster::{forbidden::with_remedy, watches::Watch},
    metrics,
    object::{
        compare::Comparison,
        desired::{Desired, Strategy},
        drift::{Drift, Repair},
        writer::{ObjectWriter, Undone, WriteError},
    },
    pending_write::PendingWrite,
    saved,
    status::{self, CONTESTED},
    work_id::SpecVersion,
};

/// The other work may give way without changing the object, and so without an event.
const RECHECK_CONFLICT: Duration = Duration::from_secs(30);
const LONGEST_BACKOFF_IF_INVALID: Duration = Duration::from_secs(60);

impl ManifestReconciler<'_> {
    /// Returns the object as it is afterwards.
    pub(super) async fn write_if_needed(
        &mut self,
        desired: &Desired,
        watch: Arc<Watch>,
        mut live: Option<Value>,
    ) -> Option<Value> {
        if let Some(contested) = self.previous.and_then(|entry| entry.conditions.get(CONTESTED)) {
            self.state.contest.resume(&contested.message, Instant::now());
        }
        let versions = self.versions(live.as_ref());
        let comparison = live.as_ref().map(|live| desired.compare(live));

        if self.state.write.is_none() {
            if !self.needs_write(desired, live.as_ref(), comparison.as_ref()) {
                self.note_up_to_date();
            } else if self.pass.context.is_paused() {
                self.report_pause(desired, live.as_ref());
            } else if self.would_be_more_than_a_repair(desired, live.as_ref()) {
                self.report_pending(Instant::now(), "The hub is away.");
            } else if let Some(why) =
                live.as_ref().and_then(|live| self.conflict_with_another_work(desired, live))
            {
                self.fail(&why);
                self.requeue_after(RECHECK_CONFLICT);
            } else if self.is_backing_off(&versions) {
                live = live.or_else(|| self.state.failed_write.as_ref()?.object.clone());
            } else if !self.delays_repair(desired, live.as_ref()) {
                self.start_write(desired, watch, live.clone());
            }
        }
        if let Some(write) = self.state.write.take() {
            self.finish_write(write, &mut live).await;
        }
        if let Some(description) = self.state.contest.description() {
            self.report.warnings.push(status::contested(description));
        }

        // The status of someone else's object is not ours to report either.
        let live = live.filter(|live| !desired.must_leave_alone(live))?;
        if self.notes.baseline.is_some() {
            let comparison = match comparison {
                Some(comparison) if self.versions(Some(&live)) == versions => comparison,
                _ => desired.compare(&live),
            };
            for sentence in comparison.lost_fields(self.notes.baseline.as_deref()) {
                self.report_ignored(&sentence);
            }
        }
        Some(live)
    }

    fn needs_write(
        &self,
        desired: &Desired,
        live: Option<&Value>,
        comparison: Option<&Comparison>,
    ) -> bool {
        if live.is_some_and(json::is_terminating) {
            // The writer reports why it cannot go on.
            return !desired.has_finished;
        }
        let baseline = self.notes.baseline.as_deref();
        let has_drifted = comparison.is_some_and(|comparison| comparison.has_drifted(baseline));
        desired.next_write(live, has_drifted).is_some()
    }

    fn note_up_to_date(&mut self) {
        self.state.failed_write = None;
        if let Some(left) = self.state.contest.note_no_drift(Instant::now()) {
            self.requeue_after(left);
        }
    }

    /// A saved work may be out of date, since an earlier release can have applied a later version.
    fn would_be_more_than_a_repair(&self, desired: &Desired, live: Option<&Value>) -> bool {
        let has_lost_its_stamp =
            live.is_some_and(|live| desired.last_applied(live).is_none()) && self.has_existed();
        saved::is_from_copy(self.pass.work) && !self.is_repair(desired, live) && !has_lost_its_stamp
    }

    /// A failure stays in the report, or a pause for repairs would let a stopped rollout go on.
    fn report_pause(&mut self, desired: &Desired, live: Option<&Value>) {
        let previous = self.previous.and_then(|entry| entry.conditions.get(APPLIED));
        if let Some(failure) = previous.filter(|it| it.status == ConditionStatus::False) {
            self.report.applied = failure.clone();
        } else if self.is_repair(desired, live) {
            self.report.warnings.push(status::drifted_while_paused());
        } else {
            self.report.applied = status::held_while_paused();
        }
    }

    /// While it is, the last failure is reported again.
    fn is_backing_off(&mut self, versions: &Versions) -> bool {
        let Some(failed) = &self.state.failed_write else { return false };
        let wait = failed.retry_at.saturating_duration_since(Instant::now());
        if failed.versions != *versions || wait.is_zero() {
            return false;
        }
        self.fail(&failed.message.clone());
        self.requeue_after(wait);
        true
    }

    /// Whether to leave drift for now, because another controller keeps bringing it back.
    fn delays_repair(&mut self, desired: &Desired, live: Option<&Value>) -> bool {
        if self.state.failed_write.is_some() || !self.is_repair(desired, live) {
            return false;
        }
        let wait = self.state.contest.delay_before_repair(Instant::now());
        if wait.is_zero() {
            return false;
        }
        self.requeue_after(wait);
        true
    }

    /// Whether the object has had this manifest before.
    fn is_repair(&self, desired: &Desired, live: Option<&Value>) -> bool {
        let has_had_it = match live {
            Some(live) => desired.is_applied_to(live),
            // A Job that is gone may have finished an earlier manifest.
            None => self.has_existed() && !desired.kind.runs_once,
        };
        // The status counts too, since another controller may have taken our stamp off.
        (has_had_it || self.was_true(APPLIED)) && !desired.has_finished
    }

    fn start_write(&mut self, desired: &Desired, watch: Arc<Watch>, live: Option<Value>) {
        let context = self.pass.context;
        let is_repair = self.is_repair(desired, live.as_ref());
        // A server-side apply would not notice an object that exists without our label, and so would
        // overwrite its ignored fields and its autoscaler's replicas.
        let must_know_of_existing = match &desired.strategy {
            Strategy::ServerSide(_, ignored) => {
                !ignored.is_empty() || desired.replicas_pointer().is_some()
            }
            _ => false,
        };
        let may_exist_unlabelled = live.is_none() && (self.has_existed() || must_know_of_existing);
        let writer = ObjectWriter {
            watch,
            autoscalers: context.autoscalers.clone(),
            desired: desired.clone(),
            key: self.target.key(),
            live,
            baseline: self.notes.baseline.clone(),
            // Only a read has the `managedFields` that tell whose change a repair undoes.
            reads_first: is_repair || may_exist_unlabelled,
            may_delete: context.is_hub_reachable(),
            is_repair,
            has_only_idle_pods: self
                .state
                .pods
                .as_ref()
                .is_some_and(|pods| pods.has_only_idle_pods()),
        };
        self.state.write = Some(RunningWrite {
            pending: PendingWrite::start(writer.run(), &context.triggers, self.pass.id),
            spec: SpecVersion::of(self.pass.work),
        });
    }

    /// A write that is still running after a brief wait is left for a later reconcile.
    async fn finish_write(&mut self, mut write: RunningWrite, live: &mut Option<Value>) {
        let Some(result) = write.pending.wait_briefly().await else {
            let message = "The cluster's API server has not answered the write yet; is an admission webhook slow?";
            self.report_pending(write.pending.started, message);
            self.state.write = Some(write);
            return;
        };
        let versions = self.versions(live.as_ref());
        if write.spec != versions.spec {
            let message = "An earlier version of the manifest was being written.";
            self.report_pending(Instant::now(), message);
            return self.requeue_after(Duration::ZERO);
        }
        match result {
            Ok(written) => {
                self.announce(written.undone);
                *live = written.object;
                self.notes.baseline = written.baseline;
                self.state.failed_write = None;
                // The object may have changed again while the write was left to run.
                self.requeue_after(Duration::ZERO);
            }
            Err(failure) => {
                live.clone_from(&failure.object);
                self.back_off(*failure, versions);
            }
        }
    }

    fn back_off(&mut self, WriteError { error, object }: WriteError, versions: Versions) {
        self.forget_kind_if_not_found(&error);
        let code = error.code();
        let is_invalid = code == Some(422);
        let mut message = with_remedy(&error);
        let mut backoff = match self.state.failed_write.take() {
            Some(last) if last.code == code && last.versions.spec == versions.spec => {
                // The server's words may differ each time, as when they quote a new UID.
                if is_invalid && last.versions == versions {
                    message = last.message;
                }
                last.backoff
            }
            _ if is_invalid => Backoff::up_to(LONGEST_BACKOFF_IF_INVALID),
            _ => Backoff::default(),
        };
        if backoff.is_news(&message) {
            tracing::warn!(
                work = self.pass.id.name,
                "cannot apply {}: {message}",
                self.object_name()
            );
        }
        let wait = backoff.next_wait();
        self.fail(&message);
        self.requeue_after(wait);
        let retry_at = Instant::now() + wait;
        self.state.failed_write =
            Some(FailedWrite { versions, code, message, object, retry_at, backoff });
    }

    fn announce(&mut self, undone: Undone) {
        if undone.was_unmanaged && self.pass.is_application && !self.target.lifecycle.is_kept {
            let note = format!(
                "{} existed already, and now belongs to the application.",
                self.object_name()
            );
            tracing::info!(work = self.pass.id.name, "{note}");
            self.pass.context.events.took_over(self.pass.work, &note);
        }
        if let Some(fields) = undone.removed_fields {
            let name = self.object_name();
            let note = format!("{name} lost {fields}, which ruled out the manifest's fields.");
            tracing::warn!(work = self.pass.id.name, "{note}");
            self.pass.context.events.repaired(self.pass.work, &note);
        }
        if let Some(repair) = undone.repair {
            self.announce_repair(&repair);
            let description = repair.describe_as_repeated();
            self.state.contest.note_repair(&repair.managers, description, Instant::now());
        }
    }

    fn announce_repair(&self, repair: &Repair) {
        let (cause, words) = match (&repair.drift, repair.managers.first()) {
            (Drift::Deleted, _) => ("deleted", "was deleted".to_owned()),
            (Drift::Edited(field), None) => ("edited", format!("was changed at {field}")),
            (Drift::Edited(field), Some(manager)) => {
                ("edited", format!("was changed at {field} by {manager}"))
            }
            (Drift::Unmarked, _) => return,
        };
        metrics::REPAIRS.add(&[("cause", cause)], 1);
        let note = format!("{} {words}, and is put back.", self.object_name());
        self.pass.context.events.repaired(self.pass.work, &note);
    }

    fn object_name(&self) -> String {
        format!("{} {}", self.target.meta.kind, self.target.key())
    }
}
