//! Why a template is where it is, worked out again from what the hub holds now.

use std::{collections::BTreeMap, sync::Arc};

use jiff::Timestamp;
use kube::{Client, ResourceExt};
use serde::Serialize;
use serde_json::Value;
use towline_api::{
    binding::{CopyStatus, Health, ResourceBinding},
    cluster::ManagedCluster,
    overrides::OverridePolicy,
    propagation::{PROBLEM_ANNOTATION, PropagationPolicy},
    work::ManifestWork,
};
use towline_control::{Failure, Key, Objects, Scope, Step};
use towline_schedule::propagation::{
    Member, Strategy,
    claim::{self, Specificity, Subject},
    overrides,
};

use super::{
    copies::{self, Copy, Wish},
    draft::Draft,
    id::{GroupKind, TemplateId},
    images,
    listed::{Listed, override_note},
    marks, render,
    scene::{Scene, title},
    works::{Work, is_ours},
};
use crate::Proposal;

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

pub async fn explain_template(client: &Client, template: &Value) -> Result<Propagation, Failure> {
    let subject = Subject::of(template);
    let id = TemplateId::new(
        &GroupKind::new(subject.api_version, subject.kind),
        &Key::of_json(template),
    );
    let namespace = Some(&*id.namespace).filter(|namespace| !namespace.is_empty());
    let unchanged = Proposal::default();
    let (policies, overrides, bindings) = tokio::try_join!(
        Listed::<PropagationPolicy>::read(client, &unchanged, namespace),
        Listed::<OverridePolicy>::read(client, &unchanged, namespace),
        Listed::<ResourceBinding>::read(client, &unchanged, namespace)
    )?;
    let clusters: Vec<ManagedCluster> = Objects::of::<ManagedCluster>(client)
        .list_partial_as(&Scope::default())
        .await
        .step("list clusters")?;
    let (mut members, mut works) =
        (clusters.iter().map(Member::of).collect::<Vec<_>>(), BTreeMap::new());
    members.sort_by(|one, other| one.name.cmp(&other.name));
    let note_work = |work: Value| {
        works.extend(
            [(Key::of_json(&work).namespace, work)]
                .into_iter()
                .filter(|(_, work)| is_ours(work))
                .filter_map(|(cluster, work)| Some((cluster, Arc::new(Work::read(work)?)))),
        )
    };
    Objects::of::<ManifestWork>(client)
        .list(&Scope::named(&Key::global(&id.work_name())), note_work)
        .await
        .step("list its works")?;
    let scene = Scene {
        contents: marks::contents(template),
        binding: bindings
            .readable
            .iter()
            .find(|binding| TemplateId::of_binding(&Key::of(*binding), binding) == id),
        policies: policies.readable.iter().collect(),
        overrides: overrides.readable.iter().collect(),
        members: &members,
        works: &works,
        now: Timestamp::now(),
        id: &id,
        template,
    };
    let binding = scene.binding.map(ResourceExt::name_any);
    if let Some(sentence) = scene.holder().and_then(|key| policies.unreadable.get(&key)) {
        let note = format!("{sentence}. It keeps the object, and every copy stays as it is.");
        return Ok(Propagation { policy: None, binding, notes: vec![note], clusters: Vec::new() });
    }
    let claim = scene.claim().filter(|_| !id.kind.is_reserved());
    let draft = Draft::new(&scene, claim, &id.binding_key(|_| true));
    let mut notes = notes(&draft, &scene.subject());
    notes.extend(overrides.unreadable.values().map(override_note));
    Ok(Propagation {
        policy: claim.map(|claim| title(claim.policy)),
        binding,
        notes,
        clusters: if scene.binding.is_some() { destinations(&draft) } else { Vec::new() },
    })
}

fn notes(draft: &Draft<'_>, subject: &Subject<'_>) -> Vec<String> {
    let (scene, mut notes) = (draft.scene, Vec::new());
    if scene.is_exempt() || scene.id.kind.is_reserved() {
        return vec!["It is never propagated, for its kind, its namespace or its labels.".into()];
    }
    let mut is_past_holder = false;
    for (policy, specificity) in claim::rank(subject, &scene.policies) {
        let is_holder = draft.claim.is_some_and(|claim| std::ptr::eq(claim.policy, policy));
        let standing = match (is_holder, is_past_holder) {
            (true, _) if draft.claim.is_some_and(|claim| claim.is_dormant) => {
                "has it, and is lazy: any change of the policy waits for the template's next edit"
            }
            (true, _) => "has it",
            (_, true) => "ranks lower",
            _ => "ranks higher, but came later and does not preempt",
        };
        let way = match specificity {
            Specificity::Name => "name",
            Specificity::Labels => "labels",
            Specificity::Kind => "kind",
        };
        is_past_holder |= is_holder;
        notes.push(format!(
            "{} selects it by {way} with priority {}, and {standing}.",
            title(policy),
            policy.spec.priority
        ));
    }
    notes.extend(notes.is_empty().then(|| "No policy selects it.".to_owned()));
    if draft.claim.is_none() && subject.is_bookkeeping() {
        notes.push(
            "Helm or the hub's own controllers keep it, so a selector by kind skips it. Select it by name to propagate it."
                .into(),
        );
    }
    let may_matter = |policy: &&&PropagationPolicy| match draft.claim {
        Some(claim) => std::ptr::eq(claim.policy, **policy),
        None => policy
            .spec
            .resource_selectors
            .iter()
            .any(|selector| selector.kind.eq_ignore_ascii_case(subject.kind)),
    };
    notes.extend(scene.policies.iter().filter(may_matter).filter_map(|policy| {
        Some(format!("{}: {}.", title(policy), policy.annotations().get(PROBLEM_ANNOTATION)?))
    }));
    let spec = &draft.binding.spec;
    notes.extend(
        spec.required_by.iter().map(|parent| format!("It goes wherever {} does.", parent.name)),
    );
    notes.extend(
        (!draft.memory.term.is_empty())
            .then(|| format!("Its affinity term is {}.", draft.memory.term)),
    );
    notes.extend(images::notes(draft, &copies::of(draft)));
    let conditions = draft.binding.status.iter().flat_map(|status| status.conditions.iter());
    let is_news = |condition: &&towline_api::Condition| {
        condition.type_.contains('/') || condition.status != true.into()
    };
    notes.extend(
        conditions
            .filter(is_news)
            .map(|condition| format!("{}: {}", condition.reason, condition.message)),
    );
    notes
}

