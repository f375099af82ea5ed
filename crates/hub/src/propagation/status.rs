//! A binding's status, and the part of its template's that the hub sums up.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use serde_json::Value;
use towline_api::{
    Condition, Freeform, abridge,
    binding::{
        BindingSpec, BindingStatus, CopyStatus, DESCHEDULING_HELD, EVICTION_HELD, FULLY_APPLIED,
        NOT_INTERPRETED, NOT_SENT, SCHEDULED, SCRIPT_FAILED,
    },
    interpreter::Operation,
    json_limits::stored_size,
    propagation::DEFAULT_SCHEDULER,
    work_extension::Reflection,
    work_status::SHORTENED,
};
use towline_control::{Failure, events::Event};
use towline_kinds::{
    dependencies::Dependency, health::State, interpreter::Interpreter, third_party::Rule,
};
use towline_schedule::propagation::{claim, status::WHOLE};

use super::{
    binding::BindingPlan,
    plan::Plan,
    questions,
    snapshot::{Snapshot, title},
    targets::{ClusterTarget, KeepReason, WorkAction},
    work::Applied,
};
use crate::cluster_list;

const UNCLAIMED: &str = "towline.dev/Unclaimed";
const OUTRANKED: &str = "towline.dev/PolicyOutranked";
const NOT_MEASURED: &str = "towline.dev/RoomNotMeasured";
const IDENTITIES: &str = "towline.dev/ReplicaIdentities";
pub(super) const MOVING: &str = "towline.dev/Moving";
const NOT_SUMMED: &str = "towline.dev/StatusNotSummed";
const DEPENDENCIES_LEFT_OUT: &str = "towline.dev/DependenciesLeftOut";
/// The rest of what the API server stores is left to the spec, which also lists every cluster.
const MAX_COPIES_BYTES: usize = 1 << 20;
const MAX_TROUBLE_CHARS: usize = 1024;

/// What went wrong in one reconcile.
#[derive(Default)]
pub(super) struct Troubles {
    /// Why a cluster's work was not written.
    pub(super) by_cluster: BTreeMap<String, String>,
    /// Why the template's status was not written.
    pub(super) with_status: Option<String>,
    /// The template's status was not written because its script has failed.
    pub(super) has_summing_failed: bool,
    /// A request that is worth another try.
    pub(super) failure: Option<Failure>,
}

pub(super) fn of_binding(
    plan: &Plan<'_>,
    generation: Option<i64>,
    troubles: &Troubles,
) -> BindingStatus {
    let Plan { binding, targets } = plan;
    let now = binding.snapshot.now;
    let mut status = binding.object.status.clone().unwrap_or_default();
    set_scheduled(&mut status, binding, generation.unwrap_or_default());
    let Snapshot { template, interpreter, .. } = *binding.snapshot;
    let copies =
        targets.iter().map(|it| of_copy(template, it, troubles.by_cluster.get(&it.cluster)));
    status.aggregated_status = copies.collect();
    summarise_copies(&mut status, now);

    let conditions = &mut status.conditions;
    conditions.flag(UNCLAIMED, "NoPolicy", unclaimed(binding), now);
    conditions.flag(OUTRANKED, "ClaimIsSticky", outranked(binding), now);
    conditions.flag(EVICTION_HELD, "Waiting", binding.held_eviction.clone(), now);
    conditions.flag(DESCHEDULING_HELD, "NoRoom", binding.held_descheduling.clone(), now);
    conditions.flag(NOT_MEASURED, "AgentAnswersNoQueries", unmeasured(binding), now);
    conditions.flag(MOVING, "WaitingForNewReplicas", binding.describe_move(targets), now);
    let (reason, identities) = binding.describe_identities().unzip();
    conditions.flag(IDENTITIES, reason.unwrap_or_default(), identities.map(Into::into), now);
    let unsent = troubles.by_cluster.first_key_value().map(|(cluster, why)| {
        format!("It cannot be sent to {} cluster(s). {cluster}: {why}", troubles.by_cluster.len())
    });
    conditions.flag(NOT_SENT, "WorkNotWritten", unsent, now);
    conditions.flag(DEPENDENCIES_LEFT_OUT, "OtherNamespace", left_out(binding), now);
    flag_not_summed(&mut status, troubles, now);
    flag_not_interpreted(&mut status, interpreter, targets, now);
    status
}

fn set_scheduled(status: &mut BindingStatus, plan: &BindingPlan<'_>, generation: i64) {
    let spec = &plan.object.spec;
    let now = plan.snapshot.now;
    let is_anothers = spec.placement.is_some() && spec.scheduler_name != DEFAULT_SCHEDULER;
    if let Some(refusal) = &plan.refusal {
        let kept = if spec.clusters.is_empty() { "" } else { " It stays where it is." };
        let message = format!("{}.{kept}", capital(&refusal.message));
        status.conditions.set(Condition::new(SCHEDULED, false, refusal.reason, message), now);
    } else if plan.placement().is_some() {
        status
            .conditions
            .set(Condition::new(SCHEDULED, true, "Success", "It has its clusters."), now);
        if status.scheduler_observed_generation != generation {
            status.scheduler_observed_generation = generation;
            status.last_scheduled_time = Some(now.into());
        }
        status.scheduler_observing_affinity_name.clone_from(&plan.memory.term);
    } else if is_anothers && status.conditions.get(SCHEDULED).is_none() {
        let message = format!("It waits for the scheduler {}.", spec.scheduler_name);
        status.conditions.set(Condition::new(SCHEDULED, false, "OtherScheduler", message), now);
    }
}

