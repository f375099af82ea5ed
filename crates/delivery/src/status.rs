//! Every condition that the agent sets on a work or on one of its manifests, and how the manifests'
//! conditions add up to the work's. Only `towline.dev/Healthy` is worded elsewhere, in `kinds`.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use towline_api::{
    Condition, ConditionStatus, Conditions,
    application::{CONTENT_UNAVAILABLE, WAITING_FOR_WAVE},
    maintenance::{HUB_RESTORED_REASON, PAUSED, PAUSED_REASON},
    work_status::{
        APPLIED, AVAILABLE, COMPLETE, DELETING, FeedbackValue, GUARDED, IGNORED, ManifestStatus,
        ManifestWorkStatus, ResourceMeta,
    },
    work_status::{RULE_EXPRESSION_ERROR, SHORTENED},
};
use towline_control::Key;
use towline_kinds::health::Health;

use crate::restore::Difference;

pub(crate) const FEEDBACK_SYNCED: &str = "StatusFeedbackSynced";
pub(crate) const CONTESTED: &str = "towline.dev/Contested";
const UNWATCHED: &str = "towline.dev/Unwatched";
const PRUNE_FAILED: &str = "towline.dev/PruneFailed";
/// The manifests' warnings that the work repeats.
const WARNINGS: [&str; 4] = [PAUSED, CONTESTED, UNWATCHED, IGNORED];

/// Every reason of a rule's condition starts with it.
pub(crate) const RULE_REASON_PREFIX: &str = "ConditionRule";

/// How many objects a condition of the work names. Each also has its own condition.
const MAX_NAMED: usize = 3;
const MAX_NAMED_IN_WARNING: usize = 12;

// A manifest's `Applied`.

pub(crate) fn applied() -> Condition {
    Condition::new(APPLIED, true, "AppliedManifestComplete", "The manifest is applied.")
}

pub(crate) fn apply_failed(message: &str) -> Condition {
    Condition::new(APPLIED, false, "AppliedManifestFailed", message)
}

pub(crate) fn apply_pending(message: &str) -> Condition {
    Condition::new(APPLIED, ConditionStatus::Unknown, "AppliedManifestPending", message)
}

pub(crate) fn waiting_for_wave(message: &str) -> Condition {
    Condition::new(APPLIED, ConditionStatus::Unknown, WAITING_FOR_WAVE, message)
}

pub(crate) fn held_while_paused() -> Condition {
    let message = "The cluster is paused. This version is applied when it resumes.";
    Condition::new(APPLIED, ConditionStatus::Unknown, PAUSED_REASON, message)
}

pub(crate) fn held_after_restore(difference: Difference) -> Condition {
    let message = format!(
        "The hub was restored from a backup, and on the cluster this work is {difference}. It stays as it is until `towline resume`."
    );
    Condition::new(APPLIED, ConditionStatus::Unknown, HUB_RESTORED_REASON, message)
}

pub(crate) fn drifted_while_paused() -> Condition {
    let message = "it differs from its manifest, and is put back when the cluster resumes";
    Condition::new(PAUSED, true, "DriftKept", message)
}

pub(crate) fn invalid_ignore_fields(message: &str) -> Condition {
    Condition::new(APPLIED, false, "AppliedManifestSSAIgnoreFieldError", message)
}

// A manifest's `Available`.

pub(crate) fn available(exists: bool) -> Condition {
    if exists {
        Condition::new(AVAILABLE, true, "ResourceAvailable", "The object exists.")
    } else {
        Condition::new(AVAILABLE, false, "ResourceNotAvailable", "The object does not exist.")
    }
}

/// It counts as available, because nothing is missing and a rollout must not wait for it.
pub(crate) fn finished_and_removed() -> Condition {
    Condition::new(
        AVAILABLE,
        true,
        "ResourceCompleted",
        "The object has run to its end, and is removed.",
    )
}

pub(crate) fn unreadable(message: &str) -> Condition {
    Condition::new(AVAILABLE, ConditionStatus::Unknown, "FetchingResourceFailed", message)
}

pub(crate) fn not_yet_created() -> Condition {
    let message = "The object is created when its wave is reached.";
    Condition::new(AVAILABLE, ConditionStatus::Unknown, WAITING_FOR_WAVE, message)
}

