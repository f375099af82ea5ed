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

use http::{Request, Response, header::HOST};
use hyper::{
    body::Incoming,
    client::conn::{http1, http2},
};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use tokio::time::{Instant, sleep_until};

use crate::{
    LinkError, Passed,
    activity::{Activity, PING_AFTER},
    dial::{Dialed, Dialer},
    error::{Path, root_cause},
    lock, retry,
    streamed_body::StreamedBody,
    upload::UploadQueue,
};

/// Turns off hyper's ping timeout, which accepts only the pong itself. `Activity` accepts any byte.
const NEVER: Duration = Duration::from_secs(365 * 24 * 3600);
/// An API server allows this many streams by default. A lower limit that it announces is followed.
const MAX_STREAMS: usize = 100;
/// A server can send many warnings, and far more than the limit ends the whole connection.
const MAX_HEADER_BYTES: u32 = 256 * 1024;
/// A dial that takes longer has crossed a link that may be slow.
const NEAR_DIAL: Duration = Duration::from_millis(25);
/// These are so large that they limit nothing, and one slow reader cannot stall the others.
const NEAR_WINDOWS: Windows = Windows { connection: 1 << 28, stream: 2 << 20 };
/// All that the server may send waits in buffers ahead of the answer to a heartbeat. This much takes
/// 8 s at 256 kbit/s.
const DISTANT_WINDOWS: Windows = Windows { connection: 256 << 10, stream: 192 << 10 };
/// A stream whose reader has stopped holds this much. The connection's window covers all streams.
const STREAMING_WINDOWS: Windows = Windows { connection: 1 << 28, stream: 256 << 10 };
/// A connection that ends sooner does not count as cut off, because an API server closes one after
/// each 401.
const ESTABLISHED_AFTER: Duration = Duration::from_secs(3);
/// HTTP/1.1 has no pings, so an idle connection is trusted only briefly.
const HTTP1_IDLE_LIMIT: Duration = Duration::from_secs(10);

type IdleList = Mutex<Vec<IdleHttp1>>;

pub(crate) struct Pool {
    pub(crate) uploads: UploadQueue,
    dialer: Dialer,
    http2_connections: Mutex<Vec<Http2Connection>>,
    idle: Arc<IdleList>,
    /// The lock is held while dialling, so that all waiting requests share one dial.
    last_failure: tokio::sync::Mutex<Option<DialFailure>>,
    dial_steps: AtomicUsize,
    last_was_http1: AtomicBool,
    last_was_near: AtomicBool,
    redial: Redial,
    /// Without them, the windows depend on how near the server is.
    fixed_windows: Option<Windows>,
    /// When to dial again. It is set when a connection is cut off, and cleared by the next dial.
    redial_at: Mutex<Option<Instant>>,
}

/// When to dial after a connection was cut.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Redial {
    AtOnce,
    Spread,
}

/// How many bytes the server may send before we have read them.
#[derive(Clone, Copy)]
struct Windows {
    connection: u32,
    stream: u32,
}

/// The last dial's failure. Requests that began to wait before `until` get this error without a
/// dial.
struct DialFailure {
    error: LinkError,
    in_a_row: u32,
    until: Instant,
}

struct Http2Connection {
    sender: http2::SendRequest<StreamedBody>,
    activity: Arc<Activity>,
    opened: Instant,
    /// Each open stream holds a clone.
    streams: Arc<()>,
    limit: Arc<AtomicUsize>,
}

struct IdleHttp1 {
    sender: http1::SendRequest<StreamedBody>,
    activity: Arc<Activity>,
    since: Instant,
}

/// The right to send one request. Hold it until the response has been read.
pub(crate) struct Slot {
    pub(crate) activity: Arc<Activity>,
    sender: Sender,
}

enum Sender {
    Stream { sender: http2::SendRequest<StreamedBody>, _counted: Arc<()> },
    Connection { sender: http1::SendRequest<StreamedBody>, idle: Weak<IdleList> },
}

impl Pool {
    pub(crate) fn new(dialer: Dialer, redial: Redial) -> Self {
        Self {
            uploads: UploadQueue::new(),
            dialer,
            http2_connections: Mutex::default(),
            idle: Arc::default(),
            last_failure: tokio::sync::Mutex::default(),
            dial_steps: AtomicUsize::new(0),
            last_was_http1: AtomicBool::new(false),
            last_was_near: AtomicBool::new(false),
            redial,
            fixed_windows: None,
            redial_at: Mutex::default(),
        }
    }

