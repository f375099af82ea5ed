//! When a request is given up. A deadline measures silence, and never the time for the whole.

use std::{pin::pin, time::Duration};

use kube::{Client, client::Body};
use tokio::time::{Instant, timeout};

use crate::{
    LinkError,
    pool::{Pool, Slot},
    upload,
    wire::Wire,
};

/// A connection that delivers this much is busy, and an answer may be queued behind the rest.
const BUSY_BYTES_PER_SECOND: f64 = 4000.0;
/// By then an API server has ended the request itself.
const LONGEST_QUEUE: Duration = Duration::from_secs(60);

/// In a request's extensions, it takes the place of the link's deadline.
#[derive(Clone, Copy)]
pub(crate) struct Override(pub(crate) Duration);

/// The same client and connections, with another [deadline](crate::Settings::deadline). Prefer this
/// to a timer around a request, which a slow link would trip. Must be called on a Tokio runtime.
pub fn with_deadline(client: &Client, deadline: Duration) -> Client {
    let inner = client.clone();
    let service = tower::service_fn(move |mut request: http::Request<Body>| {
        let inner = inner.clone();
        request.extensions_mut().insert(Override(deadline));
        async move { inner.send(request).await }
    });
    #[expect(clippy::disallowed_methods, reason = "it wraps a client that a link has made")]
    Client::new(service, client.default_namespace())
}

/// Waits for `work`, and after each `period` goes on only if `has_progressed` says so.
pub(crate) async fn unless_stalled<F: Future>(
    period: Duration,
    work: F,
    mut has_progressed: impl FnMut() -> bool,
) -> Option<F::Output> {
    let mut work = pin!(work);
    loop {
        match timeout(period, &mut work).await {
            Ok(outcome) => return Some(outcome),
            Err(_) if has_progressed() => {}
            Err(_) => return None,
        }
    }
}

/// The deadline of one request, which applies anew to each thing that it waits for.
#[derive(Clone, Copy)]
pub(crate) struct Deadline<'a> {
    pub(crate) pool: &'a Pool,
    pub(crate) limit: Duration,
}

impl Deadline<'_> {
    pub(crate) async fn slot(self) -> Result<Slot, LinkError> {
        let mut steps = self.pool.dial_steps();
        let has_progressed = || std::mem::replace(&mut steps, self.pool.dial_steps()) < steps;
        let slot = unless_stalled(self.limit, self.pool.slot(), has_progressed).await;
        slot.ok_or_else(|| self.missed())?
    }

    /// Waits for the next part of an answer. `sent` is the size of a body that must arrive first.
    pub(crate) async fn answer<F: Future>(
        self,
        wire: &Wire,
        sent: usize,
        part: F,
    ) -> Result<F::Output, LinkError> {
        let period = self.limit.saturating_add(upload::allowance(sent));
        let started = Instant::now();
        let mut known = wire.received();
        let is_queued = || {
            let before = std::mem::replace(&mut known, wire.received());
            let is_busy = (known - before) as f64 >= BUSY_BYTES_PER_SECOND * period.as_secs_f64();
            let is_behind_upload = !upload::is_large(sent) && self.pool.uploads.is_in_use();
            self.pool.is_distant()
                && (is_busy || is_behind_upload)
                && started.elapsed() < LONGEST_QUEUE
        };
        unless_stalled(period, part, is_queued).await.ok_or_else(|| self.missed())
    }

    fn missed(self) -> LinkError {
        LinkError::Deadline { path: self.pool.path(), limit: self.limit }
    }
}
