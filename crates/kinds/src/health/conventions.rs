//! The health of a custom resource, by Kubernetes' conventions for a status (those of kstatus) and
//! by the phases that controllers commonly use.

use serde_json::Value;

use super::Health;
use crate::conditions::{UNOBSERVED, condition, reason_and_message};

const FAILED_PHASES: [&str; 5] = ["degraded", "error", "errored", "failed", "failure"];
const PROGRESSING_PHASES: [&str; 10] = [
    "creating",
    "deploying",
    "initializing",
    "installing",
    "paused",
    "pending",
    "progressing",
    "provisioning",
    "updating",
    "upgrading",
];
const HEALTHY_PHASES: [&str; 9] = [
    "active",
    "available",
    "bound",
    "complete",
    "completed",
    "healthy",
    "ready",
    "running",
    "succeeded",
];

/// Returns `None` for a status that follows no convention.
pub(crate) fn custom(object: &Value) -> Option<Health> {
    let status = &object["status"];
    let stalled = condition(object, "Stalled");
    let degraded = condition(object, "Degraded");
    let reconciling = condition(object, "Reconciling");
    let mut ready = condition(object, "Ready");
    if ready.is_null() {
        ready = condition(object, "Available");
    }
    let phase = status["phase"].as_str().unwrap_or_default();
    let is_in = |phases: &[&str]| phases.iter().any(|known| known.eq_ignore_ascii_case(phase));
    let in_phase = || match status["message"].as_str() {
        Some(message) if !message.is_empty() => format!("Its phase is {phase}: {message}"),
        _ => format!("Its phase is {phase}."),
    };
    let is_ready = ready["status"] == "True";

    // A controller that sets the status's own generation may leave an unchanged condition's behind.
    let observed = generation(status).or_else(|| generation(ready));
    if let Some(observed) = observed
        && let Some(latest) = object["metadata"]["generation"].as_i64()
        && observed < latest
    {
        Health::progressing(UNOBSERVED, is_ready)
    } else if stalled["status"] == "True" {
        Health::failed(&reason_and_message(stalled, "It is stalled."))
    } else if degraded["status"] == "True" {
        Health::failed(&reason_and_message(degraded, "It is degraded."))
    } else if is_in(&FAILED_PHASES) {
        Health::failed(&in_phase())
    } else if reconciling["status"] == "True" {
        Health::progressing(&reason_and_message(reconciling, "It is being reconciled."), is_ready)
    } else if is_in(&PROGRESSING_PHASES) {
        Health::progressing(&in_phase(), is_ready)
    } else if is_ready {
        Health::healthy("Its controller says that it is ready.")
    } else if !ready.is_null() {
        Health::progressing(
            &reason_and_message(ready, "Its controller says that it is not ready."),
            false,
        )
    } else if is_in(&HEALTHY_PHASES) {
        Health::healthy(&in_phase())
    } else {
        None
    }
}

/// Argo Rollouts writes the number as text. Some controllers write 0 and never raise it.
fn generation(holder: &Value) -> Option<i64> {
    let observed = &holder["observedGeneration"];
    observed.as_i64().or_else(|| observed.as_str()?.parse().ok()).filter(|seen| *seen > 0)
}