pub(crate) fn unresolved() -> Condition {
    let message = "The manifest names no object that can be looked up.";
    Condition::new(AVAILABLE, ConditionStatus::Unknown, "IncompleteResourceMeta", message)
}

// A manifest's `StatusFeedbackSynced`.

pub(crate) fn feedback_not_requested() -> Condition {
    Condition::new(FEEDBACK_SYNCED, true, "NoStatusFeedbackSynced", "")
}

pub(crate) fn feedback_synced() -> Condition {
    Condition::new(FEEDBACK_SYNCED, true, "StatusFeedbackSynced", "")
}

pub(crate) fn feedback_failed(message: &str) -> Condition {
    Condition::new(FEEDBACK_SYNCED, false, "StatusFeedbackSyncFailed", message)
}

// The conditions that a manifest's rules name.

pub(crate) fn rule_evaluated(type_: &str, holds: bool, message: &str) -> Condition {
    Condition::new(type_, holds, "ConditionRuleEvaluated", message)
}

pub(crate) fn rule_expression_error(type_: &str, message: &str) -> Condition {
    Condition::new(type_, false, RULE_EXPRESSION_ERROR, message)
}

pub(crate) fn rule_without_expressions(type_: &str) -> Condition {
    Condition::new(
        type_,
        ConditionStatus::Unknown,
        "ConditionRuleInvalid",
        "The rule has no celExpressions.",
    )
}

pub(crate) fn rule_internal_error(type_: &str, message: &str) -> Condition {
    Condition::new(type_, ConditionStatus::Unknown, "ConditionRuleInternalError", message)
}

// A manifest's warnings and notices. Each is present only while it is true.

/// Another controller keeps undoing our changes.
pub(crate) fn contested(message: &str) -> Condition {
    Condition::new(CONTESTED, true, "ChangedByAnotherController", message)
}

/// The object cannot be watched, so drift is found late.
pub(crate) fn unwatched(message: &str) -> Condition {
    Condition::new(UNWATCHED, true, "WatchRefused", message)
}

/// Part of the spec has no effect.
pub(crate) fn ignored(message: &str) -> Condition {
    Condition::new(IGNORED, true, "NoEffect", message)
}

/// Tells the hub that this agent understands the guarded strategy.
pub(crate) fn guarded() -> Condition {
    Condition::new(GUARDED, true, "Understood", "")
}

// The work's conditions that are no sum of its manifests'. The sums are in `work_conditions`.

pub(crate) fn deleting(message: &str) -> Condition {
    Condition::new(DELETING, true, "WorkDeleting", message)
}

/// `is_lasting` says that the cause will not pass by itself.
pub(crate) fn content_unavailable(cause: &str, is_lasting: bool) -> Condition {
    let status = if is_lasting { ConditionStatus::False } else { ConditionStatus::Unknown };
    Condition::new(
        APPLIED,
        status,
        CONTENT_UNAVAILABLE,
        format!("{cause}. Nothing on the cluster has been changed."),
    )
}

pub(crate) fn too_large_to_record() -> Condition {
    let message = "The list of its objects is over the size limit of the cluster's API server, so the agent cannot record them. Split the work.";
    Condition::new(APPLIED, false, "AppliedManifestWorkFailed", message)
}

pub(crate) fn shortened(listed: usize, manifests: usize) -> Condition {
    let message = format!(
        "The whole status is over the size limit of the hub's API server, so it lists {listed} of {manifests} manifests, failures first. Split the work."
    );
    Condition::new(SHORTENED, true, "TooLarge", message)
}

fn prune_failed(message: &str) -> Condition {
    Condition::new(PRUNE_FAILED, true, "DeleteFailed", message)
}

/// What a reconcile has found out about one manifest.
#[derive(Debug)]
pub(crate) struct ManifestReport {
    pub(crate) meta: ResourceMeta,
    pub(crate) applied: Condition,
    pub(crate) available: Condition,
    /// Nothing if the object could not be read. Earlier values and conditions then stay.
    pub(crate) observed: Option<Observed>,
    /// Nothing for an object that has no health to speak of, or that could not be read.
    pub(crate) health: Option<Health>,
    /// The conditions that the manifest's rules can give it.
    pub(crate) rule_types: Vec<String>,
    pub(crate) warnings: Vec<Condition>,
}

