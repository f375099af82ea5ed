//! Mistakes that a valid Placement shows only by losing every cluster at once.

use std::collections::BTreeSet;

use towline_api::placement::PlacementSpec;
use towline_schedule::placement::Outcome;

use super::expressions::Answers;

/// `is_named` says whether a set, or a binding in the Placement's namespace, has that name.
pub(super) fn check(
    spec: &PlacementSpec,
    outcome: &Outcome<'_>,
    before: &BTreeSet<String>,
    answers: &Answers,
    is_named: impl Fn(&str) -> bool,
) -> Result<(), String> {
    if before.is_empty() || outcome.selected().next().is_some() {
        return Ok(());
    }
    if let Some(error) = answers.error_of_all() {
        return Err(format!("its CEL expressions fail for every cluster: {error}"));
    }
    let unknown = spec.cluster_sets.iter().find(|set| !is_named(set));
    unknown.map_or(Ok(()), |set| Err(format!("there is no cluster set {set:?}")))
}
