//! One dial along a route, step by step, for whoever wants to know where it breaks.

use std::{
    net::{IpAddr, SocketAddr},
    sync::Mutex,
    time::{Duration, Instant},
};

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use http::header::AUTHORIZATION;
use jiff::Timestamp;
use serde_json::Value;

use crate::{
    LinkError, ProxyEnvironment, ProxyUrl, Route,
    auth::{Authenticator, Presented},
    dial::Dialer,
    lock, tls,
};

/// Holds nothing secret. Certificates are in PEM.
#[derive(Debug, Default)]
pub struct Trace {
    /// The route's own, or the environment's.
    pub proxy: Option<ProxyUrl>,
    pub passed: Vec<(Passed, Duration)>,
    pub failure: Option<(LinkError, Duration)>,
    /// Known even if its certificate is not trusted.
    pub peer: Option<Peer>,
    pub client_certificate: Option<Vec<u8>>,
    pub sends_token: bool,
    /// What a JWT says of itself.
    pub token_expiry: Option<Timestamp>,
}

/// With a proxy, the lookup and the TCP connection are the proxy's.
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
    /// An API server does, and a proxy that inspects TLS does not.
    pub asks_for_certificate: bool,
}

impl Trace {
    /// Whether a gateway ends TLS before the API server, so that no client certificate gets there.
    pub fn drops_certificates(&self) -> bool {
        self.peer.as_ref().is_some_and(|peer| !peer.asks_for_certificate)
    }

    pub(crate) async fn make(
        route: &Route,
        environment: &ProxyEnvironment,
        authenticator: &Authenticator,
    ) -> Self {
        let (mut trace, started) = (Self::default(), Instant::now());
        let dialer = authenticator.presented(route).await.and_then(|presented| {
            trace.note_credentials(&presented);
            Dialer::new(route, environment, presented.identity.as_ref())
        });
        match dialer {
            Ok(dialer) => trace.dial(&dialer).await,
            Err(error) => trace.failure = Some((error, started.elapsed())),
        }
        trace
    }

    fn note_credentials(&mut self, presented: &Presented) {
        let leaf = presented.identity.as_ref().and_then(|identity| identity.cert.first());
        let header = presented.headers.get(AUTHORIZATION).and_then(|value| value.to_str().ok());
        self.client_certificate = leaf.map(tls::to_pem);
        self.sends_token = header.is_some();
        self.token_expiry = header.and_then(token_expiry);
    }

    async fn dial(&mut self, dialer: &Dialer) {
        let log = Mutex::new((Vec::new(), Instant::now()));
        let note = |step| {
            let (passed, since) = &mut *lock(&log);
            passed.push((step, std::mem::replace(since, Instant::now()).elapsed()));
        };
        let outcome = dialer.dial_noting(&note).await;
        let (passed, since) = lock(&log).clone();
        (self.proxy, self.passed) = (dialer.path.proxy.clone(), passed);
        self.failure = outcome.err().map(|error| (error, since.elapsed()));
        if matches!(self.failure, None | Some((LinkError::ServerCertificate { .. }, _))) {
            self.peer = dialer.look_at_peer().await;
        }
    }
}

/// Of a JWT, alone or in its header.
pub(crate) fn token_expiry(header: &str) -> Option<Timestamp> {
    let claims = BASE64_URL_SAFE_NO_PAD.decode(header.split('.').nth(1)?).ok()?;
    Timestamp::from_second(serde_json::from_slice::<Value>(&claims).ok()?["exp"].as_i64()?).ok()
}