    /// For responses that may stay unread for any length of time.
    pub(crate) fn for_streaming(dialer: Dialer) -> Self {
        Self { fixed_windows: Some(STREAMING_WINDOWS), ..Self::new(dialer, Redial::AtOnce) }
    }

    /// Whether the link may be slow. It may until a dial has shown otherwise.
    pub(crate) fn is_distant(&self) -> bool {
        !self.last_was_near.load(Relaxed)
    }

    /// Rises each time that a dial hears from the other side.
    pub(crate) fn dial_steps(&self) -> usize {
        self.dial_steps.load(Relaxed)
    }

    pub(crate) fn note_cut(&self) {
        if self.redial == Redial::Spread {
            let wait = retry::before_redial(fastrand::f64());
            lock(&self.redial_at).get_or_insert(Instant::now() + wait);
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
            self.wait_after_cut().await;
            return self.connect().await;
        }
        let waiting_since = Instant::now();
        let mut last_failure = self.last_failure.lock().await;
        if let Some(slot) = self.reuse() {
            return Ok(slot);
        }
        if let Some(failure) = last_failure.as_ref()
            && failure.until > waiting_since
        {
            return Err(failure.error.clone());
        }
        let was_cut = self.wait_after_cut().await;
        let slot = self.connect().await;
        let in_a_row = match last_failure.as_ref() {
            Some(failure) => failure.in_a_row.saturating_add(1),
            None if was_cut => retry::FAILURES_AFTER_CUT,
            None => 1,
        };
        *last_failure = slot.as_ref().err().map(|error| DialFailure {
            error: error.clone(),
            in_a_row,
            until: Instant::now() + retry::between_dials(in_a_row, fastrand::f64()),
        });
        slot
    }

    /// Returns whether a connection had been cut off.
    async fn wait_after_cut(&self) -> bool {
        let Some(time) = *lock(&self.redial_at) else { return false };
        sleep_until(time).await;
        *lock(&self.redial_at) = None;
        true
    }

    fn reuse(&self) -> Option<Slot> {
        let mut http2_connections = lock(&self.http2_connections);
        if !http2_connections.is_empty() && http2_connections.iter().all(Http2Connection::was_cut) {
            self.note_cut();
        }
        http2_connections.retain(|connection| !connection.sender.is_closed());
        if let Some(connection) = http2_connections.iter().find(|connection| connection.has_room())
        {
            let slot = connection.slot();
            // Extra connections are closed once the first has room to spare again.
            if http2_connections.first().is_some_and(Http2Connection::is_under_half_full) {
                http2_connections.retain(|connection| connection.open_streams() > 0);
            }
            return Some(slot);
        }
        let mut idle = lock(&self.idle);
        idle.retain(|idle| !idle.sender.is_closed() && idle.since.elapsed() < HTTP1_IDLE_LIMIT);
        idle.pop().map(|IdleHttp1 { sender, activity, .. }| self.http1_slot(sender, activity))
    }

    fn http1_slot(
        &self,
        sender: http1::SendRequest<StreamedBody>,
        activity: Arc<Activity>,
    ) -> Slot {
        Slot { activity, sender: Sender::Connection { sender, idle: Arc::downgrade(&self.idle) } }
    }

    async fn connect(&self) -> Result<Slot, LinkError> {
        let count_step = |step: Passed| {
            if !matches!(step, Passed::Lookup(_)) {
                self.dial_steps.fetch_add(1, Relaxed);
            }
        };
        let started = Instant::now();
        let Dialed { stream, http2, activity } = self.dialer.dial(&count_step).await?;
        let is_near = started.elapsed() < NEAR_DIAL;
        self.last_was_near.store(is_near, Relaxed);
        self.last_was_http1.store(!http2, Relaxed);
        let stream = TokioIo::new(stream);
        if !http2 {
            let (sender, connection) = http1::handshake(stream).await.map_err(|e| self.lost(&e))?;
            tokio::spawn(connection);
            return Ok(self.http1_slot(sender, activity));
        }
        let windows =
            self.fixed_windows.unwrap_or(if is_near { NEAR_WINDOWS } else { DISTANT_WINDOWS });
        let (sender, mut connection) = http2::Builder::new(TokioExecutor::new())
            .timer(TokioTimer::new())
            .keep_alive_interval(PING_AFTER)
            .keep_alive_timeout(NEVER)
            .keep_alive_while_idle(true)
            .initial_connection_window_size(windows.connection)
            .initial_stream_window_size(windows.stream)
            .max_header_list_size(MAX_HEADER_BYTES)
            .handshake(stream)
            .await
            .map_err(|error| self.lost(&error))?;
        let limit = Arc::new(AtomicUsize::new(MAX_STREAMS));
        let pooled = Http2Connection {
            sender,
            activity: activity.clone(),
            opened: Instant::now(),
            streams: Arc::new(()),
            limit: limit.clone(),
        };
        tokio::spawn(poll_fn(move |context| {
            limit.store(connection.current_max_send_streams().min(MAX_STREAMS), Relaxed);
            Pin::new(&mut connection).poll(context)
        }));
        // This task outlasts the one above, which can end while streams or unsent bytes remain.
        tokio::spawn(async move { activity.close_when_silent().await });
        let slot = pooled.slot();
        lock(&self.http2_connections).push(pooled);
        Ok(slot)
    }
}

