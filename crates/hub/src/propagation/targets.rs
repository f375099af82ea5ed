//! For each cluster of a binding: what its work should be, and how its copy stands.

use std::{collections::BTreeMap, sync::Arc};

use serde_json::{Value, json};
use towline_api::{
    binding::Health,
    overrides::OverridePolicy,
    work_extension::{Reflection, UNSCHEDULABLE_FEEDBACK},
};
use towline_control::json;
use towline_kinds::{
    Kind,
    health::{self, State},
    interpreter::Interpreter,
    third_party::Rule,
};
use towline_schedule::propagation::{
    Member, Shares, claim::Subject, failover, find, overrides, workload,
};

use super::{
    binding::{BindingPlan, OVERRIDE_MISSING},
    interpretation,
    work::{Applied, Work},
};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum WorkAction {
    Write,
    /// The agent is to leave the object as it is.
    Suspend,
    /// The work stays as it is.
    Keep(KeepReason),
}

#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
pub(super) enum KeepReason {
    #[error("The cluster is no longer chosen, and keeps it for its data.")]
    HoldsData,
    #[error("It is moving away, and stays until the new copies are healthy.")]
    MovingAway,
    #[error("It is being evicted.")]
    BeingEvicted,
    #[error("No policy selects the template.")]
    NoPolicy,
    #[error("Its policy is not in force yet.")]
    PolicyNotInForce,
    #[error("It stays as it is until the binding can be scheduled.")]
    NotScheduled,
    #[error("It waits for the evicted copy to go.")]
    AwaitsEviction,
    #[error("The cluster is being removed.")]
    ClusterLeaving,
    #[error("The cluster is not accepted.")]
    NotAccepted,
    #[error("An earlier copy is being deleted.")]
    WorkTerminating,
}

pub(super) struct ClusterTarget {
    pub(super) cluster: String,
    /// It is in `spec.clusters`, and not only there for a dependent or on its way out.
    pub(super) is_own: bool,
    pub(super) is_down: bool,
    pub(super) action: WorkAction,
    pub(super) replicas: Option<u32>,
    pub(super) completions: Option<u32>,
    /// The digest of all that its work is made from, so that an unchanged one is not rendered.
    pub(super) input: String,
    /// There are scripts for its agent, which runs none.
    pub(super) is_hub_interpreting: bool,

    // The rest follows from the stored work.
    pub(super) work: Option<Arc<Work>>,
    /// Its work is made from that input, and applied.
    pub(super) is_current: bool,
    pub(super) health: Health,
    verdict: Option<health::Health>,
    reflection: Option<Reflection>,
    /// Its work was made for this template, and not for an earlier one of its name.
    is_of_this_template: bool,
}

