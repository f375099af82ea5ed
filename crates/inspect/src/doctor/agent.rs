//! An agent on this cluster: what it last saw itself, and its stored route as it looks from here.

use std::collections::BTreeMap;

use jiff::Timestamp;
use k8s_openapi::api::{
    coordination::v1::Lease,
    core::v1::{ConfigMap, Secret},
};
use kube::Client;
use towline_api::{
    cluster::ManagedCluster,
    connection::HubConnection,
    names::{self, BOOTSTRAP_SECRET, IDENTITY_SECRET},
    signing,
};
use towline_connect::{Kubeconfig, RequestError};
use towline_control::{Key, Objects, json};

use super::{Check, Section, Verdict, hub::leader, route, session::Purpose};
use crate::{
    overview::{is_late, last_renewal},
    words::age,
};

/// Nothing if the namespace has no sign of an agent that we may see.
pub(super) async fn examine(client: &Client, namespace: &str) -> Vec<Section> {
    let (sight, identity, bootstrap) = tokio::join!(
        last_sight(client, namespace),
        secret(client, namespace, IDENTITY_SECRET),
        secret(client, namespace, BOOTSTRAP_SECRET)
    );
    let stored = match identity.map(|data| data.filter(|data| data.contains_key("tls.crt"))) {
        Ok(None) => bootstrap.map(|data| data.map(|data| (BOOTSTRAP_SECRET, data))),
        other => other.map(|data| data.map(|data| (IDENTITY_SECRET, data))),
    };
    if sight.is_none() && !matches!(stored, Ok(Some(_))) {
        return Vec::new();
    }
    let mut checks = Vec::from_iter(
        leader(client, &Key::new(namespace, &names::agent_lease(IDENTITY_SECRET)), "agent").await,
    );
    checks.push(sight.unwrap_or_else(|| {
        Check::warning(
            "its last sight",
            "it has reported none",
            "It has never run, or it is OCM's agent. Look at its pod.",
        )
    }));
    let is_content = checks.iter().all(|check| check.verdict == Verdict::Ok);
    let mut sections = vec![Section { title: format!("Agent in namespace {namespace}"), checks }];
    let unread = |check| Section { title: "Its stored route".into(), checks: vec![check] };
    match stored {
        Ok(Some((name, data))) => {
            sections.push(stored_route(name, data, is_content).await.unwrap_or_else(unread))
        }
        Ok(None) => {}
        Err(error) => sections.push(unread(Check::unchecked("Secret", error))),
    }
    sections
}

type Data = BTreeMap<String, Vec<u8>>;

async fn secret(
    client: &Client,
    namespace: &str,
    name: &str,
) -> Result<Option<Data>, RequestError> {
    let secret: Option<Secret> =
        Objects::of::<Secret>(client).get_as(&Key::new(namespace, name)).await?;
    Ok(secret.map(|secret| {
        secret.data.into_iter().flatten().map(|(key, bytes)| (key, bytes.0)).collect()
    }))
}

async fn last_sight(client: &Client, namespace: &str) -> Option<Check> {
    let key = Key::new(namespace, &HubConnection::config_map(IDENTITY_SECRET));
    let map = Objects::of::<ConfigMap>(client).get(&key).await.ok()??;
    let view: HubConnection = serde_json::from_value(map["data"].clone()).ok()?;
    let writes = json::items(&map["metadata"]["managedFields"]).iter();
    let since = writes.filter_map(|write| write["time"].as_str()?.parse().ok()).max();
    let (name, detail) =
        ("its last sight", format!("for {}: {}", age(since, Timestamp::now()), view.message));
    Some(match (view.is_degraded(), &*view.hop) {
        (false, _)
            if view.bootstrap
                == towline_api::connection::BootstrapState::BootstrapSecretFunctional =>
        {
            Check::ok(name, detail)
        }
        (false, _) | (_, "") => Check::warning(name, detail, ""),
        (true, signing::HOP) => {
            Check::failed(name, detail, "The route works. The fault is at the hub.")
        }
        (true, hop) => Check::failed(
            name,
            detail,
            format!(
                "The hop that fails is: {hop}. If the route works from here, the fault is in the agent's own network."
            ),
        ),
    })
}

/// This machine may lack a way that the agent has, so a failure counts only if the agent is in trouble too.
async fn stored_route(secret: &str, data: Data, is_agent_content: bool) -> Result<Section, Check> {
    let cluster =
        data.get("cluster-name").map(|name| String::from_utf8_lossy(name).trim().to_owned());
    let access = Kubeconfig::from_secret(secret, data).and_then(|config| config.access(None));
    let access = access
        .map_err(|error| Check::failed("Secret", error.to_string(), "Run towline join again."))?;
    let purpose = cluster.as_deref().map_or(Purpose::Joining, Purpose::Agent);
    let (mut checks, hub) = route::walk(&access, &purpose).await;
    for check in
        checks.iter_mut().filter(|check| is_agent_content && check.verdict == Verdict::Failed)
    {
        check.verdict = Verdict::Warning;
        check.fix = format!(
            "The agent last said that it is connected, so this may be only this machine's trouble. If not: {}",
            check.fix
        );
    }
    if let Some((hub, cluster)) = hub.zip(cluster) {
        checks.extend(heartbeat(&hub, &cluster).await);
    }
    Ok(Section {
        title: format!("Its route in Secret {secret}, from this machine: {}", access.route),
        checks,
    })
}

/// An agent that has stopped leaves its last words as they were, so the hub is asked.
async fn heartbeat(hub: &Client, name: &str) -> Option<Check> {
    let cluster: ManagedCluster =
        Objects::of::<ManagedCluster>(hub).get_as(&Key::global(name)).await.ok()??;
    let leases = Objects::of::<Lease>(hub).with_managers(true);
    let lease = leases.get(&Key::new(name, names::CLUSTER_LEASE)).await.ok()??;
    let (time, now) = (last_renewal(&lease)?, Timestamp::now());
    let detail = format!("the hub took the last one {} ago", age(Some(time), now));
    Some(match is_late(&cluster, time, now) {
        true => Check::failed(
            "heartbeat",
            detail,
            "The route works from here, so the agent has stopped or is cut off. Look at its pod or process, and its log.",
        ),
        false => Check::ok("heartbeat", detail),
    })
}
