//! A binding's status, and the part of its template's that the hub sums up.

use std::collections::BTreeMap;

use serde_json::Value;
use towline_api::{
    Condition, Freeform,
    binding::{BindingStatus, CopyStatus, FULLY_APPLIED, SCHEDULED},
    propagation::DEFAULT_SCHEDULER,
};
use towline_control::json;
use towline_schedule::propagation::{
    claim,
    status::{self, WHOLE},
    workload,
};

use super::{
    copies::{Copy, Wish},
    draft::Draft,
    scene::title,
};

const UNCLAIMED: &str = "towline.dev/Unclaimed";
const OUTRANKED: &str = "towline.dev/PolicyOutranked";
pub(super) const EVICTION_HELD: &str = "towline.dev/EvictionHeld";
const IDENTITIES: &str = "towline.dev/ReplicaIdentities";
const MOVING: &str = "towline.dev/Moving";
const NOT_SUMMED: &str = "towline.dev/StatusNotSummed";

/// What went wrong in this pass.
#[derive(Default)]
pub(super) struct Troubles {
    pub(super) by_cluster: BTreeMap<String, String>,
    pub(super) with_status: Option<String>,
}

pub(super) fn of_binding(
    draft: &Draft<'_>,
    generation: Option<i64>,
    copies: &[Copy<'_>],
    troubles: &Troubles,
) -> BindingStatus {
    let (scene, spec, now) = (draft.scene, &draft.binding.spec, draft.scene.now);
    let mut status = draft.binding.status.clone().unwrap_or_default();
    status.aggregated_status =
        copies.iter().map(|copy| of_copy(copy, troubles.by_cluster.get(&copy.cluster))).collect();
    let kept = if spec.clusters.is_empty() { "" } else { " It stays where it is." };
    match &draft.refusal {
        Some(refusal) => status.conditions.set(
            Condition::new(
                SCHEDULED,
                false,
                refusal.reason,
                format!("{}.{kept}", capital(&refusal.message)),
            ),
            now,
        ),
        None if draft.placement().is_some() => {
            status
                .conditions
                .set(Condition::new(SCHEDULED, true, "Success", "It has its clusters."), now);
            if status.scheduler_observed_generation != generation.unwrap_or_default() {
                (status.scheduler_observed_generation, status.last_scheduled_time) =
                    (generation.unwrap_or_default(), Some(now.into()));
            }
            status.scheduler_observing_affinity_name.clone_from(&draft.memory.term);
        }
        None if spec.placement.is_some()
            && spec.scheduler_name != DEFAULT_SCHEDULER
            && status.conditions.get(SCHEDULED).is_none() =>
        {
            status.conditions.set(
                Condition::new(
                    SCHEDULED,
                    false,
                    "OtherScheduler",
                    format!("It waits for the scheduler {}.", spec.scheduler_name),
                ),
                now,
            );
        }
        None => {}
    }
    let open: Vec<_> = status.aggregated_status.iter().filter(|copy| !copy.applied).collect();
    let applied = match open.first() {
        None if copies.is_empty() => {
            Condition::new(FULLY_APPLIED, false, "FullyAppliedFailed", "It has no cluster.")
        }
        None => Condition::new(
            FULLY_APPLIED,
            true,
            "FullyAppliedSuccess",
            "It is applied on every cluster.",
        ),
        Some(first) => {
            let message = format!(
                "It is not applied on {} cluster(s). {}: {}",
                open.len(),
                first.cluster_name,
                first.applied_message
            );
            Condition::new(FULLY_APPLIED, false, "FullyAppliedFailed", message)
        }
    };
    status.conditions.set(applied, now);
    let unclaimed = (draft.claim.is_none() && spec.placement.is_some())
        .then(|| "No policy selects the template. Its copies stay as they are, and get none of its changes. To remove them, delete this binding.".to_owned());
    status.conditions.flag(UNCLAIMED, "NoPolicy", unclaimed, now);
    let best = claim::rank(&scene.subject(), &scene.policies).first().map(|best| best.0);
    let outranked =
        best.zip(draft.claim).filter(|(best, claim)| !std::ptr::eq(*best, claim.policy));
    let outranked = outranked.map(|(best, claim)| {
        format!(
            "{} keeps the template, though {} would win it now. Only preemption takes it.",
            title(claim.policy),
            title(best)
        )
    });
    status.conditions.flag(OUTRANKED, "ClaimIsSticky", outranked, now);
    status.conditions.flag(EVICTION_HELD, "Waiting", draft.held_eviction.clone(), now);
    status.conditions.flag(MOVING, "WaitingForNewReplicas", draft.describe_move(copies), now);
    let (reason, identities) = draft.describe_identities().unzip();
    status.conditions.flag(IDENTITIES, reason.unwrap_or_default(), identities.map(Into::into), now);
    status.conditions.flag(NOT_SUMMED, "NotWritten", troubles.with_status.clone(), now);
    status
}

fn capital(text: &str) -> String {
    text.chars().take(1).flat_map(char::to_uppercase).chain(text.chars().skip(1)).collect()
}

fn of_copy(copy: &Copy<'_>, trouble: Option<&String>) -> CopyStatus {
    let verdict = copy.work.and_then(|work| work.verdict.as_ref());
    let why_not = match (trouble, verdict, copy.wish) {
        (Some(trouble), ..) | (_, Some(Err(trouble)), _) => Some(&**trouble),
        _ if copy.is_current => None,
        (_, Some(Ok(())), Wish::Keep(_)) => None,
        (.., Wish::Keep(why)) => Some(why),
        (.., Wish::Suspend) => Some("Dispatching is suspended."),
        _ if copy.is_down() => Some("The cluster is down, and gets it when it returns."),
        _ => Some("It waits for the cluster's agent."),
    };
    let stated = copy
        .answers()
        .get(WHOLE)
        .unwrap_or(copy.answers())
        .as_object()
        .filter(|fields| !fields.is_empty());
    CopyStatus {
        cluster_name: copy.cluster.clone(),
        applied: why_not.is_none(),
        applied_message: why_not.unwrap_or_default().to_owned(),
        health: copy.health,
        status: stated.cloned().map(Freeform),
    }
}

/// The merge patch for the template's status, or null if that is right. Nothing for a kind with no sum.
pub(super) fn of_template(draft: &Draft<'_>, copies: &[Copy<'_>]) -> Option<Value> {
    let template = draft.scene.template;
    let counted =
        copies.iter().filter(|copy| copy.is_own || draft.binding.spec.placement.is_none());
    let copies: Vec<_> = counted
        .map(|copy| status::Copy {
            cluster: &copy.cluster,
            answers: copy.answers(),
            is_current: copy.is_current,
        })
        .collect();
    let total = status::total(
        workload::built_in(template),
        template,
        &copies,
        draft.refusal.is_none(),
        draft.scene.now,
    )?;
    // The server leaves zeros out.
    let is_stored = |(field, value): (&String, &Value)| match &template["status"][field] {
        Value::Null => *value == 0 || json::covers(&Value::Null, value),
        stored => !value.is_null() && json::covers(stored, value),
    };
    Some(if total.iter().all(is_stored) { Value::Null } else { total.into() })
}
