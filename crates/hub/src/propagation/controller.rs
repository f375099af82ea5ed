use std::{
    collections::HashMap,
    convert::Infallible,
    sync::{Arc, Mutex},
    time::Duration,
};

use jiff::{SignedDuration, Timestamp};
use serde_json::Value;
use tokio::{sync::OwnedMutexGuard, time::timeout};
use towline_api::binding::ResourceBinding;
use towline_control::{
    Controller, Key, Next, ObjectRef, Outcome, Queue, Step, Unfinished, Watches, json, lock,
};
use towline_kinds::interpreter::Interpreter;
use towline_schedule::propagation::UNSCHEDULABLE;

use super::{
    binding::{BindingPlan, INTERPRETER_FAILED, INVALID_POLICY},
    caches::{ALL_POLICIES, Caches},
    contents,
    id::TemplateId,
    limits::QUOTA_EXCEEDED,
    plan::{self, Action, Plan},
    questions,
    queue::Reports,
    reports::Settled,
    service_policy,
    snapshot::Snapshot,
    status::{self, Troubles},
    surroundings::Surroundings,
    template_status::Summing,
    templates::{KindState, StoredTemplate, Watched},
    turns::{Lack, Turns},
    watches,
    writes::Writes,
};

const WHILE_UNSURE: Duration = Duration::from_secs(1);
const WHILE_UNREADABLE: Duration = Duration::from_secs(10);
const WHILE_A_SCRIPT_RUNS: Duration = Duration::from_secs(2);
const WHILE_YIELDING: Duration = Duration::from_millis(20);
const YIELDING: &str = "Yielding";
const BETWEEN_EVICTIONS: SignedDuration = SignedDuration::from_secs(2);
/// Each write of a binding's status carries an entry for every copy, so reports are gathered for
/// this long per copy.
const PAUSE_PER_COPY: Duration = Duration::from_micros(250);

pub(super) struct TemplateController<'a> {
    caches: &'a Caches,
    eviction_turns: Mutex<EvictionTurns>,
    turns: Turns,
}

/// Evictions take turns, over the whole hub.
#[derive(Default)]
struct EvictionTurns {
    next: Timestamp,
    given: HashMap<TemplateId, Timestamp>,
}

impl Controller for TemplateController<'_> {
    type Key = TemplateId;
    const NAME: &'static str = "propagation";

    fn watches(&self) -> Watches<TemplateId> {
        watches::of_templates(self.caches)
    }

    async fn reconcile(&self, id: &TemplateId) -> Outcome {
        let reports = self.caches.template_queue.begin(id);
        let mut settled = None;
        let started = self.turns.now();
        let outcome = self.reconcile_template(id, reports, &mut settled).await;
        if !outcome.as_ref().is_err_and(|it| it.reason() == YIELDING) {
            self.turns.forget_older(id, started);
        }
        self.caches.template_queue.end(id, settled);
        outcome
    }

    async fn other_triggers(&self, _: &Queue<TemplateId>) -> Infallible {
        let replan = |cluster: &str| {
            watches::replan_users_of(&self.caches.template_queue, &self.caches.works.cache, cluster)
        };
        self.caches.holds.on_each_new_verdict(replan).await
    }

    fn object(&self, id: &TemplateId) -> Option<ObjectRef> {
        match self.caches.templates.state(&id.kind)? {
            KindState::Watched(watched) => Some(watched.cache.object_ref(&id.key())),
            KindState::NotServed | KindState::Unknown(_) => None,
        }
    }

    fn pause_after(&self, id: &TemplateId) -> Duration {
        PAUSE_PER_COPY * self.caches.count_works(id).try_into().unwrap_or(0)
    }
}

impl<'a> TemplateController<'a> {
    pub(super) fn new(caches: &'a Caches) -> Self {
        Self { caches, eviction_turns: Mutex::default(), turns: Turns::default() }
    }

