//! Reads that a page needs beyond the watches. Each runs in the background, so that a slow cluster
//! holds up no page, and is repeated only while a page asks for it.

use std::{
    fmt::Debug,
    sync::{
        Arc, Mutex,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use kube::Client;
use tokio::{
    sync::watch,
    time::{Instant, timeout},
};
use tokio_util::task::AbortOnDropHandle;
use towline_connect::RequestError;
use towline_control::{json::sha256_hex, lock};

use crate::member::gate;

/// A page waits this long, and then appears without the result.
const PATIENCE: Duration = Duration::from_millis(300);
const MIN_AGE: Duration = Duration::from_secs(1);
const RETRY_AFTER: Duration = Duration::from_secs(10);
/// An older result would mislead someone who comes back to its page.
const FORGET_AFTER: Duration = Duration::from_secs(60);
const MAX_KEPT: usize = 16;

/// It is unset until the first read has ended.
pub(super) type Lookup<T> = Option<Arc<Result<T, Refusal>>>;

/// Why a read has failed.
pub(super) struct Refusal {
    /// It may come from a cluster.
    pub(super) message: String,
    /// Our own sentences and commands, each on its own line.
    pub(super) advice: Option<String>,
}

impl Refusal {
    /// Says which gate has refused a request to a cluster, and what would open it.
    pub(super) async fn by_gate(hub: &Client, cluster: &str, error: &RequestError) -> Self {
        let (message, advice) = gate::explain_apart(hub, cluster, error).await;
        Self { message, advice }
    }
}

impl<E: ToString> From<E> for Refusal {
    fn from(error: E) -> Self {
        Self { message: error.to_string(), advice: None }
    }
}

/// Counts the results and log lines that have arrived, so that a waiting page knows when to look again.
#[derive(Clone, Default)]
pub(super) struct Arrivals(Arc<AtomicU64>);

impl Arrivals {
    pub(super) fn add(&self) {
        self.0.fetch_add(1, Ordering::Relaxed);
    }

    pub(super) fn count(&self) -> u64 {
        self.0.load(Ordering::Relaxed)
    }
}

pub(super) struct Lookups<T> {
    max_age: Duration,
    arrivals: Arrivals,
    /// The one that was asked for last comes first.
    entries: Mutex<Vec<Entry<T>>>,
}

struct Entry<T> {
    name: String,
    /// A digest of what the watches showed when the read began.
    version: String,
    asked: Instant,
    latest: watch::Sender<Option<Outcome<T>>>,
    task: Option<AbortOnDropHandle<()>>,
}

struct Outcome<T> {
    result: Arc<Result<T, Refusal>>,
    at: Instant,
}

impl<T: Send + Sync + 'static> Lookups<T> {
    pub(super) fn new(max_age: Duration, arrivals: &Arrivals) -> Self {
        Self { max_age, arrivals: arrivals.clone(), entries: Mutex::default() }
    }

    /// `read` is started if the last result is too old, or if `version` has changed since.
    pub(super) async fn get(
        &self,
        name: impl Debug,
        version: impl Debug,
        read: impl Future<Output = Result<T, Refusal>> + Send + 'static,
    ) -> Lookup<T> {
        let (mut latest, is_started) =
            self.start_if_due(format!("{name:?}"), sha256_hex(format!("{version:?}")), read);
        if is_started {
            let _ = timeout(PATIENCE, latest.changed()).await;
        }
        latest.borrow().as_ref().map(|outcome| outcome.result.clone())
    }

    fn start_if_due(
        &self,
        name: String,
        version: String,
        read: impl Future<Output = Result<T, Refusal>> + Send + 'static,
    ) -> (watch::Receiver<Option<Outcome<T>>>, bool) {
        let mut entries = lock(&self.entries);
        entries.retain(|entry| entry.asked.elapsed() < FORGET_AFTER);
        let mut entry = match entries.iter().position(|entry| entry.name == name) {
            Some(place) => entries.remove(place),
            None => Entry {
                name,
                version: String::new(),
                asked: Instant::now(),
                latest: watch::Sender::default(),
                task: None,
            },
        };
        entry.asked = Instant::now();
        let receiver = entry.latest.subscribe();
        let is_due = self.is_due(&entry, &version);
        if is_due {
            let latest = entry.latest.clone();
            let arrivals = self.arrivals.clone();
            entry.version = version;
            entry.task = Some(AbortOnDropHandle::new(tokio::spawn(async move {
                let result = Arc::new(read.await);
                latest.send_replace(Some(Outcome { result, at: Instant::now() }));
                arrivals.add();
            })));
        }
        entries.insert(0, entry);
        entries.truncate(MAX_KEPT);
        (receiver, is_due)
    }

    fn is_due(&self, entry: &Entry<T>, version: &str) -> bool {
        if entry.task.as_ref().is_some_and(|task| !task.is_finished()) {
            return false;
        }
        entry.latest.borrow().as_ref().is_none_or(|outcome| {
            let max_age = match *outcome.result {
                _ if entry.version != version => MIN_AGE,
                Ok(_) => self.max_age,
                Err(_) => RETRY_AFTER,
            };
            outcome.at.elapsed() >= max_age
        })
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::sleep;

    use super::*;

    async fn get(lookups: &Lookups<u8>, version: u8, seconds: u64, value: u8) -> Option<u8> {
        let read = async move {
            sleep(Duration::from_secs(seconds)).await;
            Ok(value)
        };
        lookups
            .get("it", version, read)
            .await
            .and_then(|result| result.as_ref().as_ref().ok().copied())
    }

    #[tokio::test(start_paused = true)]
    async fn a_slow_read_holds_up_no_page_and_is_repeated_only_when_due() {
        let lookups = Lookups::new(Duration::from_secs(10), &Arrivals::default());
        assert_eq!(get(&lookups, 1, 5, 1).await, None);
        assert_eq!(get(&lookups, 1, 0, 2).await, None);
        sleep(Duration::from_secs(7)).await;
        assert_eq!(get(&lookups, 1, 0, 3).await, Some(1));
        assert_eq!(get(&lookups, 2, 0, 4).await, Some(4));
        sleep(Duration::from_secs(11)).await;
        assert_eq!(get(&lookups, 2, 5, 5).await, Some(4));
        sleep(FORGET_AFTER).await;
        assert_eq!(get(&lookups, 2, 5, 6).await, None);
    }
}
