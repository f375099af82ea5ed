//! Which workloads tell their replicas apart.

use serde_json::Value;
use towline_api::json;

use crate::workload::built_in;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Identity {
    /// An Indexed Job. Each index is one part of its work, and a Job always starts at index 0.
    Index,
    /// A StatefulSet. A pod's name and its volumes follow from its ordinal.
    Ordinal,
}

/// Returns `None` if the replicas are interchangeable.
pub fn of(object: &Value) -> Option<Identity> {
    match built_in(object) {
        "Job" if object["spec"]["completionMode"] == "Indexed" => Some(Identity::Index),
        "StatefulSet" => Some(Identity::Ordinal),
        _ if json::group(object) == "apps.kruise.io" && object["kind"] == "StatefulSet" => {
            Some(Identity::Ordinal)
        }
        _ => None,
    }
}
