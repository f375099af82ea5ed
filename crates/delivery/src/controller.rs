//! The work controller: what it watches, and its reconcile.

use std::{
    collections::{BTreeSet, HashMap},
    convert::Infallible,
    sync::{Arc, Mutex, atomic::Ordering::Relaxed},
    time::Duration,
};

use jiff::Timestamp;
use kube::{Client, ResourceExt};
use serde_json::json;
use tokio::time::Instant;
use towline_api::{
    Condition,
    application::CONTENT_UNAVAILABLE,
    work::{ManifestWork, WORK_FINALIZER},
    work_status::{AppliedManifestWork, ManifestWorkStatus, SHORTENED},
};
use towline_control::{
    Controller, Failure, Manager, Next, ObjectRef, Outcome, Queue, Step, Unfinished, Watches, lock,
};
use towline_expression::Budget;

use crate::{
    application::{self, ApplicationState},
    applied_work::{self, Entries, Intent, Notes},
    cluster::watches::Subscription,
    context::Context,
    manifest::{reconciler::WorkPass, result::Results, state::ObjectStates},
    metrics,
    options::{AgentIdentity, Oversight, WorkOptions},
    plan::{self, Action, Inventory},
    removal::{blocker::Remaining, eviction::Evictions, remover::Remover},
    saved::SavedWork,
    settled::{SettledWork, Verdict},
    status::{self, SummaryInputs},
    target::Target,
    triggers::Changes,
    unused_options, waves,
    work_id::{Delivered, WorkId},
};

/// Memory that is given back must be asked for again, so a busy agent does that no more often.
const RELEASE_INTERVAL: Duration = Duration::from_secs(2);

/// Delivers the works on `hub` to the cluster behind `local`, until the future is dropped.
pub async fn run(
    hub: &Client,
    local: &Client,
    identity: AgentIdentity,
    options: &WorkOptions,
    oversight: Oversight,
) -> Infallible {
    let mut is_denied = oversight.is_denied.clone();
    let context = Context::new(hub, local, identity, options, oversight);
    metrics::start(&context.works);
    let controller = WorkController {
        evictions: Evictions::new(&context.works),
        states: Mutex::default(),
        context,
    };
    // The hub would let an open watch run on. The cache keeps its works, so drift is still repaired.
    let obey_denials = async {
        while is_denied.changed().await.is_ok() {
            controller.context.works.suspend(*is_denied.borrow_and_update());
        }
        std::future::pending().await
    };
    let deliver = async {
        controller.wait_for_works().await;
        Manager::new().with(&controller).run().await
    };
    tokio::select! {
        never = deliver => never,
        never = obey_denials => never,
    }
}

struct WorkController {
    context: Context,
    evictions: Evictions,
    states: Mutex<HashMap<WorkId, WorkState>>,
}

/// What is remembered of a work between reconciles. Most small works need none.
#[derive(Default)]
struct WorkState {
    objects: ObjectStates,
    settled: Option<Box<SettledWork>>,
    application: Option<Box<ApplicationState>>,
}

impl WorkState {
    fn is_bundled(&self) -> bool {
        self.application.as_ref().is_some_and(|application| application.is_bundled)
    }
}

impl Controller for WorkController {
    type Key = WorkId;

    const NAME: &'static str = "work";
    /// Drift must be repaired while the hub is away. Each deletion reads its object from the
    /// cluster first, and an eviction asks the hub itself.
    const RUNS_ON_STALE_CACHES: bool = true;

    /// The works' objects are watched too, from their first reconcile on: see `cluster/watches.rs`.
    fn watches(&self) -> Watches<WorkId> {
        let context = &self.context;
        let hub_hash = context.hub_hash.clone();
        let on_work = context.triggers.clone();
        let on_applied_work = context.triggers.clone();
        // The works' watch is not declared, since saved works must not wait for its first list.
        context.works.on_change(move |key, _, _| {
            on_work.queue_work(WorkId::new(&hub_hash, &key.name));
        });
        Watches::with_queue(context.triggers.queue()).on_each_and_change(
            context.applied_works.cache(),
            move |_, _, old, new| {
                if let Some(applied) = new.or(old) {
                    on_applied_work.queue_work(applied_work::work_id(applied));
                }
            },
        )
    }

