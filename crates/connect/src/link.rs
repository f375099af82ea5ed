//! A client along one route. Its credentials can change while it is in use.

use std::{
    io::Read,
    sync::{Arc, Mutex},
    time::Duration,
};

use bytes::Bytes;
use futures::stream;
use http::{HeaderValue, Request, Response, StatusCode, header, request::Parts};
use http_body_util::{BodyExt, Full, Limited, StreamBody, combinators::UnsyncBoxBody};
use hyper::body::Incoming;
use rustls::pki_types::CertificateDer;
use tokio::time::{Instant, sleep, timeout_at};
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::{
    Credentials, LinkError, ProxyEnvironment, Route, Trace,
    auth::{Authenticator, Presented},
    dial::Dialer,
    lock,
    pool::{Broken, Pool, Slot},
    retry,
};

/// The server also takes its first word as the field manager of our writes.
pub(crate) const USER_AGENT: &str = concat!("towline/", env!("CARGO_PKG_VERSION"));
const MAX_RESPONSE_BYTES: usize = 1 << 30;
/// Without pings only silence tells of a dead tunnel. Servers send a bookmark each minute.
const HTTP1_WATCH_SILENCE: Duration = Duration::from_secs(75);

type Answer = Response<UnsyncBoxBody<Bytes, LinkError>>;

/// What a link takes from its surroundings.
#[derive(Clone)]
pub struct Settings {
    pub environment: ProxyEnvironment,
    /// For a whole request, retries included. For a watch, until it starts.
    pub deadline: Duration,
}

impl Default for Settings {
    /// The deadline outlasts the 30 s that an admission webhook may take.
    fn default() -> Self {
        Self { environment: ProxyEnvironment::from_process(), deadline: Duration::from_secs(45) }
    }
}

/// A way to one API server. Nothing is dialled before the first request.
#[derive(Clone)]
pub struct Link {
    client: kube::Client,
    current: Arc<Mutex<Arc<Transport>>>,
}

impl Link {
    /// Must be called on a Tokio runtime.
    pub fn new(route: Route, credentials: Credentials) -> Self {
        Self::with_settings(route, credentials, Settings::default())
    }

    pub fn with_settings(route: Route, credentials: Credentials, settings: Settings) -> Self {
        let current = Arc::new(Mutex::new(Transport::new(route, credentials, settings)));
        let shared = current.clone();
        let service = tower::service_fn(move |request| {
            let transport = lock(&shared).clone();
            async move { transport.call(request).await }
        });
        #[expect(clippy::disallowed_methods, reason = "the one place where a client is made")]
        let client = kube::Client::new(service, "default");
        Self { client, current }
    }

    pub fn client(&self) -> kube::Client {
        self.client.clone()
    }

    /// Dials once, apart from the client's connections, and sends no request.
    pub async fn trace(&self) -> Trace {
        let transport = lock(&self.current).clone();
        Trace::make(&transport.route, &transport.settings.environment, &transport.authenticator)
            .await
    }

    /// Applies to every clone of the client. Requests under way finish; watches end, so that their
    /// owners resume them with the new credentials.
    pub fn switch(&self, credentials: Credentials) {
        let mut current = lock(&self.current);
        lock(&current.connections).take();
        *current = Transport::new(current.route.clone(), credentials, current.settings.clone());
    }
}

struct Transport {
    route: Route,
    settings: Settings,
    authenticator: Authenticator,
    connections: Mutex<Option<(Connections, DropGuard)>>,
}

/// An open connection keeps the certificate that it began with, so a new one gets a new pool.
#[derive(Clone)]
struct Connections {
    pool: Arc<Pool>,
    certificate: Option<CertificateDer<'static>>,
    retired: CancellationToken,
}

impl Transport {
    fn new(route: Route, credentials: Credentials, settings: Settings) -> Arc<Self> {
        let authenticator = Authenticator::new(credentials);
        Arc::new(Self { route, settings, authenticator, connections: Mutex::default() })
    }

    async fn call(&self, request: Request<kube::client::Body>) -> Result<Answer, LinkError> {
        let (head, body) = request.into_parts();
        let body = body.collect_bytes().await.map_err(|e| LinkError::Request(e.to_string()))?;
        let presented = self.authenticator.presented(&self.route).await?;
        let answer = self.send(&head, &body, &presented).await?;
        if answer.status() == StatusCode::UNAUTHORIZED
            && self.authenticator.rejected(&presented).await
        {
            let renewed = self.authenticator.presented(&self.route).await?;
            return self.send(&head, &body, &renewed).await;
        }
        Ok(answer)
    }