fn destinations(draft: &Draft<'_>) -> Vec<Destination> {
    let (spec, shares, copies) = (&draft.binding.spec, draft.shares(), copies::of(draft));
    let request = spec.placement.as_ref().map(|placement| draft.request(placement, &shares));
    let moving = &draft.memory.moving;
    let is_moving = moving.surplus(&shares).next().is_some();
    let reason = |member: &Member, copy: Option<&Copy<'_>>| {
        if !member.is_accepted() && !member.is_leaving {
            return "not accepted".into();
        }
        let task =
            spec.graceful_eviction_tasks.iter().find(|task| task.from_cluster == member.name);
        let Some(request) =
            request.as_ref().filter(|_| task.is_none() && copy.is_none_or(|copy| copy.is_own))
        else {
            let needed = match copy.map(|copy| copy.wish) {
                Some(Wish::Keep(why)) => why,
                Some(_) => "a dependent is there",
                None if draft.claim.is_some() => "its policy is not in force yet",
                None => "no dependent is there",
            };
            return task.map_or(needed.into(), |task| format!("being evicted. {}", task.message));
        };
        let candidate = match request.judge(&draft.memory.term, member) {
            Ok(candidate) => candidate,
            Err(why) if copy.is_some() => {
                return format!("{why}, but it stays until it is scheduled again");
            }
            Err(why) => return why.to_string(),
        };
        let terms = match request.strategy() {
            Strategy::Duplicated => "qualifies".to_owned(),
            Strategy::Static(_) => format!("weight {}", candidate.weight),
            _ if member.free.is_none() => "reports no free capacity".into(),
            _ => format!("room for {} more", candidate.free),
        };
        let share = shares.get(&member.name).copied();
        let is_ready = copy.is_some_and(Copy::is_ready);
        let surplus =
            format!("goes down to {} when the new replicas are healthy", share.unwrap_or(0));
        let remarks = [
            (copy.and_then(|copy| copy.replicas) > share, &*surplus),
            (is_moving && !is_ready && moving.awaits(&member.name), "the move waits for it"),
            (candidate.tier > 0, "overflow"),
            (candidate.is_down, "down, so it gets no more"),
            (copy.is_none(), "left out by the spread or the division, or came later"),
        ];
        remarks
            .into_iter()
            .filter(|remark| remark.0)
            .fold(terms, |text, (_, remark)| format!("{text}; {remark}"))
    };
    let stated: BTreeMap<_, &CopyStatus> = draft
        .binding
        .status
        .iter()
        .flat_map(|status| &status.aggregated_status)
        .map(|copy| (&copy.cluster_name, copy))
        .collect();
    let one = |member: &Member| {
        let (copy, stated) =
            (copies.iter().find(|copy| copy.cluster == member.name), stated.get(&member.name));
        let applied = copy
            .and_then(|copy| render::object(draft, copy).ok())
            .map(|(_, applied)| applied)
            .unwrap_or_default();
        Destination {
            name: member.name.clone(),
            has_it: copy.is_some(),
            replicas: copy.and_then(|copy| {
                copy.replicas.or(copy
                    .work
                    .and_then(|work| work.note.replicas.try_into().ok())
                    .filter(|count| *count > 0))
            }),
            applied: stated.is_some_and(|stated| stated.applied),
            health: copy.map(|copy| copy.health).unwrap_or_default(),
            overrides: applied.into_iter().map(overrides::title).collect(),
            reason: reason(member, copy),
            trouble: match stated.filter(|stated| !stated.applied) {
                Some(stated) => stated.applied_message.clone(),
                None => copy
                    .and_then(|copy| copy.unhealthy_verdict())
                    .map(ToString::to_string)
                    .unwrap_or_default(),
            },
        }
    };
    draft.scene.members.iter().map(one).collect()
}