    async fn other_triggers(&self, _: &Queue<WorkId>) -> Infallible {
        tokio::select! {
            never = self.queue_works_when_hub_returns() => never,
            never = self.queue_works_when_rbac_changes() => never,
            never = self.queue_works_when_holds_change() => never,
            never = self.context.follow_restores() => never,
            never = self.save_works() => never,
            never = self.release_memory_after_large_passes() => never,
        }
    }

    fn object(&self, id: &WorkId) -> Option<ObjectRef> {
        let context = &self.context;
        context.is_from_current_hub(id).then(|| context.works.object_ref(&context.work_key(id)))
    }

    async fn reconcile(&self, id: &WorkId) -> Outcome {
        let mut state = lock(&self.states).remove(id).unwrap_or_default();
        let outcome = self.act(id, &mut state).await;
        state.objects.retain(|_, object| !object.is_empty());
        if !state.objects.is_empty() || state.settled.is_some() || state.application.is_some() {
            lock(&self.states).insert(id.clone(), state);
        }
        outcome
    }
}

impl WorkController {
    /// Returns once there are works to go by: the hub's, or while it is away, the saved ones.
    async fn wait_for_works(&self) {
        let context = &self.context;
        for SavedWork { work, rendered, is_bundled } in context.works_to_start_from().await {
            let id = WorkId::new(&context.hub_hash, &work.name_any());
            context.works.absorb(json!(work));
            if let Some(manifests) = rendered {
                context.works_by_object.set_expanded(&id.name, &manifests);
                let application = ApplicationState::from_saved(&work, manifests, is_bundled);
                let state =
                    WorkState { application: Some(application.into()), ..Default::default() };
                lock(&self.states).insert(id, state);
            }
        }
    }

    async fn act(&self, id: &WorkId, state: &mut WorkState) -> Outcome {
        let context = &self.context;
        context.learn_of_missed_pause(id).await?;
        let changes = context.triggers.take_changes(id);
        let settled = state.settled.take();
        let snapshot = context.snapshot(id);
        if snapshot.work.is_some() {
            self.evictions.cancel(id);
        }
        // Whatever begins a hold is a change of more than the objects.
        let is_unchanged = settled.is_some() && matches!(changes, Changes::Objects(_));
        if !is_unchanged && let Some(condition) = context.hold(id, &snapshot).await? {
            return self.report_hold(id, snapshot.work, condition).await;
        }
        let action = plan::action(snapshot);
        if !matches!(&action, Action::Deliver { work, .. } if application::is_application(work)) {
            state.application = None;
        }
        match action {
            Action::Deliver { work, applied } => {
                let work = self.prepare(work, state).await?;
                match applied.clone().zip(settled) {
                    Some((applied, settled)) => {
                        self.deliver_changes(id, work, applied, settled, changes, state).await
                    }
                    None => self.deliver_all(id, &work, applied, Results::new(), state).await,
                }
            }
            Action::Delete { work, applied } => {
                self.delete(id, &work, applied, &mut state.objects).await
            }
            Action::StartOver { work, applied } => {
                let remover = Remover::new(context, id, &applied, Some(&work)).for_whole_work();
                remover.remove_everything(&mut state.objects).await?.outcome()
            }
            Action::Evict { applied } => {
                self.evictions.evict(context, id, &applied, &mut state.objects).await
            }
            Action::WaitUntilReadable => {
                Err(Unfinished::waiting("Unreadable", "the work cannot be read"))
            }
            Action::Forget => {
                state.objects.clear();
                if context.is_from_current_hub(id) {
                    context.saved_works.forget(&id.name);
                    context.oversight.restore.note_work_change();
                }
                self.evictions.cancel(id);
                context.object_watches.subscribe(id, Vec::new());
                Ok(Next::Idle)
            }
        }
    }

    async fn report_hold(
        &self,
        id: &WorkId,
        work: Option<Arc<ManifestWork>>,
        condition: Condition,
    ) -> Outcome {
        self.evictions.cancel(id);
        let waiting = Unfinished::waiting("Held", &condition.message);
        if let Some(work) = work.filter(|_| self.context.is_hub_reachable()) {
            self.context.write_condition(&work, condition).await?;
        }
        Err(waiting)
    }

