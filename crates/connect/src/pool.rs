//! The connections of one route and one client certificate.
//!
//! hyper's own pool never opens a second HTTP/2 connection, so a server's limit on streams would
//! let open watches block everything else. This one counts streams, and dials once for all who wait.

use std::{
    future::poll_fn,
    pin::Pin,
    sync::{
        Arc, Mutex, Weak,
        atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use bytes::Bytes;
use http::{Request, Response, header::HOST};
use http_body_util::Full;
use hyper::{
    body::Incoming,
    client::conn::{http1, http2},
};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use tokio::time::Instant;

use crate::{
    LinkError,
    dial::{Dialed, Dialer},
    error::{Path, root_cause},
    lock, retry,
};

/// Together they notice a silent tunnel within 14 s.
const PING_AFTER: Duration = Duration::from_secs(9);
const PING_ANSWER_LIMIT: Duration = Duration::from_secs(5);
/// What an API server allows by default. A lower limit that it announces is followed.
const MAX_STREAMS: usize = 100;
/// Far above a stream's window, so that one slow reader cannot stall the others.
const CONNECTION_WINDOW: u32 = 1 << 28;
/// HTTP/1.1 has no pings, so an idle connection is trusted only briefly.
const HTTP1_IDLE_LIMIT: Duration = Duration::from_secs(10);

type Body = Full<Bytes>;
type IdleList = Mutex<Vec<(http1::SendRequest<Body>, Instant)>>;

pub(crate) struct Pool {
    dialer: Dialer,
    multiplexed: Mutex<Vec<Multiplexed>>,
    idle: Arc<IdleList>,
    /// Held while dialling.
    dialling: tokio::sync::Mutex<Option<Setback>>,
    last_was_http1: AtomicBool,
}

/// The last dial's failure, which is also the answer for all who asked before `until`.
struct Setback {
    error: LinkError,
    in_a_row: u32,
    until: Instant,
}

struct Multiplexed {
    sender: http2::SendRequest<Body>,
    /// Each open stream holds a clone.
    streams: Arc<()>,
    limit: Arc<AtomicUsize>,
}

/// The right to send one request. Hold it until the response has been read.
pub(crate) enum Slot {
    Stream { sender: http2::SendRequest<Body>, _counted: Arc<()> },
    Connection { sender: http1::SendRequest<Body>, idle: Weak<IdleList> },
}

impl Pool {
    pub(crate) fn new(dialer: Dialer) -> Self {
        Self {
            dialer,
            multiplexed: Mutex::default(),
            idle: Arc::default(),
            dialling: tokio::sync::Mutex::default(),
            last_was_http1: AtomicBool::new(false),
        }
    }

    pub(crate) fn path(&self) -> Path {
        self.dialer.path.clone()
    }

    pub(crate) fn lost(&self, error: &(dyn std::error::Error + 'static)) -> LinkError {
        LinkError::ConnectionLost { path: self.path(), cause: root_cause(error) }
    }

    pub(crate) async fn slot(&self) -> Result<Slot, LinkError> {
        if let Some(slot) = self.reuse() {
            return Ok(slot);
        }
        if self.last_was_http1.load(Relaxed) {
            return self.connect().await;
        }
        let waiting_since = Instant::now();
        let mut last_failure = self.dialling.lock().await;
        if let Some(slot) = self.reuse() {
            return Ok(slot);
        }
        if let Some(setback) = last_failure.as_ref().filter(|setback| setback.until > waiting_since)
        {
            return Err(setback.error.clone());
        }
        let slot = self.connect().await;
        let in_a_row =
            last_failure.as_ref().map_or(1, |setback| setback.in_a_row.saturating_add(1));
        *last_failure = slot.as_ref().err().map(|error| Setback {
            error: error.clone(),
            in_a_row,
            until: Instant::now() + retry::between_dials(in_a_row, fastrand::f64()),
        });
        slot
    }

    fn reuse(&self) -> Option<Slot> {
        let mut multiplexed = lock(&self.multiplexed);
        multiplexed.retain(|connection| !connection.sender.is_closed());
        if let Some(first) = multiplexed.iter().position(Multiplexed::has_room) {
            let slot = multiplexed.get(first).map(Multiplexed::slot);
            // Overflow connections go once the first has room to spare again.
            if multiplexed.first().is_some_and(|first| first.open() < first.limit.load(Relaxed) / 2)
            {
                multiplexed.retain(|connection| connection.open() > 0);
            }
            return slot;
        }
        let mut idle = lock(&self.idle);
        idle.retain(|(sender, since)| !sender.is_closed() && since.elapsed() < HTTP1_IDLE_LIMIT);
        idle.pop().map(|(sender, _)| Slot::Connection { sender, idle: Arc::downgrade(&self.idle) })
    }

    async fn connect(&self) -> Result<Slot, LinkError> {
        let Dialed { stream, http2 } = self.dialer.dial().await?;
        self.last_was_http1.store(!http2, Relaxed);
        let stream = TokioIo::new(stream);
        if !http2 {
            let (sender, connection) = http1::handshake(stream).await.map_err(|e| self.lost(&e))?;
            tokio::spawn(connection);
            return Ok(Slot::Connection { sender, idle: Arc::downgrade(&self.idle) });
        }
        let (sender, mut connection) = http2::Builder::new(TokioExecutor::new())
            .timer(TokioTimer::new())
            .keep_alive_interval(PING_AFTER)
            .keep_alive_timeout(PING_ANSWER_LIMIT)
            .keep_alive_while_idle(true)
            .initial_connection_window_size(CONNECTION_WINDOW)
            .handshake(stream)
            .await
            .map_err(|error| self.lost(&error))?;
        let limit = Arc::new(AtomicUsize::new(MAX_STREAMS));
        let multiplexed = Multiplexed { sender, streams: Arc::new(()), limit: limit.clone() };
        tokio::spawn(poll_fn(move |context| {
            limit.store(connection.current_max_send_streams().min(MAX_STREAMS), Relaxed);
            Pin::new(&mut connection).poll(context)
        }));
        let slot = multiplexed.slot();
        lock(&self.multiplexed).push(multiplexed);
        Ok(slot)
    }
}

impl Multiplexed {
    fn open(&self) -> usize {
        Arc::strong_count(&self.streams) - 1
    }

    /// A tenth stays free for streams that we have closed and the server still counts.
    fn has_room(&self) -> bool {
        self.open() < (self.limit.load(Relaxed) * 9 / 10).max(1)
    }

    fn slot(&self) -> Slot {
        Slot::Stream { sender: self.sender.clone(), _counted: self.streams.clone() }
    }
}

/// A request that got no response.
pub(crate) struct Broken {
    pub(crate) error: hyper::Error,
    /// False if the connection closed before it took the request.
    pub(crate) maybe_sent: bool,
}

impl Slot {
    /// Sends a request that has an absolute URI.
    pub(crate) async fn send(
        &mut self,
        mut request: Request<Body>,
    ) -> Result<Response<Incoming>, Broken> {
        let sent = match self {
            Self::Stream { sender, .. } => sender.try_send_request(request).await,
            Self::Connection { sender, .. } => {
                sender.ready().await.map_err(|error| Broken { error, maybe_sent: false })?;
                let uri = std::mem::take(request.uri_mut()).into_parts();
                let host = uri.authority.and_then(|authority| authority.as_str().parse().ok());
                request.headers_mut().extend(host.map(|host| (HOST, host)));
                *request.uri_mut() = uri.path_and_query.map(Into::into).unwrap_or_default();
                sender.try_send_request(request).await
            }
        };
        sent.map_err(|error| {
            let (was_taken, error) = (error.message().is_none(), error.into_error());
            // A server's GOAWAY fails only the streams that it will never act on. The API server
            // sends one after a 401, and when it shuts down.
            let cause = std::error::Error::source(&error)
                .and_then(|cause| cause.downcast_ref::<h2::Error>());
            let is_declined = cause.is_some_and(|cause| cause.is_go_away() && cause.is_remote());
            Broken { maybe_sent: was_taken && !is_declined, error }
        })
    }

    pub(crate) fn has_pings(&self) -> bool {
        matches!(self, Self::Stream { .. })
    }

    /// Offers the connection for reuse, after its response has been read to the end.
    pub(crate) fn finish(self) {
        if let Self::Connection { sender, idle } = self
            && let Some(idle) = idle.upgrade()
        {
            lock(&idle).push((sender, Instant::now()));
        }
    }
}
