//! A Klusterlet's conditions, from its Deployment and its agent's own report.

use towline_api::{
    Condition, ConditionStatus,
    connection::HubConnection,
    klusterlet::{AVAILABLE, HUB_CONNECTION_DEGRADED},
};

use crate::health::Health;

pub(super) fn of(health: &Health, connection: Option<&HubConnection>) -> [Condition; 4] {
    let (message, runs) = (format!("Deployment {}.", health.summary), health.available > 0);
    let degraded = |type_| {
        let reason = if health.is_whole() { "DeploymentsFunctional" } else { "UnavailablePods" };
        Condition::new(type_, !health.is_whole(), reason, &message)
    };
    // Good news from an agent that has stopped is stale.
    let connection = match connection.filter(|said| runs || said.is_degraded()) {
        Some(said) => Condition::new(
            HUB_CONNECTION_DEGRADED,
            said.is_degraded(),
            &said.reason(),
            &said.message,
        ),
        None => Condition::new(
            HUB_CONNECTION_DEGRADED,
            ConditionStatus::Unknown,
            "NoReportFromAgent",
            "No running agent has reported.",
        ),
    };
    [
        Condition::new(
            AVAILABLE,
            runs,
            if runs { "KlusterletAvailable" } else { "NoAvailablePods" },
            &message,
        ),
        degraded("RegistrationDesiredDegraded"),
        degraded("WorkDesiredDegraded"),
        connection,
    ]
}
