//! A work's row.

use std::collections::BTreeSet;

use jiff::Timestamp;
use kube::ResourceExt;
use serde_json::Value;
use towline_api::{
    Conditions,
    work::ManifestWork,
    work_status::RULE_EXPRESSION_ERROR,
    work_status::{APPLIED, AVAILABLE, DELETING},
};
use towline_control::{Unreadable, json};
use towline_inspect::overview::ClusterState;
use towline_schedule::rollout::Report;

use super::cells::{Row, age, condition_status, first_unmet, shortened, warning};

/// The reasons with which a manifest's condition says that a feedback or condition rule has failed.
const BROKEN_RULE_REASONS: [&str; 3] =
    ["StatusFeedbackSyncFailed", RULE_EXPRESSION_ERROR, "ConditionRuleInvalid"];

pub(super) fn header() -> Row {
    Row::header(&["CLUSTER", "NAME", "MANIFESTS", "APPLIED", "AVAILABLE", "AGE"], &["KINDS"])
}

/// `item` is the same work as JSON, which also holds any part that could not be decoded.
pub(super) fn row(
    work: &ManifestWork,
    item: &Value,
    why_stale: Option<String>,
    now: Timestamp,
) -> Row {
    let conditions = work.conditions();
    let cells = vec![
        work.namespace().unwrap_or_default(),
        work.name_any(),
        work.spec.workload.manifests.len().to_string(),
        condition_status(&conditions, APPLIED),
        if why_stale.is_some() { "Stale".into() } else { condition_status(&conditions, AVAILABLE) },
        age(&work.metadata, now),
    ];
    let manifests = json::items(&item["spec"]["workload"]["manifests"]);
    let kinds: BTreeSet<_> =
        manifests.iter().filter_map(|manifest| manifest["kind"].as_str()).collect();
    Row {
        cells,
        wide_cells: vec![Vec::from_iter(kinds).join(",")],
        note: note(work, item, &conditions, why_stale),
    }
}

/// Why the status of a work on a cluster in this state cannot be trusted.
pub(super) fn why_stale(state: Option<&ClusterState>) -> Option<String> {
    let word = match state {
        None => return Some("No cluster has the name of its namespace.".into()),
        Some(ClusterState::Offline) => "unreachable",
        Some(ClusterState::Silent) => "silent",
        Some(ClusterState::Unhealthy) => "unavailable",
        Some(ClusterState::Denied) => "denied",
        Some(_) => return None,
    };
    Some(format!("Stale: the cluster is {word}."))
}

/// The most pressing thing to say about the work.
fn note(
    work: &ManifestWork,
    item: &Value,
    conditions: &Conditions,
    why_stale: Option<String>,
) -> String {
    if work.metadata.deletion_timestamp.is_some() {
        return match conditions.get(DELETING) {
            Some(deleting) => format!("Deleting: {}", deleting.message),
            None => "Deleting: Waits for the agent to remove it.".into(),
        };
    }
    if let Some(reason) = why_stale {
        return reason;
    }
    let is_observed = conditions
        .get(APPLIED)
        .is_some_and(|applied| applied.observed_generation == work.metadata.generation);
    if !is_observed {
        return match Unreadable::of::<ManifestWork>(item) {
            Some(why) => format!("The agent leaves it alone, since {why}."),
            None => "The agent has not reported on this version.".into(),
        };
    }
    if let Some(message) = first_unmet(conditions, &[APPLIED, AVAILABLE]) {
        return message;
    }
    let remarks: Vec<_> = health(item).into_iter().chain(warning(conditions)).collect();
    if !remarks.is_empty() {
        return remarks.join(" ");
    }
    broken_rule(work).unwrap_or_default()
}

/// Returns `None` for a healthy work.
fn health(work: &Value) -> Option<String> {
    match towline_hub::work_report(work) {
        Report::Degraded { why, .. } => Some(format!("Failed: {}", shortened(&why))),
        Report::Progressing { .. } => {
            towline_hub::work_waits_for(work).map(|health| shortened(&health.to_string()))
        }
        _ => None,
    }
}

fn broken_rule(work: &ManifestWork) -> Option<String> {
    let manifests = &work.status.as_ref()?.resource_status.manifests;
    let mut conditions = manifests.iter().flat_map(|manifest| manifest.conditions.iter());
    let broken = conditions.find(|condition| BROKEN_RULE_REASONS.contains(&&*condition.reason))?;
    Some(shortened(&broken.message))
}
