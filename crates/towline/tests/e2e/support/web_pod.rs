//! A pod's web server, which a real API server reaches through `pods/proxy`. It shows what arrives
//! on a cluster, and gives streams that last as long as a test wants.

use std::{
    collections::BTreeMap,
    io,
    net::SocketAddr,
    sync::{Arc, Mutex},
};

use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    net::{TcpListener, TcpStream},
};
use tokio_util::task::AbortOnDropHandle;
use towline_control::lock;
use towline_sandbox::{ControlPlane, LogServer, Program, Proxy, Role};

use super::*;

/// It is reserved for documentation, and only the API server's proxy is ever asked for it.
const POD_ADDRESS: &str = "192.0.2.1";
/// After it comes `echo/TAG`, `hold/TAG`, `sink/TAG`, `flood/TAG` or `bytes/COUNT`.
pub(crate) const WEB: &str = "/api/v1/namespaces/default/pods/web/proxy";

#[derive(Clone, Debug, Default)]
pub(crate) struct Traffic {
    pub(crate) open: usize,
    pub(crate) sent: usize,
}

type ByTag = Arc<Mutex<BTreeMap<String, Traffic>>>;

/// A cluster that has the pod, and the logs of simulated ones.
pub(crate) struct WebMember {
    pub(crate) plane: Plane,
    traffic: ByTag,
    _held: (AbortOnDropHandle<()>, Option<(Proxy, LogServer)>),
}

impl WebMember {
    pub(crate) async fn start(name: &str) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        let traffic = ByTag::default();
        let task = AbortOnDropHandle::new(tokio::spawn(serve(listener, traffic.clone())));
        let mut network = None;
        let adjust = async |plane: &ControlPlane, api_server: Program| {
            let logs = LogServer::start(plane).await.unwrap();
            let destinations: [(String, SocketAddr); 2] =
                [(format!("{POD_ADDRESS}:80"), address), logs.destination()];
            let (api_server, proxy) =
                plane.limit_pod_network(api_server, destinations.into()).await.unwrap();
            network = Some((proxy, logs));
            api_server
        };
        let plane = Plane::adjusted(name, Role::Member, YEAR, adjust).await;
        let api = plane.api();
        api.until_present(ACCOUNT, "default/default").await;
        let container = json!({"name": "main", "image": "web", "ports": [{"containerPort": 80}]});
        api.create(POD, "default/web", json!({"spec": {"containers": [container]}})).await;
        api.patch_status(
            POD,
            "default/web",
            json!({"podIP": POD_ADDRESS, "podIPs": [{"ip": POD_ADDRESS}]}),
        )
        .await;
        Self { plane, traffic, _held: (task, network) }
    }

    pub(crate) fn traffic(&self, tag: &str) -> Traffic {
        lock(&self.traffic).get(tag).cloned().unwrap_or_default()
    }

    pub(crate) async fn until_open(&self, tag: &str, count: usize) {
        until(tag, async || self.traffic(tag), |traffic| traffic.open == count).await;
    }
}

async fn serve(listener: TcpListener, traffic: ByTag) {
    while let Ok((socket, _)) = listener.accept().await {
        tokio::spawn(converse(socket, traffic.clone()));
    }
}

async fn converse(socket: TcpStream, traffic: ByTag) -> io::Result<()> {
    let mut socket = BufReader::new(socket);
    let mut head = String::new();
    while socket.read_line(&mut head).await? > 0 && !head.ends_with("\r\n\r\n") {}
    let path = head.split([' ', '?']).nth(1).unwrap_or_default();
    let (action, tag) = path.trim_start_matches('/').split_once('/').unwrap_or_default();
    lock(&traffic).entry(tag.into()).or_default().open += 1;
    let count_sent = |bytes| lock(&traffic).entry(tag.into()).or_default().sent += bytes;
    let outcome = answer(&mut socket, &head, action, tag, count_sent).await;
    lock(&traffic).entry(tag.into()).or_default().open -= 1;
    outcome
}

async fn answer(
    socket: &mut BufReader<TcpStream>,
    head: &str,
    action: &str,
    tag: &str,
    count_sent: impl Fn(usize),
) -> io::Result<()> {
    let protocol = head.lines().find_map(|line| line.strip_prefix("Upgrade: "));
    let start = match protocol {
        Some(protocol) => {
            format!("101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: {protocol}")
        }
        None => "200 OK\r\nConnection: close\r\nContent-Type: text/x-test".into(),
    };
    socket.write_all(format!("HTTP/1.1 {start}\r\nSet-Cookie: a=b\r\n\r\n").as_bytes()).await?;
    match action {
        "echo" => socket.write_all(head.as_bytes()).await,
        "flood" | "bytes" => {
            let chunk = vec![b'x'; 1 << 16];
            for _ in 0..tag.parse().map_or(usize::MAX, |bytes: usize| bytes / chunk.len()) {
                socket.write_all(&chunk).await?;
                count_sent(chunk.len());
            }
            Ok(())
        }
        "sink" => tokio::io::copy(socket, &mut tokio::io::sink()).await.map(drop),
        // It sends back what it is sent, until the client leaves.
        _ => {
            socket.write_all(b"held\n").await?;
            let (mut reader, mut writer) = tokio::io::split(socket);
            tokio::io::copy(&mut reader, &mut writer).await.map(drop)
        }
    }
}
