//! What makes an event cost only what changed.
//!
//! A work is settled once a full pass has found nothing to record and nothing new to report. Its
//! cached status and AppliedManifestWork then hold every manifest's result, so little else need be
//! kept. It stays settled until the work, its record or anything that all manifests share changes.

use std::{
    collections::{BTreeMap, BTreeSet},
    hash::{DefaultHasher, Hash, Hasher},
    time::Duration,
};

use jiff::Timestamp;
use tokio::time::Instant;
use towline_api::{work::ManifestWork, work_status::APPLIED};
use towline_control::{Next, Outcome};

use crate::{
    applied_work::Notes,
    manifest::result::Results,
    plan,
    status::{ManifestReport, SummaryInputs},
    status_update::{self, StatusUpdate},
    triggers::Changes,
};

/// A few inputs change without an event, such as the schema of a built-in kind after an upgrade.
const TRUST_FOR: Duration = Duration::from_secs(3600);

/// Manifests are named by their indexes in the spec.
pub(crate) struct SettledWork {
    since: Instant,
    /// Those of the AppliedManifestWork, already parsed.
    pub(crate) notes: Notes,
    summary: SummaryInputs,
    timers: BTreeMap<usize, Instant>,
    unapplied: BTreeSet<usize>,
    /// A work's expressions share one budget. This adds up every pass, so a full pass would spend less.
    budget_spent: f64,
    /// Only for a shortened status, which lacks the entries to compare new reports with.
    report_hashes: Option<Vec<u64>>,
}

/// What follows from a partial pass.
#[derive(Debug, PartialEq)]
pub(crate) enum Verdict {
    Unchanged,
    Update(StatusUpdate),
    NeedsFullPass,
}

impl SettledWork {
    pub(crate) fn new(
        lists_every_manifest: bool,
        results: &Results,
        summary: SummaryInputs,
        notes: Notes,
        budget_spent: f64,
        now: Instant,
    ) -> Self {
        let report_hashes = (!lists_every_manifest)
            .then(|| results.values().map(|result| hash(&result.report)).collect());
        let mut settled = Self {
            since: now,
            notes,
            summary,
            timers: BTreeMap::new(),
            unapplied: BTreeSet::new(),
            budget_spent,
            report_hashes,
        };
        settled.remember(results, now);
        settled
    }

    /// Nothing means that only a full pass will do.
    pub(crate) fn manifests_to_reconcile(
        &self,
        changes: Changes,
        now: Instant,
    ) -> Option<BTreeSet<usize>> {
        let Changes::Objects(mut indexes) = changes else { return None };
        if now.saturating_duration_since(self.since) > TRUST_FOR {
            return None;
        }
        let due = self.timers.iter().filter(|(_, due)| **due <= now);
        indexes.extend(due.map(|(index, _)| *index));
        Some(indexes)
    }

    /// Takes in the results of a partial pass.
    pub(crate) fn absorb(
        &mut self,
        work: &ManifestWork,
        results: &Results,
        budget_spent: f64,
        now: Instant,
        wall_clock: Timestamp,
    ) -> Verdict {
        self.budget_spent += budget_spent;
        self.remember(results, now);
        let verdict = self.verdict(work, results, wall_clock);
        if let Verdict::Update(update) = &verdict {
            // A manifest's reconcile reads its own entry, so it runs once more with the new one.
            self.timers.extend(update.entries.keys().map(|index| (*index, now)));
        }
        verdict
    }

    pub(crate) fn outcome(&self, now: Instant) -> Outcome {
        let next = match self.timers.values().min() {
            Some(due) => Next::After(due.saturating_duration_since(now)),
            None => Next::Idle,
        };
        if self.unapplied.is_empty() {
            return Ok(next);
        }
        Err(plan::waiting_for_manifests(self.unapplied.len(), next))
    }

    fn remember(&mut self, results: &Results, now: Instant) {
        for (&index, result) in results {
            self.timers.remove(&index);
            if let Next::After(wait) = result.next
                && let Some(due) = now.checked_add(wait)
            {
                self.timers.insert(index, due);
            }
            if result.is_applied() {
                self.unapplied.remove(&index);
            } else {
                self.unapplied.insert(index);
            }
        }
    }

