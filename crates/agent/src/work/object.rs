//! One manifest's part in a pass: look at its object, write it if need be, and say how it stands.

use std::{sync::Arc, time::Duration};

use serde_json::Value;
use tokio::time::{Instant, timeout_at};
use tokio_util::task::AbortOnDropHandle;
use towline_api::{
    Condition,
    work::ManifestWork,
    work_status::{APPLIED, AppliedResource, COMPLETE},
};
use towline_control::{Next, json};

use super::{
    Delivery, WorkId,
    apply::{Job, Refused, Written},
    desired::{Desired, Owner, Strategy},
    feedback,
    live::{Seen, Source, Watch},
    record::{Entries, Notes},
    rules,
    status::{self, CONTESTED, Earlier, FAILED, IGNORED, Observed, Report, UNWATCHED},
    target::{Problem, Target},
    tracker::{Flight, Setback, Tracker},
};

/// How long a pass waits for one write before it goes on with the other manifests.
const PATIENCE: Duration = Duration::from_millis(500);
/// A wait this short is not worth a status of its own.
const NOT_YET_NEWS: Duration = Duration::from_secs(3);

pub(super) struct Pass<'a> {
    pub(super) delivery: &'a Delivery<'a>,
    pub(super) id: &'a WorkId,
    pub(super) work: &'a ManifestWork,
    pub(super) targets: &'a [Target<'a>],
    pub(super) owner: &'a Owner,
    pub(super) recorded: &'a Entries,
    pub(super) notes: &'a Notes,
    pub(super) earlier: Earlier<'a>,
}

pub(super) struct Settled {
    pub(super) report: Report,
    /// For the record.
    pub(super) entry: Option<AppliedResource>,
    pub(super) baseline: Option<String>,
    pub(super) completion: Option<String>,
    pub(super) next: Next,
    /// The outcome is about to be known, so the status can wait for it.
    pub(super) is_early: bool,
}

impl Settled {
    fn fail(&mut self, message: impl Into<String>) {
        self.report.applied = status::applied(Err((FAILED, message.into())));
    }

    fn again_in(&mut self, wait: Duration) {
        self.next = self.next.min(Next::After(wait));
    }

    fn wait(&mut self, since: Instant, message: &str) {
        self.report.applied = status::pending(message);
        if let Some(left) = NOT_YET_NEWS.checked_sub(since.elapsed()) {
            self.is_early = true;
            self.again_in(left);
        }
    }
}

impl<'a> Pass<'a> {
    pub(super) async fn settle(&self, target: &'a Target<'a>, tracker: &mut Tracker) -> Settled {
        let mut settled = self.blank(target);
        match &target.problem {
            Some(Problem::Invalid(message)) => settled.fail(message),
            Some(Problem::NotServed(message)) => {
                self.await_kind(target, message, tracker, &mut settled)
            }
            None => {
                tracker.waiting_since = None;
                match self.permit(target, tracker).await {
                    Ok(()) => self.visit(target, tracker, &mut settled).await,
                    Err(refusal) => {
                        settled.fail(refusal);
                        settled.report.available = status::unknown(
                            "FetchingResourceFailed",
                            "The executor's rights are not enough.",
                        );
                        settled.again_in(self.delivery.options.resync);
                    }
                }
            }
        }
        settled
    }

    fn blank(&self, target: &Target<'_>) -> Settled {
        let (note, rules) = (Notes::key(&target.id()), target.options.rules.iter());
        let (usable, unusable): (Vec<_>, Vec<_>) =
            rules.partition(|rule| rules::applies(rule, &target.meta));
        let unusable: Vec<_> =
            unusable.iter().map(|rule| format!("{:?}", rule.condition)).collect();
        let message = format!(
            "no rule can give a {} the condition {}",
            target.meta.kind,
            unusable.join(" or ")
        );
        Settled {
            report: Report {
                meta: target.meta.clone(),
                applied: status::applied(Ok(())),
                available: status::unknown(
                    "IncompleteResourceMeta",
                    "The manifest names no object that can be looked up.",
                ),
                observed: None,
                rule_types: usable.iter().map(|rule| rule.condition.clone()).collect(),
                warnings: (!unusable.is_empty())
                    .then(|| Condition::new(IGNORED, true, "UnusableRule", message))
                    .into_iter()
                    .collect(),
            },
            entry: self
                .recorded
                .get(&target.id())
                .filter(|_| target.problem.is_none())
                .map(|entry| target.entry(&entry.uid)),
            baseline: self.notes.baselines.get(&note).cloned(),
            completion: self.notes.completions.get(&note).cloned(),
            next: Next::Idle,
            is_early: false,
        }
    }

