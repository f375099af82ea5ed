//! Passes one request of the hub to the cluster's API server, as the user who made it. The agent
//! never acts under its own rights here, and a request cannot name another host.

use std::sync::Arc;

use http::{HeaderMap, HeaderValue, Method, Request, Response, StatusCode, Uri, header};
use hyper::body::Incoming;
use towline_connect::{StreamedBody, StreamingLink, Upgrade, streamed};

use crate::{
    body_channel::{channel, request_body},
    headers,
    identity::Identity,
    path,
    refusal::Refusal,
    tasks::Tasks,
    tunnel::{UPGRADE_FIELD, splice::splice},
};

const OPENAPI: &str = "/openapi/v3/";

#[derive(Clone)]
pub(super) struct Forwarder {
    member: StreamingLink,
    cluster: Arc<str>,
}

impl Forwarder {
    pub(super) fn new(member: &StreamingLink, cluster: &str) -> Self {
        Self { member: member.clone(), cluster: cluster.into() }
    }

    pub(super) async fn answer(
        &self,
        request: Request<Incoming>,
        tasks: &Tasks,
    ) -> Response<StreamedBody> {
        self.forward(request, tasks).await.unwrap_or_else(|refusal| refusal.to_response())
    }

    async fn forward(
        &self,
        request: Request<Incoming>,
        tasks: &Tasks,
    ) -> Result<Response<StreamedBody>, Refusal> {
        let (head, body) = request.into_parts();
        path::check(head.uri.path())?;
        let mut kept = headers::for_request(&head.method, &head.headers);
        kept.extend(Identity::from_fields(&head.headers)?.to_impersonation()?);
        if let Some(protocol) = head.headers.get(UPGRADE_FIELD) {
            headers::check_upgrade(protocol)?;
            let kept = headers::with_upgrade(kept, header::UPGRADE, protocol.clone());
            let request = new_request(&head.method, &head.uri, kept, ());
            return self.upgrade(request, protocol, body, tasks).await;
        }
        let body = request_body(&head.method, streamed(body));
        let request = new_request(&head.method, &head.uri, kept.clone(), body);
        let mut response = self.send(request).await?;
        // The hub's API server turns a redirect into an error, and kubectl needs this one.
        if let Some(target) = openapi_redirect(&head.method, &head.uri, &response) {
            let request = new_request(&head.method, &target, kept, StreamedBody::default());
            response = self.send(request).await?;
        }
        self.filter(response)
    }

    async fn send(
        &self,
        request: Request<StreamedBody>,
    ) -> Result<Response<StreamedBody>, Refusal> {
        self.member.send(request).await.map_err(|error| self.failure(error))
    }

    /// The stream carries raw bytes only once the cluster has answered 101.
    async fn upgrade(
        &self,
        request: Request<()>,
        protocol: &HeaderValue,
        from_hub: Incoming,
        tasks: &Tasks,
    ) -> Result<Response<StreamedBody>, Refusal> {
        let answer = self.member.upgrade(request).await.map_err(|error| self.failure(error))?;
        let (socket, given) = match answer {
            Upgrade::Switched { socket, headers, .. } => (socket, headers),
            Upgrade::Refused(response) => return self.filter(response),
        };
        let (to_hub, body) = channel();
        tasks.spawn(async move { splice(socket, from_hub, to_hub, &mut 0).await });
        let mut response = Response::new(body);
        *response.headers_mut() =
            headers::with_upgrade(headers::for_response(&given), UPGRADE_FIELD, protocol.clone());
        Ok(response)
    }

    fn filter(
        &self,
        mut response: Response<StreamedBody>,
    ) -> Result<Response<StreamedBody>, Refusal> {
        // The user's kubectl would take a 401 for a failure of their own login.
        if response.status() == StatusCode::UNAUTHORIZED {
            let server = self.member.route();
            return Err(self.failure(format!(
                "server {server} rejected the agent's credentials (401 Unauthorized)"
            )));
        }
        *response.headers_mut() = headers::for_response(response.headers());
        Ok(response)
    }

    fn failure(&self, cause: impl std::fmt::Display) -> Refusal {
        Refusal::bad_gateway(&self.cluster, format!("its agent cannot use its API server: {cause}"))
    }
}

fn new_request<B>(method: &Method, uri: &Uri, headers: HeaderMap, body: B) -> Request<B> {
    let mut request = Request::new(body);
    *request.method_mut() = method.clone();
    *request.uri_mut() = uri.clone();
    *request.headers_mut() = headers;
    request
}

/// An API server redirects a request for an outdated OpenAPI document to the present one.
fn openapi_redirect<B>(method: &Method, uri: &Uri, response: &Response<B>) -> Option<Uri> {
    if method != Method::GET
        || !uri.path().starts_with(OPENAPI)
        || !response.status().is_redirection()
    {
        return None;
    }
    let target: Uri = response.headers().get(header::LOCATION)?.to_str().ok()?.parse().ok()?;
    let stays_inside = target.authority().is_none()
        && target.path().starts_with(OPENAPI)
        && path::check(target.path()).is_ok();
    stays_inside.then_some(target)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_redirect_between_openapi_documents_is_followed() {
        for (asked, location, is_followed) in [
            ("/openapi/v3/api/v1?hash=old", "/openapi/v3/api/v1?hash=new", true),
            ("/openapi/v3/api/v1", "/api/v1/secrets", false),
            ("/openapi/v3/api/v1", "/openapi/v3/../../api/v1/secrets", false),
            ("/openapi/v3/api/v1", "https://elsewhere/openapi/v3/api/v1", false),
            ("/api/v1/pods", "/openapi/v3/api/v1", false),
        ] {
            let response = Response::builder().status(301).header("location", location).body(());
            let target =
                openapi_redirect(&Method::GET, &asked.parse().unwrap(), &response.unwrap());
            assert_eq!(target.is_some(), is_followed, "{asked} to {location}");
        }
    }
}
