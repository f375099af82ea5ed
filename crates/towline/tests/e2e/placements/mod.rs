//! Placements over clusters that are objects on a real hub.

mod choosing;
#[cfg(ocm)]
mod ocm;
mod safety;

use crate::support::*;

const SATISFIED: &str = "PlacementSatisfied";
const MISCONFIGURED: &str = "PlacementMisconfigured";

fn requiring(selector: Value) -> Value {
    json!({"predicates": [{"requiredClusterSelector": selector}]})
}

fn cel(expression: &str) -> Value {
    requiring(json!({"celSelector": {"celExpressions": [expression]}}))
}
