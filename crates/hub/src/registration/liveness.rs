//! Notices when a cluster's heartbeats stop. Only our own clock counts, so a cluster with a wrong
//! one stays available, and a `renewTime` far in the future buys nothing.

use std::{
    collections::HashMap,
    convert::Infallible,
    sync::{Arc, Mutex},
    time::Duration,
};

use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::Lease;
use kube::{Client, ResourceExt};
use serde_json::{Value, json};
use tokio::time::Instant;
use towline_api::{
    Condition, ConditionStatus,
    cluster::{ACCEPTED, AVAILABLE, CLOCK_SYNCED, ManagedCluster},
    names::CLUSTER_LEASE,
};
use towline_control::{Cache, Failure, Health, Key, Next, Objects, Queue, Scope, Step, lock};

use super::{WORKERS, by_name, by_namespace, roles, set_conditions, wake};

const MISSED_BEATS: u32 = 5;
const SKIP_CLOCK_CHECK: &str = "registration.open-cluster-management.io/skip-clock-sync-check";
const STALL: Duration = Duration::from_secs(3);
const WHILE_CUT_OFF: Duration = Duration::from_secs(1);

pub(super) struct Liveness<'a> {
    clusters: &'a Cache<ManagedCluster>,
    /// Each lease's `renewTime`, as written.
    leases: Cache<String>,
    beats: Arc<Mutex<HashMap<String, Beat>>>,
    /// When the API server last kept us waiting, as it then did the agents.
    last_stall: Mutex<Instant>,
}

#[derive(Clone, Copy)]
struct Beat {
    seen: Instant,
    /// Known only for a renewal that we saw as it happened.
    skew: Option<Duration>,
}

impl<'a> Liveness<'a> {
    pub(super) fn new(client: &Client, clusters: &'a Cache<ManagedCluster>) -> Self {
        let scope = Scope::named(&Key::global(CLUSTER_LEASE));
        let leases =
            Cache::start(Objects::of::<Lease>(client), scope, |lease| Some(renew_time(&lease)));
        let beats = Arc::<Mutex<HashMap<_, _>>>::default();
        let (record, health) = (beats.clone(), leases.health());
        leases.on_change(move |key, old, new| match new {
            None => drop(lock(&record).remove(&key.namespace)),
            Some(time) => {
                let is_live = matches!(*health.borrow(), Health::Live { .. });
                // A new lease bears our own time, which says nothing of the cluster's.
                let time = time.parse().ok().filter(|_| is_live && old.is_some());
                let skew = time.map(|time| Timestamp::now().duration_since(time).unsigned_abs());
                lock(&record).insert(key.namespace.clone(), Beat { seen: Instant::now(), skew });
            }
        });
        // The agent kept to the longer lease until now, so the shorter one counts from here.
        let record = beats.clone();
        clusters.on_change(move |key, old, new| {
            if old.zip(new).is_some_and(|(old, new)| new.lease_duration() < old.lease_duration())
                && let Some(beat) = lock(&record).get_mut(&key.name)
            {
                beat.seen = Instant::now();
            }
        });
        Self { clusters, leases, beats, last_stall: Mutex::new(Instant::now()) }
    }

    pub(super) async fn run(&self) -> Infallible {
        let queue = Queue::of_names(self.clusters.objects(), "");
        wake(&queue, self.clusters, by_name);
        wake(&queue, &self.leases, by_namespace);
        self.leases.synced().await;
        queue
            .run("cluster liveness", WORKERS, async |name: String| self.reconcile(&name).await)
            .await
    }

    async fn reconcile(&self, name: &str) -> Result<Next, Failure> {
        let Some(cluster) = self.clusters.get(&Key::global(name)) else {
            return Ok(Next::Idle);
        };
        let (key, conditions) = (Key::new(name, CLUSTER_LEASE), cluster.conditions());
        if conditions.get(ACCEPTED).is_none() {
            return Ok(Next::Idle);
        }
        let Some(beat) = lock(&self.beats).get(name).copied() else {
            return self.without_lease(&cluster, &key).await.map(|()| Next::Idle);
        };
        // After a break in our own view, every cluster gets a whole grace period.
        let Some(watching_since) = self.leases.live_since() else {
            return Ok(Next::After(WHILE_CUT_OFF));
        };
        let grace = cluster.lease_duration() * MISSED_BEATS;
        let left = grace
            .saturating_sub(beat.seen.max(watching_since).max(*lock(&self.last_stall)).elapsed());
        if !left.is_zero() {
            let trusted =
                cluster.annotations().get(SKIP_CLOCK_CHECK).is_some_and(|value| value == "true");
            let skew = if trusted { Some(Duration::ZERO) } else { beat.skew };
            set_conditions(self.clusters, &cluster, skew.map(|skew| clock(skew, grace))).await?;
            return Ok(Next::After(left));
        }
        if conditions.status(AVAILABLE) == Some(ConditionStatus::Unknown) {
            return Ok(Next::Idle);
        }
        // Our watch may be the one that is behind.
        let known = self.leases.get(&key);
        let asked = Instant::now();
        let lease = self.leases.objects().get(&key).await;
        if asked.elapsed() > STALL {
            *lock(&self.last_stall) = Instant::now();
            return Ok(Next::After(grace));
        }
        let lease = lease.step("read the lease")?;
        if lease.and_then(|lease| self.leases.absorb(lease)) != known {
            return Ok(Next::After(WHILE_CUT_OFF));
        }
        let message = format!("The agent has sent no heartbeat for over {} s.", grace.as_secs());
        set_conditions(self.clusters, &cluster, [silent(&message)]).await?;
        tracing::warn!(cluster = name, "{message}");
        Ok(Next::Idle)
    }

    async fn without_lease(&self, cluster: &Arc<ManagedCluster>, key: &Key) -> Result<(), Failure> {
        let conditions = cluster.conditions();
        if cluster.metadata.deletion_timestamp.is_none() && conditions.is_true(ACCEPTED) {
            let lease = json!({
                "metadata": roles::metadata(key, Some(&key.namespace)),
                "spec": { "holderIdentity": CLUSTER_LEASE, "renewTime": format!("{:.6}", Timestamp::now()) },
            });
            self.leases
                .absorb(self.leases.objects().create(&lease).await.step("create the lease")?);
        } else if conditions.is_true(AVAILABLE) {
            set_conditions(self.clusters, cluster, [silent("The cluster's lease is gone.")])
                .await?;
        }
        Ok(())
    }
}

fn renew_time(lease: &Value) -> String {
    lease["spec"]["renewTime"].as_str().unwrap_or_default().to_owned()
}

fn silent(message: &str) -> Condition {
    Condition::new(AVAILABLE, ConditionStatus::Unknown, "ManagedClusterLeaseUpdateStopped", message)
}

fn clock(skew: Duration, grace: Duration) -> Condition {
    if skew < grace {
        Condition::new(
            CLOCK_SYNCED,
            true,
            "ManagedClusterClockSynced",
            "The cluster's clock agrees with the hub's.",
        )
    } else {
        let message =
            format!("The cluster's clock is {} s or more from the hub's.", grace.as_secs());
        Condition::new(CLOCK_SYNCED, false, "ManagedClusterClockOutOfSync", message)
    }
}