/// What the work's feedback and condition rules read from an object.
#[derive(Debug)]
pub(crate) struct Observed {
    pub(crate) values: Vec<FeedbackValue>,
    pub(crate) synced: Condition,
    pub(crate) from_rules: Vec<Condition>,
}

/// What the work's conditions depend on, besides its manifests' entries.
pub(crate) struct SummaryInputs {
    /// For each condition that rules give, the indexes of the manifests that have such a rule.
    rules: BTreeMap<String, BTreeSet<usize>>,
    has_unknown_kind: bool,
    unused_options: Vec<String>,
    prune_failures: Option<String>,
}

impl SummaryInputs {
    pub(crate) fn new(
        reports: &[&ManifestReport],
        unused_options: Vec<String>,
        prune_failures: Option<String>,
    ) -> Self {
        let mut rules = BTreeMap::<_, BTreeSet<_>>::new();
        for (index, report) in reports.iter().enumerate() {
            for type_ in &report.rule_types {
                rules.entry(type_.clone()).or_default().insert(index);
            }
        }
        let has_unknown_kind = reports.iter().any(|report| report.meta.resource.is_empty());
        Self { rules, has_unknown_kind, unused_options, prune_failures }
    }

    /// Whether `work_conditions` reads the same from both entries.
    pub(crate) fn sums_alike(&self, old: &ManifestStatus, new: &ManifestStatus) -> bool {
        let rule_types = self.rules.keys().map(String::as_str);
        let mut summed = [APPLIED, AVAILABLE].into_iter().chain(WARNINGS).chain(rule_types);
        summed.all(|type_| old.conditions.get(type_) == new.conditions.get(type_))
    }
}

/// The whole status, from a report on each manifest.
pub(crate) fn build(
    old: &ManifestWorkStatus,
    reports: &[&ManifestReport],
    inputs: &SummaryInputs,
    generation: Option<i64>,
    now: Timestamp,
) -> ManifestWorkStatus {
    let mut status = ManifestWorkStatus::default();
    for report in reports {
        let entry = manifest_entry(previous_entry(old, &report.meta), report, generation, now);
        status.resource_status.manifests.push(entry);
    }
    let entries: Vec<_> = status.resource_status.manifests.iter().collect();
    status.conditions = work_conditions(&old.conditions, &entries, inputs, generation, now);
    status
}

/// An object's entry in a status, wherever in the spec its manifest stood then.
pub(crate) fn previous_entry<'a>(
    status: &'a ManifestWorkStatus,
    meta: &ResourceMeta,
) -> Option<&'a ManifestStatus> {
    let entries = &status.resource_status.manifests;
    let is_same_object = |entry: &&ManifestStatus| {
        let other = &entry.resource_meta;
        other.name == meta.name
            && other.namespace == meta.namespace
            && other.kind == meta.kind
            && other.group == meta.group
    };
    let in_same_place = usize::try_from(meta.ordinal).ok().and_then(|index| entries.get(index));
    in_same_place.filter(is_same_object).or_else(|| entries.iter().find(is_same_object))
}

pub(crate) fn manifest_entry(
    previous: Option<&ManifestStatus>,
    report: &ManifestReport,
    generation: Option<i64>,
    now: Timestamp,
) -> ManifestStatus {
    let mut entry = previous.cloned().unwrap_or_default();
    entry.resource_meta = report.meta.clone();
    let at_generation = |condition: &Condition| condition.clone().at_generation(generation);
    let mut current = vec![at_generation(&report.applied), report.available.clone()];
    current.extend(report.warnings.iter().map(at_generation));
    if let Some(health) = &report.health {
        current.push(health.condition().at_generation(generation));
    }
    // These two get a new time with each new spec or value, even if their status stays the same.
    let has_new_values =
        report.observed.as_ref().is_some_and(|seen| seen.values != entry.status_feedback.values);
    entry.conditions.retain(|old| match &*old.type_ {
        APPLIED => old.observed_generation == generation,
        FEEDBACK_SYNCED => !has_new_values,
        _ => true,
    });
    match &report.observed {
        Some(observed) => {
            entry.status_feedback.values.clone_from(&observed.values);
            current.push(observed.synced.clone());
            current.extend(observed.from_rules.iter().map(at_generation));
        }
        None => {
            let is_still_good = |old: &&Condition| {
                report.rule_types.contains(&old.type_) && old.observed_generation == generation
            };
            current.extend(entry.conditions.iter().filter(is_still_good).cloned());
        }
    }
    replace(&mut entry.conditions, current, now);
    entry
}

