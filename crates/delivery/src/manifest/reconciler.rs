//! Reconciles one manifest: read its object, write it if need be, and report on it.
//!
//! Four steps have files of their own: `write.rs`, `health.rs`, `reflection.rs` and `completion.rs`.

use std::{sync::Arc, time::Duration};

use futures::{StreamExt, stream};
use serde_json::Value;
use tokio::{sync::Semaphore, time::Instant};
use towline_api::{
    ConditionStatus, team,
    work::ManifestWork,
    work_status::{AVAILABLE, AppliedResource, IGNORED, ManifestStatus},
};
use towline_connect::RequestError;
use towline_control::{Next, json};
use towline_expression::Budget;
use towline_kinds::{
    interpreter::{Interpreter, ScriptFailure},
    lua::ScriptError,
    workload,
};

use super::{
    feedback,
    result::{ManifestResult, Results},
    rules,
    run::Run,
    state::{ObjectState, ObjectStates, Versions},
};
use crate::{
    applied_work::{Entries, Notes, ObjectNotes},
    cluster::{
        executor::Denied,
        forbidden::with_remedy,
        watches::{Cached, Watch},
    },
    context::Context,
    metrics,
    object::{
        desired::{Desired, InvalidManifest},
        owner::Owner,
    },
    status::{self, ManifestReport, Observed},
    target::{Problem, Target},
    waves::Gate,
    work_id::{SpecVersion, WorkId},
};

const CONCURRENT_MANIFESTS: usize = 16;
/// A manifest takes many times its size while it is reconciled, so large ones take turns.
const CONCURRENT_BYTES: usize = 256 << 10;
/// After a pass over more manifests than this, the agent gives freed memory back.
const LARGE_PASS_BYTES: usize = 64 << 10;
/// A busy API server can take this long to serve the kinds of an application's large CRDs.
const WAIT_FOR_APPLICATIONS_CRD: Duration = Duration::from_secs(60);
/// A wait this short is not worth a status of its own.
const BRIEF_WAIT: Duration = Duration::from_secs(3);
const WHILE_A_SCRIPT_RUNS: Duration = Duration::from_secs(2);

/// What the manifests of one pass over a work share.
pub(crate) struct WorkPass<'a> {
    pub(crate) context: &'a Context,
    pub(crate) id: &'a WorkId,
    pub(crate) work: &'a ManifestWork,
    pub(crate) owner: Owner,
    /// The AppliedManifestWork's entries for these manifests.
    pub(crate) recorded: &'a Entries,
    pub(crate) notes: &'a Notes,
    pub(crate) budget: Budget,
    /// The waves up to this one are written whatever the health of the lower ones.
    pub(crate) reached_wave: Option<i64>,
    /// The manifests are an application's.
    pub(crate) is_application: bool,
}

impl WorkPass<'_> {
    /// Goes wave by wave. In each, kinds that others depend on go first, such as namespaces and CRDs.
    pub(crate) async fn reconcile_manifests(
        &self,
        mut targets: Vec<&Target<'_>>,
        states: &mut ObjectStates,
    ) -> Results {
        metrics::MANIFEST_RECONCILES.add(&[], targets.len() as u64);
        targets.sort_by_key(|target| (target.lifecycle.wave, target.kind.order));
        let mut results = Results::new();
        let mut gate = Gate::new(self.reached_wave);
        for wave in targets.chunk_by(|a, b| a.lifecycle.wave == b.lifecycle.wave) {
            for batch in wave.chunk_by(|a, b| a.kind.order == b.kind.order) {
                results.extend(self.reconcile_batch(batch, &gate, states).await);
            }
            gate.pass(wave.iter().filter_map(|target| results.get(&target.index)));
        }
        if targets.iter().map(|target| target.bytes()).sum::<usize>() > LARGE_PASS_BYTES {
            self.context.large_pass_ended.notify_one();
        }
        results
    }

    async fn reconcile_batch(
        &self,
        batch: &[&Target<'_>],
        gate: &Gate,
        states: &mut ObjectStates,
    ) -> Results {
        let room = &Semaphore::new(CONCURRENT_BYTES);
        let reconciles = stream::iter(batch).map(|&target| {
            // An invalid manifest may name the same object as a valid one, and needs no state.
            let state = if target.is_invalid() { None } else { states.remove(&target.id()) };
            let waits_for = gate.holds_back(target.lifecycle.wave);
            async move {
                let _share = room.acquire_many(target.bytes().min(CONCURRENT_BYTES) as u32).await;
                let reconciler = ManifestReconciler::new(self, target, state.unwrap_or_default());
                (target, reconciler.reconcile(waits_for.as_deref()).await.finish())
            }
        });
        let finished: Vec<_> = reconciles.buffer_unordered(CONCURRENT_MANIFESTS).collect().await;
        let mut results = Results::new();
        for (target, (result, state)) in finished {
            if !target.is_invalid() && !state.is_empty() {
                states.insert(target.id(), state);
            }
            results.insert(target.index, result);
        }
        results
    }
}

