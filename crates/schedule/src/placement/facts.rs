//! A cluster's labels and claims, and selectors over them.

use std::collections::BTreeMap;

use towline_api::{cluster::ManagedCluster, placement::FactSelector};

use super::Part;

pub fn name(cluster: &ManagedCluster) -> &str {
    cluster.metadata.name.as_deref().unwrap_or_default()
}

pub fn labels(cluster: &ManagedCluster) -> &BTreeMap<String, String> {
    static NONE: BTreeMap<String, String> = BTreeMap::new();
    cluster.metadata.labels.as_ref().unwrap_or(&NONE)
}

/// A claim may hold any text, such as a URL, so its terms are not held to a label's syntax.
pub(super) fn check(selector: &FactSelector) -> Result<(), String> {
    selector.label_selector.matcher().map_err(|problem| format!("labelSelector: {problem}"))?;
    let mut terms = selector.claim_selector.match_expressions.iter();
    terms.try_for_each(|term| term.check()).map_err(|problem| format!("claimSelector: {problem}"))
}

/// For a selector that has not been checked, the answer means nothing.
pub fn selects(selector: &FactSelector, cluster: &ManagedCluster) -> bool {
    failed_part(selector, cluster).is_none()
}

pub(super) fn failed_part(selector: &FactSelector, cluster: &ManagedCluster) -> Option<Part> {
    if !selector.label_selector.matches_unchecked(labels(cluster)) {
        return Some(Part::Labels);
    }
    let mut terms = selector.claim_selector.match_expressions.iter();
    terms.any(|term| !term.is_met_by(cluster.claim(&term.key))).then_some(Part::Claims)
}
