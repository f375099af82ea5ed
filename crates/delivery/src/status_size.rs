//! A work's status within the size that the hub's API server stores, which spec and status share.

use std::borrow::Cow;

use jiff::Timestamp;
use towline_api::{
    Condition, ConditionStatus, Conditions, abridge,
    application::WAITING_FOR_WAVE,
    json_limits::{DEFAULT_MAX_OBJECT_BYTES, stored_size},
    work::ManifestWork,
    work_status::{
        APPLIED, AVAILABLE, COMPLETE, ManifestStatus, ManifestWorkStatus, RULE_EXPRESSION_ERROR,
        SHORTENED,
    },
};
use towline_kinds::health::{self, Health};

use crate::status::{self, FEEDBACK_SYNCED};

/// Left free for the work's own conditions, its `managedFields` and a small edit.
const MARGIN_BYTES: usize = 32 * 1024;
/// Each change of a shortened status sends all the entries again.
pub(crate) const MAX_ENTRIES_BYTES: usize = 128 * 1024;
const SHORTEST_MESSAGE_CHARS: usize = 160;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Length {
    Whole,
    /// The most urgent entries that fit.
    Short,
    /// No entry, and short messages.
    Shortest,
}

/// In the order in which to try them. Only the server knows its limit, but a status that it has
/// refused is not sent again while it still looks too large.
pub(crate) fn lengths(work: &ManifestWork, whole: &ManifestWorkStatus) -> &'static [Length] {
    let was_shortened = work.conditions().get(SHORTENED).is_some();
    if was_shortened && stored_size(whole) > room(work) {
        &[Length::Short, Length::Shortest]
    } else {
        &[Length::Whole, Length::Short, Length::Shortest]
    }
}

fn room(work: &ManifestWork) -> usize {
    let taken = stored_size(&work.metadata) + stored_size(&work.spec) + MARGIN_BYTES;
    DEFAULT_MAX_OBJECT_BYTES.saturating_sub(taken)
}

/// The work's own conditions still speak for every manifest.
pub(crate) fn shorten<'a>(
    work: &ManifestWork,
    whole: &'a ManifestWorkStatus,
    length: Length,
    now: Timestamp,
) -> Cow<'a, ManifestWorkStatus> {
    let mut room = match length {
        Length::Whole => return Cow::Borrowed(whole),
        Length::Short => room(work).min(MAX_ENTRIES_BYTES),
        Length::Shortest => 0,
    };
    let mut entries: Vec<_> = whole.resource_status.manifests.iter().collect();
    entries.sort_by_key(|entry| urgency(entry));
    let mut count = 0;
    for entry in &entries {
        let size = stored_size(entry);
        if size > room || urgency(entry) == Urgency::None {
            break;
        }
        room -= size;
        count += 1;
    }
    let left_out = entries.split_off(count);
    entries.sort_by_key(|entry| entry.resource_meta.ordinal);

    let mut status = ManifestWorkStatus::default();
    status.resource_status.manifests = entries.into_iter().cloned().collect();
    let notice = status::shortened(count, work.spec.workload.manifests.len());
    let earlier = work.conditions();
    let mut conditions = whole.conditions.clone();
    for added in worst_health(&left_out).into_iter().chain([notice]) {
        let old = earlier.get(&added.type_).filter(|old| old.status == added.status);
        let since = old.and_then(|old| old.last_transition_time.timestamp());
        conditions.set(added.at_generation(work.metadata.generation), since.unwrap_or(now));
    }
    status.conditions = match length {
        Length::Shortest => with_short_messages(&conditions, now),
        _ => conditions,
    };
    Cow::Owned(status)
}

/// Without this condition, the hub would take an object that is left out for healthy.
fn worst_health(left_out: &[&ManifestStatus]) -> Option<Condition> {
    let unhealthy = left_out.iter().filter_map(|entry| {
        let verdict = entry.conditions.get(health::CONDITION)?;
        (verdict.status != ConditionStatus::True).then_some((&entry.resource_meta, verdict))
    });
    let (meta, verdict) =
        unhealthy.min_by_key(|(_, verdict)| verdict.status != ConditionStatus::False)?;
    let key = towline_control::Key::new(&meta.namespace, &meta.name);
    let message = format!("{} {key}: {}", meta.kind, verdict.message);
    Some(Health::from_condition(&verdict.reason, &message).condition())
}

