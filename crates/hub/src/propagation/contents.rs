//! The part of a template that goes to the clusters.

use serde_json::{Value, json};
use towline_api::propagation::REBALANCE_ANNOTATION;
use towline_control::json;
use towline_schedule::propagation::workload;

use super::{
    policy_labels::{self, AWAITING_EDIT},
    service_policy::CLAIMED_BY,
};

/// A change of policy alone changes none of it.
pub(super) fn of(template: &Value) -> Value {
    let mut contents = template.clone();
    workload::prune(&mut contents);
    let ours = policy_labels::of(None);
    retain_keys(&mut contents, |key| {
        ![AWAITING_EDIT, REBALANCE_ANNOTATION, CLAIMED_BY].contains(&key)
            && ours.iter().all(|entry| entry.key != key)
    });
    contents
}

/// Changes only when a person edits the template.
pub(super) fn edit_digest(contents: &Value) -> String {
    let mut contents = contents.clone();
    retain_keys(&mut contents, |key| !towline_api::binding::is_karmadas(key));
    json::digest(&contents)
}

fn retain_keys(object: &mut Value, keeps: impl Fn(&str) -> bool) {
    for field in ["labels", "annotations"] {
        json::map_at(object, &["metadata", field]).retain(|key, _| keeps(key));
        json::map_at(object, &["metadata"]).retain(|name, map| name != field || *map != json!({}));
    }
}
