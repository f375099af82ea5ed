//! A Placement's conditions.

use jiff::Timestamp;
use kube::ResourceExt;
use towline_api::{
    Condition, Conditions,
    application::PLACEMENT_ANNOTATION,
    operator::IGNORED,
    placement::{HELD, MISCONFIGURED, Placement, PlacementSpec, PlacementStatus, SATISFIED},
};
use towline_control::Failure;
use towline_schedule::placement::{Fate, Outcome, Shortage};

use super::{
    expressions::Answers,
    outage::Hold,
    plan::{Misconfiguration, Plan},
};

pub(crate) const NO_BINDINGS: &str = "NoManagedClusterSetBindings";
pub(crate) const NO_INTERSECTION: &str = "NoIntersection";
const EXPRESSION_ERRORS: &str = "towline.dev/ExpressionErrors";

/// The decisions and their counts stay as they are.
pub(super) fn misconfigured(
    status: &mut PlacementStatus,
    problem: &Misconfiguration,
    now: Timestamp,
) {
    let (reason, kept) = match status.number_of_selected_clusters {
        0 => ("NoManagedClusterMatched", String::new()),
        count => {
            ("NotAllDecisionsScheduled", format!(" It keeps the {count} cluster(s) that it had."))
        }
    };
    status.conditions.set(
        Condition::new(MISCONFIGURED, true, "Misconfigured", format!("{problem}.{kept}")),
        now,
    );
    status.conditions.set(
        Condition::new(SATISFIED, false, reason, format!("The Placement is misconfigured.{kept}")),
        now,
    );
}

/// An application's rollout changes together with its Placement, and must know which spec the
/// decisions are for.
pub(super) fn note_generation(status: &mut PlacementStatus, placement: &Placement, now: Timestamp) {
    if placement.annotations().contains_key(PLACEMENT_ANNOTATION)
        && let Some(condition) = status.conditions.get(MISCONFIGURED).cloned()
    {
        status.conditions.set(condition.at_generation(placement.metadata.generation), now);
    }
}

pub(super) fn not_written(status: &mut PlacementStatus, failure: &Failure, now: Timestamp) {
    let message = failure.to_string();
    status
        .conditions
        .set(Condition::new(SATISFIED, false, "NotAllDecisionsScheduled", message), now);
}

/// `holds` has the cause for each cluster that is selected only because it is held.
pub(super) fn decided(
    status: &mut PlacementStatus,
    plan: &Plan<'_>,
    answers: &Answers,
    holds: &[Hold],
    now: Timestamp,
) {
    let Plan { spec, outcome, shortage } = plan;
    status.number_of_selected_clusters = outcome.selected().count().try_into().unwrap_or(i32::MAX);
    satisfied(&mut status.conditions, spec, *shortage, outcome, now);
    ignored_fields(&mut status.conditions, spec, now);
    expression_errors(&mut status.conditions, outcome, answers, now);
    held(&mut status.conditions, holds, now);
}

fn satisfied(
    conditions: &mut Conditions,
    spec: &PlacementSpec,
    shortage: Option<Shortage>,
    outcome: &Outcome<'_>,
    now: Timestamp,
) {
    conditions.set(
        Condition::new(MISCONFIGURED, false, "Succeedconfigured", "The Placement is valid."),
        now,
    );
    let tainted =
        outcome.verdicts.iter().filter(|verdict| matches!(verdict.fate, Fate::Tainted(_))).count();
    let taints = if tainted > 0 { format!(" Taints keep {tainted} out.") } else { String::new() };
    let (reason, message) = match shortage {
        None => ("AllDecisionsScheduled", "It has all the clusters that it asks for.".into()),
        Some(Shortage::NoBinding) => {
            (NO_BINDINGS, "No cluster set is bound to its namespace.".into())
        }
        Some(Shortage::NoIntersection) => (
            NO_INTERSECTION,
            format!("None of {} is bound to its namespace.", spec.cluster_sets.join(", ")),
        ),
        Some(Shortage::EmptySets) => {
            ("AllManagedClusterSetsEmpty", "Its cluster sets are empty.".into())
        }
        Some(Shortage::NoMatch) => {
            ("NoManagedClusterMatched", format!("No cluster is selected.{taints}"))
        }
        Some(Shortage::Missing(count)) => {
            ("NotAllDecisionsScheduled", format!("It lacks {count} cluster(s).{taints}"))
        }
    };
    conditions.set(Condition::new(SATISFIED, shortage.is_none(), reason, message), now);
}

fn ignored_fields(conditions: &mut Conditions, spec: &PlacementSpec, now: Timestamp) {
    let unset = PlacementSpec::default();
    let ignored = [
        ("sortBy", spec.sort_by != unset.sort_by),
        ("scoreRateLimit", spec.score_rate_limit != unset.score_rate_limit),
    ];
    let ignored: Vec<_> =
        ignored.into_iter().filter(|(_, is_set)| *is_set).map(|(field, _)| field).collect();
    conditions.flag(
        IGNORED,
        "FieldsIgnored",
        (!ignored.is_empty()).then(|| format!("Not acted on: {}.", ignored.join("; "))),
        now,
    );
}

fn expression_errors(
    conditions: &mut Conditions,
    outcome: &Outcome<'_>,
    answers: &Answers,
    now: Timestamp,
) {
    let unmatched =
        outcome.verdicts.iter().filter(|verdict| matches!(verdict.fate, Fate::Unmatched(_)));
    let errors: Vec<_> = unmatched
        .filter_map(|verdict| Some((verdict.cluster, answers.error(verdict.cluster)?)))
        .collect();
    let message = errors.first().map(|(cluster, error)| {
        format!("An expression fails for {} cluster(s), such as {cluster}: {error}.", errors.len())
    });
    conditions.flag(EXPRESSION_ERRORS, "EvaluationFailed", message, now);
}

fn held(conditions: &mut Conditions, holds: &[Hold], now: Timestamp) {
    let in_outage = holds.iter().filter(|hold| **hold == Hold::Outage).count();
    let (reason, cause) = match in_outage {
        0 => (
            "AwaitingClusters",
            format!(
                "It keeps {} cluster(s) that are denied or on their way back, until their agents and add-ons report.",
                holds.len()
            ),
        ),
        count => (
            "FleetUnreachable",
            format!(
                "It keeps {count} unreachable cluster(s), because most of the fleet turned unreachable with them, as when a shared proxy fails."
            ),
        ),
    };
    let message = format!("{cause} To let one go, give it a taint of your own, or remove it.");
    conditions.flag(HELD, reason, (!holds.is_empty()).then_some(message), now);
}
