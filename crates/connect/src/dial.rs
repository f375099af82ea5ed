//! One connection along a route: TCP, then the proxy if there is one, then TLS to the server.

use std::{io, net::SocketAddr, sync::Arc, time::Duration};

use hyper_util::{client::legacy::connect::HttpConnector, rt::TokioIo};
use rustls::{ClientConfig, pki_types::ServerName, sign::CertifiedKey};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::TcpStream,
    time::timeout,
};
use tokio_rustls::{TlsConnector, client::TlsStream};
use tower::ServiceExt;

use crate::{
    Endpoint, LinkError, Passed, Peer, ProxyEnvironment, ProxyUrl, Route,
    error::{Path, root_cause},
    proxy_url::Scheme,
    socks,
    tls::{self, Trust},
    tunnel,
    wire::Wire,
};

/// How long each of TCP, TLS and the proxy may be silent.
const STEP_LIMIT: Duration = Duration::from_secs(10);
const KEEPALIVE: Duration = Duration::from_secs(15);

pub(crate) trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

/// Hears of each step as it is passed.
type Note<'a> = &'a (dyn Fn(Passed) + Sync);

pub(crate) struct Dialed {
    pub(crate) stream: Box<dyn Stream>,
    pub(crate) http2: bool,
    pub(crate) wire: Arc<Wire>,
}

