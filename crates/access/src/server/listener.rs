//! Accepts connections, and serves those whose certificate is trusted.

use std::{convert::Infallible, sync::Arc, time::Duration};

use http::Request;
use hyper::{
    body::Incoming,
    server::conn::{http1, http2},
    service::service_fn,
};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::{
    net::{TcpListener, TcpStream},
    sync::{OwnedSemaphorePermit, Semaphore},
    time::{sleep, timeout},
};
use tokio_rustls::server::TlsStream;
use towline_connect::streamed;

use super::{
    router,
    state::State,
    trust::{Origin, Trust},
};
use crate::{headers, refusal::Refusal, tasks::Tasks, tunnel};

/// Anyone on the pod network can connect, and must not use up the hub's file descriptors.
const MAX_HANDSHAKES: usize = 1024;
const HANDSHAKE_WITHIN: Duration = Duration::from_secs(10);
/// The API server opens another connection when one is full. It gives each stream 4 MiB of a window
/// of 1 GiB, so with 256 streams, readers that have stopped could hold up all others.
const STREAMS_PER_CONNECTION: u32 = 200;
const PING_EVERY: Duration = Duration::from_secs(30);
/// It is above our own limit, so that the answer is a `Status` which names that.
const MAX_HEAD_BYTES: usize = 4 * headers::MAX_BYTES;
/// Each group of a user is one header.
const MAX_HEADERS: usize = 2048;

pub(super) async fn accept_forever(listener: TcpListener, state: &Arc<State>) -> Infallible {
    let handshakes = Arc::new(Semaphore::new(MAX_HANDSHAKES));
    loop {
        let permit = handshakes.clone().acquire_owned().await;
        match (permit, listener.accept().await) {
            (Ok(permit), Ok((socket, _))) => {
                state.tasks.spawn(serve(state.clone(), socket, permit))
            }
            // The process is out of file descriptors, which passes.
            _ => sleep(Duration::from_millis(100)).await,
        }
    }
}

async fn serve(state: Arc<State>, socket: TcpStream, permit: OwnedSemaphorePermit) -> Option<()> {
    let mut trusts = state.trust.subscribe();
    let handshake = async {
        let trust = trusts.wait_for(Option::is_some).await.ok()?.clone()?;
        socket.set_nodelay(true).ok()?;
        let accepted = trust.acceptor.accept(socket).await;
        let stream =
            accepted.inspect_err(|error| tracing::debug!("refusing a connection: {error}")).ok()?;
        Some((trust, stream))
    };
    let (trust, stream) = timeout(HANDSHAKE_WITHIN, handshake).await.ok()??;
    drop(permit);
    let chain = stream.get_ref().1.peer_certificates()?.to_vec();
    let Some(origin) = trust.origin(&chain) else {
        tracing::warn!("refusing a certificate that is neither the API server's nor a replica's");
        return None;
    };
    let is_distrusted = |trust: &Option<Arc<Trust>>| {
        trust.as_ref().is_none_or(|trust| trust.origin(&chain) != Some(origin))
    };
    tokio::select! {
        () = converse(&state, stream, origin) => {}
        _ = trusts.wait_for(is_distrusted) => {}
    }
    Some(())
}

/// It returns when a connection is upgraded, since that then has a task of its own.
async fn converse(state: &Arc<State>, stream: TlsStream<TcpStream>, origin: Origin) {
    let is_http2 = stream.get_ref().1.alpn_protocol() == Some(b"h2");
    let service = service_fn(|request: Request<Incoming>| {
        let state = state.clone();
        Box::pin(async move {
            let trust = state.trust.borrow().clone();
            Ok::<_, Infallible>(match trust {
                Some(trust) => router::answer(&state, &trust, origin, request.map(streamed)).await,
                None => Refusal::Starting.to_response(),
            })
        })
    });
    let stream = TokioIo::new(stream);
    if !is_http2 {
        let mut builder = http1::Builder::new();
        builder.timer(TokioTimer::new()).max_buf_size(MAX_HEAD_BYTES).max_headers(MAX_HEADERS);
        let _ = builder.serve_connection(stream, service).with_upgrades().await;
        return;
    }
    let tasks = Tasks(state.tasks.0.child_token());
    let _end_streams = tasks.0.clone().drop_guard();
    let connection = http2::Builder::new(tasks)
        .timer(TokioTimer::new())
        .keep_alive_interval(PING_EVERY)
        .keep_alive_timeout(PING_EVERY)
        .initial_stream_window_size(tunnel::STREAM_WINDOW)
        .initial_connection_window_size(tunnel::CONNECTION_WINDOW)
        .max_concurrent_streams(STREAMS_PER_CONNECTION)
        // All users share this connection, so many cancelled requests must not end it.
        .max_pending_accept_reset_streams(tunnel::MAX_STREAMS as usize)
        .max_local_error_reset_streams(None)
        .max_header_list_size(MAX_HEAD_BYTES as u32)
        .max_send_buf_size(tunnel::SEND_BUFFER_BYTES)
        .serve_connection(stream, service);
    let _ = connection.await;
}
