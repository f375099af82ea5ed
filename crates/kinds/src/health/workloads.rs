//! The health of the kinds that run pods, by their own status.

use serde_json::Value;

use super::{Health, State, pod_problem::Problem};
use crate::conditions::{
    UNOBSERVED, UPDATING, condition, count, is_observed, is_true, reason_and_message,
};

const READY: &str = "Its pods are available.";
const UNAVAILABLE: &str = "Not all of its pods are available.";

fn replicas(object: &Value) -> i64 {
    object["spec"]["replicas"].as_i64().unwrap_or(1)
}

fn updates_on_delete(object: &Value) -> bool {
    object["spec"]["updateStrategy"]["type"] == "OnDelete"
}

pub(crate) fn deployment(object: &Value) -> Option<Health> {
    let desired = replicas(object);
    let updated = count(object, "updatedReplicas");
    let available = count(object, "availableReplicas");
    let has_old_pods = count(object, "replicas") > updated;
    let progress = condition(object, "Progressing");
    if !is_observed(object) {
        Health::progressing(UNOBSERVED, available >= desired)
    } else if is_true(object, "ReplicaFailure") {
        Health::failed(&reason_and_message(
            condition(object, "ReplicaFailure"),
            "It cannot create pods.",
        ))
    } else if progress["reason"] == "ProgressDeadlineExceeded" {
        Health::failed(progress["message"].as_str().unwrap_or("It has timed out progressing."))
    } else if object["spec"]["paused"] == true && available >= desired {
        Health::healthy("It is paused, and its pods are available.")
    } else if has_old_pods {
        Health::progressing(UPDATING, available >= desired || is_true(object, "Available"))
    } else if updated < desired || available < updated {
        Health::progressing(UNAVAILABLE, available >= desired)
    } else {
        Health::healthy(READY)
    }
}

pub(crate) fn stateful_set(object: &Value) -> Option<Health> {
    let desired = replicas(object);
    let partition = object["spec"]["updateStrategy"]["rollingUpdate"]["partition"].as_i64();
    let to_update = desired.saturating_sub(partition.unwrap_or(0));
    let status = &object["status"];
    one_at_a_time(
        object,
        &Pods {
            desired,
            available: count(object, "availableReplicas"),
            are_updated: count(object, "updatedReplicas") >= to_update,
            have_two_revisions: status["currentRevision"] != status["updateRevision"],
        },
    )
}

pub(crate) fn daemon_set(object: &Value) -> Option<Health> {
    let desired = count(object, "desiredNumberScheduled");
    one_at_a_time(
        object,
        &Pods {
            desired,
            available: count(object, "numberAvailable"),
            are_updated: count(object, "updatedNumberScheduled") >= desired,
            have_two_revisions: false,
        },
    )
}

struct Pods {
    desired: i64,
    available: i64,
    /// All the pods that a rolling update will replace have been replaced.
    are_updated: bool,
    have_two_revisions: bool,
}

/// An update of these kinds takes one pod down at a time, which is no outage.
fn one_at_a_time(object: &Value, pods: &Pods) -> Option<Health> {
    let are_available = pods.available >= pods.desired;
    let is_done = pods.are_updated || updates_on_delete(object);
    let is_updating = !is_done || pods.have_two_revisions;
    if !is_observed(object) {
        Health::progressing(UNOBSERVED, are_available && pods.available > 0)
    } else if is_done && are_available {
        Health::healthy(READY)
    } else if is_updating && pods.available > 0 {
        Health::progressing(UPDATING, pods.available >= pods.desired.saturating_sub(1))
    } else {
        Health::progressing(UNAVAILABLE, false)
    }
}

pub(crate) fn replica_set(object: &Value) -> Option<Health> {
    let are_available = count(object, "availableReplicas") >= replicas(object);
    if is_true(object, "ReplicaFailure") {
        Health::failed(&reason_and_message(
            condition(object, "ReplicaFailure"),
            "It cannot create pods.",
        ))
    } else if !is_observed(object) {
        Health::progressing(UNOBSERVED, are_available)
    } else if are_available {
        Health::healthy(READY)
    } else {
        Health::progressing(UNAVAILABLE, false)
    }
}

pub(crate) fn job(object: &Value) -> Option<Health> {
    if is_true(object, "Failed") {
        Health::failed(&reason_and_message(condition(object, "Failed"), "It has failed."))
    } else if is_true(object, "Complete") {
        Health::healthy("It has succeeded.")
    } else if object["spec"]["suspend"] == true {
        Health::healthy("It is suspended.")
    } else {
        Health::progressing("It has not finished.", true)
    }
}

pub(crate) fn pod(object: &Value) -> Option<Health> {
    let health = match object["status"]["phase"].as_str() {
        Some("Succeeded") => Health::healthy("It has succeeded."),
        Some("Failed") => Health::failed("It has failed."),
        Some("Unknown") => Some(Health::new(State::Unknown, "Its node does not report.")),
        _ if is_true(object, "Ready") => Health::healthy("It is ready."),
        _ => Health::progressing("It is not ready.", false),
    }?;
    Some(match Problem::of(object) {
        Some(problem) => health.because_of(&problem, true),
        None => health,
    })
}
