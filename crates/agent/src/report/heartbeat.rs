//! Renews the cluster's lease on the hub.

use std::convert::Infallible;

use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::Lease;
use serde_json::Value;
use tokio::time::{Instant, sleep, sleep_until};
use towline_api::{
    ConditionStatus,
    cluster::{AVAILABLE, ManagedCluster},
    names::CLUSTER_LEASE,
};
use towline_control::{Backoff, Failure, Key, Objects, Step, json};

use crate::session::Session;

/// The hub creates the lease just after it accepts the cluster.
const QUIET_ATTEMPTS: u32 = 4;

pub(super) async fn run(session: &Session<'_>) -> Infallible {
    let (leases, key) =
        (Objects::of::<Lease>(&session.hub), Key::new(&session.name, CLUSTER_LEASE));
    let mut lease = None;
    loop {
        let terms = |cluster: Option<&ManagedCluster>| {
            cluster.map(|c| (c.lease_duration(), c.metadata.uid.clone()))
        };
        let is_unknown = |cluster: Option<&ManagedCluster>| {
            cluster.is_some_and(|cluster| {
                cluster.conditions().status(AVAILABLE) == Some(ConditionStatus::Unknown)
            })
        };
        let known = terms(session.cluster().as_deref());
        let period =
            known.as_ref().map_or(ManagedCluster::default().lease_duration(), |terms| terms.0);
        let mut backoff = Backoff::up_to(period.min(std::time::Duration::from_secs(10)));
        // The period runs from the request, since its answer may wait behind a large download.
        let mut sent = Instant::now();
        for attempt in 0.. {
            sent = Instant::now();
            match renew(&leases, &key, lease.take()).await {
                Ok(renewed) => {
                    lease = Some(renewed);
                    break;
                }
                Err(_) if attempt < QUIET_ATTEMPTS => sleep(backoff.next_wait()).await,
                Err(failure) => backoff.wait_after(failure).await,
            }
        }
        session.last_heartbeat.send_replace(Instant::now());
        let was_unknown = is_unknown(session.cluster().as_deref());
        tokio::select! {
            () = sleep_until(sent + period.mul_f64(1.0 + fastrand::f64() / 4.0)) => {}
            () = session.until(|cluster| terms(cluster) != known || (is_unknown(cluster) && !was_unknown)) => {}
        }
    }
}

/// With the lease from the last time, one request does.
async fn renew(leases: &Objects, key: &Key, known: Option<Value>) -> Result<Value, Failure> {
    let step = "renew the lease";
    let mut lease = match known {
        Some(lease) => lease,
        None => leases
            .get(key)
            .await
            .step(step)?
            .ok_or_else(|| Failure::new(step, "the hub has not created it"))?,
    };
    json::map_at(&mut lease, &["metadata"]).remove("managedFields");
    json::map_at(&mut lease, &["spec"])
        .insert("renewTime".into(), format!("{:.6}", Timestamp::now()).into());
    leases.replace(&lease).await.step(step)
}
