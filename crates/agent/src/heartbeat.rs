//! Renews the cluster's lease on the hub. This runs on a timer, so it is not a controller.

use std::{convert::Infallible, time::Duration};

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
use towline_delivery::RestoreGuard;

use crate::session::Session;

/// The hub creates the lease just after it accepts the cluster, so the first failures are not logged.
const QUIET_ATTEMPTS: u32 = 4;
const RETRY_CAP: Duration = Duration::from_secs(10);

pub(crate) async fn run(session: &Session<'_>) -> Infallible {
    let mut lease = ClusterLease {
        leases: Objects::of::<Lease>(&session.hub),
        key: Key::new(&session.cluster_name, CLUSTER_LEASE),
        last_written: None,
        restore: &session.restore,
    };
    loop {
        let schedule = Schedule::of(session.cluster().as_deref());
        let sent_at = lease.renew_until_it_works(schedule.period).await;
        session.last_heartbeat.send_replace(Instant::now());

        // The period runs from the request, since its answer may wait behind a large download.
        let due = sent_at + schedule.period.mul_f64(1.0 + fastrand::f64() / 4.0);
        let was_unreachable = is_called_unreachable(session.cluster().as_deref());
        let is_due_early = |cluster: Option<&ManagedCluster>| {
            Schedule::of(cluster) != schedule
                || (is_called_unreachable(cluster) && !was_unreachable)
        };
        tokio::select! {
            () = sleep_until(due) => {}
            () = session.until(is_due_early) => {}
        }
    }
}

/// A change of this calls for a heartbeat at once.
#[derive(PartialEq)]
struct Schedule {
    period: Duration,
    cluster_uid: Option<String>,
}

impl Schedule {
    fn of(cluster: Option<&ManagedCluster>) -> Self {
        let absent = ManagedCluster::default();
        let cluster = cluster.unwrap_or(&absent);
        Self { period: cluster.lease_duration(), cluster_uid: cluster.metadata.uid.clone() }
    }
}

fn is_called_unreachable(cluster: Option<&ManagedCluster>) -> bool {
    let available = cluster.and_then(|cluster| cluster.conditions().status(AVAILABLE));
    available == Some(ConditionStatus::Unknown)
}

struct ClusterLease<'a> {
    restore: &'a RestoreGuard,
    leases: Objects,
    key: Key,
    /// With this, a renewal needs no read first.
    last_written: Option<Value>,
}

impl ClusterLease<'_> {
    /// Returns when the successful request was sent.
    async fn renew_until_it_works(&mut self, period: Duration) -> Instant {
        let mut backoff = Backoff::up_to(period.min(RETRY_CAP));
        let mut quiet_attempts = QUIET_ATTEMPTS;
        loop {
            let sent_at = Instant::now();
            match self.renew().await {
                Ok(()) => return sent_at,
                Err(_) if quiet_attempts > 0 => {
                    quiet_attempts -= 1;
                    sleep(backoff.next_wait()).await;
                }
                Err(failure) => backoff.wait_after(failure).await,
            }
        }
    }

    async fn renew(&mut self) -> Result<(), Failure> {
        let step = "renew the lease";
        let mut lease = match self.last_written.take() {
            Some(lease) => lease,
            None => {
                let live = self.leases.get(&self.key).await.step(step)?;
                let live = live.ok_or_else(|| Failure::new(step, "the hub has not created it"))?;
                self.restore.check_lease(&live, self.restore.last_heartbeat().as_ref());
                live
            }
        };
        json::map_at(&mut lease, &["metadata"]).remove("managedFields");
        let now = format!("{:.6}", Timestamp::now());
        json::map_at(&mut lease, &["spec"]).insert("renewTime".into(), now.into());
        let written = self.leases.replace(&lease).await.step(step)?;
        self.restore.note_heartbeat(&written);
        self.last_written = Some(written);
        Ok(())
    }
}