/// Sets the conditions that follow from the copies' entries, and makes those entries fit.
pub(super) fn summarise_copies(status: &mut BindingStatus, now: Timestamp) {
    let unapplied: Vec<_> = status.aggregated_status.iter().filter(|copy| !copy.applied).collect();
    let failed =
        |message: &str| Condition::new(FULLY_APPLIED, false, "FullyAppliedFailed", message);
    let applied = match unapplied.first() {
        Some(CopyStatus { cluster_name, applied_message, .. }) => failed(&format!(
            "It is not applied on {} cluster(s). {cluster_name}: {applied_message}",
            unapplied.len()
        )),
        None if status.aggregated_status.is_empty() => failed("It has no cluster."),
        None => Condition::new(
            FULLY_APPLIED,
            true,
            "FullyAppliedSuccess",
            "It is applied on every cluster.",
        ),
    };
    status.conditions.set(applied, now);
    let shortened = shorten(&mut status.aggregated_status, MAX_COPIES_BYTES);
    status.conditions.flag(SHORTENED, "TooLarge", shortened, now);
}

pub(super) fn is_shortened(status: &BindingStatus) -> bool {
    status.conditions.get(SHORTENED).is_some()
}

pub(super) fn flag_not_summed(status: &mut BindingStatus, troubles: &Troubles, now: Timestamp) {
    let reason = if troubles.has_summing_failed { SCRIPT_FAILED } else { "NotWritten" };
    status.conditions.flag(NOT_SUMMED, reason, troubles.with_status.clone(), now);
}

/// Says where a script that needs the live object fails, or cannot run.
pub(super) fn flag_not_interpreted(
    status: &mut BindingStatus,
    interpreter: &Interpreter,
    targets: &[ClusterTarget],
    now: Timestamp,
) {
    let failure = |target: &ClusterTarget| {
        let of_status = target.reflection().map(|it| &it.error).filter(|error| !error.is_empty());
        let of_health = target.unhealthy_verdict().filter(|verdict| {
            verdict.state == State::Unknown && interpreter.has(Operation::InterpretHealth)
        });
        let why = of_status.map(|error| format!("{}.", capital(error)));
        Some(format!("{}: {}", target.cluster, why.or(of_health.map(|it| it.reason.clone()))?))
    };
    let failures: Vec<_> = targets.iter().filter_map(failure).collect();
    let unable =
        targets.iter().filter(|it| it.is_hub_interpreting && interpreter.has(Operation::Retain));
    let (reason, message) = match failures.first() {
        Some(first) => (
            SCRIPT_FAILED,
            Some(format!("It is not interpreted on {} cluster(s). {first}", failures.len())),
        ),
        None => {
            let names = cluster_list::describe(unable.map(|target| &target.cluster));
            let message = names.map(|names| {
                format!("The script Retain does not run on {names}, where the agent is OCM's or an earlier one.")
            });
            ("AgentRunsNoScripts", message)
        }
    };
    status.conditions.flag(NOT_INTERPRETED, reason, message, now);
}

/// A cluster that reports no room gets no replicas, so it is named although the binding lacks it.
fn unmeasured(plan: &BindingPlan<'_>) -> Option<String> {
    if plan.workload.replicas.is_none() || !questions::needs_room(&plan.object.spec) {
        return None;
    }
    let placement = plan.placement()?;
    let present = plan.shares();
    let request = plan.request(&placement, &present);
    let silent = plan.snapshot.members.iter().filter(|it| !it.answers_queries());
    let unable: Vec<_> = silent.filter(|it| request.judge(request.term, it).is_ok()).collect();
    let clusters = cluster_list::describe(unable.iter().map(|it| &it.name))?;
    let mut message = format!(
        "The agent of {clusters} is OCM's or an earlier one. It counts no room by node, and its unschedulable replicas are not moved."
    );
    let without_room = unable.iter().filter(|it| it.free.is_none());
    if let Some(clusters) = cluster_list::describe(without_room.map(|it| &it.name)) {
        message +=
            &format!(" No replicas are added to {clusters}, where no free capacity is reported.");
    }
    Some(message)
}

fn left_out(plan: &BindingPlan<'_>) -> Option<String> {
    let Dependency { kind, namespace, name, .. } = plan.foreign_dependencies.first()?;
    Some(format!(
        "It needs {} object(s) of other namespaces, such as {kind} {namespace}/{name}. Those need a policy of their own.",
        plan.foreign_dependencies.len()
    ))
}

