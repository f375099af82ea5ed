//! When an object is written: at once, after a back-off, or not while a rival keeps undoing it.

use std::{
    sync::{Arc, OnceLock},
    time::Duration,
};

use serde_json::Value;
use tokio::time::Instant;
use towline_api::{Condition, work_status::APPLIED};
use towline_connect::RequestError;
use towline_control::{Backoff, json};

use super::{
    apply::{Job, Refused, Written},
    desired::{Desired, Strategy},
    flight::Flight,
    health::PodWatch,
    live::Watch,
    status::CONTESTED,
    tracker::{Revision, Setback},
    visit::Visit,
};

const RIGHTS_REMEDY: &str = "To give the agent this right, deliver a ClusterRole with the label open-cluster-management.io/aggregate-to-work=true, or run towline join with --restricted=false on the cluster.";
const RETRY_INVALID: Duration = Duration::from_secs(60);

impl Visit<'_> {
    /// Leaves in `live` the object as it is afterwards.
    pub(super) async fn converge(
        &mut self,
        desired: &Desired,
        watch: Arc<Watch>,
        live: &mut Option<Value>,
    ) {
        if let Some(contested) = self.earlier().and_then(|status| status.conditions.get(CONTESTED))
        {
            self.tracker.contest.resume(&contested.message, Instant::now());
        }
        let revision = Revision::of(self.pass.work);
        let version = live.as_ref().map_or("", |live| json::metadata(live, "resourceVersion"));
        let circumstances = (revision.clone(), version.to_owned());
        if self.tracker.write.is_none() && self.is_due(desired, live, &circumstances) {
            let defers = matches!(&desired.strategy, Strategy::ServerSide(_, ignored) if !ignored.is_empty());
            // A server-side apply would not notice an object that is yet to be adopted, nor its autoscaler.
            let may_be_autoscaled = matches!(desired.strategy, Strategy::ServerSide(..))
                && desired.replicas_pointer().is_some();
            let is_repair = self.is_repair(desired, live.as_ref());
            let job = Job {
                watch,
                autoscalers: self.pass.delivery.autoscalers.clone(),
                desired: desired.clone(),
                key: self.target.key(),
                // Only a read has the `managedFields` that tell whose change a repair undoes.
                read_first: is_repair
                    || (live.is_none() && (self.has_existed() || defers || may_be_autoscaled)),
                live: live.clone(),
                baseline: self.baseline.clone(),
                has_only_idle_pods: self
                    .tracker
                    .pods
                    .as_ref()
                    .is_some_and(PodWatch::has_only_idle_pods),
                removed: OnceLock::new(),
                is_repair,
            };
            self.tracker.write = Some((
                Flight::launch(job.run(), &self.pass.delivery.queue, self.pass.id),
                revision.clone(),
            ));
        }
        if let Some((mut flight, begun_for)) = self.tracker.write.take() {
            match flight.land().await {
                None => {
                    self.wait(flight.started, "The cluster's API server has not answered the write yet; is an admission webhook slow?");
                    self.tracker.write = Some((flight, begun_for));
                }
                Some(_) if begun_for != revision => {
                    self.wait(
                        Instant::now(),
                        "An earlier version of the manifest was being written.",
                    );
                    self.again_in(Duration::ZERO);
                }
                Some(Ok(Written { object, baseline, repair, removed })) => {
                    removed.iter().for_each(|fields| self.announce_removal(fields));
                    if let Some(repair) = repair {
                        self.announce_repair(&repair);
                        self.tracker.contest.note_repair(
                            &repair.managers,
                            repair.as_a_habit(),
                            Instant::now(),
                        );
                    }
                    (*live, self.baseline, self.tracker.setback) = (object, baseline, None);
                    // The object may have changed again while the write was left to run.
                    self.again_in(Duration::ZERO);
                }
                Some(Err(refused)) => {
                    live.clone_from(&refused.object);
                    self.note_setback(*refused, circumstances);
                }
            }
        }
        let contest = self.tracker.contest.description();
        self.report.warnings.extend(
            contest.map(|text| Condition::new(CONTESTED, true, "ChangedByAnotherController", text)),
        );
    }

    pub(super) fn has_existed(&self) -> bool {
        self.entry.as_ref().is_some_and(|entry| !entry.uid.is_empty())
    }

    fn is_due(
        &mut self,
        desired: &Desired,
        live: &mut Option<Value>,
        circumstances: &(Revision, String),
    ) -> bool {
        let now = Instant::now();
        let is_going = live.as_ref().is_some_and(json::is_terminating);
        let needs_write = desired.next_write(live.as_ref(), self.baseline.as_deref()).is_some();
        let is_settled = if is_going { desired.is_frozen } else { !needs_write };
        if is_settled {
            self.tracker.setback = None;
            self.tracker.contest.settle(now).into_iter().for_each(|left| self.again_in(left));
            return false;
        }
        if let Some(setback) = &self.tracker.setback {
            let wait = setback.retry_at.saturating_duration_since(now);
            let must_wait = setback.circumstances == *circumstances && !wait.is_zero();
            if must_wait {
                *live = live.take().or(setback.object.clone());
                self.fail(setback.message.clone());
                self.again_in(wait);
            }
            return !must_wait;
        }
        !self.is_repair(desired, live.as_ref()) || !self.holds_off()
    }

    /// The status counts too, since a rival may have taken our stamp off.
    fn is_repair(&self, desired: &Desired, live: Option<&Value>) -> bool {
        // A Job that is gone may have finished an earlier manifest.
        let was_deleted = self.has_existed() && !desired.kind.runs_once;
        let has_had_it =
            self.was_true(APPLIED) || live.map_or(was_deleted, |live| desired.is_applied_to(live));
        has_had_it && !desired.is_frozen
    }

    fn note_setback(
        &mut self,
        Refused { error, object }: Refused,
        circumstances: (Revision, String),
    ) {
        self.recheck_kind_after(&error);
        let (mut message, target, last) =
            (with_remedy(&error), self.target, self.tracker.setback.take());
        // The server finds the manifest itself invalid. Its words may differ each time, as when
        // they quote a new UID, and are no news.
        let is_invalid = error.code() == Some(422);
        let mut backoff = match last {
            Some(last) if last.circumstances == circumstances && last.code == error.code() => {
                if is_invalid {
                    message = last.message;
                }
                last.backoff
            }
            Some(last) if last.circumstances.0 == circumstances.0 && last.code == error.code() => {
                last.backoff
            }
            _ if is_invalid => Backoff::up_to(RETRY_INVALID),
            _ => Backoff::default(),
        };
        if backoff.is_news(&message) {
            tracing::warn!(
                work = self.pass.id.name,
                "cannot apply {} {}: {message}",
                target.meta.kind,
                target.key()
            );
        }
        let wait = backoff.next_wait();
        self.fail(&message);
        self.again_in(wait);
        self.tracker.setback = Some(Setback {
            circumstances,
            code: error.code(),
            message,
            object,
            retry_at: Instant::now() + wait,
            backoff,
        });
    }

    /// Whether to leave drift for now, because another controller keeps bringing it back.
    fn holds_off(&mut self) -> bool {
        let wait = self.tracker.contest.hold_off(Instant::now());
        if !wait.is_zero() {
            self.again_in(wait);
        }
        !wait.is_zero()
    }
}

/// The server's words, and for a right that the agent lacks, how to give it that.
pub(super) fn with_remedy(error: &RequestError) -> String {
    let text = error.to_string();
    // Admission and quotas answer 403 too.
    let lacks_a_right = error.code() == Some(403)
        && ["\" cannot ", "attempting to grant"].iter().any(|words| text.contains(words));
    if lacks_a_right { format!("{}. {RIGHTS_REMEDY}", text.trim_end_matches('.')) } else { text }
}
