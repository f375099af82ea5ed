//! An object's pods and replicas.

use serde_json::Value;

use crate::{Kind, table::group_of};

/// The kind, if it is of one of Kubernetes' own groups, and else nothing.
pub fn built_in(object: &Value) -> &str {
    let group = group_of(object);
    let is_built_in = !group.contains('.') || group == "networking.k8s.io";
    object["kind"].as_str().filter(|_| is_built_in).unwrap_or_default()
}

/// A JSON Pointer to the spec of its pods.
pub fn pod_spec(object: &Value) -> Option<&'static str> {
    Kind::of(object).pod_spec
}

/// Nothing for a kind that goes whole to each cluster.
pub fn replicas(object: &Value) -> Option<u32> {
    let count = |pointer| u32::try_from(object.pointer(pointer)?.as_u64()?).ok();
    let kind = Kind::of(object);
    if kind.name == "Pod" {
        return Some(1);
    }
    let replicas = count(kind.replicas?).unwrap_or(1);
    Some(replicas.min(count("/spec/completions").unwrap_or(u32::MAX)))
}

pub fn set_share(object: &mut Value, replicas: u32, completions: Option<u32>) {
    let Some(field) = Kind::of(object).replicas else { return };
    for (pointer, count) in [(field, Some(replicas)), ("/spec/completions", completions)] {
        if let Some((field, count)) = object.pointer_mut(pointer).zip(count) {
            *field = count.into();
        }
    }
}

/// Whether it is a Job that has succeeded or failed.
pub fn has_ended(object: &Value) -> bool {
    let is_end = |condition: &Value| {
        (condition["type"] == "Complete" || condition["type"] == "Failed")
            && condition["status"] == "True"
    };
    built_in(object) == "Job"
        && object["status"]["conditions"].as_array().into_iter().flatten().any(is_end)
}

/// To delete one loses what is in it, so it stays on a cluster that is merely no longer chosen.
pub fn holds_data(object: &Value) -> bool {
    Kind::of(object).holds_data
}
