//! One tunnel, from the agent's side.

use std::{convert::Infallible, sync::Arc, time::Duration};

use http::{Request, Response, header};
use http_body_util::{BodyExt, Limited};
use hyper::{body::Incoming, server::conn::http2, service::service_fn, upgrade::Upgraded};
use hyper_util::rt::TokioIo;
use tokio::{sync::mpsc, time::timeout};
use tokio_util::sync::{CancellationToken, DropGuard};
use towline_api::access::TUNNEL_GROUP;
use towline_connect::{
    Activity, LinkError, RequestError, StreamedBody, StreamingLink, Upgrade, failure_status,
};

use super::forward::Forwarder;
use crate::{
    body_channel::{BodyWriter, channel},
    path::tunnel_path,
    tasks::Tasks,
    tunnel::{self, keepalive},
};

const MAX_STATUS_BYTES: usize = 16 * 1024;
const STATUS_WITHIN: Duration = Duration::from_secs(30);

/// Dropping it ends the tunnel and all of its streams.
pub(super) struct Connection {
    closed: CancellationToken,
    replaced: CancellationToken,
    _closer: DropGuard,
}

#[derive(Debug, thiserror::Error)]
pub(super) enum OpenError {
    #[error(transparent)]
    Link(#[from] LinkError),
    #[error("the hub does not offer access")]
    NotOffered,
    #[error("the hub's access API does not answer ({0})")]
    Unavailable(RequestError),
    #[error(transparent)]
    Refused(RequestError),
    #[error("the hub agreed to it, and then closed it or said nothing")]
    Closed,
}

impl OpenError {
    /// Whether the answer will stay the same until someone changes the hub.
    pub(super) fn is_refusal(&self) -> bool {
        match self {
            Self::NotOffered => true,
            Self::Refused(error) => error.code() == Some(403),
            _ => false,
        }
    }

    async fn read(response: Response<StreamedBody>) -> Self {
        let code = response.status();
        let body = Limited::new(response.into_body(), MAX_STATUS_BYTES).collect();
        let body = timeout(STATUS_WITHIN, body).await.ok().and_then(Result::ok);
        let status = failure_status(code, &body.unwrap_or_default().to_bytes());
        // A hub grants the right to a tunnel only while it offers access.
        let lacks_right = status.details.as_ref().is_some_and(|it| it.group == TUNNEL_GROUP);
        let error = RequestError::Status(status.into());
        match code.as_u16() {
            404 => Self::NotOffered,
            403 if lacks_right && !error.is_anonymous() => Self::NotOffered,
            503 => Self::Unavailable(error),
            _ => Self::Refused(error),
        }
    }
}

impl Connection {
    /// Returns once the hub has spoken through the tunnel.
    pub(super) async fn open(
        hub: &StreamingLink,
        cluster: &str,
        forwarder: Forwarder,
    ) -> Result<Self, OpenError> {
        let request = Request::post(tunnel_path(cluster)).header(header::UPGRADE, tunnel::PROTOCOL);
        let request = request.body(()).map_err(|error| LinkError::Request(error.to_string()))?;
        let (socket, activity) = match hub.upgrade(request).await? {
            Upgrade::Switched { socket, activity, .. } => (socket, activity),
            Upgrade::Refused(response) => return Err(OpenError::read(response).await),
        };
        let tasks = Tasks::default();
        let connection = Self {
            closed: tasks.0.clone(),
            replaced: CancellationToken::new(),
            _closer: tasks.0.clone().drop_guard(),
        };
        let (keepalives, mut opened) = mpsc::channel(1);
        tasks.spawn(serve(socket, activity, forwarder, keepalives, tasks.clone()));
        let (incoming, outgoing) = opened.recv().await.ok_or(OpenError::Closed)?;
        tasks.spawn(keep_alive(incoming, outgoing, connection.replaced.clone()));
        Ok(connection)
    }

    pub(super) fn is_open(&self) -> bool {
        !self.closed.is_cancelled()
    }

    pub(super) async fn until_closed(&self) {
        self.closed.cancelled().await;
    }

    pub(super) fn mark_replaced(&self) {
        self.replaced.cancel();
    }
}

/// `keepalives` gets the two directions of the stream that the hub opens first.
async fn serve(
    socket: TokioIo<Upgraded>,
    activity: Arc<Activity>,
    forwarder: Forwarder,
    keepalives: mpsc::Sender<(Incoming, BodyWriter)>,
    tasks: Tasks,
) {
    let _close_all = tasks.0.clone().drop_guard();
    let service = service_fn(|request: Request<Incoming>| {
        let forwarder = forwarder.clone();
        let keepalives = keepalives.clone();
        let tasks = tasks.clone();
        async move {
            if !request.headers().contains_key(keepalive::FIELD) {
                return Ok::<_, Infallible>(forwarder.answer(request, &tasks).await);
            }
            let (writer, body) = channel();
            let _ = keepalives.try_send((request.into_body(), writer));
            Ok(Response::new(body))
        }
    });
    let connection = http2::Builder::new(tasks.clone())
        .auto_date_header(false)
        .initial_stream_window_size(tunnel::STREAM_WINDOW)
        .initial_connection_window_size(tunnel::CONNECTION_WINDOW)
        .max_concurrent_streams(tunnel::MAX_STREAMS + 1)
        // One user who leaves can cancel hundreds of requests before we have read them.
        .max_pending_accept_reset_streams(tunnel::MAX_STREAMS as usize)
        .max_header_list_size(tunnel::MAX_FIELD_BYTES)
        .max_send_buf_size(tunnel::SEND_BUFFER_BYTES)
        .serve_connection(socket.into_inner(), service);
    tokio::select! {
        _ = connection => tracing::debug!("a tunnel has closed"),
        () = activity.close_when_silent() => tracing::debug!("a tunnel has gone silent"),
    }
}

async fn keep_alive(incoming: Incoming, outgoing: BodyWriter, replaced: CancellationToken) {
    let announce = async {
        replaced.cancelled().await;
        keepalive::send_replaced(&outgoing).await;
    };
    tokio::join!(keepalive::receive(incoming, || {}), keepalive::send_forever(&outgoing), announce);
}
