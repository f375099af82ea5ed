//! The list and watch behind a cache.
//!
//! kube's watcher cannot say whether it is connected, and resumes from its old version after any
//! outage, which hides every change on a server that was restored from a backup.
//!
//! An echo is the event that a watch sends for one of our own writes. It holds the whole object.

use std::{
    io,
    pin::pin,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use futures::AsyncBufRead;
use serde::Deserialize;
use serde_json::value::RawValue;
use tokio::time::{Instant, sleep, timeout};
use towline_connect::RequestError;

use super::{
    lines::Lines,
    relist::{self, Lister},
    shared::Shared,
};
use crate::{Backoff, Health, Key, decode, lock, metrics, nesting};

/// A watch that lasts this long has worked, and the next one may follow at once.
const STEADY: Duration = Duration::from_secs(1);

/// A server accepts a watch from a version that it has forgotten, and says so in the first event.
const REFUSAL_WAIT: Duration = Duration::from_millis(250);
const WHILE_UNSERVED: Duration = Duration::from_secs(30);

/// A cut that mends at once, or a role that arrives a moment late, is not worth a log line.
const QUIET_FAILURES: u64 = 2;
/// An echo of this size takes 2 s at 256 kbit/s, which is more than two new watches take.
const LARGE_ECHO_BYTES: usize = 64 * 1024;
/// How long an event that may be an echo waits for the answer to our write.
const ANSWER_WAIT: Duration = Duration::from_millis(500);
/// The same where the answer is large. Not to wait would cost a second transfer of that size.
const LARGE_ANSWER_WAIT: Duration = Duration::from_secs(30);

/// One line of a watch, with its object not yet decoded.
#[derive(Deserialize)]
pub struct WatchEvent<'a> {
    #[serde(rename = "type")]
    pub type_: &'a str,
    #[serde(borrow)]
    pub object: &'a RawValue,
}

/// How a watch ends when nothing has failed.
enum Ending {
    Closed,
    /// It has changed [`Position::is_metadata_only`], and must be opened again at once.
    Switched,
}

enum Interruption {
    /// The connection broke. The watch can go on from where it was.
    Cut(RequestError),
    /// The server is unreachable or refuses, so only a new list can be trusted.
    Lost(RequestError),
}

impl From<io::Error> for Interruption {
    fn from(error: io::Error) -> Self {
        Self::Cut(error.into())
    }
}

pub(crate) async fn run(cache: Arc<Shared>) {
    let mut suspended = cache.suspended.subscribe();
    while suspended.wait_for(|suspended| !suspended).await.is_ok() {
        tokio::select! {
            biased;
            () = cache.must_relist.notified() => continue,
            () = follow(&cache) => {}
            _ = suspended.wait_for(|suspended| *suspended) => {}
        }
        cache
            .health
            .send_replace(Health::Failing(RequestError::Other("the watch is suspended".into())));
    }
}

/// Where the next watch starts, and what is known about getting there.
#[derive(Default)]
struct Position {
    version: String,
    /// The version comes from a quick list just now, so the server still has it.
    is_fresh: bool,
    /// The last watch ended before its time, as it does when the server is stopped.
    ended_early: bool,
    /// Since when the view was unbroken, and when a cut ended that.
    before_cut: Option<(Instant, Instant)>,
    /// True from a large echo until the first event that is no echo.
    is_metadata_only: bool,
}

async fn follow(cache: &Arc<Shared>) {
    let kind = cache.objects.plural();
    let mut backoff = Backoff::default();
    let mut failures = 0;
    let mut position = None;
    let mut lister = Lister::default();
    let mut has_expired = false;
    loop {
        let started = Instant::now();
        let outcome = match &mut position {
            Some(position) => watch_once(cache, position).await,
            None => match lister.relist(cache, std::mem::take(&mut has_expired)).await {
                Ok(version) => {
                    if failures > QUIET_FAILURES {
                        tracing::info!("watching {kind} again");
                    }
                    position = Some(Position {
                        version,
                        is_fresh: !lister.was_slow(),
                        ..Position::default()
                    });
                    continue;
                }
                Err(error) if error.is_not_found() && cache.may_be_unserved.load(Relaxed) => {
                    relist::take_as_empty(cache);
                    sleep(WHILE_UNSERVED).await;
                    continue;
                }
                Err(error) => Err(Interruption::Lost(error)),
            },
        };
        if matches!(outcome, Err(Interruption::Lost(_))) {
            position = None;
        } else if started.elapsed() > STEADY {
            backoff = Backoff::default();
            failures = 0;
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
                metrics::count_watch_failure(&error);
                failures += 1;
                if failures > QUIET_FAILURES {
                    backoff.wait_after(format!("cannot watch {kind}: {error}")).await;
                } else {
                    sleep(backoff.next_wait()).await;
                }
            }
            Ok(Ending::Closed) => sleep(backoff.next_wait()).await,
            Ok(Ending::Switched) => {}
        }
    }
}