    /// Sets `settled` if later reports can be taken in without a new plan.
    async fn reconcile_template(
        &self,
        id: &TemplateId,
        reports: Reports,
        settled: &mut Option<Settled>,
    ) -> Outcome {
        let watched = match self.caches.templates.state(&id.kind) {
            Some(KindState::Watched(watched)) => watched,
            state => return self.reconcile_unwatched(id, state).await,
        };
        if timeout(WHILE_UNSURE, watched.cache.is_current()).await != Ok(true) {
            return Err(self.wait_for_kind());
        }
        let template = watched.get(&id.key());
        if template.is_none() && !watched.cache.is_absent(&id.key()) {
            // It exists and cannot be read, which the cache has reported.
            return Ok(Next::Idle);
        }
        let binding = self.caches.binding_of(id);
        if let (Some(template), Some(binding)) = (&template, &binding)
            && let Some(outcome) =
                self.take_in_reports(id, template, binding, reports, settled).await
        {
            return outcome;
        }
        match template {
            Some(template) => self.reconcile_stored(id, &template, binding, settled).await,
            None => {
                self.end_binding(id, &watched, plan::action(None, binding.as_deref()), binding)
                    .await
            }
        }
    }

    async fn reconcile_unwatched(&self, id: &TemplateId, state: Option<KindState>) -> Outcome {
        let Some(binding) = self.caches.binding_of(id) else { return Ok(Next::Idle) };
        // Its CRD has gone with its objects, or is away for a moment. The garbage collector knows which.
        if matches!(state, Some(KindState::NotServed)) && plan::is_terminating(&binding) {
            return self.withdraw(id, &binding).await;
        }
        Err(self.wait_for_kind())
    }

    fn wait_for_kind(&self) -> Unfinished {
        self.caches.policy_queue.add(ALL_POLICIES);
        Unfinished::waiting("KindNotWatched", "it waits for a watch on its kind")
            .recheck_after(WHILE_UNSURE)
    }

    /// Nothing if the template needs a new plan.
    async fn take_in_reports(
        &self,
        id: &TemplateId,
        template: &StoredTemplate,
        binding: &Arc<ResourceBinding>,
        reports: Reports,
        still_settled: &mut Option<Settled>,
    ) -> Option<Outcome> {
        let mut settled = reports.settled?;
        let name = id.work_name();
        let work = |cluster| self.caches.works.cache.get(&Key::new(cluster, &name));
        let works = reports.clusters.iter().map(|cluster| (&**cluster, work(cluster)));
        let now = Timestamp::now();
        let interpreter = &self.caches.interpreter_for(&template.object);
        let mut new_status = settled.take_in(&template.object, interpreter, binding, works, now)?;

        let writes = Writes { caches: self.caches, id };
        let mut troubles = Troubles::default();
        let summing = Summing {
            template: &template.object,
            binding: &binding.spec,
            targets: &settled.targets,
            is_scheduled: true,
            interpreter,
            now,
        };
        writes.write_template_status(template, summing.sum(), &mut troubles).await;
        status::flag_not_summed(&mut new_status, &troubles, now);
        let next = Next::at(settled.wake).min(next_for(interpreter));
        Some(match (writes.write_binding_status(binding, &new_status).await, troubles.failure) {
            (Err(failure), _) | (_, Some(failure)) => Err(failure.into()),
            (Ok(written), None) => {
                *still_settled =
                    settled.after_write(&written).filter(|_| !interpreter.is_waiting());
                Ok(next)
            }
        })
    }

    async fn reconcile_stored(
        &self,
        id: &TemplateId,
        template: &StoredTemplate,
        binding: Option<Arc<ResourceBinding>>,
        settled: &mut Option<Settled>,
    ) -> Outcome {
        let caches = self.caches;
        let bindings = caches.bindings.of(&id.key());
        let policies = caches.policies.reaching(&id.namespace);
        let overrides = caches.overrides.reaching(&id.namespace);
        let parents = caches.parents_of(id, &template.object);
        let confinement = caches.teams.confinement_of(&id.namespace).map_err(|error| {
            Unfinished::stalled(
                "InvalidClusterSet",
                format_args!("a cluster set of its team is invalid: {error}"),
            )
        })?;
        let all_members = caches.members.all();
        let now = Timestamp::now();
        let snapshot = Snapshot {
            id,
            template: &template.object,
            contents: contents::of(&template.object),
            interpreter: &caches.interpreter_for(&template.object),
            has_status_subresource: template.watched.served.has_subresource("status"),
            binding: binding.as_deref(),
            policies: policies.iter().map(Arc::as_ref).collect(),
            service_policy: service_policy::for_template(id, |key| caches.services.get(key)),
            surroundings: caches,
            overrides: overrides.iter().map(Arc::as_ref).collect(),
            unreadable_overrides: caches.unreadable_overrides(&overrides),
            parents: parents.iter().map(Arc::as_ref).collect(),
            members: confinement.as_ref().map_or(&all_members, |own| &own.members),
            team: confinement.as_ref().map(|own| &*own.team),
            works: &caches.works_named(&id.work_name()),
            reports_due: caches.members.reports_due(now),
            is_policy_unreadable: &|key| caches.policies.is_unreadable(key),
            is_binding_name_free: &|key| bindings.is_absent(key),
            is_parent_lingering: &|parent, works| {
                bindings.get(parent).is_none()
                    && caches.works_named(works).values().any(|work| !work.meta.is_terminating)
            },
            now,
        };
        match plan::action(Some(&snapshot), snapshot.binding) {
            Action::WaitForPolicy(policy) => {
                let message = format_args!("its policy {policy} cannot be read");
                Err(Unfinished::waiting("PolicyUnreadable", message)
                    .recheck_after(WHILE_UNREADABLE))
            }
            Action::LabelTemplate(patch) => {
                let cache = &template.watched.cache;
                let written = cache.objects().merge(&id.key(), &patch).await;
                cache.absorb(written.step("mark it with its policy")?);
                // The next reconcile goes on from the labelled template.
                Ok(Next::After(Duration::ZERO))
            }
            Action::Propagate => self.propagate(&snapshot, template, settled).await,
            action => self.end_binding(id, &template.watched, action, binding.clone()).await,
        }
    }

