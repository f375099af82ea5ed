//! Answers an API server's requests for the logs of simulated pods, as a kubelet would.

use std::{
    convert::Infallible,
    net::{Ipv4Addr, SocketAddr},
    time::Duration,
};

use anyhow::Result;
use bytes::Bytes;
use futures::{StreamExt, stream};
use http::{Response, StatusCode, Uri};
use http_body_util::{Full, StreamBody};
use hyper::{body::Frame, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Pod;
use tokio::{net::TcpListener, task::JoinSet, time::sleep};
use tokio_rustls::TlsAcceptor;
use tokio_util::task::AbortOnDropHandle;
use towline_connect::{StreamedBody, streamed};
use towline_control::{Key, Objects};

use super::{
    log_lines::{self, Log, LogOptions},
    node,
};
use crate::{ControlPlane, Proxy};

const KUBELET_PORT: u16 = 10250;
const POLL: Duration = Duration::from_secs(1);

/// It serves for as long as this is held.
pub struct LogServer {
    address: SocketAddr,
    _task: AbortOnDropHandle<Infallible>,
}

impl LogServer {
    pub async fn start(plane: &ControlPlane) -> Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        let address = listener.local_addr()?;
        let acceptor = Proxy::acceptor(&plane.serving_certificate()?)?;
        let pods = Objects::of::<Pod>(&plane.access.link().client());
        Ok(Self {
            address,
            _task: AbortOnDropHandle::new(tokio::spawn(serve(listener, acceptor, pods))),
        })
    }

    /// The entry for [`ControlPlane::limit_pod_network`] that leads the API server here.
    pub fn destination(&self) -> (String, SocketAddr) {
        (format!("{}:{KUBELET_PORT}", node::HOST), self.address)
    }
}

async fn serve(listener: TcpListener, acceptor: TlsAcceptor, pods: Objects) -> Infallible {
    let mut connections = JoinSet::new();
    loop {
        while connections.try_join_next().is_some() {}
        let Ok((socket, _)) = listener.accept().await else {
            sleep(POLL).await;
            continue;
        };
        let handshake = acceptor.accept(socket);
        let pods = pods.clone();
        let service = service_fn(move |request| answer(pods.clone(), request.uri().clone()));
        connections.spawn(async move {
            let stream = TokioIo::new(handshake.await.ok()?);
            http1::Builder::new().serve_connection(stream, service).await.ok()
        });
    }
}

async fn answer(pods: Objects, uri: Uri) -> Result<Response<StreamedBody>, Infallible> {
    let segments: Vec<_> = uri.path().split('/').skip(1).collect();
    let ["containerLogs", namespace, pod, container] = segments[..] else {
        return Ok(refuse("the sandbox only simulates pods, so there is no container to enter"));
    };
    let options = LogOptions::parse(uri.query().unwrap_or_default(), Timestamp::now());
    let container = Container { pods, pod: Key::new(namespace, pod), name: container.to_owned() };
    let Some(Log { text, running_since }) = container.log(&options).await else {
        return Ok(refuse(&format!(
            "container {:?} in pod {pod:?} has no such log",
            container.name
        )));
    };
    let followed_run = running_since.filter(|_| options.follows);
    let until_it_ends = async move {
        while followed_run.is_some()
            && container.log(&options).await.and_then(|it| it.running_since) == followed_run
        {
            sleep(POLL).await;
        }
        String::new()
    };
    let chunks = stream::iter([text]).chain(stream::once(until_it_ends));
    let frames = chunks.map(|text| Ok::<_, Infallible>(Frame::data(Bytes::from(text))));
    Ok(Response::new(streamed(StreamBody::new(frames))))
}

struct Container {
    pods: Objects,
    pod: Key,
    name: String,
}

impl Container {
    async fn log(&self, options: &LogOptions) -> Option<Log> {
        log_lines::of(&self.pods.get(&self.pod).await.ok()??, &self.name, options)
    }
}

fn refuse(why: &str) -> Response<StreamedBody> {
    let mut response = Response::new(streamed(Full::new(Bytes::from(why.to_owned()))));
    *response.status_mut() = StatusCode::BAD_REQUEST;
    response
}
