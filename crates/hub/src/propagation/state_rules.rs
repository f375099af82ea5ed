//! The rules of a policy's `statePreservation`.

use serde_json::Value;
use towline_api::{
    names,
    propagation::{ClusterFailover, PurgeMode, StatePreservation},
};
use towline_expression::{Budget, jsonpath};

#[derive(Debug, PartialEq, thiserror::Error)]
pub(super) enum InvalidRules {
    #[error("{0}")]
    Malformed(String),
    #[error("it needs the purgeMode Directly, or the old copy would go on changing its state")]
    NotDirect,
    #[error("{0:?} is no label's name")]
    LabelName(String),
    #[error("{0:?} is no JSONPath template such as {{.jobStatus.jobId}}")]
    Path(String),
}

/// Returns no rules if there are none to follow.
pub(super) fn rules(manner: &ClusterFailover) -> Result<StatePreservation, InvalidRules> {
    let Some(given) = &manner.state_preservation else { return Ok(StatePreservation::default()) };
    let read: StatePreservation =
        given.read().map_err(|it| InvalidRules::Malformed(it.to_string()))?;
    for rule in &read.rules {
        if !names::is_qualified_name(&rule.alias_label_name) {
            return Err(InvalidRules::LabelName(rule.alias_label_name.clone()));
        }
        if !rule.json_path.contains('{') || fill_in(&rule.json_path, &Value::Null).is_err() {
            return Err(InvalidRules::Path(rule.json_path.clone()));
        }
    }
    if manner.purge_mode == PurgeMode::Directly { Ok(read) } else { Err(InvalidRules::NotDirect) }
}

pub(super) struct BadTemplate;

/// Replaces each `{path}` of a template. Returns `None` if one finds nothing.
pub(super) fn fill_in(template: &str, status: &Value) -> Result<Option<String>, BadTemplate> {
    let mut parts = template.split('{');
    let mut filled = parts.next().map(str::to_owned);
    for part in parts {
        let (path, text) = part.split_once('}').ok_or(BadTemplate)?;
        let found =
            jsonpath::select(path.trim(), status, &Budget::default()).map_err(|_| BadTemplate)?;
        let value = found.first().map(|found| found.value).filter(|value| !value.is_null());
        let value = value.map(|it| it.as_str().map_or_else(|| it.to_string(), str::to_owned));
        filled = filled.zip(value).map(|(before, value)| format!("{before}{value}{text}"));
    }
    Ok(filled)
}
