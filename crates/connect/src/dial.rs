//! One connection along a route: TCP, then the proxy if there is one, then TLS to the server.

use std::{
    io,
    net::{IpAddr, SocketAddr},
    sync::Arc,
    time::Duration,
};

use http::HeaderMap;
use hyper_util::{client::legacy::connect::HttpConnector, rt::TokioIo};
use rustls::{ClientConfig, pki_types::ServerName, sign::CertifiedKey};
use tokio::{
    io::{AsyncRead, AsyncWrite, BufReader},
    net::TcpStream,
    time::timeout,
};
use tokio_rustls::{TlsConnector, client::TlsStream};
use tower::ServiceExt;

use crate::{
    Endpoint, LinkError, ProxyEnvironment, ProxyUrl, Route,
    activity::Activity,
    error::{Path, root_cause},
    proxy_url::Scheme,
    socks,
    tls::{self, Trust},
    tunnel,
};

/// How long each of TCP, TLS and the proxy may be silent.
const STEP_LIMIT: Duration = Duration::from_secs(10);
const KEEPALIVE: Duration = Duration::from_secs(15);
/// rustls reads 4 KiB at a time, and each read would be a system call.
const READ_BUFFER_BYTES: usize = 64 * 1024;

type Socket = BufReader<TcpStream>;

pub(crate) trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

/// A step of a dial that succeeded. With a proxy, the lookup and the TCP connection are to the
/// proxy.
#[derive(Clone, Debug)]
pub enum Passed {
    Lookup(Vec<IpAddr>),
    Tcp(SocketAddr),
    ProxyTls { certificate: Vec<u8> },
    Tunnel,
    ServerTls { http2: bool },
}

/// Whoever ends TLS at the server's address.
#[derive(Debug)]
pub struct Peer {
    pub certificate: Vec<u8>,
    /// An API server asks for a client certificate, and a proxy that inspects TLS does not.
    pub asks_for_certificate: bool,
}

/// Is called after each step of a dial that succeeds.
type OnStep<'a> = &'a (dyn Fn(Passed) + Sync);

pub(crate) struct Dialed {
    pub(crate) stream: Box<dyn Stream>,
    pub(crate) http2: bool,
    pub(crate) activity: Arc<Activity>,
}

pub(crate) struct Dialer {
    pub(crate) path: Path,
    server_name: String,
    server_tls: Option<Arc<ClientConfig>>,
    proxy_tls: Option<Arc<ClientConfig>>,
    proxy_headers: HeaderMap,
}

impl Dialer {
    pub(crate) fn new(
        route: &Route,
        environment: &ProxyEnvironment,
        identity: Option<&Arc<CertifiedKey>>,
    ) -> Result<Self, LinkError> {
        let path = Path {
            server: route.server.endpoint.clone(),
            proxy: route.effective_proxy(environment)?,
        };
        let config = |bundle: &Option<Vec<u8>>, system_roots, protocols| {
            let skip_verify = route.insecure_skip_tls_verify;
            let trust = Trust { bundle: bundle.as_deref(), system_roots, skip_verify };
            tls::client_config(&trust, identity, protocols)
                .map_err(|error| LinkError::Credentials(error.to_string()))
        };
        let mut server_tls = None;
        if route.server.tls {
            server_tls = Some(config(&route.ca, route.ca.is_none(), &["h2", "http/1.1"][..])?);
        }
        let mut proxy_tls = None;
        if path.proxy.as_ref().is_some_and(ProxyUrl::is_https) {
            proxy_tls = Some(config(&route.proxy_ca, true, &["http/1.1"][..])?);
        }
        let server_name = route.tls_server_name.clone().unwrap_or_else(|| path.server.host.clone());
        let proxy_headers =
            route.proxy_headers().map_err(|error| LinkError::Request(error.to_string()))?;
        Ok(Self { path, server_name, server_tls, proxy_tls, proxy_headers })
    }