    /// Returns the work with its finalizer, and with the manifests of any application in it.
    async fn prepare(
        &self,
        work: Arc<ManifestWork>,
        state: &mut WorkState,
    ) -> Result<Arc<ManifestWork>, Unfinished> {
        let context = &self.context;
        let work = context
            .works
            .set_finalizer(&work, WORK_FINALIZER, true)
            .await
            .step("add its finalizer")?;
        if !application::is_application(&work) {
            return Ok(work);
        }
        let unavailable =
            match state.application.get_or_insert_default().expand(context, &work).await {
                Ok(expanded) => return Ok(expanded),
                Err(unavailable) => unavailable,
            };
        let message = unavailable.condition.message.clone();
        if unavailable.is_worth_reporting && context.is_hub_reachable() {
            self.context.write_condition(&work, unavailable.condition).await?;
        }
        Err(Unfinished::Waiting { reason: CONTENT_UNAVAILABLE, message, next: unavailable.next })
    }

    /// The full pass. `done` holds the manifests that this reconcile has dealt with already.
    async fn deliver_all(
        &self,
        id: &WorkId,
        work: &Arc<ManifestWork>,
        applied: Option<Arc<AppliedManifestWork>>,
        done: Results,
        state: &mut WorkState,
    ) -> Outcome {
        match self.apply_and_report(id, work, applied, done, state).await {
            Err(Unfinished::Retrying { failure, .. }) if failure.cause.is_too_large() => {
                let condition = status::too_large_to_record();
                let stalled = Unfinished::stalled("TooLarge", &condition.message);
                self.context.write_condition(work, condition).await?;
                Err(stalled)
            }
            outcome => outcome,
        }
    }

    async fn apply_and_report(
        &self,
        id: &WorkId,
        work: &Arc<ManifestWork>,
        applied: Option<Arc<AppliedManifestWork>>,
        mut done: Results,
        state: &mut WorkState,
    ) -> Outcome {
        let context = &self.context;
        let applied_works = &context.applied_works;

        // Each object is recorded and watched before it is written.
        let targets = Target::resolve_all(&context.discovery, &work.spec).await;
        let applied = self.record_intent(id, work, applied, &targets, state).await?;
        let mut inventory = Inventory::new(applied_works.entries(&applied), &targets);
        let resolved = targets.iter().filter(|target| target.problem.is_none());
        let subscriptions = resolved
            .map(Subscription::for_manifest)
            .chain(inventory.unwanted.values().map(Subscription::for_removal));
        context.object_watches.subscribe(id, subscriptions.collect());

        // Apply.
        done.retain(|index, result| {
            targets.get(*index).is_some_and(|target| target.meta == result.report.meta)
        });
        let is_one_pass = done.is_empty();
        let notes = Notes::of(&applied);
        let pass = WorkPass {
            context,
            id,
            work,
            owner: applied_work::owner(&applied),
            recorded: &inventory.wanted,
            notes: &notes,
            budget: Budget::default(),
            reached_wave: notes.reached_wave(work),
            is_application: state.application.is_some(),
        };
        let to_do = targets.iter().filter(|target| !done.contains_key(&target.index));
        let mut results = pass.reconcile_manifests(to_do.collect(), &mut state.objects).await;
        let budget_spent = pass.budget.spent_fraction();
        results.append(&mut done);

        // Remove what has left the work.
        inventory.keep_all_until_last_wave(&results);
        inventory.keep_possibly_misplaced(&results);
        let Inventory { in_doubt, unwanted, .. } = inventory;
        let has_leftovers = !in_doubt.is_empty() || !unwanted.is_empty();
        let unused =
            unused_options::find(&work.spec, &targets, in_doubt.keys().chain(unwanted.keys()));
        let remover = Remover::new(context, id, &applied, Some(work));
        let remaining = remover.remove(unwanted, &mut state.objects).await;
        let listed: BTreeSet<_> =
            targets.iter().filter(|target| !target.is_invalid()).map(Target::id).collect();
        state.objects.retain(|object, _| {
            listed.contains(object)
                || in_doubt.contains_key(object)
                || remaining.entries.contains_key(object)
        });

        // The record comes before the status, so that a work that reads as applied is recorded too.
        let (mut entries, mut new_notes) = plan::new_record(&results, in_doubt, &notes);
        new_notes.set_reached_wave(work, waves::reached(&results));
        entries.extend(remaining.entries.clone());
        let updated = applied_works.write_notes(&applied, new_notes).await?;
        let updated = applied_works.write_entries(&updated, entries, None).await?;

        let mut next = plan::next_reconcile(&results).min(remaining.next);
        // A write to a hub that is away would only hold up the next repair.
        if context.is_hub_reachable() && !results.values().any(|result| result.delays_status) {
            let reports: Vec<_> = results.values().map(|result| &result.report).collect();
            let summary = SummaryInputs::new(&reports, unused, remaining.describe_failures());
            let empty = ManifestWorkStatus::default();
            let old = work.status.as_ref().unwrap_or(&empty);
            let new =
                status::build(old, &reports, &summary, work.metadata.generation, Timestamp::now());
            let reported = match state.application.as_mut().filter(|it| it.is_bundled) {
                Some(application) => {
                    self.context.write_summary(work, new, application, &mut next).await?
                }
                None => Some(self.context.write_status(work, &new).await?),
            };

            let changed_nothing = reported.is_some_and(|it| Arc::ptr_eq(&it, work))
                && Arc::ptr_eq(&updated, &applied);
            if changed_nothing
                && is_one_pass
                && !has_leftovers
                && plan::can_settle(&targets, &results)
            {
                let is_whole = old.conditions.get(SHORTENED).is_none() && !state.is_bundled();
                let settled = SettledWork::new(
                    is_whole,
                    &results,
                    summary,
                    notes,
                    budget_spent,
                    Instant::now(),
                );
                state.settled = Some(Box::new(settled));
            }
        }
        if !is_one_pass {
            // Only a pass that sees every manifest itself can settle the work again.
            next = Next::After(Duration::ZERO);
        }
        plan::outcome(&targets, &results, &remaining, next)
    }