    fn verdict(&self, work: &ManifestWork, results: &Results, now: Timestamp) -> Verdict {
        let Some(old) = &work.status else { return Verdict::NeedsFullPass };
        let concerns_whole_work =
            results.values().any(|result| result.changes_record || result.delays_status);
        if concerns_whole_work || self.budget_spent > 1.0 {
            return Verdict::NeedsFullPass;
        }
        if let Some(hashes) = &self.report_hashes {
            // Which entries fit into a shortened status depends on all of them.
            let is_same = results
                .iter()
                .all(|(index, result)| hashes.get(*index) == Some(&hash(&result.report)));
            return if is_same { Verdict::Unchanged } else { Verdict::NeedsFullPass };
        }
        let reports = results.iter().map(|(index, result)| (*index, &result.report));
        let Some(update) =
            status_update::from_reports(old, reports, &self.summary, work.metadata.generation, now)
        else {
            return Verdict::NeedsFullPass;
        };
        if update.entries.is_empty() {
            return Verdict::Unchanged;
        }
        // The cache's listeners follow `Applied`, and they are not told of a partial write.
        let was_applied = old.conditions.status(APPLIED);
        if update.conditions.as_ref().is_some_and(|new| new.status(APPLIED) != was_applied) {
            return Verdict::NeedsFullPass;
        }
        Verdict::Update(update)
    }
}

