//! Why a template is where it is, worked out again from what the hub holds now.

use std::{collections::BTreeMap, sync::Arc};

use jiff::Timestamp;
use kube::{Client, ResourceExt};
use serde::Serialize;
use serde_json::Value;
use towline_api::{
    ConditionStatus,
    binding::{CopyStatus, Health, ResourceBinding},
    interpreter::TypeName,
    propagation::{PROBLEM_ANNOTATION, PropagationPolicy},
    work::ManifestWork,
};
use towline_control::{Failure, Key, Objects, Scope, Step, discovery};
use towline_schedule::propagation::{
    Limits, Member, Request, Strategy,
    claim::{self, Specificity},
    overrides,
};

use super::{
    binding::BindingPlan,
    dependencies,
    groups::Group,
    id::TemplateId,
    images,
    listing::Listing,
    plan::{self, Plan},
    policy_labels, render,
    snapshot::title,
    targets::{ClusterTarget, WorkAction},
    work::{PropagationNote, Work},
};
use crate::{Proposal, work::writer::Note};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Propagation {
    /// The one that has the template.
    pub policy: Option<String>,
    pub binding: Option<String>,
    /// Sentences on its policy, its dependents and its binding's conditions.
    pub notes: Vec<String>,
    pub clusters: Vec<Destination>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Destination {
    pub name: String,
    pub has_it: bool,
    pub replicas: Option<u32>,
    pub applied: bool,
    pub health: Health,
    /// In the order in which they ran.
    pub overrides: Vec<String>,
    pub reason: String,
    /// Why it is not applied, or not healthy.
    pub trouble: String,
}

impl Destination {
    /// Why the cluster has the object or lacks it, followed by any trouble.
    pub fn whole_reason(&self) -> String {
        if self.trouble.is_empty() {
            return self.reason.clone();
        }
        format!("{}. {}", self.reason.trim_end_matches('.'), self.trouble)
    }
}

/// The key of a ClusterPropagationPolicy has no namespace.
pub fn policy_of_binding(binding: &ResourceBinding) -> Option<Key> {
    let annotation = |key: &str| binding.annotations().get(key).map(String::as_str);
    policy_labels::holder(&Key::of(binding).namespace, annotation)
}

/// The name of its work on each cluster.
pub fn work_of_binding(binding: &ResourceBinding) -> String {
    TemplateId::of_binding(&Key::of(binding), binding).work_name()
}

pub async fn explain_template(client: &Client, template: &Value) -> Result<Propagation, Failure> {
    let id = TemplateId::of_object(template);
    let namespace = Some(&*id.namespace).filter(|namespace| !namespace.is_empty());
    let listing = Listing::read(client, &Proposal::default(), namespace).await?;
    let works = read_works(client, &id).await?;
    let is_parent = |binding: &&_| dependencies::takes_along(binding, &id, template);
    let parents = listing.bindings.values().filter(is_parent).collect();
    let kind = TypeName::of(template);
    let (group, version) = kind.group_and_version();
    let kinds = discovery::kinds(client, group, version).await.step("look up its kind")?;
    let has_status = id.kind.find_in(&kinds).is_some_and(|it| it.has_subresource("status"));
    Ok(listing.with_snapshot(&id, template, has_status, &works, parents, |snapshot| {
        let binding = snapshot.binding.map(ResourceExt::name_any);
        if let Some(policy) = snapshot.unreadable_holder() {
            let sentence = listing.policies.describe(&policy);
            let note = format!("{sentence}. It keeps the object, and every copy stays as it is.");
            return Propagation { policy: None, binding, notes: vec![note], clusters: Vec::new() };
        }
        // Only the hub knows when an eviction has its turn, so none begins here.
        let plan = plan::plan(snapshot, || Timestamp::MAX);
        let mut notes = notes(&plan.binding);
        notes.extend(listing.override_notes());
        Propagation {
            policy: plan.binding.claim.map(|claim| title(claim.policy)),
            clusters: if binding.is_some() { destinations(&plan) } else { Vec::new() },
            binding,
            notes,
        }
    }))
}

/// By cluster.
pub(super) async fn read_works(
    client: &Client,
    id: &TemplateId,
) -> Result<BTreeMap<String, Arc<Work>>, Failure> {
    let mut works = BTreeMap::new();
    let keep = |work: Value| {
        let cluster = Key::of_json(&work).namespace;
        if PropagationNote::is_on(&work) {
            works.extend(Work::read(work).map(|work| (cluster, Arc::new(work))));
        }
    };
    let scope = Scope::named(&Key::global(&id.work_name()));
    Objects::of::<ManifestWork>(client).list(&scope, keep).await.step("list its works")?;
    Ok(works)
}

fn notes(plan: &BindingPlan<'_>) -> Vec<String> {
    if plan.snapshot.is_exempt() {
        return vec!["It is never propagated, for its kind, its namespace or its labels.".into()];
    }
    let mut notes = policy_notes(plan);
    for parent in &plan.object.spec.required_by {
        notes.push(format!("It goes wherever {} does.", parent.name));
    }
    let mut functions = BTreeMap::<_, Vec<_>>::new();
    for (operation, scripts) in plan.snapshot.interpreter.scripts() {
        for script in scripts {
            functions.entry(&script.customization).or_default().push(operation.function());
        }
    }
    for (name, functions) in functions {
        notes.push(format!(
            "ResourceInterpreterCustomization {name} gives it {}.",
            functions.join(", ")
        ));
    }
    for group in Group::all_of(&plan.snapshot.id.namespace, &plan.object.spec) {
        let relation = if group.keeps_apart { "apart from" } else { "with" };
        notes.push(format!("It is kept {relation} the others that have the label {}.", group.name));
    }
    if plan.object.spec.schedule_priority.is_some() {
        notes.push(format!("Its priority for room and quota is {}.", plan.object.spec.priority()));
    }
    if !plan.memory.term.is_empty() {
        notes.push(format!("Its affinity term is {}.", plan.memory.term));
    }
    for &policy in &plan.snapshot.overrides {
        if let Some(images) = plan.memory.images_left_out.get(&Key::of(policy).to_string()) {
            notes.push(format!("{} {}.", overrides::title(policy), images::describe(images)));
        }
    }
    for condition in plan.object.status.iter().flat_map(|status| status.conditions.iter()) {
        // Our own conditions are there only while something is amiss.
        if condition.type_.contains('/') || condition.status != ConditionStatus::True {
            notes.push(format!("{}: {}", condition.reason, condition.message));
        }
    }
    notes
}

fn policy_notes(plan: &BindingPlan<'_>) -> Vec<String> {
    if let Some(policy) = &plan.snapshot.service_policy {
        return vec![format!("{} has taken it from any policy.", title(policy))];
    }
    let subject = plan.snapshot.subject();
    let is_holder = |policy| plan.claim.is_some_and(|claim| std::ptr::eq(claim.policy, policy));
    let mut notes = Vec::new();
    let mut is_past_holder = false;
    for (policy, specificity) in claim::rank(&subject, &plan.snapshot.policies) {
        let role = if is_holder(policy) && plan.claim.is_some_and(|claim| claim.is_dormant) {
            "is the policy in use. It is lazy, so any change of the policy waits for the template's next edit"
        } else if is_holder(policy) {
            "is the policy in use"
        } else if is_past_holder {
            "ranks lower"
        } else {
            "ranks higher, but came later and does not preempt"
        };
        let way = match specificity {
            Specificity::Name => "name",
            Specificity::Labels => "labels",
            Specificity::Kind => "kind",
        };
        is_past_holder |= is_holder(policy);
        let priority = policy.spec.priority;
        notes.push(format!(
            "{} selects it by {way} with priority {priority}, and {role}.",
            title(policy)
        ));
    }
    if notes.is_empty() {
        notes.push("No policy selects it.".into());
    }
    if plan.claim.is_none() && subject.is_bookkeeping() {
        notes.push(
            "Helm or the hub's own controllers keep it, so a selector by kind skips it. Select it by name to propagate it."
                .into(),
        );
    }
    let names_its_kind = |policy: &PropagationPolicy| {
        policy.spec.resource_selectors.iter().any(|it| it.kind.eq_ignore_ascii_case(subject.kind))
    };
    for &policy in &plan.snapshot.policies {
        let may_matter = is_holder(policy) || (plan.claim.is_none() && names_its_kind(policy));
        if may_matter && let Some(problem) = policy.annotations().get(PROBLEM_ANNOTATION) {
            notes.push(format!("{}: {problem}.", title(policy)));
        }
    }
    notes
}

fn destinations(plan: &Plan<'_>) -> Vec<Destination> {
    let binding = &plan.binding;
    let shares = binding.shares();
    let request = binding.object.spec.placement.as_ref().map(|it| binding.request(it, &shares));
    let limits = request.as_ref().map(|it| binding.find_limits(it).limits).unwrap_or_default();
    let stated = binding.object.status.iter().flat_map(|status| &status.aggregated_status);
    let stated: BTreeMap<_, &CopyStatus> = stated.map(|copy| (&copy.cluster_name, copy)).collect();
    let destination = |member: &Member| {
        let target = plan.target(&member.name);
        let stated = stated.get(&member.name);
        let rendered = target.and_then(|target| render::object(binding, target).ok());
        let applied_overrides = rendered.map(|(_, applied)| applied).unwrap_or_default();
        let trouble = match stated {
            Some(stated) if !stated.applied => Some(stated.applied_message.clone()),
            _ => target.and_then(ClusterTarget::unhealthy_verdict).map(ToString::to_string),
        };
        Destination {
            name: member.name.clone(),
            has_it: target.is_some(),
            replicas: target.and_then(replicas),
            applied: stated.is_some_and(|stated| stated.applied),
            health: target.map(|target| target.health).unwrap_or_default(),
            overrides: applied_overrides.into_iter().map(overrides::title).collect(),
            reason: reason(binding, request.as_ref(), &limits, member, target),
            trouble: trouble.unwrap_or_default(),
        }
    };
    binding.snapshot.members.iter().map(destination).collect()
}

/// A copy with no share still runs what it was last sent.
fn replicas(target: &ClusterTarget) -> Option<u32> {
    let sent = || target.work.as_ref()?.note.replicas.try_into().ok().filter(|count| *count > 0);
    target.replicas.or_else(sent)
}

fn reason<'a>(
    plan: &BindingPlan<'_>,
    request: Option<&Request<'a>>,
    limits: &Limits,
    member: &'a Member,
    target: Option<&ClusterTarget>,
) -> String {
    if !member.is_accepted() && !member.is_leaving {
        return "not accepted".into();
    }
    let mut evictions = plan.object.spec.graceful_eviction_tasks.iter();
    if let Some(task) = evictions.find(|task| task.from_cluster == member.name) {
        return format!("being evicted. {}", task.message);
    }
    let Some(request) = request.filter(|_| target.is_none_or(|target| target.is_own)) else {
        return match target.map(|target| target.action) {
            Some(WorkAction::Keep(why)) => why.to_string(),
            Some(_) => "an object that needs it is there".into(),
            None if plan.claim.is_some() => "its policy is not in force yet".into(),
            None => "no object there needs it".into(),
        };
    };
    let candidate = match request.judge_within(&plan.memory.term, member, limits) {
        Ok(candidate) => candidate,
        Err(why) if target.is_some() => {
            return format!("{why}, but it stays until it is scheduled again");
        }
        Err(why) => return why.to_string(),
    };
    let mut parts = vec![match request.strategy() {
        Strategy::Duplicated => "qualifies".to_owned(),
        Strategy::Static(_) => format!("weight {}", candidate.weight),
        _ if member.free.is_none() => "reports no free capacity".into(),
        _ => format!("room for {} more", candidate.free),
    }];
    let in_total = member.free.as_ref().map_or(0, |free| free.fits(request.per_replica));
    if request.strategy().needs_room() && !candidate.is_down && candidate.free < in_total {
        parts.push(format!(
            "its total would hold {in_total}, but not its nodes that suit the pod, or its quota"
        ));
    }
    let share = request.present.get(&member.name).copied();
    if target.and_then(|target| target.replicas) > share {
        parts
            .push(format!("goes down to {} when the new replicas are healthy", share.unwrap_or(0)));
    }
    let moving = &plan.memory.moving;
    let is_awaited = moving.awaits(&member.name) && !target.is_some_and(ClusterTarget::is_ready);
    if is_awaited && moving.surplus(request.present).next().is_some() {
        parts.push("the move waits for it".into());
    }
    if let Some(count) = target.map(ClusterTarget::unschedulable_pods).filter(|count| *count > 0) {
        parts.push(format!("{count} pod(s) are unschedulable"));
    }
    if let Some((_, until)) = plan.memory.full().find(|(cluster, _)| **cluster == member.name) {
        parts.push(format!("gets no more until {until}, since replicas were descheduled from it"));
    }
    if candidate.tier > 0 {
        parts.push("overflow".into());
    }
    if candidate.is_down {
        parts.push("down, so it gets no more".into());
    }
    if target.is_none() && plan.refusal.is_none() {
        parts.push("left out by the spread or the division, or came later".into());
    }
    parts.join("; ")
}
