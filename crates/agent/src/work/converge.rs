//! When an object is written: at once, after a back-off, or not while a rival keeps undoing it.

use std::{sync::Arc, time::Duration};

use serde_json::Value;
use tokio::time::Instant;
use towline_api::{Condition, work_status::APPLIED};
use towline_control::{Backoff, json};

use super::{
    apply::{Job, Refused, Written},
    desired::{Desired, Strategy},
    drift::Drift,
    flight::Flight,
    live::Watch,
    status::CONTESTED,
    tracker::{self, Revision, Setback},
    visit::Visit,
};

const RETRY_INVALID: Duration = Duration::from_secs(60);

impl Visit<'_> {
    /// Leaves in `live` the object as it is afterwards.
    pub(super) async fn converge(
        &mut self,
        desired: &Desired,
        watch: Arc<Watch>,
        live: &mut Option<Value>,
    ) {
        let revision = Revision::of(self.pass.work);
        let version = live.as_ref().map_or("", |live| json::metadata(live, "resourceVersion"));
        let circumstances = (revision.clone(), version.to_owned());
        if self.tracker.write.is_none() && self.is_due(desired, &watch, live, &circumstances).await
        {
            let defers = matches!(&desired.strategy, Strategy::ServerSide(_, ignored) if !ignored.is_empty());
            let read_first = live.is_none() && (self.has_existed() || defers);
            self.tracker.drift = self
                .is_repair(desired, live.as_ref())
                .then(|| Drift::of(desired, live.as_ref(), self.baseline.as_deref()))
                .flatten();
            let job = Job {
                watch,
                desired: desired.clone(),
                key: self.target.key(),
                live: live.clone(),
                read_first,
                baseline: self.baseline.clone(),
            };
            self.tracker.write = Some((
                Flight::launch(job.run(), &self.pass.delivery.queue, self.pass.id),
                revision.clone(),
            ));
        }
        if let Some((mut flight, begun_for)) = self.tracker.write.take() {
            let landed = flight.land().await;
            let drift = self.tracker.drift.take_if(|_| landed.is_some());
            match landed {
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
                Some(Ok(Written { object, baseline })) => {
                    // An object that the watch had lost may have been there all along.
                    let is_real = |drift: &Drift| {
                        !matches!(drift, Drift::Deleted) || self.is_successor(object.as_ref())
                    };
                    if let Some(drift) = drift.filter(is_real) {
                        self.announce_repair(drift);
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
        let contest = self.tracker.contest.description.as_ref();
        self.report.warnings.extend(
            contest.map(|text| Condition::new(CONTESTED, true, "ChangedByAnotherController", text)),
        );
    }

    fn has_existed(&self) -> bool {
        self.entry.as_ref().is_some_and(|entry| !entry.uid.is_empty())
    }

    async fn is_due(
        &mut self,
        desired: &Desired,
        watch: &Watch,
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
        !self.is_repair(desired, live.as_ref())
            || !self.holds_off(desired, watch, live.as_ref()).await
    }

    /// The status counts too, since a rival may have taken our stamp off.
    fn is_repair(&self, desired: &Desired, live: Option<&Value>) -> bool {
        self.was_true(APPLIED)
            || live.map_or(self.has_existed(), |live| desired.is_applied_to(live))
    }

    fn is_successor(&self, object: Option<&Value>) -> bool {
        self.entry
            .as_ref()
            .zip(object)
            .is_some_and(|(entry, object)| entry.uid != json::metadata(object, "uid"))
    }

    fn note_setback(
        &mut self,
        Refused { error, object }: Refused,
        circumstances: (Revision, String),
    ) {
        self.recheck_kind_after(&error);
        let (mut message, target, last) =
            (error.to_string(), self.target, self.tracker.setback.take());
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
    async fn holds_off(&mut self, desired: &Desired, watch: &Watch, live: Option<&Value>) -> bool {
        let contest = &mut self.tracker.contest;
        let wait = contest.hold_off(Instant::now());
        if contest.is_serious() && contest.description.is_none() {
            let field = live.and_then(|live| desired.drift(live, self.baseline.as_deref()));
            let current = watch.objects().get(&self.target.key()).await.ok().flatten();
            contest.description =
                Some(tracker::describe_contest(current.as_ref(), field.as_deref()));
        }
        if !wait.is_zero() {
            self.again_in(wait);
        }
        !wait.is_zero()
    }
}
