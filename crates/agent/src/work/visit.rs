//! One manifest's part in a pass: look at its object, have it written if need be, and say how it
//! stands.

use std::{sync::Arc, time::Duration};

use serde_json::Value;
use tokio::time::Instant;
use towline_api::{
    Condition,
    work::ManifestWork,
    work_status::{AVAILABLE, AppliedResource, GUARDED, ManifestStatus},
};
use towline_connect::RequestError;
use towline_control::{Next, json};
use towline_expression::Budget;
use towline_kinds::workload;

use super::{
    Delivery, WorkId,
    completion::Run,
    converge::with_remedy,
    desired::{Desired, Owner},
    feedback,
    live::{Seen, Source, Watch},
    record::{Entries, Notes},
    rules,
    status::{self, Earlier, FAILED, IGNORED, NO_EFFECT, Observed, Report, UNWATCHED},
    target::{Problem, Target},
    tracker::{Revision, Tracker},
};

/// A wait this short is not worth a status of its own.
const NOT_YET_NEWS: Duration = Duration::from_secs(3);

/// What the visits of one pass share.
pub(super) struct Pass<'a> {
    pub(super) delivery: &'a Delivery<'a>,
    pub(super) id: &'a WorkId,
    pub(super) work: &'a ManifestWork,
    pub(super) targets: &'a [Target<'a>],
    pub(super) owner: &'a Owner,
    pub(super) recorded: &'a Entries,
    pub(super) notes: &'a Notes,
    pub(super) earlier: Earlier<'a>,
    pub(super) budget: Budget,
}

pub(super) struct Visit<'a> {
    pub(super) pass: &'a Pass<'a>,
    pub(super) target: &'a Target<'a>,
    pub(super) tracker: Tracker,
    pub(super) report: Report,
    /// For the record.
    pub(super) entry: Option<AppliedResource>,
    pub(super) baseline: Option<String>,
    pub(super) completion: Option<String>,
    pub(super) next: Next,
    /// The outcome is about to be known, so the status can wait for it.
    pub(super) is_early: bool,
}

impl<'a> Visit<'a> {
    pub(super) async fn make(pass: &'a Pass<'a>, target: &'a Target<'a>, tracker: Tracker) -> Self {
        let note = Notes::key(&target.id());
        let recorded = pass.recorded.get(&target.id()).filter(|_| target.problem.is_none());
        let mut visit = Self {
            report: first_report(target),
            entry: recorded.map(|entry| target.entry(&entry.uid)),
            baseline: pass.notes.baselines.get(&note).cloned(),
            completion: pass.notes.completions.get(&note).cloned(),
            next: Next::Idle,
            is_early: false,
            pass,
            target,
            tracker,
        };
        match &target.problem {
            Some(Problem::Invalid(message)) => visit.fail(message),
            Some(Problem::NotServed(message)) => visit.await_kind(message),
            None => visit.attend().await,
        }
        visit
    }

    pub(super) fn fail(&mut self, message: impl Into<String>) {
        self.report.applied = status::applied(Err((FAILED, message.into())));
    }

    pub(super) fn again_in(&mut self, wait: Duration) {
        self.next = self.next.min(Next::After(wait));
    }

    pub(super) fn wait(&mut self, since: Instant, message: &str) {
        self.report.applied = status::pending(message);
        if let Some(left) = NOT_YET_NEWS.checked_sub(since.elapsed()) {
            self.is_early = true;
            self.again_in(left);
        }
    }

    /// Its object's namespace doesn't exist, or the server has yet to say.
    pub(super) fn may_be_misplaced(&self) -> bool {
        let is_not_found =
            self.tracker.setback.as_ref().is_some_and(|setback| setback.code == Some(404));
        self.report.available.status != true.into()
            && (is_not_found || self.tracker.write.is_some())
    }

    fn ignore(&mut self, what: String) {
        let earlier = self.report.warnings.iter().position(|warning| warning.type_ == IGNORED);
        let earlier = earlier.map(|index| self.report.warnings.remove(index).message);
        let message = earlier.into_iter().chain([what]).collect::<Vec<_>>().join("; ");
        self.report.warnings.push(Condition::new(IGNORED, true, NO_EFFECT, message));
    }