/// Watches until the server ends it or it fails, and moves `position` on.
async fn watch_once(cache: &Shared, position: &mut Position) -> Result<Ending, Interruption> {
    // It varies, so that the watches of a fleet don't all return together.
    let duration = Duration::from_secs(fastrand::u64(300..600));
    let started = Instant::now();
    let outcome = watch(cache, position, duration).await;
    position.is_fresh = false;
    position.ended_early = match outcome {
        Ok(Ending::Closed) => started.elapsed() < duration,
        Ok(Ending::Switched) => false,
        Err(_) => true,
    };
    position.before_cut = match (&outcome, &*cache.health.borrow()) {
        (Err(Interruption::Cut(_)), Health::Live { since }) => Some((*since, Instant::now())),
        _ => None,
    };
    outcome
}

/// A server that was restored from a backup accepts a watch from a version that it has not reached,
/// and then stays silent.
async fn check_not_restored(cache: &Shared, watched_to: &str) -> Result<(), RequestError> {
    let current = cache.objects.current_version(&cache.scope).await?;
    match (current.parse::<u64>(), watched_to.parse::<u64>()) {
        (Ok(current), Ok(watched_to)) if current < watched_to => {
            Err(RequestError::Other("the server has gone back to an earlier version".into()))
        }
        _ => Ok(()),
    }
}

async fn watch(
    cache: &Shared,
    position: &mut Position,
    duration: Duration,
) -> Result<Ending, Interruption> {
    // The check comes first. Events that wait unread can fill the HTTP/2 window, and its answer
    // would then never arrive.
    if position.ended_early {
        check_not_restored(cache, &position.version).await.map_err(Interruption::Lost)?;
    }
    // A watch that resumes at once has missed nothing.
    let unbroken = position.before_cut.filter(|(_, cut)| cut.elapsed() < STEADY);
    let mut scope = cache.scope.clone();
    scope.metadata_only |= position.is_metadata_only;
    let events = cache.objects.watch(&scope, &position.version, duration).await;
    let events = pin!(events.map_err(Interruption::Lost)?);
    let mut lines = Lines::new(events);
    let since = unbroken.map_or_else(Instant::now, |(since, _)| since);
    if !cache.health.borrow().is_live() {
        let is_refused = !position.is_fresh && starts_with_error(&mut lines).await?;
        if !is_refused {
            cache.health.send_replace(Health::Live { since });
        }
    }
    read_events(cache, position, &mut lines).await
}

async fn read_events(
    cache: &Shared,
    position: &mut Position,
    lines: &mut Lines<impl AsyncBufRead + Unpin>,
) -> Result<Ending, Interruption> {
    while !lines.start().await?.is_empty() {
        let wait = if position.is_metadata_only { LARGE_ANSWER_WAIT } else { ANSWER_WAIT };
        if let Some(echoed) = echoed_version(cache, lines, wait).await? {
            position.version = echoed;
            let is_large = lines.skip().await? >= LARGE_ECHO_BYTES;
            if is_large && cache.avoids_large_echoes.load(Relaxed) && !position.is_metadata_only {
                position.is_metadata_only = true;
                return Ok(Ending::Switched);
            }
            continue;
        }
        let line = lines.take().await?;
        let line = nesting::make_skippable(&line);
        let event: WatchEvent<'_> = match serde_json::from_str(&line) {
            Ok(event) => event,
            // The stream ended within an event, which the next watch sends again.
            Err(error) if error.is_eof() => break,
            Err(error) => return Err(Interruption::Lost(error.into())),
        };
        if position.is_metadata_only && matches!(event.type_, "ADDED" | "MODIFIED") {
            // The position stays before this event, so the next watch brings it in full.
            position.is_metadata_only = false;
            return Ok(Ending::Switched);
        }
        position.version = observe(cache, &event).map_err(Interruption::Lost)?;
    }
    Ok(Ending::Closed)
}

/// The version in an event that only echoes a write of ours, whose answer we have taken in. Most
/// events do, and an object can have a megabyte, so only the start of the line is read.
async fn echoed_version(
    cache: &Shared,
    lines: &mut Lines<impl AsyncBufRead + Unpin>,
    wait: Duration,
) -> io::Result<Option<String>> {
    let mut heading = modified_object(lines.start().await?);
    if heading.is_none() {
        // Annotations can make the metadata longer than the start.
        heading = modified_object(lines.whole().await?);
    }
    let Some((key, version)) = heading else { return Ok(None) };
    let is_echo = || version.parse().is_ok_and(|version| lock(&cache.store).passes(&key, version));
    if !is_echo() {
        cache.unanswered.wait_for_answer(&key, wait).await;
    }
    Ok(is_echo().then_some(version))
}

fn modified_object(line: &[u8]) -> Option<(Key, String)> {
    decode::heading(line.strip_prefix(br#"{"type":"MODIFIED","object":"#)?).ok()
}

async fn starts_with_error(lines: &mut Lines<impl AsyncBufRead + Unpin>) -> io::Result<bool> {
    let Ok(line) = timeout(REFUSAL_WAIT, lines.start()).await else { return Ok(false) };
    Ok(serde_json::from_slice::<WatchEvent<'_>>(line?).is_ok_and(|event| event.type_ == "ERROR"))
}

/// Returns the version to resume from.
fn observe(cache: &Shared, event: &WatchEvent<'_>) -> Result<String, RequestError> {
    if event.type_ == "ERROR" {
        return Err(RequestError::Status(serde_json::from_str(event.object.get())?));
    }
    let (key, version) = decode::heading(event.object.get())?;
    let number = version.parse().unwrap_or(0);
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
