//! The works that a rollout has now.

use kube::Client;
use serde_json::Value;
use towline_api::{replica_set::REPLICA_SET_LABEL, work::ManifestWork};
use towline_control::{Failure, Key, Objects, Scope, Step, json};

/// It leaves out those that are being deleted.
pub(super) async fn list(
    client: &Client,
    rollout: &Key,
    mut each: impl FnMut(Value),
) -> Result<(), Failure> {
    let label = format!("{REPLICA_SET_LABEL}={}.{}", rollout.namespace, rollout.name);
    let keep = |work: Value| {
        if !json::is_terminating(&work) {
            each(work);
        }
    };
    match Objects::of::<ManifestWork>(client).list(&Scope::labels(label), keep).await {
        // A rollout whose name is too long for a label has no works.
        Err(error) if error.code() == Some(400) => Ok(()),
        listed => listed.map(drop).step("list works"),
    }
}