pub(super) struct ManifestReconciler<'a> {
    pub(super) pass: &'a WorkPass<'a>,
    pub(super) target: &'a Target<'a>,
    /// The manifest's entry in the status that the hub has.
    pub(super) previous: Option<&'a ManifestStatus>,
    pub(super) state: Box<ObjectState>,

    // These become the `ManifestResult`.
    pub(super) report: ManifestReport,
    pub(super) entry: Option<AppliedResource>,
    pub(super) notes: ObjectNotes,
    next: Next,
    delays_status: bool,
}

impl<'a> ManifestReconciler<'a> {
    fn new(pass: &'a WorkPass<'a>, target: &'a Target<'a>, state: Box<ObjectState>) -> Self {
        let object = target.id();
        let entry = match pass.recorded.get(&object) {
            Some(recorded) if target.problem.is_none() => Some(target.entry(&recorded.uid)),
            _ => None,
        };
        Self {
            pass,
            target,
            previous: pass
                .work
                .status
                .as_ref()
                .and_then(|old| status::previous_entry(old, &target.meta)),
            state,
            report: first_report(target),
            entry,
            notes: pass.notes.get(&object),
            next: Next::Idle,
            delays_status: false,
        }
    }

    /// `waits_for` says why the manifest's wave may not be written yet.
    async fn reconcile(mut self, waits_for: Option<&str>) -> Self {
        match &self.target.problem {
            Some(Problem::Invalid(message)) => self.fail(message),
            // A lower wave may be what brings its kind.
            Some(Problem::NotServed { .. }) if let Some(why) = waits_for => {
                self.hold_back(why, false)
            }
            Some(Problem::NotServed { message, has_crd_in_work }) => {
                self.wait_for_kind(message, *has_crd_in_work)
            }
            None => self.reconcile_object(waits_for).await,
        }
        self
    }