    pub(super) fn earlier(&self) -> Option<&'a ManifestStatus> {
        self.pass.earlier.get(&self.target.meta)
    }

    /// Whether the last status had this condition true for the spec as it now is.
    pub(super) fn was_true(&self, type_: &str) -> bool {
        let condition = self.earlier().and_then(|status| status.conditions.get(type_));
        condition.is_some_and(|c| {
            c.status == true.into() && c.observed_generation == self.pass.work.metadata.generation
        })
    }

    fn await_kind(&mut self, message: &str) {
        let since = *self.tracker.waiting_since.get_or_insert_with(Instant::now);
        let is_coming = self.pass.targets.iter().any(|other| other.defines(&self.target.meta));
        if is_coming && since.elapsed() < NOT_YET_NEWS {
            self.wait(since, message);
        } else {
            self.fail(message);
        }
        self.again_in(
            (since.elapsed() / 2).clamp(Duration::from_millis(100), Duration::from_secs(10)),
        );
    }

    async fn attend(&mut self) {
        (self.tracker.waiting_since, self.tracker.removal) = (None, None);
        if let Err(refusal) = self.permit().await {
            self.fail(refusal);
            self.report.available =
                status::unknown("FetchingResourceFailed", "The executor's rights are not enough.");
            return self.again_in(self.pass.delivery.options.resync);
        }
        let target = self.target;
        let run = self.recorded_run();
        let watch =
            self.pass.delivery.watches.get(&Source::of(&target.entry(""), target.is_read_only()).0);
        let mut live = match self.look(&watch, run.is_some()).await {
            Ok(live) => live,
            Err(error) => return self.note_unreadable("the object", &error),
        };
        let mut desired = match Desired::new(target, self.pass.owner, &self.pass.budget) {
            Ok(desired) => Some(desired),
            Err(_) if target.is_read_only() => None,
            Err(invalid) => {
                self.report.applied = status::applied(Err((invalid.reason, invalid.message)));
                None
            }
        };
        if let Some(desired) = desired.as_ref().filter(|_| live.is_none())
            && self.report_departed(run.clone(), desired, &watch).await
        {
            return;
        }
        let mut has_this_manifest = target.is_read_only();
        if let Some(desired) = desired.as_mut().filter(|_| !target.is_read_only()) {
            if let Err(error) = self.prepare(desired, &watch, live.as_ref(), run.as_ref()).await {
                return self.note_unreadable("its schema or autoscaler", &error);
            }
            has_this_manifest = live.as_ref().is_some_and(|live| desired.is_applied_to(live));
            self.converge(desired, watch, &mut live).await;
            // Its status is not ours to report either.
            live.take_if(|live| desired.must_leave(live));
            let lost =
                live.iter().flat_map(|live| desired.lost_fields(live, self.baseline.as_deref()));
            for sentence in lost.collect::<Vec<_>>() {
                self.ignore(sentence);
            }
        }
        self.report.available = status::available(live.is_some());
        match live {
            Some(object) => {
                let awaits_status = desired.is_some_and(|desired| desired.schema.awaits_status);
                let object = self.observe(object, awaits_status).await;
                self.note_run(run, &object, has_this_manifest);
            }
            None => {
                self.entry.take_if(|_| target.is_read_only());
                self.tracker.pods = None;
            }
        }
    }

    /// Adds what the cluster and the record know.
    async fn prepare(
        &self,
        desired: &mut Desired,
        watch: &Watch,
        live: Option<&Value>,
        run: Option<&Run>,
    ) -> Result<(), RequestError> {
        desired.schema = watch.schema.get(&self.target.meta).await?;
        let Some(live) = live else { return Ok(()) };
        if desired.may_rescale(live) {
            desired.scaling = self.pass.delivery.autoscalers.of(&self.target.meta).await?;
        }
        let has_finished = desired.kind.runs_once
            && desired.is_applied_to(live)
            && workload::has_finished(&desired.typed(live.clone()));
        desired.is_result_recorded = run.is_some_and(Run::has_ended);
        desired.is_frozen = desired.is_result_recorded || has_finished;
        Ok(())
    }

    async fn permit(&mut self) -> Result<(), String> {
        let Pass { delivery, work, .. } = self.pass;
        let Some(executor) = &work.spec.executor else {
            self.tracker.permit = None;
            return Ok(());
        };
        let now = Some((Revision::of(work), delivery.rights.epoch()));
        if self.tracker.permit != now {
            delivery.rights.check(executor, self.target).await?;
            self.tracker.permit = now;
        }
        Ok(())
    }

    async fn look(
        &mut self,
        watch: &Arc<Watch>,
        has_run: bool,
    ) -> Result<Option<Value>, RequestError> {
        let was_there = self.earlier().is_some_and(|status| status.conditions.is_true(AVAILABLE));
        match watch.look(&self.target.key()).await {
            Seen::Present(object) => return Ok(Some(object)),
            // No write will show whether an object that is not made again merely lacks our label.
            Seen::Absent if has_run && was_there => {}
            Seen::Absent => return Ok(None),
            Seen::Unwatched(cause) => {
                let (resync, kind) =
                    (self.pass.delivery.options.resync, &self.target.meta.resource);
                self.again_in(resync);
                if matches!(cause.code(), Some(403 | 405)) {
                    let message = format!(
                        "the agent cannot watch {kind} and reads them every {} s: {cause}",
                        resync.as_secs()
                    );
                    self.report.warnings.push(Condition::new(
                        UNWATCHED,
                        true,
                        "WatchRefused",
                        message,
                    ));
                }
            }
        }
        watch.objects().get(&self.target.key()).await
    }

    fn note_unreadable(&mut self, what: &str, error: &RequestError) {
        self.recheck_kind_after(error);
        self.fail(format!("cannot read {what}: {}", with_remedy(error)));
        self.report.available = status::unknown("FetchingResourceFailed", &error.to_string());
        self.again_in(Duration::from_secs(if error.code() == Some(403) { 60 } else { 2 }));
    }

    pub(super) fn recheck_kind_after(&self, error: &RequestError) {
        if error.is_not_found() {
            self.pass.delivery.kinds.forget(&self.target.meta.group, &self.target.meta.version);
        }
    }

    /// Reports on the object, and returns it with its `apiVersion` and `kind`.
    pub(super) async fn observe(&mut self, mut object: Value, awaits_status: bool) -> Value {
        let Target { meta, options, manifest, .. } = self.target;
        self.entry = Some(self.target.entry(json::metadata(&object, "uid")));
        // An answer to a write then reads the same as what the watch holds.
        json::map_at(&mut object, &["metadata"]).remove("managedFields");
        for field in ["apiVersion", "kind"] {
            json::map_at(&mut object, &[]).insert(field.into(), manifest[field].clone());
        }
        let raw_json = self.pass.delivery.options.raw_feedback;
        let (values, synced) =
            feedback::read(options.feedback, meta, &object, raw_json, &self.pass.budget);
        // Kept, since CEL is costly.
        let inputs =
            (Revision::of(self.pass.work), json::metadata(&object, "resourceVersion").to_owned());
        let from_rules = match self.tracker.verdicts.take().filter(|(known, _)| *known == inputs) {
            Some((_, conditions)) => conditions,
            None => rules::evaluate(options.rules, meta, &object).await,
        };
        self.tracker.verdicts = (!from_rules.is_empty()).then(|| (inputs, from_rules.clone()));
        self.report.observed = Some(Observed { values, synced, from_rules });
        self.report.health = self.judge(&object, awaits_status).await;
        object
    }
}

/// What holds until the visit learns otherwise.
fn first_report(target: &Target<'_>) -> Report {
    let (usable, unusable): (Vec<_>, Vec<_>) =
        target.options.rules.iter().partition(|rule| rules::applies(rule, &target.meta));
    let unusable: Vec<_> = unusable.iter().map(|rule| format!("{:?}", rule.condition)).collect();
    let ignored = (!unusable.is_empty()).then(|| {
        let message = format!(
            "no rule can give a {} the condition {}",
            target.meta.kind,
            unusable.join(" or ")
        );
        Condition::new(IGNORED, true, NO_EFFECT, message)
    });
    let guarded =
        target.options.is_guarded.then(|| Condition::new(GUARDED, true, "Understood", ""));
    Report {
        meta: target.meta.clone(),
        applied: status::applied(Ok(())),
        available: status::unknown(
            "IncompleteResourceMeta",
            "The manifest names no object that can be looked up.",
        ),
        observed: None,
        health: None,
        rule_types: usable.iter().map(|rule| rule.condition.clone()).collect(),
        warnings: ignored.into_iter().chain(guarded).collect(),
    }
}
