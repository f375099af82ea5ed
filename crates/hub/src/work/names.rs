//! The names and labels of the works that the hub writes.

use serde_json::json;
use towline_control::{Key, json};

/// Marks a work that carries a propagated object.
pub(crate) const PROPAGATED_LABEL: &str = "towline.dev/propagated";
/// Marks a work that makes the namespace of propagated objects.
pub(crate) const NAMESPACE_LABEL: &str = "towline.dev/namespace";
pub(crate) const NAMESPACE_WORK_PREFIX: &str = "towline-namespace-";

/// The value of the label that ties a work to its rollout.
pub(crate) fn rollout_label(replica_set: &Key) -> String {
    format!("{}.{}", replica_set.namespace, replica_set.name)
}

// Each name is the same on every cluster and at every time, so a second creation can only fail.

pub(crate) fn of_rollout(replica_set: &Key) -> String {
    with_digest(&replica_set.name, &rollout_label(replica_set), 8)
}

/// The first part of an application has the name that its single work would have.
pub(crate) fn of_part(replica_set: &Key, index: usize) -> String {
    let first = of_rollout(replica_set);
    if index == 0 { first } else { format!("{first}-{index}") }
}

/// `stem` is a valid name that a person would recognise. The binding takes this name too if
/// Karmada's is not free.
pub(crate) fn of_template(stem: &str, group: &str, kind: &str, template: &Key) -> String {
    with_digest(stem, &json!([group, kind, template.namespace, template.name]).to_string(), 16)
}

pub(crate) fn of_namespace(namespace: &str) -> String {
    format!("{NAMESPACE_WORK_PREFIX}{namespace}")
}

fn with_digest(stem: &str, identity: &str, digits: usize) -> String {
    let mut digest = json::sha256_hex(identity);
    digest.truncate(digits);
    format!("{stem}-{digest}")
}