fn unclaimed(plan: &BindingPlan<'_>) -> Option<String> {
    let message = "No policy selects the template. Its copies stay as they are, and get none of its changes. To remove them, delete this binding.";
    (plan.claim.is_none() && plan.object.spec.placement.is_some()).then(|| message.to_owned())
}

fn outranked(plan: &BindingPlan<'_>) -> Option<String> {
    let holder = plan.claim.filter(|_| plan.snapshot.service_policy.is_none())?.policy;
    let (best, _) = *claim::rank(&plan.snapshot.subject(), &plan.snapshot.policies).first()?;
    (!std::ptr::eq(best, holder)).then(|| {
        format!(
            "{} keeps the template, though {} would win it now. Only preemption takes it.",
            title(holder),
            title(best)
        )
    })
}

/// The Events for a binding that has just been written.
pub(super) fn events(plan: &BindingPlan<'_>) -> Vec<Event> {
    let unbound = BindingSpec::default();
    let old = plan.snapshot.binding.map_or(&unbound, |stored| &stored.spec);
    let new = &plan.object.spec;
    let mut events = Vec::new();
    for task in
        new.graceful_eviction_tasks.iter().filter(|it| !old.graceful_eviction_tasks.contains(it))
    {
        let note = format!("It leaves {}. {}", task.from_cluster, task.message);
        events.push(Event::warning("Evicted", note));
    }
    events.extend(plan.descheduled.iter().map(|note| Event::warning("Descheduled", note)));
    if old.clusters != new.clusters {
        let names = |spec: &BindingSpec| -> BTreeSet<_> {
            spec.clusters.iter().map(|it| it.name.clone()).collect()
        };
        let note = cluster_list::describe_change(&names(old), &names(new));
        events.extend(note.map(|note| Event::normal("Scheduled", note)));
    }
    events
}

/// Leaves out the details of the later copies, if all of them don't fit. Returns a sentence on that.
fn shorten(copies: &mut Vec<CopyStatus>, most_bytes: usize) -> Option<String> {
    let mut excess = stored_size(copies).checked_sub(most_bytes).filter(|excess| *excess > 0)?;
    let mut count = 0;
    for copy in copies.iter_mut().rev() {
        let before = stored_size(copy);
        copy.status = None;
        copy.applied_message.clear();
        count += 1;
        excess = excess.saturating_sub(before - stored_size(copy));
        if excess == 0 {
            break;
        }
    }
    Some(format!(
        "The last {count} cluster(s) are listed without status and message, for lack of room."
    ))
}

fn capital(text: &str) -> String {
    text.chars().take(1).flat_map(char::to_uppercase).chain(text.chars().skip(1)).collect()
}

/// `trouble` is why its work could not be written.
pub(super) fn of_copy(
    template: &Value,
    target: &ClusterTarget,
    trouble: Option<&String>,
) -> CopyStatus {
    let why_not = trouble.cloned().or_else(|| why_not_applied(target));
    CopyStatus {
        cluster_name: target.cluster.clone(),
        applied: why_not.is_none(),
        applied_message: abridge(&why_not.unwrap_or_default(), MAX_TROUBLE_CHARS),
        health: target.health,
        status: Some(Freeform::of(&stated_status(template, target))).filter(|it| !it.0.is_empty()),
    }
}

/// As much of the copy's status as the hub has.
fn stated_status(template: &Value, target: &ClusterTarget) -> Value {
    let answers = target.answers();
    match (target.reflection(), Rule::of(template)) {
        (Some(reflection), _) if *reflection != Reflection::default() => reflection.status.clone(),
        (_, Some(rule)) => rule.status_from(answers),
        _ => answers.get(WHOLE).unwrap_or(answers).clone(),
    }
}

fn why_not_applied(target: &ClusterTarget) -> Option<String> {
    let applied = target.work.as_ref().map(|work| &work.applied);
    match (applied, target.action) {
        (Some(Applied::No(why)), _) => Some(why.clone()),
        _ if target.is_current => None,
        (Some(Applied::Yes), WorkAction::Keep(why)) if why != KeepReason::NotAccepted => None,
        (_, WorkAction::Keep(why)) => Some(why.to_string()),
        (_, WorkAction::Suspend) => Some("Dispatching is suspended.".into()),
        _ if target.is_down => Some("The cluster is down, and gets it when it returns.".into()),
        _ => Some("It waits for the cluster's agent.".into()),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn a_status_that_is_too_large_keeps_every_cluster_and_the_first_details() {
        let copy = json!({"clusterName": "c", "appliedMessage": "x".repeat(500), "status": {"a": "y".repeat(500)}});
        let mut copies: Vec<CopyStatus> = vec![from_value(copy).unwrap(); 10];
        assert_eq!(shorten(&mut copies, 20_000), None);
        assert!(shorten(&mut copies, 4000).unwrap().contains("last 7 cluster(s)"));
        assert!(stored_size(&copies) <= 4000);
        let whole: Vec<_> = copies.iter().map(|copy| copy.status.is_some()).collect();
        assert_eq!(whole, [[true; 3].as_slice(), &[false; 7]].concat());
    }
}