    async fn reconcile_object(&mut self, waits_for: Option<&str>) {
        let context = self.pass.context;
        self.state.waiting_since = None;
        self.state.removal = None;
        self.state.wave = None;
        if let Err(denied) = self.authorize().await {
            let is_of_a_team =
                self.pass.work.spec.executor.as_ref().is_some_and(team::is_of_a_team);
            let hint = match denied {
                Denied::Verb { .. } if is_of_a_team => {
                    "; a team may ship only to the namespaces of its grant"
                }
                _ => "",
            };
            self.fail(&format!("{denied}{hint}"));
            self.report.available = status::unreadable("The executor's rights are not enough.");
            return self.requeue_after(context.options.resync);
        }

        let run = self.recorded_run();
        let watch = context.object_watches.get(self.target);
        let mut live = match self.read_object(&watch, run.is_some()).await {
            Ok(live) => live,
            Err(error) => return self.fail_to_read("the object", &error),
        };
        let desired = self.desired();

        // An object that has run to its end is not created again.
        let can_have_run = desired.is_some() || self.target.is_read_only();
        if live.is_none()
            && can_have_run
            && self.report_if_has_run(run.clone(), desired.as_ref(), &watch).await
        {
            return;
        }

        let mut had_manifest = self.target.is_read_only();
        let mut expects_status = false;
        if let Some(mut desired) = desired {
            if let Some(why) = waits_for
                && !live.as_ref().is_some_and(|live| desired.is_applied_to(live))
            {
                return self.hold_back(why, live.is_some());
            }
            if let Err(error) =
                self.complete_desired(&mut desired, &watch, live.as_ref(), run.as_ref()).await
            {
                return self.fail_to_read("its schema or autoscaler", &error);
            }
            had_manifest = live.as_ref().is_some_and(|live| desired.is_applied_to(live));
            expects_status = desired.schema.awaits_status;
            match live.as_ref().map_or(Ok(()), |live| desired.retain_from(live)) {
                Ok(()) => live = self.write_if_needed(&desired, watch, live).await,
                Err(failure) => self.fail_to_retain(&failure),
            }
        }

        self.report.available = status::available(live.is_some());
        let Some(object) = live else {
            self.state.pods = None;
            if self.target.is_read_only() {
                self.entry = None;
            }
            return;
        };
        let object = self.observe(object, expects_status).await;
        self.record_run(run, &object, had_manifest);
    }

    fn finish(self) -> (ManifestResult, Box<ObjectState>) {
        let object = self.target.id();
        let changes_record = self.entry.as_ref() != self.pass.recorded.get(&object)
            || self.notes != self.pass.notes.get(&object);
        let was_not_found =
            self.state.failed_write.as_ref().is_some_and(|failed| failed.code == Some(404));
        let is_available = self.report.available.status == ConditionStatus::True;
        let result = ManifestResult {
            object,
            wave: self.target.lifecycle.wave,
            report: self.report,
            entry: self.entry,
            notes: self.notes,
            changes_record,
            next: self.next,
            delays_status: self.delays_status,
            may_be_misplaced: !is_available && (was_not_found || self.state.write.is_some()),
        };
        (result, self.state)
    }

    /// The object stays as it is. Its health is that of another manifest, and so is not reported.
    fn hold_back(&mut self, why: &str, exists: bool) {
        self.report.applied = status::waiting_for_wave(why);
        self.report.available =
            if exists { status::available(true) } else { status::not_yet_created() };
        self.state.pods = None;
        self.state.failed_write = None;
    }

    fn wait_for_kind(&mut self, message: &str, has_crd_in_work: bool) {
        let since = *self.state.waiting_since.get_or_insert_with(Instant::now);
        let patience =
            if self.pass.is_application { WAIT_FOR_APPLICATIONS_CRD } else { BRIEF_WAIT };
        if has_crd_in_work && since.elapsed() < patience {
            self.report_pending(since, message);
        } else {
            self.fail(message);
        }
        let wait = since.elapsed() / 2;
        self.requeue_after(wait.clamp(Duration::from_millis(100), Duration::from_secs(10)));
    }

    async fn authorize(&mut self) -> Result<(), Denied> {
        let WorkPass { context, work, .. } = self.pass;
        let Some(executor) = &work.spec.executor else {
            self.state.authorized_for = None;
            return Ok(());
        };
        let current = Some((SpecVersion::of(work), context.executor_rights.epoch()));
        if self.state.authorized_for != current {
            context.executor_rights.check(executor, self.target).await?;
            self.state.authorized_for = current;
        }
        Ok(())
    }