    fn await_kind(
        &self,
        target: &Target<'_>,
        message: &str,
        tracker: &mut Tracker,
        settled: &mut Settled,
    ) {
        let since = *tracker.waiting_since.get_or_insert_with(Instant::now);
        if since.elapsed() < NOT_YET_NEWS
            && self.targets.iter().any(|other| other.defines(&target.meta))
        {
            settled.wait(since, message);
        } else {
            settled.fail(message);
        }
        settled.again_in(
            (since.elapsed() / 2).clamp(Duration::from_millis(100), Duration::from_secs(10)),
        );
    }

    async fn permit(&self, target: &Target<'_>, tracker: &mut Tracker) -> Result<(), String> {
        let Some(executor) = &self.work.spec.executor else {
            tracker.permit = None;
            return Ok(());
        };
        let now = Some((self.work.metadata.generation, self.delivery.rights.epoch()));
        if tracker.permit != now {
            self.delivery.rights.check(executor, target).await?;
            tracker.permit = now;
        }
        Ok(())
    }

    async fn visit(&self, target: &'a Target<'a>, tracker: &mut Tracker, settled: &mut Settled) {
        let watch =
            self.delivery.watches.get(&Source::of(&target.entry(""), target.is_read_only()).0);
        let mut live = match watch.look(&target.key()).await {
            Seen::Present(object) => Some(object),
            Seen::Absent => None,
            Seen::Unwatched(cause) => {
                match self.read_unwatched(target, &watch, &cause, settled).await {
                    Some(object) => object,
                    None => return,
                }
            }
        };
        let digest = || json::digest(&target.manifest);
        let is_complete = self.is_complete(target, settled, digest);
        if !target.is_read_only() && !is_complete {
            match Desired::new(target, self.owner) {
                Ok(desired) => {
                    self.converge(target, desired, watch, &mut live, tracker, settled).await
                }
                Err(invalid) => {
                    settled.report.applied = status::applied(Err((invalid.reason, invalid.message)))
                }
            }
        }
        settled.report.available = status::available(live.is_some());
        let Some(mut object) = live else {
            if is_complete {
                self.keep_completion(target, settled);
            }
            settled.entry.take_if(|_| target.is_read_only());
            return;
        };
        settled.entry = Some(target.entry(json::metadata(&object, "uid")));
        for field in ["apiVersion", "kind"] {
            json::map_at(&mut object, &[]).insert(field.into(), target.manifest[field].clone());
        }
        let (values, synced) = feedback::read(
            target.options.feedback,
            &target.meta,
            &object,
            self.delivery.options.raw_feedback,
        );
        let from_rules = rules::evaluate(target.options.rules, &target.meta, &object).await;
        let completes = from_rules.iter().any(|c| c.type_ == COMPLETE && c.status == true.into());
        settled.completion =
            (completes && settled.report.applied.status == true.into()).then(digest);
        settled.report.observed = Some(Observed { values, synced, from_rules });
    }

