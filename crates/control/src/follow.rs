//! The list and watch behind a cache.
//!
//! kube's watcher cannot say whether it is connected, and resumes from its old version after any
//! outage, which hides every change on a server that was restored from a backup.

use std::{pin::pin, sync::Arc, time::Duration};

use futures::{AsyncBufReadExt, StreamExt};
use serde::Deserialize;
use serde_json::value::RawValue;
use tokio::time::{Instant, sleep, timeout};
use towline_connect::RequestError;

use crate::{Backoff, Health, cache::Shared, decode, lock, nesting, relist::Lister, vitals};

/// A watch that lasts this long has worked, and the next one may follow at once.
const STEADY: Duration = Duration::from_secs(1);

/// A server accepts a watch from a version that it has forgotten, and says so in the first event.
const REFUSAL_WAIT: Duration = Duration::from_millis(250);

/// A cut that mends at once, or a role that arrives a moment late, is not worth a log line.
const QUIET_FAILURES: u64 = 2;

#[derive(Deserialize)]
struct Event<'a> {
    #[serde(rename = "type")]
    type_: &'a str,
    #[serde(borrow)]
    object: &'a RawValue,
}

enum Interruption {
    /// The connection broke. The watch can go on from where it was.
    Cut(RequestError),
    /// The server is unreachable or refuses, so only a new list can be trusted.
    Lost(RequestError),
}

pub(crate) async fn run<T: PartialEq>(cache: Arc<Shared<T>>) {
    let mut suspended = cache.suspended.subscribe();
    while suspended.wait_for(|suspended| !suspended).await.is_ok() {
        tokio::select! {
            () = follow(&cache) => {}
            _ = suspended.wait_for(|suspended| *suspended) => {}
        }
        cache
            .health
            .send_replace(Health::Failing(RequestError::Other("the watch is suspended".into())));
    }
}

async fn follow<T: PartialEq>(cache: &Shared<T>) {
    let kind = cache.objects.plural();
    let (mut backoff, mut failures) = (Backoff::default(), 0);
    let mut version = None;
    let mut lister = Lister::default();
    let mut has_expired = false;
    // Whether the version comes from a quick list just now, so that the server still has it.
    let mut is_fresh = false;
    // When the view was unbroken from, and when a cut ended it.
    let mut before_cut: Option<(Instant, Instant)> = None;
    loop {
        let started = Instant::now();
        let outcome = match &mut version {
            Some(version) => {
                watch(cache, version, before_cut.take(), std::mem::take(&mut is_fresh)).await
            }
            None => match lister.relist(cache, std::mem::take(&mut has_expired)).await {
                Ok(listed) => {
                    if failures > QUIET_FAILURES {
                        tracing::info!("watching {kind} again");
                    }
                    version = Some(listed);
                    is_fresh = !lister.was_slow();
                    continue;
                }
                Err(error) => Err(Interruption::Lost(error)),
            },
        };
        if started.elapsed() > STEADY && !matches!(outcome, Err(Interruption::Lost(_))) {
            (backoff, failures) = (Backoff::default(), 0);
        }
        match (&outcome, &*cache.health.borrow()) {
            (Err(Interruption::Lost(_)), _) => version = None,
            (Err(Interruption::Cut(_)), Health::Live { since }) => {
                before_cut = Some((*since, Instant::now()))
            }
            _ => {}
        }
        match outcome {
            // Nothing has failed, but events are missing until the next list ends.
            Err(Interruption::Lost(error)) if error.code() == Some(410) => {
                has_expired = true;
                cache.health.send_replace(Health::Starting);
                sleep(backoff.next_wait()).await;
            }
            Err(Interruption::Cut(error) | Interruption::Lost(error)) => {
                cache.health.send_replace(Health::Failing(error.clone()));
                vitals::note_watch_failure(&error);
                failures += 1;
                if failures > QUIET_FAILURES {
                    backoff.wait_after(format!("cannot watch {kind}: {error}")).await;
                } else {
                    sleep(backoff.next_wait()).await;
                }
            }
            Ok(()) => sleep(backoff.next_wait()).await,
        }
    }
}

async fn watch<T: PartialEq>(
    cache: &Shared<T>,
    version: &mut String,
    before_cut: Option<(Instant, Instant)>,
    is_fresh: bool,
) -> Result<(), Interruption> {
    let events = cache.objects.watch(&cache.scope, version).await.map_err(Interruption::Lost)?;
    let mut lines = pin!(events.lines().peekable());
    let is_live = matches!(*cache.health.borrow(), Health::Live { .. });
    if !is_live {
        // A watch that resumes at once has missed nothing.
        let unbroken = before_cut.filter(|(_, cut)| cut.elapsed() < STEADY);
        let since = unbroken.map_or_else(Instant::now, |(since, _)| since);
        let first = if is_fresh {
            None
        } else {
            timeout(REFUSAL_WAIT, lines.as_mut().peek()).await.ok().flatten()
        };
        if !matches!(first, Some(Ok(line)) if is_error(line)) {
            cache.health.send_replace(Health::Live { since });
        }
    }
    while let Some(line) = lines.next().await {
        let line = line.map_err(|error| Interruption::Cut(error.into()))?;
        match serde_json::from_str(&nesting::make_skippable(&line)) {
            Ok(event) => *version = observe(cache, &event).map_err(Interruption::Lost)?,
            // The stream ended within an event, which the next watch sends again.
            Err(error) if error.is_eof() => break,
            Err(error) => return Err(Interruption::Lost(error.into())),
        }
    }
    Ok(())
}

fn is_error(line: &str) -> bool {
    serde_json::from_str::<Event<'_>>(line).is_ok_and(|event| event.type_ == "ERROR")
}

/// Returns the version to resume from.
fn observe<T: PartialEq>(cache: &Shared<T>, event: &Event<'_>) -> Result<String, RequestError> {
    if event.type_ == "ERROR" {
        return Err(RequestError::Status(serde_json::from_str(event.object.get())?));
    }
    let (key, version) = decode::heading(event.object.get())?;
    let number = version.parse().unwrap_or(0);
    // Most events only echo our own writes, whose answers we have taken in.
    let is_echo = event.type_ != "DELETED" && lock(&cache.store).passes(&key, number);
    if event.type_ != "BOOKMARK" && !is_echo {
        let read = || decode::object_or_outline(event.object.get(), cache.scope.with_managers);
        let entry =
            (event.type_ != "DELETED").then(read).transpose()?.map(|object| cache.entry(object).1);
        let change = lock(&cache.store).observe(key, number, entry);
        cache.announce(change);
    }
    Ok(version)
}
