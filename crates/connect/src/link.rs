//! A client along one route. Its credentials can change while it is in use.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use bytes::Bytes;
use http::{HeaderValue, Request, StatusCode, header, request::Parts};
use rustls::pki_types::CertificateDer;
use tokio::time::{Instant, sleep};
use tokio_util::{
    sync::{CancellationToken, DropGuard},
    task::AbortOnDropHandle,
};

use crate::{
    Credentials, LinkError, ProxyEnvironment, Route, StreamedBody, Trace, USER_AGENT,
    auth::{Authenticator, RequestAuth},
    deadline::{Deadline, DeadlineOverride},
    dial::Dialer,
    lock,
    pool::{Pool, Redial, SendError},
    redirect::{self, MAX_REDIRECTS, RedirectError},
    response::{self, Answer},
    retry, streamed,
    upload::Upload,
};

/// The settings of a link that a kubeconfig does not give.
#[derive(Clone)]
pub struct Settings {
    pub environment: ProxyEnvironment,
    /// How long a request may go without progress, and how long a server may put it off with
    /// `Retry-After`. For a watch, it applies until the watch starts.
    pub deadline: Duration,
}

impl Default for Settings {
    /// The deadline outlasts the 30 s that an admission webhook may take.
    fn default() -> Self {
        Self { environment: ProxyEnvironment::from_process(), deadline: Duration::from_secs(45) }
    }
}

/// A client for one API server. Nothing is dialled before the first request.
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
        Self::from_transport(Transport::new(route, credentials, settings, Redial::AtOnce))
    }

    /// A link for one of many clients that share a proxy or a server, and so may all be cut off at
    /// once. After a cut it waits a random few seconds before it dials again.
    pub fn in_fleet(route: Route, credentials: Credentials) -> Self {
        Self::from_transport(Transport::new(
            route,
            credentials,
            Settings::default(),
            Redial::Spread,
        ))
    }

    fn from_transport(transport: Arc<Transport>) -> Self {
        let current = Arc::new(Mutex::new(transport));
        let shared = current.clone();
        let service = tower::service_fn(move |request| {
            let transport = lock(&shared).clone();
            async move {
                // The call gets its own task, because a response that its caller left unread would
                // fill the HTTP/2 window that all requests share.
                let call = tokio::spawn(async move { transport.call(request).await });
                let answer = AbortOnDropHandle::new(call).await;
                answer.map_err(|error| LinkError::Request(error.to_string()))?
            }
        });
        #[expect(clippy::disallowed_methods, reason = "the one place where a route gets a client")]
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
        *current = Transport::new(
            current.route.clone(),
            credentials,
            current.settings.clone(),
            current.redial,
        );
    }
}

/// A client whose requests are authorized as `user`'s. `client` needs the right to impersonate.
pub fn impersonating(client: &kube::Client, user: HeaderValue) -> kube::Client {
    let client = client.clone();
    let service = tower::service_fn(move |mut request: Request<kube::client::Body>| {
        request.headers_mut().insert("impersonate-user", user.clone());
        let client = client.clone();
        async move { client.send(request).await }
    });
    #[expect(clippy::disallowed_methods, reason = "it only passes requests on to a link")]
    kube::Client::new(service, "default")
}

struct Transport {
    route: Route,
    settings: Settings,
    redial: Redial,
    authenticator: Authenticator,
    /// Dropping the guard ends the watches on these connections.
    connections: Mutex<Option<(Connections, DropGuard)>>,
}

/// An open connection keeps the certificate that it began with, so a new certificate gets a new
/// pool.
#[derive(Clone)]
struct Connections {
    pool: Arc<Pool>,
    certificate: Option<CertificateDer<'static>>,
    retired: CancellationToken,
}

impl Transport {
    fn new(
        route: Route,
        credentials: Credentials,
        settings: Settings,
        redial: Redial,
    ) -> Arc<Self> {
        let authenticator = Authenticator::new(credentials);
        Arc::new(Self { route, settings, redial, authenticator, connections: Mutex::default() })
    }

    async fn call(&self, request: Request<kube::client::Body>) -> Result<Answer, LinkError> {
        let (head, body) = request.into_parts();
        let body = body.collect_bytes().await.map_err(|e| LinkError::Request(e.to_string()))?;
        let auth = self.authenticator.current(&self.route).await?;
        let answer = self.send(&head, &body, &auth).await?;
        if answer.status() == StatusCode::UNAUTHORIZED && self.authenticator.invalidate(&auth).await
        {
            let renewed = self.authenticator.current(&self.route).await?;
            return self.send(&head, &body, &renewed).await;
        }
        Ok(answer)
    }