    async fn send(
        &self,
        head: &Parts,
        body: &Bytes,
        presented: &Presented,
    ) -> Result<Answer, LinkError> {
        let connections = self.connections(presented)?;
        let limit = self.settings.deadline;
        let deadline = Instant::now() + limit;
        let attempts = async {
            let mut attempts = 0;
            loop {
                attempts += 1;
                let request = self.request(head, body, presented)?;
                let mut slot = connections.pool.slot().await?;
                let answer = match slot.send(request).await {
                    Ok(response) if is_watch(head) && response.status().is_success() => {
                        return Ok(events(response, slot, connections.clone()));
                    }
                    Ok(response) => whole(response, slot, &connections.pool).await?,
                    Err(Broken { maybe_sent, .. })
                        if retry::after_break(&head.method, maybe_sent, attempts) =>
                    {
                        continue;
                    }
                    Err(Broken { error, .. }) => return Err(connections.pool.lost(&error)),
                };
                let asked =
                    retry::after_answer(&head.method, answer.status(), answer.headers(), attempts);
                match asked.map(|wait| retry::shortened_for(head.uri.path(), wait)) {
                    Some(wait) if Instant::now() + wait < deadline => sleep(wait).await,
                    _ => return Ok(answer),
                }
            }
        };
        let late = |_| LinkError::Deadline { path: connections.pool.path(), limit };
        timeout_at(deadline, attempts).await.map_err(late)?
    }

    fn connections(&self, presented: &Presented) -> Result<Connections, LinkError> {
        let certificate = presented.identity.as_ref().and_then(|identity| identity.cert.first());
        let mut current = lock(&self.connections);
        if let Some((connections, _)) = current.as_ref()
            && connections.certificate.as_ref() == certificate
        {
            return Ok(connections.clone());
        }
        let dialer =
            Dialer::new(&self.route, &self.settings.environment, presented.identity.as_ref())?;
        let connections = Connections {
            pool: Arc::new(Pool::new(dialer)),
            certificate: certificate.cloned(),
            retired: CancellationToken::new(),
        };
        *current = Some((connections.clone(), connections.retired.clone().drop_guard()));
        Ok(connections)
    }

    fn request(
        &self,
        head: &Parts,
        body: &Bytes,
        presented: &Presented,
    ) -> Result<Request<Full<Bytes>>, LinkError> {
        let server = &self.route.server;
        let scheme = if server.tls { "https" } else { "http" };
        let uri = format!("{scheme}://{}{}{}", server.authority, server.path_prefix, head.uri);
        let mut request = Request::builder()
            .method(&head.method)
            .uri(uri)
            .body(Full::new(body.clone()))
            .map_err(|error| LinkError::Request(error.to_string()))?;
        let headers = request.headers_mut();
        headers.extend(head.headers.clone());
        headers.extend(presented.headers.clone());
        headers.insert(header::USER_AGENT, HeaderValue::from_static(USER_AGENT));
        if !self.route.disable_compression && !is_watch(head) {
            headers.insert(header::ACCEPT_ENCODING, HeaderValue::from_static("gzip"));
        }
        Ok(request)
    }
}

fn is_watch(head: &Parts) -> bool {
    head.uri.query().is_some_and(|query| query.split('&').any(|pair| pair == "watch=true"))
}

/// Reads a response to its end, so that the deadline covers all of it.
async fn whole(response: Response<Incoming>, slot: Slot, pool: &Pool) -> Result<Answer, LinkError> {
    let unusable = |cause: String| LinkError::Answer { path: pool.path(), cause };
    let too_large = || unusable(format!("it is over {MAX_RESPONSE_BYTES} bytes"));
    let (mut head, body) = response.into_parts();
    let mut bytes = match Limited::new(body, MAX_RESPONSE_BYTES).collect().await {
        Ok(body) => body.to_bytes(),
        Err(error) if error.is::<http_body_util::LengthLimitError>() => return Err(too_large()),
        Err(error) => return Err(pool.lost(&*error)),
    };
    slot.finish();
    if head.headers.remove(header::CONTENT_ENCODING).is_some_and(|coding| coding == "gzip") {
        let mut plain = Vec::new();
        let mut decoder =
            flate2::read::MultiGzDecoder::new(&*bytes).take(MAX_RESPONSE_BYTES as u64 + 1);
        decoder.read_to_end(&mut plain).map_err(|error| unusable(error.to_string()))?;
        if plain.len() > MAX_RESPONSE_BYTES {
            return Err(too_large());
        }
        bytes = plain.into();
    }
    Ok(Response::from_parts(head, Full::new(bytes).map_err(|never| match never {}).boxed_unsync()))
}

/// Passes a watch on until the server ends it or its connections are retired.
fn events(response: Response<Incoming>, slot: Slot, connections: Connections) -> Answer {
    response.map(|body| {
        let frames =
            stream::unfold((body, slot, connections), |(mut body, slot, connections)| async {
                let frame = tokio::select! {
                    frame = body.frame() => frame?,
                    () = connections.retired.cancelled() => return None,
                    () = sleep(HTTP1_WATCH_SILENCE), if !slot.has_pings() => return None,
                };
                Some((
                    frame.map_err(|error| connections.pool.lost(&error)),
                    (body, slot, connections),
                ))
            });
        StreamBody::new(frames).boxed_unsync()
    })
}
