//! One tunnel, from the hub's side.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
};

use http::{HeaderValue, Request, Response};
use hyper::{body::Incoming, client::conn::http2, upgrade::Upgraded};
use hyper_util::rt::TokioIo;
use tokio_util::sync::{CancellationToken, DropGuard};
use towline_connect::{Activity, StreamedBody};
use towline_control::lock;

use crate::{
    body_channel::channel,
    refusal::Refusal,
    tasks::Tasks,
    tunnel::{self, keepalive},
};

const MAX_STREAMS_OF_USER: u32 = 500;
/// HTTP/2 wants a scheme and a host. The agent ignores both.
pub(super) const BASE_URL: &str = "https://cluster";

/// The tunnel closes when the last reference to this is dropped, and each stream holds one.
pub(super) struct Connection {
    cluster: String,
    sender: http2::SendRequest<StreamedBody>,
    streams: Mutex<StreamCounts>,
    closed: CancellationToken,
    _closer: DropGuard,
}

/// The right to one stream.
pub(super) struct Stream {
    connection: Arc<Connection>,
    user: String,
}

/// Watches over a tunnel without keeping it open.
pub(super) struct Liveness {
    sender: http2::SendRequest<StreamedBody>,
    activity: Arc<Activity>,
}

impl Connection {
    /// Cancelling `closed` ends the tunnel and all of its streams at once.
    pub(super) async fn new(
        cluster: &str,
        socket: Upgraded,
        closed: &CancellationToken,
    ) -> hyper::Result<(Self, Liveness)> {
        let activity = Activity::new();
        let tasks = Tasks(closed.clone());
        let (sender, connection) = http2::Builder::new(tasks.clone())
            .initial_stream_window_size(tunnel::STREAM_WINDOW)
            .initial_connection_window_size(tunnel::CONNECTION_WINDOW)
            .initial_max_send_streams(tunnel::MAX_STREAMS as usize + 1)
            .max_concurrent_reset_streams(tunnel::MAX_STREAMS as usize)
            .max_header_list_size(tunnel::MAX_FIELD_BYTES)
            .max_send_buf_size(tunnel::SEND_BUFFER_BYTES)
            .handshake(TokioIo::new(activity.monitor(TokioIo::new(socket))))
            .await?;
        tasks.spawn(connection);
        let liveness = Liveness { sender: sender.clone(), activity };
        let connection = Self {
            cluster: cluster.to_owned(),
            sender,
            streams: Mutex::default(),
            closed: closed.clone(),
            _closer: closed.clone().drop_guard(),
        };
        Ok((connection, liveness))
    }

    pub(super) fn reserve_stream(self: &Arc<Self>, user: &str) -> Result<Stream, Refusal> {
        lock(&self.streams).add(&self.cluster, user)?;
        Ok(Stream { connection: self.clone(), user: user.to_owned() })
    }
}

impl Stream {
    pub(super) async fn send(
        &self,
        request: Request<StreamedBody>,
    ) -> Result<Response<Incoming>, Refusal> {
        let answer = self.connection.sender.clone().send_request(request).await;
        let cause =
            "its tunnel closed before it answered, so the request may or may not have arrived";
        answer.map_err(|_| Refusal::bad_gateway(&self.connection.cluster, cause))
    }

    pub(super) async fn until_tunnel_closes(&self) {
        self.connection.closed.cancelled().await;
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        lock(&self.connection.streams).remove(&self.user);
    }
}

impl Liveness {
    /// Returns when the tunnel has broken or gone silent.
    pub(super) async fn watch(mut self, on_replaced: impl Fn()) {
        let (writer, body) = channel();
        let request =
            Request::post(BASE_URL).header(keepalive::FIELD, HeaderValue::from_static("1"));
        let Ok(request) = request.body(body) else { return };
        let answer = self.sender.send_request(request);
        let listen = async {
            if let Ok(body) = answer.await.map(Response::into_body) {
                keepalive::receive(body, on_replaced).await;
            }
        };
        tokio::select! {
            () = listen => {}
            () = keepalive::send_forever(&writer) => {}
            () = self.activity.close_when_silent() => {}
        }
    }
}

#[derive(Default)]
struct StreamCounts {
    total: u32,
    by_user: HashMap<String, u32>,
}

impl StreamCounts {
    fn add(&mut self, cluster: &str, user: &str) -> Result<(), Refusal> {
        if self.by_user.get(user).is_some_and(|count| *count >= MAX_STREAMS_OF_USER) {
            return Err(Refusal::TooMany(format!(
                "you have {MAX_STREAMS_OF_USER} requests open to cluster {cluster}, which is the limit"
            )));
        }
        if self.total >= tunnel::MAX_STREAMS {
            let limit = tunnel::MAX_STREAMS;
            return Err(Refusal::TooMany(format!(
                "cluster {cluster} has {limit} requests open, which is the limit"
            )));
        }
        self.total += 1;
        *self.by_user.entry(user.to_owned()).or_default() += 1;
        Ok(())
    }

    fn remove(&mut self, user: &str) {
        self.total = self.total.saturating_sub(1);
        match self.by_user.get_mut(user) {
            Some(count) if *count > 1 => *count -= 1,
            _ => drop(self.by_user.remove(user)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_user_can_take_only_half_of_a_tunnel() {
        let mut counts = StreamCounts::default();
        let mut granted = |user| (0..600).filter(|_| counts.add("edge", user).is_ok()).count();
        assert_eq!(["ada", "bob", "eve"].map(&mut granted), [500, 500, 0]);
        counts.remove("ada");
        assert!(counts.add("edge", "bob").is_err());
        assert!(counts.add("edge", "eve").is_ok());
    }
}