impl Http2Connection {
    fn open_streams(&self) -> usize {
        Arc::strong_count(&self.streams) - 1
    }

    /// A tenth stays free for streams that we have closed and the server still counts.
    fn has_room(&self) -> bool {
        self.open_streams() < (self.limit.load(Relaxed) * 9 / 10).max(1)
    }

    fn is_under_half_full(&self) -> bool {
        self.open_streams() < self.limit.load(Relaxed) / 2
    }

    fn slot(&self) -> Slot {
        let sender = Sender::Stream { sender: self.sender.clone(), _counted: self.streams.clone() };
        Slot { activity: self.activity.clone(), sender }
    }

    /// A connection that went silent does not count, because the clients of a fleet notice silence
    /// at different times anyway.
    fn was_cut(&self) -> bool {
        self.sender.is_closed()
            && !self.activity.is_dead()
            && self.opened.elapsed() > ESTABLISHED_AFTER
    }
}

/// A request that got no response.
pub(crate) struct SendError {
    pub(crate) error: hyper::Error,
    /// False if the connection closed before it took the request.
    pub(crate) maybe_sent: bool,
    /// The request's body, if the connection has not begun to read it.
    pub(crate) unread_body: Option<StreamedBody>,
}

impl Slot {
    /// Sends a request that has an absolute URI.
    pub(crate) async fn send(
        &mut self,
        mut request: Request<StreamedBody>,
    ) -> Result<Response<Incoming>, SendError> {
        let sent = match &mut self.sender {
            Sender::Stream { sender, .. } => sender.try_send_request(request).await,
            Sender::Connection { sender, .. } => {
                if let Err(error) = sender.ready().await {
                    let unread_body = Some(request.into_body());
                    return Err(SendError { error, maybe_sent: false, unread_body });
                }
                move_host_to_header(&mut request);
                sender.try_send_request(request).await
            }
        };
        sent.map_err(|mut error| {
            let unread_body = error.take_message().map(Request::into_body);
            let error = error.into_error();
            // A server's GOAWAY fails only the streams that it will never act on. The API server
            // sends one after a 401, and when it shuts down.
            let cause = std::error::Error::source(&error)
                .and_then(|cause| cause.downcast_ref::<h2::Error>());
            let is_declined = cause.is_some_and(|cause| cause.is_go_away() && cause.is_remote());
            SendError { maybe_sent: unread_body.is_none() && !is_declined, error, unread_body }
        })
    }

    pub(crate) fn has_pings(&self) -> bool {
        matches!(self.sender, Sender::Stream { .. })
    }

    /// Offers the connection for reuse, after its response has been read to the end.
    pub(crate) fn finish(self) {
        if let Sender::Connection { sender, idle } = self.sender
            && let Some(idle) = idle.upgrade()
        {
            lock(&idle).push(IdleHttp1 { sender, activity: self.activity, since: Instant::now() });
        }
    }
}

/// HTTP/1.1 names the host in a header, and only the path in its first line.
pub(crate) fn move_host_to_header<B>(request: &mut Request<B>) {
    let uri = std::mem::take(request.uri_mut()).into_parts();
    let host = uri.authority.and_then(|authority| authority.as_str().parse().ok());
    if let Some(host) = host {
        request.headers_mut().insert(HOST, host);
    }
    *request.uri_mut() = uri.path_and_query.map(Into::into).unwrap_or_default();
}