/// In the order of the clusters' names. A work on any other cluster is to be deleted.
pub(super) fn of(plan: &BindingPlan<'_>) -> Vec<ClusterTarget> {
    let snapshot = plan.snapshot;
    let shares = plan.shares();
    let common_input = common_input(plan);
    let subject = Subject::of(snapshot.template);
    let mut in_reach = snapshot.overrides.clone();
    in_reach.retain(|policy| overrides::may_apply(policy, &subject, None));
    let has_replicas = plan.workload.replicas.is_some();
    let has_interpretation = plan.interpretation().is_some();

    let mut targets = Vec::new();
    for (cluster, action) in actions(plan, &shares) {
        let member = find(snapshot.members, cluster);
        let work = snapshot.works.get(cluster);
        let share = shares.get(cluster).filter(|_| has_replicas);
        let replicas = share.map(|share| plan.memory.moving.replicas(cluster, *share));
        let completions = plan.memory.completions.get(cluster).copied();
        let applying = in_reach.iter().filter(|it| overrides::may_apply(it, &subject, member));
        let applying: Vec<_> = applying.map(|policy| override_input(policy, member)).collect();
        let action = match member {
            None | Some(Member { is_leaving: true, .. }) => {
                WorkAction::Keep(KeepReason::ClusterLeaving)
            }
            Some(member) if !member.is_accepted() => WorkAction::Keep(KeepReason::NotAccepted),
            _ if work.is_some_and(|work| work.meta.is_terminating) => {
                WorkAction::Keep(KeepReason::WorkTerminating)
            }
            _ if action == WorkAction::Write
                && plan.object.spec.suspension.delivery.covers(cluster) =>
            {
                WorkAction::Suspend
            }
            _ => action,
        };
        let is_hub_interpreting =
            has_interpretation && !member.is_some_and(Member::answers_queries);
        let mut input =
            vec![json!(common_input), json!(replicas), json!(completions), json!(applying)];
        input.extend(is_hub_interpreting.then(|| json!("the hub interprets")));
        input.extend(plan.memory.preserved.get(cluster).map(|labels| json!(labels)));
        let mut target = ClusterTarget {
            cluster: cluster.clone(),
            is_own: shares.contains_key(cluster),
            is_down: member.is_none_or(Member::is_down),
            input: json::digest(&input.into()),
            is_hub_interpreting,
            reflection: None,
            verdict: None,
            action,
            replicas,
            completions,
            work: None,
            is_current: false,
            health: Health::Unknown,
            is_of_this_template: false,
        };
        target.observe(snapshot.template, snapshot.interpreter, work.cloned());
        targets.push(target);
    }
    targets
}

/// Every cluster that has a reason to hold a copy. A later reason takes the place of an earlier one.
fn actions<'a>(plan: &'a BindingPlan<'_>, shares: &'a Shares) -> BTreeMap<&'a String, WorkAction> {
    let spec = &plan.object.spec;
    let mut actions = BTreeMap::new();
    if workload::holds_data(plan.snapshot.template) {
        for (cluster, _) in plan.snapshot.live_works() {
            actions.insert(cluster, WorkAction::Keep(KeepReason::HoldsData));
        }
    }
    for cluster in plan.memory.moving.surplus(shares) {
        actions.insert(cluster, WorkAction::Keep(KeepReason::MovingAway));
    }
    let evictions = &spec.graceful_eviction_tasks;
    for task in evictions.iter().filter(|task| !failover::is_direct(task)) {
        actions.insert(&task.from_cluster, WorkAction::Keep(KeepReason::BeingEvicted));
    }
    let own = if plan.claim.is_none() {
        WorkAction::Keep(KeepReason::NoPolicy)
    } else if plan.is_frozen
        && plan.refusal.as_ref().is_some_and(|it| it.reason != OVERRIDE_MISSING)
    {
        WorkAction::Keep(KeepReason::NotScheduled)
    } else if plan.is_frozen {
        WorkAction::Keep(KeepReason::PolicyNotInForce)
    } else if evictions.iter().any(failover::is_direct) {
        WorkAction::Keep(KeepReason::AwaitsEviction)
    } else {
        WorkAction::Write
    };
    for cluster in shares.keys() {
        actions.insert(cluster, own);
    }
    for cluster in spec.required_by.iter().flat_map(|parent| &parent.clusters) {
        // Its own copy is frozen for a reason that holds for a dependent's too.
        if actions.get(&cluster.name) != Some(&WorkAction::Keep(KeepReason::NotScheduled))
            || plan.workload.replicas.is_none()
        {
            actions.insert(&cluster.name, WorkAction::Write);
        }
    }
    actions
}

/// The part of a work's input that all clusters share. Works store its digest, so a change of its
/// form would rewrite every one of them.
fn common_input(plan: &BindingPlan<'_>) -> String {
    let mut input = json::digest(&json!([
        json::digest(&plan.snapshot.contents),
        plan.snapshot.uid(),
        plan.object.metadata.name,
        plan.conflict_resolution(),
        plan.object.spec.preserve_resources_on_deletion
    ]));
    // The copy of a claim or a Job can hardly be changed, so this alone is no reason to write it again.
    let kind = Kind::of(plan.snapshot.template);
    if !kind.holds_data && !kind.runs_once {
        input.extend(plan.defaulted.iter().map(String::as_str));
    }
    input.extend(plan.script_input());
    input.extend(plan.can_be_descheduled().then_some("counts unschedulable pods"));
    input.extend(Rule::of(plan.snapshot.template).map(|_| "own rule"));
    input
}