    /// From the watch if it can tell, and else from the server.
    async fn read_object(
        &mut self,
        watch: &Arc<Watch>,
        has_run: bool,
    ) -> Result<Option<Value>, RequestError> {
        let key = self.target.key();
        let was_available = self.previous.is_some_and(|entry| entry.conditions.is_true(AVAILABLE));
        match watch.get(&key).await {
            Cached::Present(object) => return Ok(Some(object)),
            // It may only have lost our label. It is not created again, so no write would show that.
            Cached::Absent if has_run && was_available => {}
            Cached::Absent => return Ok(None),
            Cached::Unwatched(cause) => {
                let resync = self.pass.context.options.resync;
                self.requeue_after(resync);
                if matches!(cause.code(), Some(403 | 405)) {
                    self.report.warnings.push(status::unwatched(&format!(
                        "the agent cannot watch {} and reads them every {} s: {cause}",
                        self.target.meta.resource,
                        resync.as_secs()
                    )));
                }
            }
        }
        watch.objects().get(&key).await
    }

    /// Nothing for a manifest that is only read, or that is invalid.
    fn desired(&mut self) -> Option<Desired> {
        if self.target.is_read_only() {
            return None;
        }
        self.report.applied = match Desired::new(self.target, &self.pass.owner, &self.pass.budget) {
            Ok(desired) => return Some(desired),
            Err(InvalidManifest::IgnoreFields(why)) => {
                status::invalid_ignore_fields(&why.to_string())
            }
            Err(other) => status::apply_failed(&other.to_string()),
        };
        None
    }

    /// Adds what only the cluster and the record know.
    async fn complete_desired(
        &self,
        desired: &mut Desired,
        watch: &Watch,
        live: Option<&Value>,
        run: Option<&Run>,
    ) -> Result<(), RequestError> {
        desired.schema = watch.schema.get(&self.target.meta).await?;
        let Some(live) = live else { return Ok(()) };
        if desired.needs_autoscaler_lookup(live) {
            desired.autoscaling = self.pass.context.autoscalers.of(&self.target.meta).await?;
        }
        let looks_finished = desired.kind.runs_once
            && desired.is_applied_to(live)
            && workload::has_finished(&desired.typed(live.clone()));
        desired.is_result_recorded = run.is_some_and(Run::has_ended);
        desired.has_finished = desired.is_result_recorded || looks_finished;
        Ok(())
    }

    /// Reports the object's feedback, rules and health. Returns it with its `apiVersion` and `kind`.
    pub(super) async fn observe(&mut self, mut object: Value, expects_status: bool) -> Value {
        let Target { meta, options, .. } = self.target;
        self.entry = Some(self.target.entry(json::metadata(&object, "uid")));
        // The answer to a write must read the same as what the watch holds.
        json::map_at(&mut object, &["metadata"]).remove("managedFields");
        let fields = json::map_at(&mut object, &[]);
        fields.insert("apiVersion".into(), self.target.api_version().into());
        fields.insert("kind".into(), meta.kind.as_str().into());
        let raw_json = self.pass.context.options.raw_feedback;
        let asked = self.target.interpretation();
        let is_reflected = asked.as_ref().is_some_and(|asked| asked.reports_status);
        let budget = &self.pass.budget;
        let (mut values, synced) =
            feedback::read(options.feedback, meta, &object, raw_json, is_reflected, budget);
        let versions = self.versions(Some(&object));
        let from_rules = match self.state.rule_results.take() {
            Some((evaluated_for, conditions)) if evaluated_for == versions => conditions,
            _ => rules::evaluate(options.rules, meta, &object).await,
        };
        if !from_rules.is_empty() {
            self.state.rule_results = Some((versions, from_rules.clone()));
        }
        let is_interpreted = asked.is_some();
        let interpreter = Interpreter::new(asked.unwrap_or_default().scripts);
        if is_interpreted {
            values.extend(self.reflection(&object, &interpreter, is_reflected));
        }
        self.report.health = self.health(&object, &interpreter, expects_status).await;
        if interpreter.is_waiting() {
            self.requeue_after(WHILE_A_SCRIPT_RUNS);
        }
        values.extend(self.unschedulable_pods(&object));
        self.report.observed = Some(Observed { values, synced, from_rules });
        object
    }

