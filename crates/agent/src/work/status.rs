//! A work's status, from what became of each of its manifests.

use std::collections::BTreeMap;

use jiff::Timestamp;
pub(super) use towline_api::work_status::IGNORED;
use towline_api::{
    Condition, ConditionStatus, Conditions,
    work_status::{
        APPLIED, AVAILABLE, COMPLETE, FeedbackValue, ManifestStatus, ManifestWorkStatus,
        ResourceMeta,
    },
};
use towline_kinds::health::Health;

use super::{feedback, rules};

pub(super) const FAILED: &str = "AppliedManifestFailed";
/// Another controller keeps undoing our changes.
pub(super) const CONTESTED: &str = "towline.dev/Contested";
/// The object cannot be watched, so drift is found late.
pub(super) const UNWATCHED: &str = "towline.dev/Unwatched";

pub(super) const NO_EFFECT: &str = "NoEffect";
/// Objects that one of those conditions names on the work. Each also has its own.
const MAX_WARNINGS: usize = 12;

/// What one pass learnt of one manifest.
pub(super) struct Report {
    pub(super) meta: ResourceMeta,
    pub(super) applied: Condition,
    pub(super) available: Condition,
    /// Nothing if the object could not be read. Earlier values and conditions then stay.
    pub(super) observed: Option<Observed>,
    /// Nothing for an object that has no health to speak of, or that could not be read.
    pub(super) health: Option<Health>,
    /// The conditions that the manifest's rules can give it.
    pub(super) rule_types: Vec<String>,
    pub(super) warnings: Vec<Condition>,
}

pub(super) struct Observed {
    pub(super) values: Vec<FeedbackValue>,
    pub(super) synced: Condition,
    pub(super) from_rules: Vec<Condition>,
}

pub(super) fn applied(outcome: Result<(), (&str, String)>) -> Condition {
    match outcome {
        Ok(()) => {
            Condition::new(APPLIED, true, "AppliedManifestComplete", "The manifest is applied.")
        }
        Err((reason, message)) => Condition::new(APPLIED, false, reason, message),
    }
}

pub(super) fn pending(message: &str) -> Condition {
    Condition::new(APPLIED, ConditionStatus::Unknown, "AppliedManifestPending", message)
}

pub(super) fn available(exists: bool) -> Condition {
    match exists {
        true => Condition::new(AVAILABLE, true, "ResourceAvailable", "The object exists."),
        false => {
            Condition::new(AVAILABLE, false, "ResourceNotAvailable", "The object does not exist.")
        }
    }
}

/// Nothing is missing then, and a rollout must not wait for it.
pub(super) fn finished_and_removed() -> Condition {
    Condition::new(
        AVAILABLE,
        true,
        "ResourceCompleted",
        "The object has run to its end, and is removed.",
    )
}

pub(super) fn unknown(reason: &str, message: &str) -> Condition {
    Condition::new(AVAILABLE, ConditionStatus::Unknown, reason, message)
}

/// The earlier statuses by their object, wherever in the spec it stood.
pub(super) struct Earlier<'a>(BTreeMap<[&'a str; 4], &'a ManifestStatus>);

impl<'a> Earlier<'a> {
    pub(super) fn new(status: &'a ManifestWorkStatus) -> Self {
        Self(
            status
                .resource_status
                .manifests
                .iter()
                .rev()
                .map(|old| (Self::key(&old.resource_meta), old))
                .collect(),
        )
    }

    fn key(meta: &ResourceMeta) -> [&str; 4] {
        [&meta.group, &meta.kind, &meta.namespace, &meta.name]
    }

