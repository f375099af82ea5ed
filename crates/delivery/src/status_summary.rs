//! The status of an application that comes in Bundles: counts, and the objects that are not healthy.
//! Each write of a status crosses the cluster's link three times, so it is small and rare.

use jiff::Timestamp;
use towline_api::{
    Condition, ConditionStatus,
    application::MAX_UNHEALTHY_ENTRIES,
    json_limits::stored_size,
    work_status::{APPLIED, ManifestStatus, ManifestWorkStatus},
};

use crate::{
    status::RULE_REASON_PREFIX,
    status_size::{MAX_ENTRIES_BYTES, Urgency, urgency},
};

pub(crate) fn summarize(mut status: ManifestWorkStatus, now: Timestamp) -> ManifestWorkStatus {
    let entries = &mut status.resource_status.manifests;
    let total = entries.len();
    let unhealthy = entries.iter().filter(|entry| is_unhealthy(entry)).count();
    entries.sort_by_cached_key(urgency);
    let mut unhealthy_room = MAX_UNHEALTHY_ENTRIES;
    let mut room = MAX_ENTRIES_BYTES;
    entries.retain(|entry| {
        if is_asked_for(entry) {
            room = room.saturating_sub(stored_size(entry));
            return room > 0;
        }
        let is_listed = is_unhealthy(entry) && unhealthy_room > 0;
        unhealthy_room -= usize::from(is_listed);
        is_listed
    });
    entries.sort_by_key(|entry| entry.resource_meta.ordinal);
    if let Some(applied) =
        status.conditions.get(APPLIED).filter(|it| it.status == ConditionStatus::True)
    {
        let message =
            format!("Every object is applied, and {} of {total} are healthy.", total - unhealthy);
        status.conditions.set(Condition { message, ..applied.clone() }, now);
    }
    status
}

/// Whether the hub would act on both alike: the rollout goes on, and only its details differ.
pub(crate) fn differs_only_in_detail(old: &ManifestWorkStatus, new: &ManifestWorkStatus) -> bool {
    let verdicts = |status: &ManifestWorkStatus| -> Vec<_> {
        status
            .conditions
            .iter()
            .map(|it| (it.type_.clone(), it.status, it.observed_generation))
            .collect()
    };
    let is_under_way = |status: &ManifestWorkStatus| {
        let entries = &status.resource_status.manifests;
        let only_waits = |entry| urgency(entry) == Urgency::Unsettled && !is_asked_for(entry);
        !entries.is_empty() && entries.iter().all(only_waits)
    };
    is_under_way(old) && is_under_way(new) && verdicts(old) == verdicts(new)
}

fn is_unhealthy(entry: &ManifestStatus) -> bool {
    urgency(entry) <= Urgency::Unsettled
}

/// The work has a feedback or condition rule for it.
fn is_asked_for(entry: &ManifestStatus) -> bool {
    !entry.status_feedback.values.is_empty()
        || entry.conditions.iter().any(|condition| condition.reason.starts_with(RULE_REASON_PREFIX))
}

#[cfg(test)]
mod tests {
    use towline_api::work_status::ResourceMeta;
    use towline_kinds::health::{Health, State};

    use super::*;
    use crate::status;

    /// A sign for each object: healthy, progressing, failed, or waiting for its wave.
    fn summary(signs: &str) -> ManifestWorkStatus {
        let now = Timestamp::UNIX_EPOCH;
        let mut whole = ManifestWorkStatus::default();
        whole.conditions.set(status::applied(), now);
        for (ordinal, sign) in (0..).zip(signs.chars()) {
            let mut entry = ManifestStatus {
                resource_meta: ResourceMeta { ordinal, ..Default::default() },
                ..Default::default()
            };
            let state = match sign {
                '>' => State::Progressing,
                'x' => State::Failed,
                _ => State::Healthy,
            };
            let applied =
                if sign == 'w' { status::waiting_for_wave("") } else { status::applied() };
            for condition in [applied, status::available(true), Health::new(state, "").condition()]
            {
                entry.conditions.set(condition, now);
            }
            whole.resource_status.manifests.push(entry);
        }
        summarize(whole, now)
    }

    #[test]
    fn only_the_worst_few_objects_are_listed() {
        let listed = |signs| -> Vec<_> {
            summary(signs)
                .resource_status
                .manifests
                .iter()
                .map(|entry| entry.resource_meta.ordinal)
                .collect()
        };
        assert_eq!(listed("++w"), [0; 0]);
        assert_eq!(listed("+>>>>>>x"), [1, 2, 3, 4, 7]);
        assert!(
            summary("+>x").conditions.get(APPLIED).unwrap().message.contains("1 of 3 are healthy")
        );
    }

    #[test]
    fn a_failure_and_the_end_of_a_rollout_are_never_a_detail() {
        for (old, new, expected) in [
            (">>", "+>", true),
            (">>", "++", false),
            (">>", ">x", false),
            ("++", "+>", false),
            ("x>", ">>", false),
        ] {
            assert_eq!(
                differs_only_in_detail(&summary(old), &summary(new)),
                expected,
                "{old} {new}"
            );
        }
    }
}