fn with_short_messages(conditions: &Conditions, now: Timestamp) -> Conditions {
    let mut short = Conditions::default();
    for condition in conditions.iter() {
        let message = abridge(&condition.message, SHORTEST_MESSAGE_CHARS);
        let since = condition.last_transition_time.timestamp().unwrap_or(now);
        short.set(Condition { message, ..condition.clone() }, since);
    }
    short
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Urgency {
    Failed,
    Unsettled,
    /// It has a feedback value, a warning, or the result of a rule or a health check.
    Informative,
    /// It says only that the object is applied and exists.
    None,
}

pub(crate) fn urgency(entry: &ManifestStatus) -> Urgency {
    let conditions = &entry.conditions;
    let is_false = |type_| conditions.status(type_) == Some(ConditionStatus::False);
    let is_unknown = |type_| conditions.status(type_) == Some(ConditionStatus::Unknown);
    let is_missing = !conditions.is_true(AVAILABLE) && !conditions.is_true(COMPLETE);
    let has_broken_rule =
        conditions.iter().any(|condition| condition.reason == RULE_EXPRESSION_ERROR);
    let is_routine = |condition: &Condition| {
        [APPLIED, AVAILABLE, FEEDBACK_SYNCED].contains(&&*condition.type_)
            && condition.status == ConditionStatus::True
    };
    // The work's own `Applied` says which wave waits.
    if conditions.get(APPLIED).is_some_and(|applied| applied.reason == WAITING_FOR_WAVE) {
        Urgency::None
    } else if is_false(APPLIED) || is_false(health::CONDITION) || conditions.is_true("Degraded") {
        Urgency::Failed
    } else if is_unknown(APPLIED) || is_unknown(health::CONDITION) || is_missing || has_broken_rule
    {
        Urgency::Unsettled
    } else if !entry.status_feedback.values.is_empty() || !conditions.iter().all(is_routine) {
        Urgency::Informative
    } else {
        Urgency::None
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;

    /// 3,000 manifests of this many bytes in all. The last has failed, and the second is healthy.
    fn large(bytes: usize) -> (ManifestWork, ManifestWorkStatus) {
        let stating = |type_, status, reason| json!({"type": type_, "status": status, "reason": reason, "message": "why".repeat(70), "lastTransitionTime": "2030-01-01T00:00:00Z"});
        let entry = |ordinal| {
            let mut conditions =
                vec![stating(APPLIED, "True", "R"), stating(AVAILABLE, "True", "R")];
            match ordinal {
                1 => conditions.push(stating(health::CONDITION, "True", "Healthy")),
                2999 => conditions.push(stating(health::CONDITION, "False", "Failed")),
                _ => {}
            }
            json!({"resourceMeta": {"ordinal": ordinal, "kind": "Pod", "name": format!("p{ordinal}")}, "conditions": conditions})
        };
        let entries: Value = (0..3000).map(entry).collect();
        let status = json!({"conditions": [stating(APPLIED, "True", "R")], "resourceStatus": {"manifests": entries}});
        let manifests = vec![json!("x".repeat(bytes / 3000)); 3000];
        let work = json!({"metadata": {}, "spec": {"workload": {"manifests": manifests}}});
        (from_value(work).unwrap(), from_value(status).unwrap())
    }

    fn at(second: i64) -> Timestamp {
        Timestamp::from_second(second).unwrap()
    }

    #[test]
    fn a_short_status_keeps_what_tells_something() {
        let (work, whole) = large(300_000);
        let short = shorten(&work, &whole, Length::Short, at(1));
        let kept = short.resource_status.manifests.iter().map(|entry| entry.resource_meta.ordinal);
        assert_eq!(kept.collect::<Vec<_>>(), [1, 2999]);
        assert!(short.conditions.get(SHORTENED).unwrap().message.contains("2 of 3000"));
        assert_eq!(short.conditions.get(health::CONDITION), None);
    }

    #[test]
    fn a_failure_that_has_no_room_is_stated_on_the_work() {
        let (work, whole) = large(DEFAULT_MAX_OBJECT_BYTES - 20_000);
        let short = shorten(&work, &whole, Length::Short, at(1));
        assert_eq!(short.resource_status.manifests, []);
        let verdict = short.conditions.get(health::CONDITION).unwrap();
        assert_eq!(verdict.reason, "Failed");
        assert!(verdict.message.starts_with("Pod p2999: why"));
    }

    #[test]
    fn a_shortened_status_rests_until_the_whole_would_fit() {
        for length in [Length::Short, Length::Shortest] {
            let (mut work, mut whole) = large(300_000);
            assert_eq!(lengths(&work, &whole)[0], Length::Whole);
            work.status = Some(shorten(&work, &whole, length, at(1)).into_owned());
            assert_eq!(lengths(&work, &whole)[0], Length::Short);
            assert_eq!(Some(shorten(&work, &whole, length, at(9)).into_owned()), work.status);
            whole.resource_status.manifests.truncate(10);
            assert_eq!(lengths(&work, &whole)[0], Length::Whole);
        }
    }
}