    pub(super) fn get(&self, meta: &'a ResourceMeta) -> Option<&'a ManifestStatus> {
        self.0.get(&Self::key(meta)).copied()
    }
}

pub(super) fn build(
    old: &ManifestWorkStatus,
    reports: &[Report],
    advice: &[String],
    generation: Option<i64>,
    now: Timestamp,
) -> ManifestWorkStatus {
    let earlier = Earlier::new(old);
    let manifests: Vec<_> = reports
        .iter()
        .map(|report| manifest(earlier.get(&report.meta), report, generation, now))
        .collect();
    let mut current = vec![summarise_applied(&manifests), summarise_available(&manifests)];
    let mut types: Vec<&str> =
        reports.iter().flat_map(|report| &report.rule_types).map(String::as_str).collect();
    types.sort_unstable();
    types.dedup();
    current
        .extend(types.into_iter().filter_map(|type_| summarise_rule(type_, reports, &manifests)));
    for type_ in [CONTESTED, UNWATCHED, IGNORED] {
        let concerned = having(&manifests, type_, ConditionStatus::True);
        let mut messages = if type_ == IGNORED { advice.to_vec() } else { Vec::new() };
        messages.extend((!concerned.is_empty()).then(|| list_first(MAX_WARNINGS, &concerned)));
        let reason = concerned.first().map_or(NO_EFFECT, |(_, condition)| &condition.reason);
        current.extend(
            (!messages.is_empty())
                .then(|| Condition::new(type_, true, reason, messages.join("; "))),
        );
    }
    let mut status = old.clone();
    let current = current.into_iter().map(|condition| condition.at_generation(generation));
    replace(&mut status.conditions, current.collect(), is_transient, now);
    status.resource_status.manifests = manifests;
    status
}

/// Conditions of ours that go when their cause does.
fn is_transient(condition: &Condition) -> bool {
    condition.reason.starts_with(rules::REASON_PREFIX)
        || condition.type_.starts_with("towline.dev/")
}

fn replace(
    conditions: &mut Conditions,
    current: Vec<Condition>,
    may_go: impl Fn(&Condition) -> bool,
    now: Timestamp,
) {
    conditions.retain(|old| !may_go(old) || current.iter().any(|new| new.type_ == old.type_));
    current.into_iter().for_each(|condition| conditions.set(condition, now));
}

fn manifest(
    old: Option<&ManifestStatus>,
    report: &Report,
    generation: Option<i64>,
    now: Timestamp,
) -> ManifestStatus {
    let mut status =
        ManifestStatus { resource_meta: report.meta.clone(), ..old.cloned().unwrap_or_default() };
    let at_generation = |condition: &Condition| condition.clone().at_generation(generation);
    let mut current = vec![at_generation(&report.applied), report.available.clone()];
    current.extend(report.warnings.iter().map(at_generation));
    current
        .extend(report.health.as_ref().map(|health| health.condition().at_generation(generation)));
    // These two also show when they were last news.
    let values_changed =
        report.observed.as_ref().is_some_and(|seen| seen.values != status.status_feedback.values);
    status.conditions.retain(|old| match &*old.type_ {
        APPLIED => old.observed_generation == generation,
        feedback::SYNCED => !values_changed,
        _ => true,
    });
    match &report.observed {
        Some(observed) => {
            status.status_feedback.values.clone_from(&observed.values);
            current.push(observed.synced.clone());
            current.extend(observed.from_rules.iter().map(at_generation));
        }
        None => {
            let is_still_good = |old: &&Condition| {
                report.rule_types.contains(&old.type_) && old.observed_generation == generation
            };
            current.extend(status.conditions.iter().filter(is_still_good).cloned());
        }
    }
    replace(&mut status.conditions, current, is_transient, now);
    status
}

fn having<'a>(
    manifests: &'a [ManifestStatus],
    type_: &str,
    status: ConditionStatus,
) -> Vec<(&'a ResourceMeta, &'a Condition)> {
    let conditions =
        manifests.iter().filter_map(|m| Some((&m.resource_meta, m.conditions.get(type_)?)));
    conditions.filter(|(_, condition)| condition.status == status).collect()
}

/// Names the first few objects, each with its own message.
fn list(concerned: &[(&ResourceMeta, &Condition)]) -> String {
    list_first(3, concerned)
}

fn list_first(most: usize, concerned: &[(&ResourceMeta, &Condition)]) -> String {
    let line = |(meta, condition): &(&ResourceMeta, &Condition)| {
        format!(
            "{} {}: {}",
            meta.kind,
            towline_control::Key::new(&meta.namespace, &meta.name),
            condition.message
        )
    };
    let more = concerned
        .len()
        .checked_sub(most)
        .filter(|more| *more > 0)
        .map(|more| format!("and {more} more"));
    concerned.iter().take(most).map(line).chain(more).collect::<Vec<_>>().join("; ")
}

fn summarise_applied(manifests: &[ManifestStatus]) -> Condition {
    match [ConditionStatus::False, ConditionStatus::Unknown]
        .map(|status| having(manifests, APPLIED, status))
    {
        [failed, _] if !failed.is_empty() => {
            Condition::new(APPLIED, false, "AppliedManifestWorkFailed", list(&failed))
        }
        [_, open] if !open.is_empty() => Condition::new(
            APPLIED,
            ConditionStatus::Unknown,
            "AppliedManifestWorkPending",
            list(&open),
        ),
        _ => Condition::new(
            APPLIED,
            true,
            "AppliedManifestWorkComplete",
            "Every manifest is applied.",
        ),
    }
}