    /// Records the version and the objects that are about to be written, and saves the work.
    async fn record_intent(
        &self,
        id: &WorkId,
        work: &ManifestWork,
        applied: Option<Arc<AppliedManifestWork>>,
        targets: &[Target<'_>],
        state: &WorkState,
    ) -> Result<Arc<AppliedManifestWork>, Failure> {
        let context = &self.context;
        let application = state.application.as_ref();
        let on_hub = application.map_or(&work.spec.workload.manifests, |it| &it.stand_in);
        let delivered = Delivered::of(work, on_hub);
        if applied.as_deref().and_then(applied_work::delivered).as_ref() != Some(&delivered) {
            context.oversight.restore.note_work_change();
        }
        let intent = Intent {
            entries: plan::intended_entries(targets),
            delivered,
            keeps_data: state.is_bundled(),
        };
        let applied = context.applied_works.record_intent(id, work, applied, intent).await?;
        let rendered = application.map(|_| &work.spec.workload.manifests[..]);
        context
            .saved_works
            .save(work, || SavedWork::new(work, on_hub, rendered, state.is_bundled()));
        Ok(applied)
    }

    /// The partial pass, for a settled work: only the manifests whose objects have changed, or whose
    /// timers have run out. Whatever it cannot finish alone goes on as a full pass.
    async fn deliver_changes(
        &self,
        id: &WorkId,
        work: Arc<ManifestWork>,
        applied: Arc<AppliedManifestWork>,
        mut settled: Box<SettledWork>,
        changes: Changes,
        state: &mut WorkState,
    ) -> Outcome {
        let context = &self.context;
        let resolved = match settled.manifests_to_reconcile(changes, Instant::now()) {
            Some(indexes) => self.resolve_recorded(&work, &applied, indexes).await,
            None => None,
        };
        let Some((targets, recorded)) = resolved else {
            return self.deliver_all(id, &work, Some(applied), Results::new(), state).await;
        };
        let pass = WorkPass {
            context,
            id,
            work: &work,
            owner: applied_work::owner(&applied),
            recorded: &recorded,
            notes: &settled.notes,
            budget: Budget::default(),
            reached_wave: Some(i64::MAX),
            is_application: state.application.is_some(),
        };
        let results = pass.reconcile_manifests(targets.iter().collect(), &mut state.objects).await;
        let budget_spent = pass.budget.spent_fraction();

        match settled.absorb(&work, &results, budget_spent, Instant::now(), Timestamp::now()) {
            Verdict::Unchanged => {}
            Verdict::Update(update) if context.is_hub_reachable() => {
                if let Err(failure) = self.context.write_status_update(work, update).await {
                    // The full pass writes the status another way, and reports a lasting failure.
                    tracing::debug!(work = id.name, "{failure}");
                    return Ok(Next::After(Duration::ZERO));
                }
            }
            Verdict::Update(_) | Verdict::NeedsFullPass => {
                return self.deliver_all(id, &work, Some(applied), results, state).await;
            }
        }
        let outcome = settled.outcome(Instant::now());
        state.settled = Some(settled);
        outcome
    }

    /// These manifests and their entries in the AppliedManifestWork. Nothing if one of them no longer
    /// resolves to the object that is recorded for it.
    async fn resolve_recorded<'a>(
        &self,
        work: &'a ManifestWork,
        applied: &Arc<AppliedManifestWork>,
        indexes: BTreeSet<usize>,
    ) -> Option<(Vec<Target<'a>>, Entries)> {
        let mut targets = Vec::new();
        let mut recorded = Entries::new();
        for index in indexes {
            let manifest = work.spec.workload.manifests.get(index)?;
            let target =
                Target::resolve(&self.context.discovery, &work.spec, index, manifest).await;
            if target.problem.is_some() {
                return None;
            }
            match self.context.applied_works.find_entry(applied, &target.meta) {
                Some(entry) => _ = recorded.insert(target.id(), entry),
                // An object that is only read is recorded only while it exists.
                None if target.is_read_only() => {}
                None => return None,
            }
            targets.push(target);
        }
        Some((targets, recorded))
    }

