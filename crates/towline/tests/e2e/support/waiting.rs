use std::{fmt::Debug, time::Duration};

use tokio::time::{Instant, sleep};

/// Only a bound on a test that has failed. No test measures speed.
pub(crate) const LIMIT: Duration = Duration::from_secs(90);
const POLL: Duration = Duration::from_millis(100);
const LONGEST_POLL: Duration = Duration::from_secs(1);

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
        assert!(started.elapsed() < LIMIT, "gave up on {what}; last saw {value:?}");
        // A read that runs a whole command would otherwise take a core from the other tests.
        sleep(asked.elapsed().clamp(POLL, LONGEST_POLL)).await;
    }
}

/// Gives something that must not happen the time to happen.
pub(crate) async fn pause(seconds: u64) {
    sleep(Duration::from_secs(seconds)).await;
}
