//! Leader election on a Lease. Times on the lease come from other machines' clocks, so they are
//! never read: a lease has run out once we ourselves have seen it unchanged for its duration.

use std::{sync::Mutex, time::Duration};

use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::Lease;
use kube::Client;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep, timeout, timeout_at};

use crate::{
    Backoff, Cache, Failure, Key, Objects, Scope, Step, cache::with_own_caches, install, json,
    lock, metrics,
};

const LEASE_DURATION: Duration = Duration::from_secs(15);
const RENEW_EVERY: Duration = Duration::from_secs(4);
const RETRY_AFTER: Duration = Duration::from_secs(1);
const RESIGN_WITHIN: Duration = Duration::from_secs(2);

pub struct Election {
    client: Client,
    key: Key,
    identity: String,
    patience: Duration,
    /// The lease as we last wrote it.
    held: Mutex<Option<Value>>,
}

/// Why a leader no longer leads.
#[derive(Debug, thiserror::Error)]
enum Loss {
    #[error("{0} holds the lease")]
    Taken(String),
    #[error("the lease was not renewed in time")]
    Late,
    #[error("the lease was not renewed in time: {0}")]
    Failed(Failure),
}

impl Election {
    /// With this patience, a leader stops before anyone can replace it.
    pub const EXCLUSIVE: Duration = Duration::from_secs(10);

    /// `patience` is how long a leader goes on after its last renewal.
    pub fn new(client: &Client, key: Key, patience: Duration) -> Self {
        let host = std::env::var("HOSTNAME").unwrap_or_else(|_| "towline".into());
        let identity = format!("{host}_{:08x}", fastrand::u32(..));
        Self { client: client.clone(), key, identity, patience, held: Mutex::default() }
    }

    /// Runs `work` whenever we lead, and drops it and its caches when we no longer do.
    pub async fn run<T>(&self, work: impl AsyncFn() -> T) -> T {
        loop {
            let won = self.campaign().await;
            tracing::info!(lease = %self.key, identity = self.identity, "leading");
            metrics::set_leading(true);
            metrics::set_ready(false);
            tokio::select! {
                outcome = with_own_caches(work()) => return outcome,
                loss = self.hold(won) => tracing::warn!("no longer leading: {loss}"),
            }
            metrics::set_leading(false);
            metrics::set_ready(false);
        }
    }

    /// Lets another take over at once. Call it only after the work has been dropped.
    pub async fn resign(&self) {
        if lock(&self.held).take().is_none() {
            return;
        }
        let release = async {
            let mut lease = self.leases().get(&self.key).await.ok()??;
            (holder(&lease) == self.identity).then_some(())?;
            json::map_at(&mut lease, &["spec"]).remove("holderIdentity");
            self.leases().replace(&lease).await.ok()
        };
        let _ = timeout(RESIGN_WITHIN, release).await;
    }

    /// Returns when the request that won was sent.
    async fn campaign(&self) -> Instant {
        let leases = Cache::start(self.leases(), Scope::named(&self.key), Some);
        let mut backoff = Backoff::up_to(RENEW_EVERY);
        leases.synced().await;
        loop {
            let seen = leases.get(&self.key);
            let rival = seen.as_deref().filter(|l| !["", &self.identity].contains(&holder(l)));
            if let Some(lease) = rival {
                // A rollout waits for the new pod to be ready before it ends the leader.
                metrics::set_ready(true);
                if backoff.is_news(&holder(lease)) {
                    tracing::info!(lease = %self.key, "standing by while {} leads", holder(lease));
                }
                let changed = leases.until(&self.key, |now| (now != seen).then_some(()));
                if timeout(duration(lease), changed).await.is_ok() {
                    continue;
                }
            }
            let sent = Instant::now();
            match self.claim(seen.as_deref().cloned()).await {
                Ok(()) => return sent,
                Err(failure) if failure.cause.is_conflict() => sleep(backoff.next_wait()).await,
                Err(failure) => backoff.wait_after(failure).await,
            }
        }
    }

    async fn hold(&self, mut renewed: Instant) -> Loss {
        let mut wait = RENEW_EVERY;
        let mut last_failure = None;
        loop {
            let attempt = async {
                sleep(wait).await;
                (Instant::now(), self.renew().await)
            };
            match timeout_at(renewed + self.patience, attempt).await {
                Ok((sent, Ok(None))) => {
                    renewed = sent;
                    wait = RENEW_EVERY;
                }
                Ok((_, Ok(Some(rival)))) => return Loss::Taken(rival),
                Ok((_, Err(failure))) => {
                    last_failure = Some(failure);
                    wait = RETRY_AFTER;
                }
                Err(_) => return last_failure.map_or(Loss::Late, Loss::Failed),
            }
        }
    }

    /// Gives the rival who has the lease, if one does.
    async fn renew(&self) -> Result<Option<String>, Failure> {
        let known = lock(&self.held).clone();
        match self.claim(known).await {
            Err(failure) if matches!(failure.cause.code(), Some(404 | 409)) => {}
            outcome => return outcome.map(|()| None),
        }
        match self.leases().get(&self.key).await.step("read the lease")? {
            Some(lease) if !["", &self.identity].contains(&holder(&lease)) => {
                Ok(Some(holder(&lease).to_owned()))
            }
            lease => self.claim(lease).await.map(|()| None),
        }
    }

    /// Fails with a conflict if the lease is no longer as `seen`.
    async fn claim(&self, seen: Option<Value>) -> Result<(), Failure> {
        let Key { namespace, name } = &self.key;
        let written = match seen {
            Some(lease) => self.leases().replace(&self.ours(lease)).await,
            None => {
                let lease =
                    self.ours(json!({ "metadata": { "namespace": namespace, "name": name } }));
                match self.leases().create(&lease).await {
                    Err(error) if error.is_not_found() => {
                        install::namespace(&self.client, namespace).await?;
                        self.leases().create(&lease).await
                    }
                    created => created,
                }
            }
        };
        *lock(&self.held) = Some(written.step(format_args!("write lease {}", self.key))?);
        Ok(())
    }

    fn ours(&self, mut lease: Value) -> Value {
        let now = Value::from(format!("{:.6}", Timestamp::now()));
        let is_takeover = holder(&lease) != self.identity;
        let transitions = lease["spec"]["leaseTransitions"].as_i64().map_or(0, |count| count + 1);
        json::map_at(&mut lease, &["metadata"]).remove("managedFields");
        let spec = json::map_at(&mut lease, &["spec"]);
        if is_takeover {
            spec.insert("holderIdentity".into(), self.identity.clone().into());
            spec.insert("acquireTime".into(), now.clone());
            spec.insert("leaseTransitions".into(), transitions.min(i32::MAX.into()).into());
        }
        spec.insert("leaseDurationSeconds".into(), LEASE_DURATION.as_secs().into());
        spec.insert("renewTime".into(), now);
        lease
    }

    fn leases(&self) -> Objects {
        Objects::of::<Lease>(&self.client)
    }
}

fn holder(lease: &Value) -> &str {
    lease["spec"]["holderIdentity"].as_str().unwrap_or_default()
}

fn duration(lease: &Value) -> Duration {
    lease["spec"]["leaseDurationSeconds"].as_u64().map_or(LEASE_DURATION, Duration::from_secs)
}