    async fn propagate(
        &self,
        snapshot: &Snapshot<'_>,
        template: &StoredTemplate,
        settled: &mut Option<Settled>,
    ) -> Outcome {
        let id = snapshot.id;
        let writes = Writes { caches: self.caches, id };
        let namespace_turn = self.lock_namespace_if_needed(snapshot).await;
        let plan = plan::plan(snapshot, || lock(&self.eviction_turns).take(id, snapshot.now));
        if plan.binding.held_eviction.is_none() {
            lock(&self.eviction_turns).given.remove(id);
        }
        if !plan.binding.is_needed() {
            if let Some(binding) = snapshot.binding {
                writes.delete_binding(binding).await?;
            }
            return Ok(Next::Idle);
        }

        self.take_turn(&plan.binding)?;
        let binding = writes.write_binding_with_room(&plan.binding).await?;
        drop(namespace_turn);
        for event in status::events(&plan.binding) {
            event.record_on(&template.watched.cache.object_ref(&id.key()));
        }
        let mut troubles = writes.write_works(&plan, &template.watched.served.plural).await?;
        let summing = Summing {
            template: &template.object,
            interpreter: snapshot.interpreter,
            binding: &plan.binding.object.spec,
            targets: &plan.targets,
            is_scheduled: plan.binding.refusal.is_none(),
            now: snapshot.now,
        };
        writes.write_template_status(template, summing.sum(), &mut troubles).await;
        let new_status = status::of_binding(&plan, binding.metadata.generation, &troubles);
        let binding = writes.write_binding_status(&binding, &new_status).await?;

        let next = outcome(&plan, troubles)?;
        *settled = Settled::of(plan, &binding).filter(|_| !snapshot.interpreter.is_waiting());
        Ok(next)
    }

    /// Under a quota or in a group, each plan must see the bindings of those before it.
    async fn lock_namespace_if_needed(
        &self,
        snapshot: &Snapshot<'_>,
    ) -> Option<OwnedMutexGuard<()>> {
        let namespace = &snapshot.id.namespace;
        let has_groups =
            snapshot.policies.iter().any(|it| it.spec.placement.workload_affinity.is_some());
        if has_groups || !self.caches.quotas(namespace).is_empty() {
            Some(self.turns.lock_namespace(namespace).await)
        } else {
            None
        }
    }

    /// Room or quota that has come free is first offered to those of a higher priority that lack it.
    fn take_turn(&self, plan: &BindingPlan<'_>) -> Result<(), Unfinished> {
        let id = plan.snapshot.id;
        let spec = &plan.object.spec;
        let needs_room = questions::needs_room(spec);
        let competes = needs_room || !self.caches.quotas(&id.namespace).is_empty();
        let lack = match plan.refusal.as_ref().map(|refusal| refusal.reason) {
            Some(QUOTA_EXCEEDED) => Some(Lack::Quota),
            Some(UNSCHEDULABLE) if needs_room => Some(Lack::Room),
            _ => None,
        };
        if let Some(lack) = lack {
            self.turns.note_waiting(id, spec.priority(), lack);
        } else if competes && !plan.gains().is_empty() {
            let ahead = self.turns.ahead_of(id, spec.priority(), needs_room);
            if !ahead.is_empty() {
                ahead.into_iter().for_each(|other| self.caches.template_queue.replan(other));
                let waiting = Unfinished::waiting(YIELDING, "those of a higher priority go first");
                return Err(waiting.recheck_after(WHILE_YIELDING));
            }
        }
        Ok(())
    }

