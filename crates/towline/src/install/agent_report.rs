//! Waits for an agent that `join` has installed or changed.

use anyhow::Result;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::Client;
use tokio::time::Instant;
use towline_api::{
    access,
    connection::{BootstrapState, HubConnection, IdentityState},
    klusterlet::Klusterlet,
};
use towline_control::{Objects, Step};
use towline_operator::klusterlet::Layout;

use super::waiting;

/// Waits until the agent runs and has reached the hub, and returns its report.
pub(super) async fn wait_for_agent(
    client: &Client,
    klusterlet: &Klusterlet,
    route: Option<&str>,
    deadline: Instant,
) -> Result<String> {
    let layout = &Layout::of(klusterlet);
    let has_consent = access::is_on(klusterlet, false) == Some(true);
    let pods = async || {
        waiting::for_pods::<Klusterlet>(client, &layout.name, &layout.deployment(), has_consent)
            .await
    };
    waiting::until(deadline, pods).await?;
    let hub = async || Ok(pending(connection(client, layout).await?, route));
    waiting::until(deadline, hub).await?;
    let message = connection(client, layout).await?.map(|report| report.message);
    Ok(message.unwrap_or_default())
}

async fn connection(client: &Client, layout: &Layout) -> Result<Option<HubConnection>> {
    let map = Objects::of::<ConfigMap>(client)
        .get(&layout.connection_report())
        .await
        .step("read the agent's report")?;
    Ok(map.and_then(|mut map| serde_json::from_value(map["data"].take()).ok()))
}

/// The agent's part is done once the hub has heard it, by the route that it was just given.
fn pending(report: Option<HubConnection>, route: Option<&str>) -> waiting::Pending {
    let Some(report) = report else { return Some("Waiting for the agent to report".into()) };
    let has_reached_hub = report.bootstrap == BootstrapState::BootstrapSecretFunctional
        && report.hop.is_empty()
        && matches!(
            report.identity,
            IdentityState::HubConnectionFunctional | IdentityState::HubKubeConfigSecretMissing
        );
    if !has_reached_hub {
        return Some(format!("Waiting: {}", report.message));
    }
    if route.is_some_and(|route| route != report.route) {
        return Some("Waiting for the agent to try its new way to the hub".into());
    }
    None
}