    /// Nothing if the object cannot be read either.
    async fn read_unwatched(
        &self,
        target: &Target<'_>,
        watch: &Watch,
        cause: &towline_connect::RequestError,
        settled: &mut Settled,
    ) -> Option<Option<Value>> {
        let resync = self.delivery.options.resync;
        settled.again_in(resync);
        if matches!(cause.code(), Some(403 | 405)) {
            let message = format!(
                "the agent cannot watch {} and reads them every {} s: {cause}",
                target.meta.resource,
                resync.as_secs()
            );
            settled.report.warnings.push(Condition::new(UNWATCHED, true, "WatchRefused", message));
        }
        let error = match watch.objects().get(&target.key()).await {
            Ok(object) => return Some(object),
            Err(error) => error,
        };
        if error.is_not_found() {
            self.delivery.kinds.forget(&target.meta.group, &target.meta.version);
        }
        settled.fail(format!("cannot read the object: {error}"));
        settled.report.available = status::unknown("FetchingResourceFailed", &error.to_string());
        settled.again_in(Duration::from_secs(if error.code() == Some(403) { 60 } else { 2 }));
        None
    }

    /// An object that has run to its end is not written, nor made again, until its manifest changes.
    fn is_complete(
        &self,
        target: &'a Target<'a>,
        settled: &mut Settled,
        digest: impl Fn() -> String,
    ) -> bool {
        if !settled.report.rule_types.iter().any(|type_| type_ == COMPLETE) {
            settled.completion = None;
            return false;
        }
        // OCM's agent leaves no note, only the condition.
        let is_current = |c: &Condition| {
            c.status == true.into() && c.observed_generation == self.work.metadata.generation
        };
        let earlier = self.earlier.get(&target.meta).map(|status| &status.conditions);
        if settled.completion.is_none()
            && [APPLIED, COMPLETE]
                .iter()
                .all(|type_| earlier.and_then(|all| all.get(type_)).is_some_and(is_current))
        {
            settled.completion = Some(digest());
        }
        settled.completion.take_if(|completed| *completed != digest());
        settled.completion.is_some()
    }

    /// A finished object that has been cleared away still counts as complete.
    fn keep_completion(&self, target: &'a Target<'a>, settled: &mut Settled) {
        let earlier = self.earlier.get(&target.meta);
        let complete =
            Condition::new(COMPLETE, true, "ConditionRuleEvaluated", "Manifest is Complete");
        let has_rule = |condition: &&Condition| {
            settled.report.rule_types.contains(&condition.type_) && condition.type_ != COMPLETE
        };
        let others = earlier
            .into_iter()
            .flat_map(|status| status.conditions.iter())
            .filter(has_rule)
            .cloned();
        settled.report.observed = Some(Observed {
            values: earlier.map(|status| status.status_feedback.values.clone()).unwrap_or_default(),
            synced: earlier
                .and_then(|status| status.conditions.get(feedback::SYNCED))
                .cloned()
                .unwrap_or_else(|| feedback::read(&[], &target.meta, &Value::Null, false).1),
            from_rules: others.chain([complete]).collect(),
        });
    }