fn summarise_available(manifests: &[ManifestStatus]) -> Condition {
    match [ConditionStatus::False, ConditionStatus::Unknown]
        .map(|status| having(manifests, AVAILABLE, status))
    {
        [missing, _] if !missing.is_empty() => {
            Condition::new(AVAILABLE, false, "ResourcesNotAvailable", list(&missing))
        }
        [_, open] if !open.is_empty() || manifests.is_empty() => {
            unknown("ResourcesStatusUnknown", &list(&open))
        }
        _ => Condition::new(AVAILABLE, true, "ResourcesAvailable", "Every object exists."),
    }
}

/// A manifest that has the rule but no result yet counts as Unknown, or one finished Job of two
/// would complete the work.
fn summarise_rule(
    type_: &str,
    reports: &[Report],
    manifests: &[ManifestStatus],
) -> Option<Condition> {
    let ruled = reports
        .iter()
        .zip(manifests)
        .filter(|(report, _)| report.rule_types.iter().any(|t| t == type_));
    let results: Vec<_> = ruled.map(|(_, manifest)| manifest.conditions.status(type_)).collect();
    results.iter().flatten().next()?;
    // A manifest of an unknown kind matches no rule yet, and may be a Job still to run.
    let is_unresolved =
        type_ == COMPLETE && reports.iter().any(|report| report.meta.resource.is_empty());
    let decisive = ConditionStatus::from(type_ == "Progressing");
    let status = if results.contains(&Some(decisive)) {
        decisive
    } else if is_unresolved
        || results
            .iter()
            .any(|result| result.is_none_or(|status| status == ConditionStatus::Unknown))
    {
        ConditionStatus::Unknown
    } else {
        ConditionStatus::from(type_ != "Progressing")
    };
    Some(Condition::new(
        type_,
        status,
        "ConditionRulesAggregated",
        list(&having(manifests, type_, status)),
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn report(name: &str, rule: &str, result: Option<bool>) -> Report {
        let observed = result.map(|holds| Observed {
            values: Vec::new(),
            synced: Condition::new(feedback::SYNCED, true, "NoStatusFeedbackSynced", ""),
            from_rules: vec![Condition::new(rule, holds, "ConditionRuleEvaluated", "")],
        });
        let meta =
            ResourceMeta { name: name.into(), resource: "jobs".into(), ..ResourceMeta::default() };
        Report {
            meta,
            applied: applied(Ok(())),
            available: available(true),
            observed,
            health: None,
            rule_types: vec![rule.into()],
            warnings: Vec::new(),
        }
    }

    fn at(second: i64) -> Timestamp {
        Timestamp::from_second(second).unwrap()
    }

    #[test]
    fn rules_are_summed_over_the_manifests_that_have_them() {
        use ConditionStatus::{False, True, Unknown};
        for (rule, results, expected) in [
            ("Complete", [Some(true), Some(true)], Some(True)),
            ("Complete", [Some(true), Some(false)], Some(False)),
            ("Complete", [Some(true), None], Some(Unknown)),
            ("Complete", [None, None], None),
            ("Progressing", [Some(true), Some(false)], Some(True)),
            ("Progressing", [Some(false), Some(false)], Some(False)),
        ] {
            let reports = [
                report("a", rule, results[0]),
                report("b", rule, results[1]),
                report("c", "Other", Some(false)),
            ];
            let status = build(&ManifestWorkStatus::default(), &reports, &[], Some(1), at(0));
            assert_eq!(status.conditions.status(rule), expected, "{rule} {results:?}");
        }
    }

    #[test]
    fn a_work_with_an_unresolved_manifest_is_not_complete() {
        let mut reports = [report("a", "Complete", Some(true)), report("b", "Other", None)];
        reports[1].meta.resource.clear();
        let status = build(&ManifestWorkStatus::default(), &reports, &[], Some(1), at(0));
        assert_eq!(status.conditions.status("Complete"), Some(ConditionStatus::Unknown));
    }

    #[test]
    fn an_unreadable_object_keeps_its_results_for_one_generation_and_nothing_moves_at_rest() {
        let first = build(
            &ManifestWorkStatus::default(),
            &[report("a", "Ready", Some(true))],
            &[],
            Some(1),
            at(0),
        );
        assert_eq!(build(&first, &[report("a", "Ready", Some(true))], &[], Some(1), at(9)), first);
        assert_eq!(build(&first, &[report("a", "Ready", None)], &[], Some(1), at(9)), first);
        let next = build(&first, &[report("a", "Ready", None)], &[], Some(2), at(9));
        assert_eq!(next.conditions.get("Ready"), None);
        let applied = next.resource_status.manifests[0].conditions.get(APPLIED).unwrap();
        assert_eq!(applied.last_transition_time.timestamp(), Some(at(9)));
    }
}
