//! Examines an agent on this cluster: what it last reported of its connection to the hub, and
//! whether its stored route works from this machine.

use std::collections::BTreeMap;

use jiff::Timestamp;
use k8s_openapi::api::{
    coordination::v1::Lease,
    core::v1::{ConfigMap, Secret},
};
use kube::Client;
use towline_api::{
    cluster::ManagedCluster,
    connection::{BootstrapState, HubConnection},
    credentials::TOKEN_KEY,
    names::{self, BOOTSTRAP_SECRET, IDENTITY_SECRET},
    signing,
};
use towline_connect::{Kubeconfig, RequestError};
use towline_control::{Key, Objects, json};

use super::{
    check::{Check, Section, Verdict},
    leader,
    rights::Purpose,
    route,
};
use crate::{
    overview::{is_late, last_renewal},
    words::age,
};

const LAST_REPORT: &str = "its last sight";

/// Returns nothing if the namespace has no sign of an agent that this user may see.
pub(super) async fn examine(client: &Client, namespace: &str) -> Vec<Section> {
    let (report, secret) =
        tokio::join!(last_report(client, namespace), secret_in_use(client, namespace));
    if report.is_none() && !matches!(secret, Ok(Some(_))) {
        return Vec::new();
    }
    let lease = Key::new(namespace, &names::agent_lease(IDENTITY_SECRET));
    let mut checks = Vec::from_iter(leader::check(client, &lease, "agent").await);
    checks.push(report.unwrap_or_else(|| {
        let fix = "It has never run, or it is OCM's agent. Look at its pod.";
        Check::warning(LAST_REPORT, "it has reported none", fix)
    }));
    let is_agent_healthy = checks.iter().all(|check| check.verdict == Verdict::Ok);
    let mut sections = vec![Section { title: format!("Agent in namespace {namespace}"), checks }];
    match secret {
        Ok(Some(secret)) => sections.push(stored_route(secret, is_agent_healthy).await),
        Ok(None) => {}
        Err(error) => sections.push(unusable_secret(Check::unchecked("Secret", error))),
    }
    sections
}

/// A Secret that holds a kubeconfig for the hub.
struct HubSecret {
    name: &'static str,
    data: BTreeMap<String, Vec<u8>>,
}

/// An agent uses its bootstrap Secret until it has a credential of its own.
async fn secret_in_use(
    client: &Client,
    namespace: &str,
) -> Result<Option<HubSecret>, RequestError> {
    let (identity, bootstrap) = tokio::join!(
        read_secret(client, namespace, IDENTITY_SECRET),
        read_secret(client, namespace, BOOTSTRAP_SECRET)
    );
    match identity? {
        Some(identity)
            if ["tls.crt", TOKEN_KEY].iter().any(|key| identity.data.contains_key(*key)) =>
        {
            Ok(Some(identity))
        }
        _ => bootstrap,
    }
}

async fn read_secret(
    client: &Client,
    namespace: &str,
    name: &'static str,
) -> Result<Option<HubSecret>, RequestError> {
    let key = Key::new(namespace, name);
    let Some(secret) = Objects::of::<Secret>(client).get_as::<Secret>(&key).await? else {
        return Ok(None);
    };
    let data = secret.data.into_iter().flatten().map(|(key, bytes)| (key, bytes.0)).collect();
    Ok(Some(HubSecret { name, data }))
}

/// Reads the ConfigMap in which the agent reports on its connection to the hub.
async fn last_report(client: &Client, namespace: &str) -> Option<Check> {
    let key = Key::new(namespace, &HubConnection::config_map(IDENTITY_SECRET));
    let config_map = Objects::of::<ConfigMap>(client).get(&key).await.ok()??;
    let connection: HubConnection = serde_json::from_value(config_map["data"].clone()).ok()?;
    let writes = json::items(&config_map["metadata"]["managedFields"]).iter();
    let since = writes.filter_map(|write| write["time"].as_str()?.parse().ok()).max();
    let detail = format!("for {}: {}", age(since, Timestamp::now()), connection.message);
    if !connection.is_degraded() {
        return Some(match connection.bootstrap {
            BootstrapState::BootstrapSecretFunctional => Check::ok(LAST_REPORT, detail),
            _ => Check::warning(LAST_REPORT, detail, ""),
        });
    }
    Some(match &*connection.hop {
        "" => Check::warning(LAST_REPORT, detail, ""),
        signing::HOP => {
            Check::failed(LAST_REPORT, detail, "The route works. The fault is at the hub.")
        }
        hop => {
            let fix = format!(
                "The hop that fails is: {hop}. If the route works from here, the fault is in the agent's own network."
            );
            Check::failed(LAST_REPORT, detail, fix)
        }
    })
}

async fn stored_route(secret: HubSecret, is_agent_healthy: bool) -> Section {
    let HubSecret { name, data } = secret;
    let cluster =
        data.get("cluster-name").map(|name| String::from_utf8_lossy(name).trim().to_owned());
    let access = match Kubeconfig::from_secret(name, data).and_then(|config| config.access(None)) {
        Ok(access) => access,
        Err(error) => {
            let check = Check::failed("Secret", error.to_string(), "Run towline join again.");
            return unusable_secret(check);
        }
    };
    let purpose = match &cluster {
        Some(cluster) => Purpose::Agent { cluster },
        None => Purpose::Joining,
    };
    let (mut checks, hub) = route::examine(&access, purpose).await;
    // The agent may reach what this machine cannot, so a failure counts only if the agent fails too.
    if is_agent_healthy {
        for check in checks.iter_mut().filter(|check| check.has_failed()) {
            check.verdict = Verdict::Warning;
            check.fix = format!(
                "The agent last said that it is connected, so this may be only this machine's trouble. If not: {}",
                check.fix
            );
        }
    }
    if let Some((hub, cluster)) = hub.zip(cluster) {
        checks.extend(heartbeat(&hub, &cluster).await);
    }
    let title = format!("Its route in Secret {name}, from this machine: {}", access.route);
    Section { title, checks }
}

fn unusable_secret(check: Check) -> Section {
    Section { title: "Its stored route".into(), checks: vec![check] }
}

/// An agent that has stopped leaves its last report unchanged, so this asks the hub.
async fn heartbeat(hub: &Client, name: &str) -> Option<Check> {
    let cluster: ManagedCluster =
        Objects::of::<ManagedCluster>(hub).get_as(&Key::global(name)).await.ok()??;
    let leases = Objects::of::<Lease>(hub).with_managers(true);
    let lease = leases.get(&Key::new(name, names::CLUSTER_LEASE)).await.ok()??;
    let time = last_renewal(&lease)?;
    let now = Timestamp::now();
    let detail = format!("the hub took the last one {} ago", age(Some(time), now));
    if is_late(&cluster, time, now) {
        let fix = "The route works from here, so the agent has stopped or is cut off. Look at its pod or process, and its log.";
        return Some(Check::failed("heartbeat", detail, fix));
    }
    Some(Check::ok("heartbeat", detail))
}
