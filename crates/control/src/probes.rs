//! Serves `/healthz`, `/readyz` and `/metrics` over plain HTTP.

use std::{convert::Infallible, time::Duration};

use futures::{StreamExt, stream::FuturesUnordered};
use http::{HeaderValue, Response, StatusCode, header::CONTENT_TYPE};
use hyper::{server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use tokio::{
    net::{TcpListener, TcpStream},
    time::{sleep, timeout},
};

use crate::vitals;

const MAX_CONNECTIONS: usize = 256;
const MAX_REQUEST_BYTES: usize = 16 * 1024;
const TIME_LIMIT: Duration = Duration::from_secs(5);
const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

pub async fn serve_probes(listener: TcpListener) -> Infallible {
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

async fn converse(stream: TcpStream) {
    let service = service_fn(async |request: http::Request<_>| {
        Ok::<_, Infallible>(answer(request.uri().path()))
    });
    let mut server = http1::Builder::new();
    server.keep_alive(false).max_buf_size(MAX_REQUEST_BYTES);
    let _ = timeout(TIME_LIMIT, server.serve_connection(TokioIo::new(stream), service)).await;
}

fn answer(path: &str) -> Response<String> {
    let plain = |status, text: &str| (status, "text/plain", format!("{text}\n"));
    let (status, content_type, body) = match path {
        "/healthz" => plain(StatusCode::OK, "ok"),
        "/readyz" if vitals::is_ready() => plain(StatusCode::OK, "ok"),
        "/readyz" => {
            plain(StatusCode::SERVICE_UNAVAILABLE, "starting; the log says what it awaits")
        }
        "/metrics" => (StatusCode::OK, OPEN_METRICS, vitals::encode()),
        _ => plain(StatusCode::NOT_FOUND, "try /healthz, /readyz or /metrics"),
    };
    let mut response = Response::new(body);
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    response
}