    /// Leaves in `live` the object as it is afterwards.
    async fn converge(
        &self,
        target: &Target<'_>,
        desired: Desired,
        watch: Arc<Watch>,
        live: &mut Option<Value>,
        tracker: &mut Tracker,
        settled: &mut Settled,
    ) {
        let generation = self.work.metadata.generation;
        let circumstances = (
            generation,
            live.as_ref()
                .map(|o| json::metadata(o, "resourceVersion"))
                .unwrap_or_default()
                .to_owned(),
        );
        if tracker.flight.is_none() {
            let needs_write =
                desired.next_write(live.as_ref(), settled.baseline.as_deref()).is_some();
            if !needs_write && !live.as_ref().is_some_and(json::is_terminating) {
                tracker.setback = None;
                tracker
                    .contest
                    .settle(Instant::now())
                    .into_iter()
                    .for_each(|left| settled.again_in(left));
                return warn_of_contest(tracker, settled);
            }
            if let Some(setback) = tracker
                .setback
                .as_ref()
                .filter(|s| s.circumstances == circumstances && Instant::now() < s.retry_at)
            {
                *live = live.take().or(setback.object.clone());
                settled.fail(&setback.message);
                return settled
                    .again_in(setback.retry_at.saturating_duration_since(Instant::now()));
            }
            let existed = settled.entry.as_ref().is_some_and(|entry| !entry.uid.is_empty());
            let is_repair = live.as_ref().map_or(existed, |live| desired.is_applied_to(live))
                && tracker.setback.is_none();
            if is_repair
                && self.hold_off(target, &desired, &watch, live.as_ref(), tracker, settled).await
            {
                return;
            }
            let defers = matches!(&desired.strategy, Strategy::ServerSide(_, ignored) if !ignored.is_empty());
            let read_first = live.is_none() && (existed || defers);
            let job = Job {
                watch,
                desired,
                key: target.key(),
                live: live.clone(),
                read_first,
                baseline: settled.baseline.clone(),
            };
            let (queue, id) = (self.delivery.queue.clone(), self.id.clone());
            let task = AbortOnDropHandle::new(tokio::spawn(async move {
                let outcome = job.run().await;
                queue.add(id);
                outcome
            }));
            tracker.flight = Some(Flight { task, started: Instant::now(), generation });
        }
        let Some(flight) = &mut tracker.flight else { return };
        let Ok(outcome) = timeout_at(flight.started + PATIENCE, &mut flight.task).await else {
            return settled.wait(flight.started, "The cluster's API server has not answered the write yet; is an admission webhook slow?");
        };
        let is_outdated =
            tracker.flight.take().is_some_and(|flight| flight.generation != generation);
        match outcome {
            _ if is_outdated => {
                settled
                    .wait(Instant::now(), "An earlier version of the manifest was being written.");
                settled.again_in(Duration::ZERO);
            }
            Ok(Ok(Written { object, baseline })) => {
                (*live, settled.baseline, tracker.setback) = (Some(object), baseline, None);
                // The object may have changed again while the write was left to run.
                settled.again_in(Duration::ZERO);
                warn_of_contest(tracker, settled);
            }
            Ok(Err(refused)) => {
                self.note_setback(target, *refused, circumstances, live, tracker, settled)
            }
            Err(error) => settled.fail(error.to_string()),
        }
    }

    fn note_setback(
        &self,
        target: &Target<'_>,
        refused: Refused,
        circumstances: (Option<i64>, String),
        live: &mut Option<Value>,
        tracker: &mut Tracker,
        settled: &mut Settled,
    ) {
        if refused.error.is_not_found() {
            self.delivery.kinds.forget(&target.meta.group, &target.meta.version);
        }
        let message = refused.error.to_string();
        let mut backoff = tracker.setback.take().map(|setback| setback.backoff).unwrap_or_default();
        if backoff.is_news(&message) {
            tracing::warn!(
                work = self.id.name,
                "cannot apply {} {}: {message}",
                target.meta.kind,
                target.key()
            );
        }
        let wait = backoff.next_wait();
        settled.fail(&message);
        settled.again_in(wait);
        live.clone_from(&refused.object);
        tracker.setback = Some(Setback {
            circumstances,
            message,
            object: refused.object,
            retry_at: Instant::now() + wait,
            backoff,
        });
    }

    /// Whether to leave drift for now, because another controller keeps bringing it back.
    async fn hold_off(
        &self,
        target: &Target<'_>,
        desired: &Desired,
        watch: &Watch,
        live: Option<&Value>,
        tracker: &mut Tracker,
        settled: &mut Settled,
    ) -> bool {
        let wait = tracker.contest.hold_off(Instant::now());
        if tracker.contest.is_serious() && tracker.contest.description.is_none() {
            let field = live.and_then(|live| desired.drift(live, settled.baseline.as_deref()));
            let current = watch.objects().get(&target.key()).await.ok().flatten();
            tracker.contest.description =
                Some(super::tracker::describe_contest(current.as_ref(), field.as_deref()));
        }
        if !wait.is_zero() {
            settled.again_in(wait);
            warn_of_contest(tracker, settled);
        }
        !wait.is_zero()
    }
}

fn warn_of_contest(tracker: &Tracker, settled: &mut Settled) {
    let warning = tracker
        .contest
        .description
        .as_ref()
        .map(|text| Condition::new(CONTESTED, true, "ChangedByAnotherController", text));
    settled.report.warnings.extend(warning);
}