    /// Removes the objects of a work that the hub is deleting, and then its finalizer.
    async fn delete(
        &self,
        id: &WorkId,
        work: &Arc<ManifestWork>,
        applied: Option<Arc<AppliedManifestWork>>,
        states: &mut ObjectStates,
    ) -> Outcome {
        let context = &self.context;
        let remaining = match applied {
            Some(applied) => {
                let applied = context.applied_works.forget_delivered(&applied).await?;
                Remover::new(context, id, &applied, Some(work))
                    .for_whole_work()
                    .remove_everything(states)
                    .await?
            }
            None => Remaining::default(),
        };
        // A write to a hub that is away would only hold up a worker. Its return queues the work.
        if context.is_hub_reachable() {
            match remaining.describe() {
                Some(message) => {
                    self.context.write_condition(work, status::deleting(&message)).await?
                }
                None => {
                    context
                        .works
                        .set_finalizer(work, WORK_FINALIZER, false)
                        .await
                        .step("remove its finalizer")?;
                }
            }
        }
        remaining.outcome()
    }

    /// Statuses are not sent while the hub is away, so its return concerns every work.
    async fn queue_works_when_hub_returns(&self) -> Infallible {
        let mut health = self.context.works.health();
        self.evictions.set_hub_reachable(self.context.is_hub_reachable());
        self.context.may_have_missed_pause.store(!self.context.is_hub_reachable(), Relaxed);
        while health.changed().await.is_ok() {
            let is_reachable = self.context.is_hub_reachable();
            self.evictions.set_hub_reachable(is_reachable);
            if is_reachable {
                self.queue_all();
            } else {
                self.context.may_have_missed_pause.store(true, Relaxed);
            }
        }
        std::future::pending().await
    }

    async fn queue_works_when_holds_change(&self) -> Infallible {
        let mut is_paused = self.context.oversight.is_paused.clone();
        let mut restore = self.context.oversight.restore.state();
        loop {
            tokio::select! {
                Ok(()) = is_paused.changed() => {}
                Ok(()) = restore.changed() => {}
                else => return std::future::pending().await,
            }
            self.queue_all();
        }
    }

    async fn save_works(&self) -> Infallible {
        let recorded = || self.context.recorded_works().map(|id| id.name).collect();
        self.context.saved_works.write_forever(recorded).await
    }

    async fn queue_works_when_rbac_changes(&self) -> Infallible {
        loop {
            self.context.executor_rights.changed().await;
            self.queue_works(|work| work.spec.executor.is_some());
        }
    }

    async fn release_memory_after_large_passes(&self) -> Infallible {
        loop {
            self.context.large_pass_ended.notified().await;
            tokio::time::sleep(RELEASE_INTERVAL).await;
            towline_heap::release_free_pages();
        }
    }

    /// It includes the works that only the cluster knows.
    fn queue_all(&self) {
        self.queue_works(|_| true);
        for record in self.context.applied_works.cache().values() {
            self.context.triggers.queue_work(applied_work::work_id(&record));
        }
    }

    fn queue_works(&self, is_concerned: impl Fn(&ManifestWork) -> bool) {
        for (key, work) in self.context.works.all() {
            if is_concerned(&work) {
                self.context.triggers.queue_work(WorkId::new(&self.context.hub_hash, &key.name));
            }
        }
    }
}