    /// An HTTP/2 connection cannot be upgraded.
    pub(crate) fn without_http2(mut self) -> Self {
        if let Some(config) = &mut self.server_tls {
            Arc::make_mut(config).alpn_protocols.retain(|protocol| protocol != b"h2");
        }
        self
    }

    pub(crate) async fn dial(&self, on_step: OnStep<'_>) -> Result<Dialed, LinkError> {
        let activity = Activity::new();
        let stream = self.open(&activity, on_step).await?;
        let Some(config) = &self.server_tls else {
            return Ok(Dialed { stream, http2: false, activity });
        };
        let stream =
            handshake(config, &self.server_name, stream, &activity).await.map_err(|error| {
                let path = self.path.clone();
                match tls::certificate_problem(&error) {
                    Some(cause) => LinkError::ServerCertificate { path, cause },
                    None => {
                        LinkError::ServerHandshake { path, cause: tls::handshake_problem(&error) }
                    }
                }
            })?;
        let http2 = stream.get_ref().1.alpn_protocol() == Some(b"h2");
        on_step(Passed::ServerTls { http2 });
        Ok(Dialed { stream: Box::new(stream), http2, activity })
    }

    /// Finds out who ends TLS. The handshake trusts any server, so it presents no credentials and
    /// the connection is dropped at once. The proxy is still verified.
    pub(crate) async fn inspect_peer(&self) -> Option<Peer> {
        self.server_tls.as_ref()?;
        let (config, no_certificate) = tls::inspection_config().ok()?;
        let activity = Activity::new();
        let stream = self.open(&activity, &drop).await.ok()?;
        let stream = handshake(&config, &self.server_name, stream, &activity).await.ok()?;
        Some(Peer {
            certificate: tls::peer_certificate(stream.get_ref().1),
            asks_for_certificate: no_certificate.was_requested(),
        })
    }

    async fn open(
        &self,
        activity: &Arc<Activity>,
        on_step: OnStep<'_>,
    ) -> Result<Box<dyn Stream>, LinkError> {
        match &self.path.proxy {
            Some(proxy) => self.tunnel(proxy, activity, on_step).await,
            None => Ok(Box::new(activity.monitor(self.direct(on_step).await?))),
        }
    }

    async fn direct(&self, on_step: OnStep<'_>) -> Result<Socket, LinkError> {
        let server = self.path.server.clone();
        tcp(&server, on_step).await.map_err(|failure| match failure {
            TcpFailure::Lookup(cause) => LinkError::ServerNotFound { server, cause },
            TcpFailure::Refused => {
                LinkError::ServerUnreachable { server, cause: "connection refused".into() }
            }
            TcpFailure::Other(cause) => LinkError::ServerUnreachable { server, cause },
        })
    }

    async fn tunnel(
        &self,
        proxy: &ProxyUrl,
        activity: &Arc<Activity>,
        on_step: OnStep<'_>,
    ) -> Result<Box<dyn Stream>, LinkError> {
        let mut stream = self.connect_to_proxy(proxy, activity, on_step).await?;
        let server = &self.path.server;
        let opened = match proxy.scheme {
            Scheme::Socks5 => {
                activity.unless_silent(STEP_LIMIT, socks::open(&mut stream, proxy, server)).await
            }
            _ => {
                let connect = tunnel::open(&mut stream, proxy, server, &self.proxy_headers);
                activity.unless_silent(STEP_LIMIT, connect).await
            }
        };
        opened.ok_or_else(|| LinkError::ProxyExchange {
            proxy: proxy.clone(),
            server: server.clone(),
            cause: no_answer(),
        })??;
        on_step(Passed::Tunnel);
        Ok(stream)
    }

