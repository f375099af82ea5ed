//! Which waves of a work may be written. A wave waits until all lower ones are healthy.

use towline_api::{ConditionStatus, work_status::COMPLETE, work_status::RULE_EXPRESSION_ERROR};
use towline_control::Key;
use towline_kinds::health::State;

use crate::{
    manifest::result::{ManifestResult, Results},
    status::ManifestReport,
};

/// Follows one pass from its lowest wave to its highest.
pub(crate) struct Gate {
    reached: Option<i64>,
    /// The first object that is not healthy, and its wave.
    blocker: Option<(String, i64)>,
}

impl Gate {
    /// The waves up to `reached` have been written for this spec before, and so are repaired at once.
    pub(crate) fn new(reached: Option<i64>) -> Self {
        Self { reached, blocker: None }
    }

    /// Why the wave may not be written, if it may not.
    pub(crate) fn holds_back(&self, wave: i64) -> Option<String> {
        let (object, lower) = self.blocker.as_ref().filter(|_| Some(wave) > self.reached)?;
        Some(format!("Later waves wait for {object} in wave {lower}."))
    }

    /// Takes in the results of one wave.
    pub(crate) fn pass<'a>(&mut self, wave: impl Iterator<Item = &'a ManifestResult>) {
        if self.blocker.is_some() {
            return;
        }
        let unhealthy = wave.filter(|result| !is_healthy(&result.report));
        let worst = unhealthy.min_by_key(|result| !has_failed(&result.report));
        self.blocker = worst.map(|ManifestResult { report, wave, .. }| {
            let meta = &report.meta;
            (format!("{} {}", meta.kind, Key::new(&meta.namespace, &meta.name)), *wave)
        });
    }
}

/// The highest wave that has nothing left to wait for. Nothing for a work with a single wave.
pub(crate) fn reached(results: &Results) -> Option<i64> {
    let waves = || results.values().map(|result| result.wave);
    if waves().min() == waves().max() {
        return None;
    }
    let first_held =
        results.values().filter(|result| result.is_held_back()).map(|result| result.wave).min();
    waves().filter(|wave| first_held.is_none_or(|held| *wave < held)).max()
}

/// Whether all waves below the last are healthy. That can be false while nothing is held back, since
/// an object that has not changed waits for nothing.
pub(crate) fn is_last_due(results: &Results) -> bool {
    let last = results.values().map(|result| result.wave).max();
    results.values().all(|result| {
        !result.is_held_back() && (Some(result.wave) == last || is_healthy(&result.report))
    })
}

fn has_failed(report: &ManifestReport) -> bool {
    report.applied.status == ConditionStatus::False
        || report.health.as_ref().is_some_and(|health| health.state == State::Failed)
}

/// As on the hub, a `Progressing` rule takes the place of the agent's own verdict.
fn is_healthy(report: &ManifestReport) -> bool {
    let rule = |type_: &str| {
        report
            .observed
            .iter()
            .flat_map(|observed| &observed.from_rules)
            .find(|rule| rule.type_ == type_)
    };
    let holds = |type_| rule(type_).is_some_and(|rule| rule.status == ConditionStatus::True);
    let is_done = match rule("Progressing") {
        Some(rule) => rule.status == ConditionStatus::False && rule.reason != RULE_EXPRESSION_ERROR,
        None => report.health.as_ref().is_none_or(|health| health.state == State::Healthy),
    };
    let exists = report.available.status == ConditionStatus::True || holds(COMPLETE);
    report.applied.status == ConditionStatus::True && exists && is_done && !holds("Degraded")
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use towline_kinds::health::Health;

    use super::*;
    use crate::{status, target::Target};

    /// The name says how the object stands.
    fn result(name: &str, wave: i64) -> ManifestResult {
        let target = Target::example(json!({ "kind": "Job", "metadata": { "name": name } }));
        let mut result = ManifestResult { wave, ..ManifestResult::example(&target) };
        let report = &mut result.report;
        report.available = status::available(name != "missing");
        match name {
            "running" => report.health = Some(Health::new(State::Progressing, "")),
            "failed" => report.health = Some(Health::new(State::Failed, "")),
            "refused" => report.applied = status::apply_failed(""),
            "held" => report.applied = status::waiting_for_wave(""),
            _ => {}
        }
        result
    }

    #[test]
    fn a_wave_waits_for_the_worst_object_below_it_until_it_has_been_reached() {
        for (names, reached, waits_for) in [
            (&["done", "done"][..], None, None),
            (&["done", "running"], None, Some("running")),
            (&["running", "failed"], Some(-1), Some("failed")),
            (&["refused"], None, Some("refused")),
            (&["missing"], None, Some("missing")),
            (&["failed"], Some(3), None),
        ] {
            let mut gate = Gate::new(reached);
            let results: Vec<_> = names.iter().map(|name| result(name, -1)).collect();
            gate.pass(results.iter());
            gate.pass([result("done", 0)].iter());
            let expected =
                waits_for.map(|name| format!("Later waves wait for Job {name} in wave -1."));
            assert_eq!(gate.holds_back(3), expected, "{names:?}");
        }
    }

    #[test]
    fn the_last_wave_is_due_when_the_others_are_healthy() {
        for (first, last, expected) in [
            ("done", "failed", true),
            ("running", "done", false),
            ("failed", "done", false),
            ("done", "held", false),
        ] {
            let results = [(0, result(first, -1)), (1, result(last, 0))].into();
            assert_eq!(is_last_due(&results), expected, "{first} {last}");
        }
    }

    #[test]
    fn the_reached_wave_is_the_last_before_one_that_is_held() {
        let reached = |all: &[(&str, i64)]| {
            reached(&all.iter().map(|(name, wave)| result(name, *wave)).enumerate().collect())
        };
        assert_eq!(reached(&[("done", 2), ("running", 2)]), None);
        assert_eq!(reached(&[("running", -1), ("done", 0), ("held", 1), ("done", 1)]), Some(0));
        assert_eq!(reached(&[("running", -1), ("done", 5)]), Some(5));
    }
}
