//! Checks whether each component is ready. No check waits: one that is not met ends the reconcile.

use std::time::Duration;

use k8s_openapi::api::{
    apps::v1::{Deployment, StatefulSet},
    core::v1::Event,
};
use kube::Client;
use towline_api::cluster_set::{GLOBAL_SET, ManagedClusterSet};
use towline_connect::with_deadline;
use towline_control::{Failure, Key, Kind, Objects, Scope, Step, Unfinished, json};

use super::{
    etcd_layout::EtcdLayout,
    instance::Instance,
    names::{API_SERVER, ETCD, HUB, KUBE_CONTROLLER_MANAGER},
    status::waiting_for,
};
use crate::health::Health;

/// An API server whose etcd is down keeps a request for a minute, and the status would wait as long.
/// This is still enough for a dial to fail with its own cause.
const PROBE_DEADLINE: Duration = Duration::from_secs(12);

/// A local etcd needs a quorum. An external one is not checked.
pub(super) async fn require_etcd(
    instance: &Instance<'_>,
    layout: &EtcdLayout,
) -> Result<(), Unfinished> {
    if *layout == EtcdLayout::External {
        return Ok(());
    }
    let Some(health) = health(instance, Kind::of::<StatefulSet>(), ETCD).await? else {
        return Err(waiting_for("etcd to be installed"));
    };
    if health.available > health.desired / 2 {
        return Ok(());
    }
    match why_etcd_lacks_pods(instance).await {
        Some(cause) => Err(waiting_for(format!("etcd: {}; {cause}", health.summary))),
        None => Err(waiting_for(format!("etcd: {}", health.summary))),
    }
}

pub(super) async fn require_api_server_pod(instance: &Instance<'_>) -> Result<(), Unfinished> {
    require_one_pod(instance, API_SERVER, "the API server").await
}

/// `client` is for the control plane's own API server.
pub(super) async fn require_controller_managers(
    instance: &Instance<'_>,
    client: &Client,
) -> Result<(), Unfinished> {
    require_one_pod(instance, KUBE_CONTROLLER_MANAGER, "kube-controller-manager").await?;
    require_one_pod(instance, HUB, "the hub").await?;
    if !has_global_set(client).await? {
        return Err(waiting_for("the hub to make the global cluster set"));
    }
    Ok(())
}

/// Describes each workload that is not rolled out. Old pods can keep a control plane ready while
/// new ones fail.
pub(super) async fn unfinished_rollouts(instance: &Instance<'_>) -> Result<Vec<String>, Failure> {
    let mut summaries = Vec::new();
    for (kind, suffix) in [
        (Kind::of::<StatefulSet>(), ETCD),
        (Kind::of::<Deployment>(), API_SERVER),
        (Kind::of::<Deployment>(), KUBE_CONTROLLER_MANAGER),
        (Kind::of::<Deployment>(), HUB),
    ] {
        if let Some(health) = health(instance, kind, suffix).await?
            && !health.is_rolled_out
        {
            summaries.push(health.summary);
        }
    }
    Ok(summaries)
}

/// Returns the API server's version, if the server says that it is ready.
pub(super) async fn probe_api_server(client: &Client) -> Result<String, Failure> {
    let step = "reach the new API server";
    // A pod that is being replaced still serves for a moment, and says that it is shutting down.
    let request = http::Request::get("/readyz?exclude=shutdown")
        .body(Vec::new())
        .map_err(|error| Failure::new(step, error))?;
    let client = with_deadline(client, PROBE_DEADLINE);
    match client.request_text(request).await.step(step) {
        Ok(_) => Ok(client.apiserver_version().await.step(step)?.git_version),
        // The answer lists some fifty checks, which is too much for a condition.
        Err(failure) if failure.cause.code() == Some(500) => {
            Err(Failure::new(step, "it runs, but is not ready"))
        }
        Err(failure) => Err(failure),
    }
}

/// The hub makes this set once it runs.
pub(super) async fn has_global_set(client: &Client) -> Result<bool, Failure> {
    let sets = Objects::of::<ManagedClusterSet>(&with_deadline(client, PROBE_DEADLINE));
    match sets.get(&Key::global(GLOBAL_SET)).await.step("read the global cluster set") {
        Err(failure) if failure.cause.is_not_found() => Ok(false),
        found => found.map(|set| set.is_some()),
    }
}

async fn require_one_pod(
    instance: &Instance<'_>,
    suffix: &str,
    component: &str,
) -> Result<(), Unfinished> {
    match health(instance, Kind::of::<Deployment>(), suffix).await? {
        Some(health) if health.available >= 1 => Ok(()),
        Some(health) => Err(waiting_for(format!("{component}: {}", health.summary))),
        None => Err(waiting_for(format!("{component} to be installed"))),
    }
}

pub(super) async fn health(
    instance: &Instance<'_>,
    kind: Kind,
    suffix: &str,
) -> Result<Option<Health>, Failure> {
    let workload = instance.host.owned.get(&kind, &instance.plan.names.key(suffix)).await?;
    let pods = instance.host.owned.pods().await?;
    Ok(workload.map(|workload| Health::of(&workload, &pods)))
}

/// Unlike a Deployment, a StatefulSet says only in an Event why it may not make a pod.
async fn why_etcd_lacks_pods(instance: &Instance<'_>) -> Option<String> {
    let owned = &instance.host.owned;
    let key = instance.plan.names.key(ETCD);
    let etcd = owned.get(&Kind::of::<StatefulSet>(), &key).await.ok()??;
    if etcd["status"]["replicas"].as_u64() >= etcd["spec"]["replicas"].as_u64() {
        return None;
    }
    let fields = format!("involvedObject.uid={},reason=FailedCreate", json::metadata(&etcd, "uid"));
    let scope = Scope { fields, ..Scope::namespace(&key.namespace) };
    let events = Objects::of::<Event>(owned.client()).list_as::<Event>(&scope).await.ok()?;
    events.into_iter().max_by_key(|event| event.last_timestamp.clone())?.message
}
