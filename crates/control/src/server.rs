//! A small HTTP/1.1 server: one request on each connection, and no request bodies.

use std::{convert::Infallible, time::Duration};

use futures::{StreamExt, stream::FuturesUnordered};
use http::{Request, Response};
use hyper::{server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use tokio::{
    net::TcpListener,
    time::{sleep, timeout},
};

const MAX_CONNECTIONS: usize = 256;
/// Browsers send the cookies of every port of a host.
const MAX_REQUEST_BYTES: usize = 64 * 1024;

/// `limit` is for a whole connection.
pub async fn serve_http(
    listener: TcpListener,
    limit: Duration,
    answer: impl AsyncFn(Request<()>) -> Response<String>,
) -> Infallible {
    let converse = async |stream| {
        let service = service_fn(|request: Request<_>| async {
            Ok::<_, Infallible>(answer(request.map(drop)).await)
        });
        let mut server = http1::Builder::new();
        server.keep_alive(false).max_buf_size(MAX_REQUEST_BYTES);
        let _ = timeout(limit, server.serve_connection(TokioIo::new(stream), service)).await;
    };
    let mut open = FuturesUnordered::new();
    loop {
        tokio::select! {
            Some(()) = open.next() => {}
            accepted = listener.accept(), if open.len() < MAX_CONNECTIONS => match accepted {
                Ok((stream, _)) => open.push(converse(stream)),
                // Out of file descriptors, which passes.
                Err(_) => sleep(Duration::from_millis(100)).await,
            },
        }
    }
}
