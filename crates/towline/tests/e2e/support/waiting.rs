use std::{fmt::Debug, sync::OnceLock, time::Duration};

use tokio::time::{Instant, sleep};
use towline_connect::RequestError;

/// Only a bound on a test that has failed. No test measures speed.
pub(crate) const LIMIT: Duration = Duration::from_secs(90);
const POLL: Duration = Duration::from_millis(100);
const LONGEST_POLL: Duration = Duration::from_secs(1);
/// The limit of a process whose test runs on a real node.
static LIMIT_ON_A_NODE: OnceLock<Duration> = OnceLock::new();

/// One wait on a node covers several pods that start in turn, and pods get a small share of busy cores.
pub(crate) fn wait_longer_for_pods() {
    LIMIT_ON_A_NODE.get_or_init(|| LIMIT * 4);
}

/// How long a wait that may involve real pods goes on.
pub(crate) fn limit() -> Duration {
    LIMIT_ON_A_NODE.get().copied().unwrap_or(LIMIT)
}

/// Waits until `holds` is true of what `read` gives, and returns that.
pub(crate) async fn until<T: Debug>(
    what: &str,
    read: impl AsyncFn() -> T,
    holds: impl Fn(&T) -> bool,
) -> T {
    let started = Instant::now();
    loop {
        let asked = Instant::now();
        let value = read().await;
        if holds(&value) {
            return value;
        }
        assert!(started.elapsed() < limit(), "gave up on {what}; last saw {value:?}");
        // A read that runs a whole command would otherwise take a core from the other tests.
        sleep(asked.elapsed().clamp(POLL, LONGEST_POLL)).await;
    }
}

/// The server compares versions before it runs admission, so a 409 says nothing about the write itself.
pub(crate) async fn retry_on_conflict<T: Debug>(
    read_and_write: impl AsyncFn() -> Result<T, RequestError>,
) -> Result<T, RequestError> {
    let is_answered =
        |outcome: &Result<T, RequestError>| !outcome.as_ref().is_err_and(RequestError::is_conflict);
    until("a write without a conflict", read_and_write, is_answered).await
}

/// Gives something that must not happen the time to happen.
pub(crate) async fn pause(seconds: u64) {
    sleep(Duration::from_secs(seconds)).await;
}
