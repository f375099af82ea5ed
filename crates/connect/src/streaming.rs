//! Requests that are made for someone else: bodies are streamed, and connections can be upgraded.
//!
//! Unlike a [`Link`](crate::Link), this follows no redirect, decompresses nothing, and repeats no
//! request that the server may have seen.

use std::sync::{Arc, Mutex};

use http::{HeaderMap, HeaderValue, Request, Response, StatusCode, header, request::Parts};
use http_body_util::BodyExt;
use hyper::{client::conn::http1, upgrade::Upgraded};
use hyper_util::rt::TokioIo;
use rustls::pki_types::CertificateDer;

use crate::{
    Activity, Credentials, LinkError, Route, Settings, StreamedBody, USER_AGENT,
    auth::{Authenticator, RequestAuth},
    dial::{Dialed, Dialer},
    error::root_cause,
    lock,
    pool::{Pool, SendError, move_host_to_header},
    streamed,
};

const MAX_UNSENT_ATTEMPTS: usize = 3;
const IMPERSONATE_USER: &str = "impersonate-user";

/// It has connections of its own, so that an unread response delays nothing else.
#[derive(Clone)]
pub struct StreamingLink(Arc<Shared>);

struct Shared {
    route: Route,
    settings: Settings,
    authenticator: Authenticator,
    connections: Mutex<Option<Connections>>,
}

/// An open connection keeps the certificate that it began with.
struct Connections {
    pool: Arc<Pool>,
    certificate: Option<CertificateDer<'static>>,
}

/// The server's answer to a request for an upgrade.
pub enum Upgrade {
    Switched { headers: HeaderMap, socket: TokioIo<Upgraded>, activity: Arc<Activity> },
    Refused(Response<StreamedBody>),
}

impl StreamingLink {
    pub fn new(route: Route, credentials: Credentials) -> Self {
        Self::with_settings(route, credentials, Settings::default())
    }

    /// The deadline applies only to the answer to an upgrade.
    pub fn with_settings(route: Route, credentials: Credentials, settings: Settings) -> Self {
        let authenticator = Authenticator::new(credentials);
        Self(Arc::new(Shared { route, settings, authenticator, connections: Mutex::default() }))
    }

    pub fn route(&self) -> &Route {
        &self.0.route
    }

    /// Only the path and query of the request's URI count. Dropping the future or the response
    /// ends the request on the server.
    pub async fn send(
        &self,
        request: Request<StreamedBody>,
    ) -> Result<Response<StreamedBody>, LinkError> {
        let (head, mut body) = request.into_parts();
        let auth = self.0.authenticator.current(self.route()).await?;
        let pool = self.pool(&auth)?;
        let mut attempts = 1;
        let (response, slot) = loop {
            let mut slot = pool.slot().await?;
            match slot.send(self.request(&head, body, &auth)?).await {
                Ok(response) => break (response, slot),
                Err(SendError { unread_body: Some(unread), .. })
                    if attempts < MAX_UNSENT_ATTEMPTS =>
                {
                    body = unread;
                    attempts += 1;
                }
                Err(SendError { error, .. }) => return Err(pool.lost(&error)),
            }
        };
        self.note_status(response.status(), &auth).await;
        // The body holds the slot, so that the pool counts its stream for as long as it is open.
        let name_the_hop = move |error: hyper::Error| {
            let _counted = &slot;
            pool.lost(&error)
        };
        Ok(response.map(|body| streamed(body.map_err(name_the_hop))))
    }

    /// Asks on a new connection to switch to the protocol in the request's `Upgrade` header.
    pub async fn upgrade(&self, request: Request<()>) -> Result<Upgrade, LinkError> {
        let (head, ()) = request.into_parts();
        let auth = self.0.authenticator.current(self.route()).await?;
        let mut request = self.request(&head, StreamedBody::default(), &auth)?;
        request
            .headers_mut()
            .entry(header::CONNECTION)
            .or_insert(HeaderValue::from_static("Upgrade"));
        move_host_to_header(&mut request);

        let dialer = self.dialer(&auth)?.without_http2();
        let Dialed { stream, activity, .. } = dialer.dial(&drop).await?;
        let lost = |error: hyper::Error| LinkError::ConnectionLost {
            path: dialer.path.clone(),
            cause: root_cause(&error),
        };
        let (mut sender, connection) =
            http1::handshake(TokioIo::new(stream)).await.map_err(lost)?;
        // The task ends with the upgrade, or once the response is dropped.
        tokio::spawn(connection.with_upgrades());
        let limit = self.0.settings.deadline;
        let Some(answer) = activity.unless_silent(limit, sender.send_request(request)).await else {
            return Err(LinkError::Deadline { path: dialer.path.clone(), limit });
        };
        let mut response = answer.map_err(lost)?;
        if response.status() != StatusCode::SWITCHING_PROTOCOLS {
            self.note_status(response.status(), &auth).await;
            return Ok(Upgrade::Refused(response.map(streamed)));
        }
        let socket = TokioIo::new(hyper::upgrade::on(&mut response).await.map_err(lost)?);
        let headers = response.into_parts().0.headers;
        Ok(Upgrade::Switched { headers, socket, activity })
    }

    /// After a 401, the next request reads the credentials again.
    async fn note_status(&self, status: StatusCode, auth: &Arc<RequestAuth>) {
        if status == StatusCode::UNAUTHORIZED {
            self.0.authenticator.invalidate(auth).await;
        }
    }

    fn dialer(&self, auth: &RequestAuth) -> Result<Dialer, LinkError> {
        Dialer::new(self.route(), &self.0.settings.environment, auth.identity.as_ref())
    }

    fn pool(&self, auth: &RequestAuth) -> Result<Arc<Pool>, LinkError> {
        let certificate = auth.identity.as_ref().and_then(|identity| identity.cert.first());
        let mut current = lock(&self.0.connections);
        if let Some(connections) = current.as_ref()
            && connections.certificate.as_ref() == certificate
        {
            return Ok(connections.pool.clone());
        }
        let pool = Arc::new(Pool::for_streaming(self.dialer(auth)?));
        *current = Some(Connections { pool: pool.clone(), certificate: certificate.cloned() });
        Ok(pool)
    }

    fn request<B>(
        &self,
        head: &Parts,
        body: B,
        auth: &RequestAuth,
    ) -> Result<Request<B>, LinkError> {
        // Ours would replace the request's, which would then run with our own rights.
        if head.headers.contains_key(IMPERSONATE_USER)
            && auth.headers.contains_key(IMPERSONATE_USER)
        {
            let cause = "its kubeconfig impersonates one user already, so it cannot act as another";
            return Err(LinkError::Credentials(cause.into()));
        }
        let server = &self.route().server;
        let target = head.uri.path_and_query().map_or("/", |target| target.as_str());
        let uri =
            format!("{}://{}{}{target}", server.scheme(), server.authority, server.path_prefix);
        let mut request = Request::builder()
            .method(&head.method)
            .uri(uri)
            .body(body)
            .map_err(|error| LinkError::Request(error.to_string()))?;
        let headers = request.headers_mut();
        headers.extend(head.headers.clone());
        headers.extend(auth.headers.clone());
        headers.entry(header::USER_AGENT).or_insert(HeaderValue::from_static(USER_AGENT));
        Ok(request)
    }
}