    async fn connect_to_proxy(
        &self,
        proxy: &ProxyUrl,
        activity: &Arc<Activity>,
        on_step: OnStep<'_>,
    ) -> Result<Box<dyn Stream>, LinkError> {
        let stream = tcp(&proxy.endpoint, on_step).await.map_err(|failure| {
            let proxy = proxy.clone();
            match failure {
                TcpFailure::Lookup(cause) => LinkError::ProxyNotFound { proxy, cause },
                TcpFailure::Refused => LinkError::ProxyRefused { proxy },
                TcpFailure::Other(cause) => LinkError::ProxyUnreachable { proxy, cause },
            }
        })?;
        let stream = activity.monitor(stream);
        let Some(config) = &self.proxy_tls else {
            return Ok(Box::new(stream));
        };
        // The proxy is verified under its own name, because `tls-server-name` is about the API
        // server.
        let stream =
            handshake(config, &proxy.endpoint.host, stream, activity).await.map_err(|error| {
                let proxy = proxy.clone();
                match tls::certificate_problem(&error) {
                    Some(cause) => LinkError::ProxyCertificate { proxy, cause },
                    None => {
                        LinkError::ProxyUnreachable { proxy, cause: tls::handshake_problem(&error) }
                    }
                }
            })?;
        on_step(Passed::ProxyTls { certificate: tls::peer_certificate(stream.get_ref().1) });
        Ok(Box::new(stream))
    }
}

enum TcpFailure {
    Lookup(String),
    Refused,
    Other(String),
}

/// hyper's connector races IPv4 and IPv6, so a dead address of one family costs little.
async fn tcp(endpoint: &Endpoint, on_step: OnStep<'_>) -> Result<Socket, TcpFailure> {
    let lookup = tokio::net::lookup_host((endpoint.host.as_str(), endpoint.port));
    let found = timeout(STEP_LIMIT, lookup).await.map_err(|_| TcpFailure::Lookup(no_answer()))?;
    let addresses: Vec<_> = found.map_err(|error| TcpFailure::Lookup(error.to_string()))?.collect();
    on_step(Passed::Lookup(addresses.iter().map(SocketAddr::ip).collect()));
    let resolver = tower::service_fn(move |_| {
        std::future::ready(Ok::<_, io::Error>(addresses.clone().into_iter()))
    });
    let mut connector = HttpConnector::new_with_resolver(resolver);
    connector.set_connect_timeout(Some(STEP_LIMIT));
    connector.set_nodelay(true);
    connector.set_keepalive(Some(KEEPALIVE));
    connector.set_keepalive_interval(Some(KEEPALIVE));
    connector.set_keepalive_retries(Some(2));
    let uri = format!("http://{endpoint}").parse();
    let uri = uri.map_err(|error| TcpFailure::Other(root_cause(&error)))?;
    let stream = connector.oneshot(uri).await.map_err(|error| connect_failure(&error))?;
    let stream = TokioIo::into_inner(stream);
    if let Ok(address) = stream.peer_addr() {
        on_step(Passed::Tcp(address));
    }
    Ok(BufReader::with_capacity(READ_BUFFER_BYTES, stream))
}

fn connect_failure(error: &(dyn std::error::Error + 'static)) -> TcpFailure {
    let cause = error.source().and_then(|cause| cause.downcast_ref::<io::Error>());
    match cause.map(io::Error::kind) {
        Some(io::ErrorKind::ConnectionRefused) => TcpFailure::Refused,
        Some(io::ErrorKind::TimedOut) => TcpFailure::Other(no_answer()),
        _ => TcpFailure::Other(root_cause(error)),
    }
}

async fn handshake<S: Stream>(
    config: &Arc<ClientConfig>,
    name: &str,
    stream: S,
    activity: &Activity,
) -> io::Result<TlsStream<S>> {
    let name = ServerName::try_from(name.to_owned()).map_err(io::Error::other)?;
    let handshake = TlsConnector::from(config.clone()).connect(name, stream);
    activity
        .unless_silent(STEP_LIMIT, handshake)
        .await
        .ok_or_else(|| io::Error::other(no_answer()))?
}

fn no_answer() -> String {
    format!("no answer within {} s", STEP_LIMIT.as_secs())
}