pub(crate) fn work_conditions(
    old: &Conditions,
    entries: &[&ManifestStatus],
    inputs: &SummaryInputs,
    generation: Option<i64>,
    now: Timestamp,
) -> Conditions {
    let mut current = vec![work_applied(entries), work_available(entries)];
    for (type_, indexes) in &inputs.rules {
        current.extend(work_rule(type_, indexes, entries, inputs.has_unknown_kind));
    }
    for type_ in WARNINGS {
        current.extend(work_warning(type_, entries, &inputs.unused_options));
    }
    current.extend(inputs.prune_failures.as_deref().map(prune_failed));
    let current = current.into_iter().map(|condition| condition.at_generation(generation));
    let mut conditions = old.clone();
    replace(&mut conditions, current.collect(), now);
    conditions
}

fn work_applied(entries: &[&ManifestStatus]) -> Condition {
    let failed = having(entries, APPLIED, ConditionStatus::False);
    if !failed.is_empty() {
        return Condition::new(
            APPLIED,
            false,
            "AppliedManifestWorkFailed",
            list(&failed, MAX_NAMED),
        );
    }
    let (held, pending): (Vec<_>, Vec<_>) = having(entries, APPLIED, ConditionStatus::Unknown)
        .into_iter()
        .partition(|(_, applied)| applied.reason == WAITING_FOR_WAVE);
    if !pending.is_empty() {
        let message = list(&pending, MAX_NAMED);
        return Condition::new(
            APPLIED,
            ConditionStatus::Unknown,
            "AppliedManifestWorkPending",
            message,
        );
    }
    if let Some((_, first)) = held.first() {
        return waiting_for_wave(&first.message);
    }
    Condition::new(APPLIED, true, "AppliedManifestWorkComplete", "Every manifest is applied.")
}

fn work_available(entries: &[&ManifestStatus]) -> Condition {
    let missing = having(entries, AVAILABLE, ConditionStatus::False);
    if !missing.is_empty() {
        return Condition::new(
            AVAILABLE,
            false,
            "ResourcesNotAvailable",
            list(&missing, MAX_NAMED),
        );
    }
    let unknown = having(entries, AVAILABLE, ConditionStatus::Unknown);
    if !unknown.is_empty() || entries.is_empty() {
        let message = list(&unknown, MAX_NAMED);
        return Condition::new(
            AVAILABLE,
            ConditionStatus::Unknown,
            "ResourcesStatusUnknown",
            message,
        );
    }
    Condition::new(AVAILABLE, true, "ResourcesAvailable", "Every object exists.")
}

/// A manifest that has the rule but no result yet counts as Unknown, or one finished Job of two
/// would complete the work.
fn work_rule(
    type_: &str,
    indexes: &BTreeSet<usize>,
    entries: &[&ManifestStatus],
    has_unknown_kind: bool,
) -> Option<Condition> {
    let results: Vec<_> =
        indexes.iter().map(|index| entries.get(*index)?.conditions.status(type_)).collect();
    if results.iter().all(Option::is_none) {
        return None;
    }
    // One manifest that is progressing makes the work so. Any other condition needs them all.
    let needs_all = type_ != "Progressing";
    let decisive = ConditionStatus::from(!needs_all);
    // A manifest of an unknown kind matches no rule yet, and may be a Job still to run.
    let is_open = (type_ == COMPLETE && has_unknown_kind)
        || results.contains(&None)
        || results.contains(&Some(ConditionStatus::Unknown));
    let status = if results.contains(&Some(decisive)) {
        decisive
    } else if is_open {
        ConditionStatus::Unknown
    } else {
        ConditionStatus::from(needs_all)
    };
    let message = list(&having(entries, type_, status), MAX_NAMED);
    Some(Condition::new(type_, status, "ConditionRulesAggregated", message))
}

