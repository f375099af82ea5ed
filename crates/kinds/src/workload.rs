//! An object's pods and replicas.

use serde_json::{Value, json};
use towline_api::json;

use crate::{Kind, conditions::is_true};

/// The object's kind if it is in one of Kubernetes' own groups, and otherwise "".
pub fn built_in(object: &Value) -> &str {
    let group = json::group(object);
    let is_built_in = !group.contains('.') || group == "networking.k8s.io";
    if is_built_in { object["kind"].as_str().unwrap_or_default() } else { "" }
}

/// A JSON Pointer to the spec of its pods.
pub fn pod_spec(object: &Value) -> Option<&'static str> {
    Kind::of(object).pod_spec
}

/// The replicas that can be divided among clusters, or `None` for a kind that goes whole to each.
pub fn replicas(object: &Value) -> Option<u32> {
    let count = |pointer| u32::try_from(object.pointer(pointer)?.as_u64()?).ok();
    let kind = Kind::of(object);
    if kind.name == "Pod" {
        return Some(1);
    }
    let replicas = count(kind.replicas?).unwrap_or(1);
    Some(replicas.min(count("/spec/completions").unwrap_or(u32::MAX)))
}

/// Sets one cluster's share of the replicas, and of a Job's completions.
pub fn set_share(object: &mut Value, replicas: u32, completions: Option<u32>) {
    let Some(pointer) = Kind::of(object).replicas else { return };
    if let Some(field) = object.pointer_mut(pointer) {
        *field = replicas.into();
    }
    if let Some(completions) = completions
        && let Some(field) = object.pointer_mut("/spec/completions")
    {
        *field = completions.into();
    }
}

/// Whether it is a Job or a Workflow that has succeeded or failed.
pub fn has_ended(object: &Value) -> bool {
    if json::group(object) == "argoproj.io" && object["kind"] == "Workflow" {
        return matches!(
            object["status"]["phase"].as_str(),
            Some("Succeeded" | "Failed" | "Error")
        );
    }
    Kind::of(object).name == "Job" && has_finished(object)
}

/// Whether it is a Job or a Pod that has succeeded or failed.
pub fn has_finished(object: &Value) -> bool {
    let phase = &object["status"]["phase"];
    match Kind::of(object).name {
        "Job" => is_true(object, "Complete") || is_true(object, "Failed"),
        "Pod" => phase == "Succeeded" || phase == "Failed",
        _ => false,
    }
}

/// A Job's manifest with the status that says how it ended.
pub fn finished(job: &Value, has_succeeded: bool) -> Value {
    let end = if has_succeeded { "Complete" } else { "Failed" };
    let mut job = job.clone();
    job["status"] = json!({ "conditions": [{ "type": end, "status": "True" }] });
    job
}

/// Deleting such an object loses its data, so it stays on a cluster that is merely no longer
/// chosen.
pub fn holds_data(object: &Value) -> bool {
    Kind::of(object).holds_data
}
