//! The conditions that the agent sets on its ManagedCluster.

use std::collections::BTreeMap;

use towline_api::{
    Condition,
    cluster::{AVAILABLE, CERTIFICATE_ROTATED, JOINED},
    maintenance::{HUB_RESTORED, PAUSED, Pause},
};
use towline_connect::RequestError;
use towline_delivery::Difference;

use super::api_server::ApiServerState;
use crate::session::Renewal;

/// This condition is there only while a new route fails.
pub(super) const ROUTE_CHANGE_FAILED: &str = "towline.dev/RouteChangeFailed";
const MAX_NAMED_WORKS: usize = 20;
const NAMESPACE_AVAILABLE: &str = "NamespaceAvailable";

pub(super) fn joined() -> Condition {
    Condition::new(JOINED, true, "ManagedClusterJoined", "The agent has joined the hub.")
}

pub(super) fn available(api_server: &ApiServerState) -> Condition {
    match api_server {
        ApiServerState::Up { .. } => {
            let message = "The cluster's API server answers.";
            Condition::new(AVAILABLE, true, "ManagedClusterAvailable", message)
        }
        ApiServerState::Down { cause } => {
            let message = format!("The agent cannot use the cluster's API server: {cause}");
            Condition::new(AVAILABLE, false, "ManagedClusterKubeAPIServerUnavailable", message)
        }
    }
}

pub(super) fn certificate_rotated(renewal: &Renewal) -> Condition {
    match renewal {
        Ok((kind, expiry)) => {
            let message = format!("The {} was renewed, and lasts until {expiry}.", kind.word());
            Condition::new(CERTIFICATE_ROTATED, true, "ClientCertificateUpdated", message)
        }
        Err(failure) => {
            let message = failure.to_string();
            Condition::new(CERTIFICATE_ROTATED, false, "ClientCertificateUpdateFailed", message)
        }
    }
}

pub(super) fn route_change_failed(problem: &str) -> Condition {
    Condition::new(ROUTE_CHANGE_FAILED, true, "NewRouteFailed", problem)
}

pub(super) fn paused(pause: &Pause) -> Condition {
    Condition::new(PAUSED, true, "PausedByHub", format!("It is {}", pause.describe()))
}

pub(super) fn hub_restored(works: &BTreeMap<String, Difference>) -> Condition {
    let named = works.iter().take(MAX_NAMED_WORKS).map(|(name, it)| format!("{name} is {it}"));
    let mut parts: Vec<_> = named.collect();
    if works.len() > parts.len() {
        parts.push(format!("{} more differ", works.len() - parts.len()));
    }
    let message = format!(
        "The hub was restored from an older backup, so the agent leaves these as they are: {}.",
        parts.join("; ")
    );
    Condition::new(HUB_RESTORED, true, "WorksHeld", message)
}

/// This one goes on an entry of `status.managedNamespaces`.
pub(super) fn namespace_available(applied: &Result<(), RequestError>) -> Condition {
    match applied {
        Ok(()) => {
            Condition::new(NAMESPACE_AVAILABLE, true, "NamespaceApplied", "The namespace exists.")
        }
        Err(error) => {
            Condition::new(NAMESPACE_AVAILABLE, false, "NamespaceApplyFailed", error.to_string())
        }
    }
}