    /// Carries out the actions that concern only a binding on its way out.
    async fn end_binding(
        &self,
        id: &TemplateId,
        watched: &Watched,
        action: Action,
        binding: Option<Arc<ResourceBinding>>,
    ) -> Outcome {
        match (action, binding) {
            (Action::CheckOwner, Some(binding)) => {
                self.delete_if_orphan(id, watched, &binding).await
            }
            (Action::ReplaceBinding, Some(binding)) => self.replace(id, watched, &binding).await,
            (Action::Withdraw, Some(binding)) => self.withdraw(id, &binding).await,
            _ => Ok(Next::Idle),
        }
    }

    async fn delete_if_orphan(
        &self,
        id: &TemplateId,
        watched: &Watched,
        binding: &ResourceBinding,
    ) -> Outcome {
        let live = watched.cache.objects().get(&id.key()).await.step("read the template")?;
        let owners = binding.metadata.owner_references.iter().flatten();
        let is_owner =
            |live: &Value| owners.clone().any(|it| it.uid == json::metadata(live, "uid"));
        if live.as_ref().is_some_and(is_owner) {
            let waiting = Unfinished::waiting("CacheBehind", "it waits for its template's event");
            return Err(waiting.recheck_after(WHILE_UNSURE));
        }
        Writes { caches: self.caches, id }.delete_binding(binding).await?;
        Ok(Next::Idle)
    }

    /// Lets a binding go that is still wanted, so that it is made again and finds its works. If the
    /// template or its namespace is going too, the binding stays to withdraw them.
    async fn replace(
        &self,
        id: &TemplateId,
        watched: &Watched,
        binding: &Arc<ResourceBinding>,
    ) -> Outcome {
        let live = watched.cache.objects().get(&id.key()).await.step("read the template")?;
        let can_be_made_again =
            Writes { caches: self.caches, id }.can_create_again(binding).await?;
        if !can_be_made_again || live.is_none_or(|live| json::is_terminating(&live)) {
            let waiting = Unfinished::waiting("TemplateGoing", "it waits for its template to go");
            return Err(waiting.recheck_after(WHILE_UNSURE));
        }
        self.release(id, binding).await
    }

    async fn withdraw(&self, id: &TemplateId, binding: &Arc<ResourceBinding>) -> Outcome {
        Writes { caches: self.caches, id }.delete_works(&binding.spec, |_| true).await?;
        self.release(id, binding).await
    }

    async fn release(&self, id: &TemplateId, binding: &Arc<ResourceBinding>) -> Outcome {
        lock(&self.eviction_turns).given.remove(id);
        Writes { caches: self.caches, id }.release_binding(binding).await?;
        Ok(Next::Idle)
    }
}

/// A slow script's result is fetched by calling it again.
fn next_for(interpreter: &Interpreter) -> Next {
    if interpreter.is_waiting() { Next::After(WHILE_A_SCRIPT_RUNS) } else { Next::Idle }
}

fn outcome(plan: &Plan<'_>, troubles: Troubles) -> Outcome {
    let next = Next::at(plan.binding.wake).min(next_for(plan.binding.snapshot.interpreter));
    if let Some(failure) = troubles.failure {
        return Err(failure.into());
    }
    if let Some((cluster, why)) = troubles.by_cluster.first_key_value() {
        let message = format!("It cannot be sent to {cluster}: {why}");
        return Err(Unfinished::Stalled { reason: "WorkNotWritten", message, next });
    }
    let Some(refusal) = &plan.binding.refusal else { return Ok(next) };
    let reason = refusal.reason;
    let message = refusal.message.clone();
    if [INVALID_POLICY, INTERPRETER_FAILED].contains(&reason) {
        Err(Unfinished::Stalled { reason, message, next })
    } else {
        Err(Unfinished::Waiting { reason, message, next })
    }
}

impl EvictionTurns {
    fn take(&mut self, id: &TemplateId, now: Timestamp) -> Timestamp {
        *self.given.entry(id.clone()).or_insert_with(|| {
            let turn = self.next.max(now);
            self.next = turn.saturating_add(BETWEEN_EVICTIONS).unwrap_or(turn);
            turn
        })
    }
}
