//! A binding's status, and the part of its template's that the hub sums up.

use std::collections::BTreeMap;

use serde_json::Value;
use towline_api::{
    Condition, Freeform, abridge,
    binding::{BindingStatus, CopyStatus, FULLY_APPLIED, NOT_SENT, SCHEDULED},
    json_limits::stored_size,
    propagation::DEFAULT_SCHEDULER,
};
use towline_control::json;
use towline_schedule::propagation::{
    claim,
    status::{self, WHOLE},
    workload,
};

use super::{
    copies::{Copy, NOT_ACCEPTED, Wish},
    draft::Draft,
    scene::title,
};

const UNCLAIMED: &str = "towline.dev/Unclaimed";
const OUTRANKED: &str = "towline.dev/PolicyOutranked";
pub(super) const EVICTION_HELD: &str = "towline.dev/EvictionHeld";
const IDENTITIES: &str = "towline.dev/ReplicaIdentities";
const MOVING: &str = "towline.dev/Moving";
const NOT_SUMMED: &str = "towline.dev/StatusNotSummed";
const SHORTENED: &str = "towline.dev/StatusShortened";
/// The rest of what the API server stores is left to the spec, which also lists every cluster.
const MAX_COPIES_BYTES: usize = 1 << 20;
const MAX_TROUBLE_CHARS: usize = 1024;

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
    let unsent = troubles.by_cluster.first_key_value().map(|(cluster, why)| {
        format!("It cannot be sent to {} cluster(s). {cluster}: {why}", troubles.by_cluster.len())
    });
    status.conditions.flag(NOT_SENT, "WorkNotWritten", unsent, now);
    let shortened = shorten(&mut status.aggregated_status, MAX_COPIES_BYTES);
    status.conditions.flag(SHORTENED, "TooLarge", shortened, now);
    status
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

fn of_copy(copy: &Copy<'_>, trouble: Option<&String>) -> CopyStatus {
    let verdict = copy.work.and_then(|work| work.verdict.as_ref());
    let why_not = match (trouble, verdict, copy.wish) {
        (Some(trouble), ..) | (_, Some(Err(trouble)), _) => Some(&**trouble),
        _ if copy.is_current => None,
        (_, Some(Ok(())), Wish::Keep(why)) if why != NOT_ACCEPTED => None,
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
        applied_message: abridge(why_not.unwrap_or_default(), MAX_TROUBLE_CHARS),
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