pub(crate) struct Dialer {
    pub(crate) path: Path,
    server_name: String,
    server_tls: Option<Arc<ClientConfig>>,
    proxy_tls: Option<Arc<ClientConfig>>,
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
        let https_proxy = path.proxy.as_ref().is_some_and(|proxy| proxy.scheme == Scheme::Https);
        let server_tls = || config(&route.ca, route.ca.is_none(), &["h2", "http/1.1"]);
        Ok(Self {
            server_name: route.tls_server_name.clone().unwrap_or_else(|| path.server.host.clone()),
            server_tls: route.server.tls.then(server_tls).transpose()?,
            proxy_tls: https_proxy
                .then(|| config(&route.proxy_ca, true, &["http/1.1"]))
                .transpose()?,
            path,
        })
    }

    pub(crate) async fn dial_noting(&self, note: Note<'_>) -> Result<Dialed, LinkError> {
        let wire = Wire::new();
        let stream = self.open(&wire, note).await?;
        let Some(config) = &self.server_tls else {
            return Ok(Dialed { stream, http2: false, wire });
        };
        let stream =
            handshake(config, &self.server_name, stream, &wire).await.map_err(|error| {
                let path = self.path.clone();
                match tls::certificate_problem(&error) {
                    Some(cause) => LinkError::ServerCertificate { path, cause },
                    None => {
                        LinkError::ServerHandshake { path, cause: tls::handshake_problem(&error) }
                    }
                }
            })?;
        let http2 = stream.get_ref().1.alpn_protocol() == Some(b"h2");
        note(Passed::ServerTls { http2 });
        Ok(Dialed { stream: Box::new(stream), http2, wire })
    }

    /// A handshake that trusts anyone, and so presents nothing and is then dropped. The proxy is still verified.
    pub(crate) async fn look_at_peer(&self) -> Option<Peer> {
        self.server_tls.as_ref()?;
        let (config, was_asked) = tls::onlooker().ok()?;
        let wire = Wire::new();
        let stream = self.open(&wire, &drop).await.ok()?;
        let stream = handshake(&config, &self.server_name, stream, &wire).await.ok()?;
        Some(Peer {
            certificate: tls::of_peer(stream.get_ref().1),
            asks_for_certificate: was_asked(),
        })
    }

    async fn open(&self, wire: &Arc<Wire>, note: Note<'_>) -> Result<Box<dyn Stream>, LinkError> {
        match &self.path.proxy {
            Some(proxy) => self.tunnel(proxy, wire, note).await,
            None => Ok(Box::new(wire.monitor(self.direct(note).await?))),
        }
    }

    async fn direct(&self, note: Note<'_>) -> Result<TcpStream, LinkError> {
        let server = self.path.server.clone();
        tcp(&server, note).await.map_err(|failure| match failure {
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
        wire: &Arc<Wire>,
        note: Note<'_>,
    ) -> Result<Box<dyn Stream>, LinkError> {
        let mut stream = self.reach(proxy, wire, note).await?;
        let server = &self.path.server;
        let opened = match proxy.scheme {
            Scheme::Socks5 => {
                wire.unless_silent(STEP_LIMIT, socks::open(&mut stream, proxy, server)).await
            }
            _ => wire.unless_silent(STEP_LIMIT, tunnel::open(&mut stream, proxy, server)).await,
        };
        opened.ok_or_else(|| LinkError::ProxyExchange {
            proxy: proxy.clone(),
            server: server.clone(),
            cause: no_answer(),
        })??;
        note(Passed::Tunnel);
        Ok(stream)
    }

    async fn reach(
        &self,
        proxy: &ProxyUrl,
        wire: &Arc<Wire>,
        note: Note<'_>,
    ) -> Result<Box<dyn Stream>, LinkError> {
        let stream = tcp(&proxy.endpoint, note).await.map_err(|failure| {
            let proxy = proxy.clone();
            match failure {
                TcpFailure::Lookup(cause) => LinkError::ProxyNotFound { proxy, cause },
                TcpFailure::Refused => LinkError::ProxyRefused { proxy },
                TcpFailure::Other(cause) => LinkError::ProxyUnreachable { proxy, cause },
            }
        })?;
        let stream = wire.monitor(stream);
        let Some(config) = &self.proxy_tls else {
            return Ok(Box::new(stream));
        };
        // Under the proxy's own name: `tls-server-name` is about the API server.
        let stream =
            handshake(config, &proxy.endpoint.host, stream, wire).await.map_err(|error| {
                let proxy = proxy.clone();
                match tls::certificate_problem(&error) {
                    Some(cause) => LinkError::ProxyCertificate { proxy, cause },
                    None => {
                        LinkError::ProxyUnreachable { proxy, cause: tls::handshake_problem(&error) }
                    }
                }
            })?;
        note(Passed::ProxyTls { certificate: tls::of_peer(stream.get_ref().1) });
        Ok(Box::new(stream))
    }
}

enum TcpFailure {
    Lookup(String),
    Refused,
    Other(String),
}

/// hyper's connector races IPv4 and IPv6, so a dead address of one family costs little.
async fn tcp(endpoint: &Endpoint, note: Note<'_>) -> Result<TcpStream, TcpFailure> {
    let lookup = tokio::net::lookup_host((endpoint.host.as_str(), endpoint.port));
    let found = timeout(STEP_LIMIT, lookup).await.map_err(|_| TcpFailure::Lookup(no_answer()))?;
    let addresses: Vec<_> = found.map_err(|error| TcpFailure::Lookup(error.to_string()))?.collect();
    note(Passed::Lookup(addresses.iter().map(SocketAddr::ip).collect()));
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
    let connected = connector.oneshot(uri).await.map(TokioIo::into_inner);
    connected
        .inspect(|stream| stream.peer_addr().map(Passed::Tcp).into_iter().for_each(note))
        .map_err(|error| {
            let cause =
                std::error::Error::source(&error).and_then(|e| e.downcast_ref::<io::Error>());
            match cause.map(io::Error::kind) {
                Some(io::ErrorKind::ConnectionRefused) => TcpFailure::Refused,
                Some(io::ErrorKind::TimedOut) => TcpFailure::Other(no_answer()),
                _ => TcpFailure::Other(root_cause(&error)),
            }
        })
}

async fn handshake<S: Stream>(
    config: &Arc<ClientConfig>,
    name: &str,
    stream: S,
    wire: &Wire,
) -> io::Result<TlsStream<S>> {
    let name = ServerName::try_from(name.to_owned()).map_err(io::Error::other)?;
    let handshake = TlsConnector::from(config.clone()).connect(name, stream);
    wire.unless_silent(STEP_LIMIT, handshake).await.ok_or_else(|| io::Error::other(no_answer()))?
}

fn no_answer() -> String {
    format!("no answer within {} s", STEP_LIMIT.as_secs())
}