fn override_input(policy: &OverridePolicy, member: Option<&Member>) -> Vec<Value> {
    let matches = |(target, _)| member.is_some_and(|member| member.matches(target));
    let matching: Vec<_> = policy.spec.rules().map(matches).collect();
    let mut input =
        vec![json!(policy.metadata.uid), json!(policy.metadata.generation), json!(matching)];
    // An earlier version altered values in documents, so its works are rendered again.
    if policy.spec.rules().any(|(_, rule)| !rule.field_overrider.is_empty()) {
        input.push("verbatim".into());
    }
    if overrides::is_for_all_images(policy) {
        input.push("all images".into());
    }
    input
}

impl ClusterTarget {
    /// Works out how the copy stands from its work.
    pub(super) fn observe(
        &mut self,
        template: &Value,
        interpreter: &Interpreter,
        work: Option<Arc<Work>>,
    ) {
        let uid = json::metadata(template, "uid");
        self.is_of_this_template = work.as_ref().is_some_and(|work| work.template_uid == uid);
        (self.reflection, self.verdict) = work
            .as_ref()
            .map(|work| interpretation::of_copy(work, interpreter))
            .unwrap_or_default();
        self.work = work;
        let applied = self.work.as_ref().filter(|work| work.applied == Applied::Yes);
        self.is_current =
            applied.is_some_and(|work| work.note.input == self.input && !work.is_edited());
        self.health = match applied {
            Some(_) if !self.answers().is_null() => binding_health(template, self.verdict.as_ref()),
            _ => Health::Unknown,
        };
    }

    /// It can take over from an old copy.
    pub(super) fn is_ready(&self) -> bool {
        self.is_current && self.health == Health::Healthy
    }

    /// Its work was made from something else.
    pub(super) fn is_outdated(&self) -> bool {
        self.work.as_ref().is_some_and(|work| work.note.input != self.input)
    }

    /// Why it is not healthy, if its agent has said.
    pub(super) fn unhealthy_verdict(&self) -> Option<&health::Health> {
        let verdict = self.verdict.as_ref()?;
        (verdict.state != State::Healthy && !self.answers().is_null()).then_some(verdict)
    }

    pub(super) fn unschedulable_pods(&self) -> u32 {
        self.count(UNSCHEDULABLE_FEEDBACK)
    }

    pub(super) fn ready_pods(&self) -> u32 {
        self.count("readyReplicas")
    }

    fn count(&self, answer: &str) -> u32 {
        self.answers()[answer].as_u64().map_or(0, |count| count.try_into().unwrap_or(u32::MAX))
    }

    /// What a script has made of its status, as far as that can be believed.
    pub(super) fn reflection(&self) -> Option<&Reflection> {
        self.reflection.as_ref().filter(|_| !self.answers().is_null())
    }

    /// What the copy's status says, as far as that can be believed.
    pub(super) fn answers(&self) -> &Value {
        match &self.work {
            Some(work) if self.is_of_this_template && !self.is_down => &work.answers,
            _ => &Value::Null,
        }
    }
}

/// Karmada has three words. An object that serves while it is updated is not `Unhealthy`, which
/// would fail it over.
fn binding_health(template: &Value, verdict: Option<&health::Health>) -> Health {
    let Some(verdict) = verdict else { return Health::Healthy };
    match verdict.state {
        State::Healthy => Health::Healthy,
        State::Progressing if verdict.is_serving && Kind::of(template).runs_once => Health::Healthy,
        State::Progressing if verdict.is_serving => Health::Unknown,
        State::Progressing | State::Failed => Health::Unhealthy,
        State::Unknown => Health::Unknown,
    }
}