    /// The object stays as it is, since any write could undo what the script is there to keep.
    fn fail_to_retain(&mut self, failure: &ScriptFailure) {
        if failure.cause == ScriptError::Running {
            self.report.applied = status::apply_pending(&failure.to_string());
            self.requeue_after(WHILE_A_SCRIPT_RUNS);
        } else {
            self.fail(&failure.to_string());
        }
    }

    pub(super) fn fail(&mut self, message: &str) {
        // An application often brings the webhook for its own objects, and that takes time to start.
        // One that never answers ends the rollout at its deadline.
        let is_webhook_down = message.contains("failed calling webhook");
        self.report.applied = if self.pass.is_application && is_webhook_down {
            status::apply_pending(message)
        } else {
            status::apply_failed(message)
        };
    }

    fn fail_to_read(&mut self, what: &str, error: &RequestError) {
        self.forget_kind_if_not_found(error);
        self.fail(&format!("cannot read {what}: {}", with_remedy(error)));
        self.report.available = status::unreadable(&error.to_string());
        let seconds = if error.code() == Some(403) { 60 } else { 2 };
        self.requeue_after(Duration::from_secs(seconds));
    }

    pub(super) fn report_pending(&mut self, since: Instant, message: &str) {
        self.report.applied = status::apply_pending(message);
        if let Some(left) = BRIEF_WAIT.checked_sub(since.elapsed()) {
            self.delays_status = true;
            self.requeue_after(left);
        }
    }

    /// A manifest has one `Ignored` condition, which gathers all such sentences.
    pub(super) fn report_ignored(&mut self, sentence: &str) {
        let warnings = &mut self.report.warnings;
        let message = match warnings.iter().position(|warning| warning.type_ == IGNORED) {
            Some(index) => format!("{}; {sentence}", warnings.remove(index).message),
            None => sentence.to_owned(),
        };
        warnings.push(status::ignored(&message));
    }

    pub(super) fn requeue_after(&mut self, wait: Duration) {
        self.next = self.next.min(Next::After(wait));
    }

    pub(super) fn forget_kind_if_not_found(&self, error: &RequestError) {
        if error.is_not_found() {
            let meta = &self.target.meta;
            self.pass.context.discovery.forget(&meta.group, &meta.version);
        }
    }

    /// Whether the last status had this condition true for the spec as it now is.
    pub(super) fn was_true(&self, type_: &str) -> bool {
        let condition = self.previous.and_then(|entry| entry.conditions.get(type_));
        condition.is_some_and(|condition| {
            condition.status == ConditionStatus::True
                && condition.observed_generation == self.pass.work.metadata.generation
        })
    }

    pub(super) fn has_existed(&self) -> bool {
        self.entry.as_ref().is_some_and(|entry| !entry.uid.is_empty())
    }

    pub(super) fn versions(&self, live: Option<&Value>) -> Versions {
        let object = live.map_or("", |live| json::metadata(live, "resourceVersion"));
        Versions { spec: SpecVersion::of(self.pass.work), object: object.to_owned() }
    }
}

/// What holds until the reconcile learns otherwise.
pub(super) fn first_report(target: &Target<'_>) -> ManifestReport {
    let mut rule_types = Vec::new();
    let mut unusable = Vec::new();
    for rule in target.options.rules {
        if rules::applies(rule, &target.meta) {
            rule_types.push(rule.condition.clone());
        } else {
            unusable.push(format!("{:?}", rule.condition));
        }
    }
    let mut warnings = Vec::new();
    if !unusable.is_empty() {
        let kind = &target.meta.kind;
        let names = unusable.join(" or ");
        warnings.push(status::ignored(&format!("no rule can give a {kind} the condition {names}")));
    }
    if target.options.is_guarded {
        warnings.push(status::guarded());
    }
    ManifestReport {
        meta: target.meta.clone(),
        applied: status::applied(),
        available: status::unresolved(),
        observed: None,
        health: None,
        rule_types,
        warnings,
    }
}