fn work_warning(
    type_: &str,
    entries: &[&ManifestStatus],
    unused_options: &[String],
) -> Option<Condition> {
    let mut messages = if type_ == IGNORED { unused_options.to_vec() } else { Vec::new() };
    let concerned = having(entries, type_, ConditionStatus::True);
    match concerned.first() {
        Some((_, first)) => {
            messages.push(list(&concerned, MAX_NAMED_IN_WARNING));
            Some(Condition::new(type_, true, &first.reason, messages.join("; ")))
        }
        None if messages.is_empty() => None,
        None => Some(ignored(&messages.join("; "))),
    }
}

/// Sets the `current` conditions, and removes those of ours whose cause has gone.
fn replace(conditions: &mut Conditions, current: Vec<Condition>, now: Timestamp) {
    conditions.retain(|old| {
        let is_transient =
            old.reason.starts_with(RULE_REASON_PREFIX) || old.type_.starts_with("towline.dev/");
        !is_transient || current.iter().any(|new| new.type_ == old.type_)
    });
    for condition in current {
        conditions.set(condition, now);
    }
}

fn having<'a>(
    entries: &[&'a ManifestStatus],
    type_: &str,
    status: ConditionStatus,
) -> Vec<(&'a ResourceMeta, &'a Condition)> {
    let conditions = entries
        .iter()
        .filter_map(|entry| Some((&entry.resource_meta, entry.conditions.get(type_)?)));
    conditions.filter(|(_, condition)| condition.status == status).collect()
}

/// Names the first few objects, each with its own message.
fn list(concerned: &[(&ResourceMeta, &Condition)], most: usize) -> String {
    let mut lines = Vec::new();
    for (meta, condition) in concerned.iter().take(most) {
        let key = Key::new(&meta.namespace, &meta.name);
        lines.push(format!("{} {key}: {}", meta.kind, condition.message));
    }
    if concerned.len() > most {
        lines.push(format!("and {} more", concerned.len() - most));
    }
    lines.join("; ")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn report(name: &str, rule: &str, result: Option<bool>) -> ManifestReport {
        let observed = result.map(|holds| Observed {
            values: Vec::new(),
            synced: feedback_not_requested(),
            from_rules: vec![rule_evaluated(rule, holds, "")],
        });
        let meta =
            ResourceMeta { name: name.into(), resource: "jobs".into(), ..ResourceMeta::default() };
        ManifestReport {
            meta,
            applied: applied(),
            available: available(true),
            observed,
            health: None,
            rule_types: vec![rule.into()],
            warnings: Vec::new(),
        }
    }

    fn built(
        old: &ManifestWorkStatus,
        reports: &[ManifestReport],
        generation: Option<i64>,
        now: Timestamp,
    ) -> ManifestWorkStatus {
        let reports: Vec<_> = reports.iter().collect();
        build(old, &reports, &SummaryInputs::new(&reports, Vec::new(), None), generation, now)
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
            let status = built(&ManifestWorkStatus::default(), &reports, Some(1), at(0));
            assert_eq!(status.conditions.status(rule), expected, "{rule} {results:?}");
        }
    }

    #[test]
    fn a_work_with_an_unresolved_manifest_is_not_complete() {
        let mut reports = [report("a", "Complete", Some(true)), report("b", "Other", None)];
        reports[1].meta.resource.clear();
        let status = built(&ManifestWorkStatus::default(), &reports, Some(1), at(0));
        assert_eq!(status.conditions.status("Complete"), Some(ConditionStatus::Unknown));
    }

    #[test]
    fn an_unreadable_object_keeps_its_results_for_one_generation_and_nothing_moves_at_rest() {
        let first = built(
            &ManifestWorkStatus::default(),
            &[report("a", "Ready", Some(true))],
            Some(1),
            at(0),
        );
        assert_eq!(built(&first, &[report("a", "Ready", Some(true))], Some(1), at(9)), first);
        assert_eq!(built(&first, &[report("a", "Ready", None)], Some(1), at(9)), first);
        let next = built(&first, &[report("a", "Ready", None)], Some(2), at(9));
        assert_eq!(next.conditions.get("Ready"), None);
        let applied = next.resource_status.manifests[0].conditions.get(APPLIED).unwrap();
        assert_eq!(applied.last_transition_time.timestamp(), Some(at(9)));
    }
}