fn hash(report: &ManifestReport) -> u64 {
    let mut hasher = DefaultHasher::new();
    format!("{report:?}").hash(&mut hasher);
    hasher.finish()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::{from_value, json};
    use towline_kinds::health::{Health, State};

    use towline_api::work_status::ManifestWorkStatus;

    use super::*;
    use crate::status;
    use crate::{manifest::result::ManifestResult, status::Observed, target::Target};

    const MANIFESTS: usize = 5;
    const GENERATION: Option<i64> = Some(3);

    /// Each number picks one aspect of the result, and 0 is its usual value.
    fn result(index: usize, choices: [u8; 6]) -> ManifestResult {
        let [applied, available, health, value, rule, warning] = choices;
        let name = format!("m{index}");
        let mut result =
            ManifestResult::example(&Target::example(json!({"metadata": {"name": name}})));
        let report = &mut result.report;
        report.meta.ordinal = index.try_into().unwrap();
        report.meta.resource = "things".into();
        report.rule_types = [None, Some("Complete"), Some("Progressing")][index % 3]
            .into_iter()
            .map(String::from)
            .collect();
        report.applied = match applied {
            1 => status::apply_failed(&format!("refusal {value}")),
            2 => status::apply_pending("slow"),
            _ => status::applied(),
        };
        report.available = match available {
            1 => status::available(false),
            2 => status::unreadable("away"),
            _ => status::available(true),
        };
        report.health = match health {
            0 => None,
            1 => Some(Health::new(State::Healthy, "")),
            _ => Some(Health::new(State::Failed, &format!("cause {health}"))),
        };
        report.warnings = match warning {
            1 => vec![status::contested("someone")],
            2 => vec![status::ignored("a field"), status::unwatched("refused")],
            _ => Vec::new(),
        };
        if available != 1 && available != 2 {
            let field = json!({"name": "n", "fieldValue": {"type": "Integer", "integer": value}});
            report.observed = Some(Observed {
                values: vec![from_value(field).unwrap()],
                synced: status::feedback_synced(),
                from_rules: report
                    .rule_types
                    .iter()
                    .map(|type_| status::rule_evaluated(type_, rule == 0, ""))
                    .collect(),
            });
        }
        result
    }

    fn at(second: usize) -> Timestamp {
        Timestamp::from_second(second.try_into().unwrap()).unwrap()
    }

    fn summary(results: &Results) -> SummaryInputs {
        let reports: Vec<_> = results.values().map(|result| &result.report).collect();
        SummaryInputs::new(&reports, vec!["an unused option".into()], None)
    }

    fn full_pass(work: &ManifestWork, results: &Results, now: Timestamp) -> ManifestWorkStatus {
        let reports: Vec<_> = results.values().map(|result| &result.report).collect();
        let old = work.status.clone().unwrap_or_default();
        status::build(&old, &reports, &summary(results), GENERATION, now)
    }

    fn settle(work: &ManifestWork, results: &Results, now: Instant) -> SettledWork {
        let status = work.status.as_ref().unwrap();
        SettledWork::new(
            status.conditions.get(towline_api::work_status::SHORTENED).is_none(),
            results,
            summary(results),
            Notes::default(),
            0.0,
            now,
        )
    }

    fn delivered() -> (ManifestWork, Results) {
        let results = (0..MANIFESTS).map(|index| (index, result(index, [0; 6]))).collect();
        let mut work = ManifestWork::default();
        work.metadata.generation = GENERATION;
        work.status = Some(full_pass(&work, &results, at(0)));
        (work, results)
    }

    proptest! {
        #[test]
        fn a_partial_pass_gives_the_status_of_a_full_pass(
            events in prop::collection::vec(
                prop::collection::btree_map(0..MANIFESTS, prop::array::uniform6(0..6_u8), 1..3),
                1..20,
            ),
        ) {
            let now = Instant::now();
            let (mut work, mut all) = delivered();
            let mut settled = settle(&work, &all, now);
            for (step, event) in events.iter().enumerate() {
                let changed = || event.iter().map(|(index, choices)| (*index, result(*index, *choices)));
                all.extend(changed());
                let expected = full_pass(&work, &all, at(step + 1));
                match settled.absorb(&work, &changed().collect(), 0.0, now, at(step + 1)) {
                    Verdict::Unchanged => {}
                    Verdict::Update(update) => {
                        let mut on_hub = json!({"status": work.status});
                        let patch: json_patch::Patch = from_value(update.json_patch().into()).unwrap();
                        json_patch::patch(&mut on_hub, &patch).unwrap();
                        prop_assert_eq!(on_hub, json!({"status": expected}));
                        update.apply_to(work.status.as_mut().unwrap());
                    }
                    Verdict::NeedsFullPass => {
                        // Nothing else in these events calls for one.
                        prop_assert_ne!(expected.conditions.status(APPLIED), work.conditions().status(APPLIED));
                        work.status = Some(expected.clone());
                        settled = settle(&work, &all, now);
                    }
                }
                prop_assert_eq!(work.status.as_ref(), Some(&expected));
                prop_assert_eq!(settled.outcome(now).is_ok(), all.values().all(ManifestResult::is_applied));
            }
        }
    }

    #[test]
    fn anything_beyond_one_entry_takes_the_full_pass() {
        let same = || result(1, [0; 6]);
        let new_value = || result(1, [0, 0, 0, 1, 0, 0]);
        for (case, result, budget, is_shortened, expected) in [
            ("no news", same(), 0.5, false, "unchanged"),
            ("a new value", new_value(), 0.0, false, "update"),
            ("no news, shortened", same(), 0.0, true, "unchanged"),
            ("a new value, shortened", new_value(), 0.0, true, "full"),
            ("over budget", same(), 1.5, false, "full"),
            ("a new record", ManifestResult { changes_record: true, ..same() }, 0.0, false, "full"),
            ("a slow write", ManifestResult { delays_status: true, ..same() }, 0.0, false, "full"),
            ("another object's entry", self::result(2, [0; 6]), 0.0, false, "full"),
        ] {
            let (mut work, all) = delivered();
            if is_shortened {
                work.status
                    .as_mut()
                    .unwrap()
                    .conditions
                    .set(status::shortened(0, MANIFESTS), at(0));
            }
            let now = Instant::now();
            let verdict = match settle(&work, &all, now).absorb(
                &work,
                &[(1, result)].into(),
                budget,
                now,
                at(1),
            ) {
                Verdict::Unchanged => "unchanged",
                Verdict::Update(_) => "update",
                Verdict::NeedsFullPass => "full",
            };
            assert_eq!(verdict, expected, "{case}");
        }
    }

    #[test]
    fn a_manifest_is_reconciled_when_its_object_changes_or_its_timer_runs_out() {
        let minute = Duration::from_secs(60);
        let (work, mut all) = delivered();
        all.get_mut(&4).unwrap().next = Next::After(minute);
        let start = Instant::now();
        let settled = settle(&work, &all, start);
        assert_eq!(settled.outcome(start).ok(), Some(Next::After(minute)));
        for (changes, later, expected) in [
            (Changes::Objects([1].into()), Duration::ZERO, Some([1].into())),
            (Changes::Objects([1].into()), minute, Some([1, 4].into())),
            (Changes::Objects([1].into()), TRUST_FOR + minute, None),
            (Changes::Anything, Duration::ZERO, None),
        ] {
            assert_eq!(settled.manifests_to_reconcile(changes, start + later), expected);
        }
    }
}