    async fn send(
        &self,
        head: &Parts,
        body: &Bytes,
        auth: &RequestAuth,
    ) -> Result<Answer, LinkError> {
        let connections = self.connections(auth)?;
        let server = &self.route.server;
        let refused = |refusal: RedirectError| LinkError::Answer {
            path: connections.pool.path(),
            cause: refusal.to_string(),
        };
        let mut target = format!("{}{}", server.path_prefix, head.uri);
        for _ in 0..=MAX_REDIRECTS {
            let answer = self.send_to(&target, head, body, auth, &connections).await?;
            let next = redirect::target(server, &head.method, answer.status(), answer.headers());
            match next.map_err(refused)? {
                Some(next) => target = next,
                None => return Ok(answer),
            }
        }
        Err(refused(RedirectError::Endless))
    }

    /// Sends a request to one path, again and again while that is safe and may help.
    async fn send_to(
        &self,
        target: &str,
        head: &Parts,
        body: &Bytes,
        auth: &RequestAuth,
        connections: &Connections,
    ) -> Result<Answer, LinkError> {
        let Connections { pool, retired, .. } = connections;
        let limit = match head.extensions.get() {
            Some(DeadlineOverride(limit)) => *limit,
            None => self.settings.deadline,
        };
        let deadline = Deadline { pool, limit };
        let started = Instant::now();
        let mut attempts = 0;
        let mut renewed: Option<Arc<RequestAuth>> = None;
        loop {
            attempts += 1;
            let request = self.request(target, head, body, renewed.as_deref().unwrap_or(auth))?;
            let mut upload_permit = None;
            if pool.is_distant() {
                upload_permit = pool.uploads.acquire(body.len()).await;
            }
            let mut slot = deadline.slot().await?;
            // The first dial may have shown that the server is near, and then uploads need not
            // queue.
            if !pool.is_distant() {
                upload_permit = None;
            }
            let activity = slot.activity.clone();
            let sent = deadline.answer(&activity, body.len(), slot.send(request)).await?;
            drop(upload_permit);
            let answer = match sent {
                Ok(response) if is_watch(head) && response.status().is_success() => {
                    return Ok(response::stream_watch(
                        response,
                        slot,
                        pool.clone(),
                        retired.clone(),
                    ));
                }
                Ok(response) => response::read_to_end(response, slot, deadline).await?,
                Err(SendError { maybe_sent, .. })
                    if retry::after_break(&head.method, maybe_sent, attempts) =>
                {
                    // Another request's 401 may have closed the connection, and brought a new token.
                    renewed = Some(self.authenticator.current(&self.route).await?);
                    continue;
                }
                Err(SendError { error, .. }) => return Err(pool.lost(&error)),
            };
            let retry_after =
                retry::after_answer(&head.method, answer.status(), answer.headers(), attempts);
            match retry_after.map(|wait| retry::shortened_for(head.uri.path(), wait)) {
                Some(wait) if started.elapsed() + wait < limit => sleep(wait).await,
                _ => return Ok(answer),
            }
        }
    }

    fn connections(&self, auth: &RequestAuth) -> Result<Connections, LinkError> {
        let certificate = auth.identity.as_ref().and_then(|identity| identity.cert.first());
        let mut current = lock(&self.connections);
        if let Some((connections, _)) = current.as_ref()
            && connections.certificate.as_ref() == certificate
        {
            return Ok(connections.clone());
        }
        let dialer = Dialer::new(&self.route, &self.settings.environment, auth.identity.as_ref())?;
        let connections = Connections {
            pool: Arc::new(Pool::new(dialer, self.redial)),
            certificate: certificate.cloned(),
            retired: CancellationToken::new(),
        };
        *current = Some((connections.clone(), connections.retired.clone().drop_guard()));
        Ok(connections)
    }

    fn request(
        &self,
        target: &str,
        head: &Parts,
        body: &Bytes,
        auth: &RequestAuth,
    ) -> Result<Request<StreamedBody>, LinkError> {
        let server = &self.route.server;
        let uri = format!("{}://{}{target}", server.scheme(), server.authority);
        let mut request = Request::builder()
            .method(&head.method)
            .uri(uri)
            .body(streamed(Upload(body.clone())))
            .map_err(|error| LinkError::Request(error.to_string()))?;
        let headers = request.headers_mut();
        headers.extend(head.headers.clone());
        headers.extend(auth.headers.clone());
        headers.insert(header::USER_AGENT, HeaderValue::from_static(USER_AGENT));
        if !self.route.disable_compression {
            headers.insert(header::ACCEPT_ENCODING, HeaderValue::from_static("gzip"));
        }
        Ok(request)
    }
}

fn is_watch(head: &Parts) -> bool {
    head.uri.query().is_some_and(|query| query.split('&').any(|pair| pair == "watch=true"))
}
