//! Passes a user's request to one cluster: into its tunnel, or to the replica that holds that.

use std::{sync::Arc, time::Duration};

use futures::{FutureExt, future::BoxFuture};
use http::{HeaderMap, HeaderName, HeaderValue, Method, Request, Response, StatusCode, header};
use hyper::{body::Incoming, upgrade::OnUpgrade};
use hyper_util::rt::TokioIo;
use tokio::time::{Instant, sleep};
use towline_api::access::proxy_path;
use towline_connect::{StreamedBody, StreamingLink, Upgrade};

use super::{
    audit::AuditRecord,
    caller::Caller,
    connection::{BASE_URL, Connection, Stream},
    review::{self, Right},
    state::State,
    tunnel_request::switching_protocols,
};
use crate::{
    body_channel::{BodyWriter, channel, request_body},
    headers,
    refusal::Refusal,
    tunnel::{UPGRADE_FIELD, splice::splice},
};

/// An agent that is cut off dials again within about this long.
const TUNNEL_WITHIN: Duration = Duration::from_secs(5);
const POLL: Duration = Duration::from_millis(200);
/// It is only for those who read a trace. A user can send it too, so the peer's certificate decides.
const RELAYED: HeaderName = HeaderName::from_static("towline-relayed");

/// Where a request comes from.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Source {
    User,
    /// It is never relayed again.
    Peer,
    /// A search does not wait for a tunnel.
    Search,
}

/// A request for one cluster, with only the headers that may be passed on.
pub(super) struct ClusterRequest {
    pub(super) source: Source,
    pub(super) caller: Arc<Caller>,
    pub(super) cluster: String,
    pub(super) method: Method,
    /// The path on the cluster, and the query.
    pub(super) target: String,
    pub(super) headers: HeaderMap,
    pub(super) body: StreamedBody,
    pub(super) upgrade: Option<(HeaderValue, OnUpgrade)>,
}

enum Holder {
    Local(Arc<Connection>),
    Peer(StreamingLink),
}

/// The cluster has answered, and the rest of its answer is still to be passed on.
struct Answered {
    response: Response<Incoming>,
    stream: Stream,
    right_lost: BoxFuture<'static, Refusal>,
    upgrade: Option<PendingUpgrade>,
}

struct PendingUpgrade {
    protocol: HeaderValue,
    user: OnUpgrade,
    to_cluster: BodyWriter,
}

impl ClusterRequest {
    pub(super) fn new(
        source: Source,
        caller: Caller,
        cluster: &str,
        path: &str,
        mut request: Request<StreamedBody>,
    ) -> Self {
        let protocol = headers::requested_upgrade(request.headers()).cloned();
        let upgrade = protocol.map(|protocol| (protocol, hyper::upgrade::on(&mut request)));
        let (head, body) = request.into_parts();
        let target = match head.uri.query() {
            Some(query) => format!("{path}?{query}"),
            None => path.to_owned(),
        };
        Self {
            source,
            caller: caller.into(),
            cluster: cluster.to_owned(),
            target,
            headers: headers::for_request(&head.method, &head.headers),
            body: request_body(&head.method, body),
            method: head.method,
            upgrade,
        }
    }

    pub(super) async fn send(self, state: &State) -> Result<Response<StreamedBody>, Refusal> {
        let path = self.target.split('?').next().unwrap_or_default();
        let mut audit =
            AuditRecord::new(&self.caller.identity.user, &self.cluster, &self.method, path);
        let answered = match find_holder(state, &self.cluster, self.source).await {
            Ok(Holder::Local(connection)) => self.send_through(&connection, state).await,
            Ok(Holder::Peer(peer)) => match self.relay(&peer, state).await {
                Ok(response) => {
                    audit.is_relayed = true;
                    return Ok(response);
                }
                Err(refusal) => Err(refusal),
            },
            Err(refusal) => Err(refusal),
        };
        match answered {
            Ok(answered) => Ok(answered.pass_on(audit, state)),
            Err(refusal) => {
                audit.status = Some(refusal.code());
                Err(refusal)
            }
        }
    }

    async fn send_through(
        self,
        connection: &Arc<Connection>,
        state: &State,
    ) -> Result<Answered, Refusal> {
        let Self { caller, cluster, method, target, mut headers, mut body, .. } = self;
        // The agent refuses the same names. This spares its link.
        caller.identity.to_impersonation()?;
        headers.extend(caller.identity.to_fields());
        let mut rights = vec![Right::reach(verb_of(&method)?, &cluster)];
        let mut upgrade = None;
        if let Some((protocol, user)) = self.upgrade {
            headers::check_upgrade(&protocol)?;
            // A WebSocket is opened with a GET, so the API server has demanded only `get`.
            let create = Right::reach("create", &cluster);
            create.require(&state.client, &caller, "exec, attach, cp or port-forward").await?;
            rights.push(create);
            headers = headers::with_upgrade(headers, UPGRADE_FIELD, protocol.clone());
            let (to_cluster, raw_bytes) = channel();
            body = raw_bytes;
            upgrade = Some(PendingUpgrade { protocol, user, to_cluster });
        }
        let request = new_request(method, &format!("{BASE_URL}{target}"), headers, body)?;
        let stream = connection.reserve_stream(&caller.identity.user)?;
        let mut right_lost = review::until_lost(state.client.clone(), caller, rights).boxed();
        let response = tokio::select! {
            response = stream.send(request) => response?,
            refusal = &mut right_lost => return Err(refusal),
        };
        // The user's kubectl would take a 401 for a failure of their own login.
        if response.status() == StatusCode::UNAUTHORIZED || response.status().is_informational() {
            let cause = format!("its agent answered {}", response.status());
            return Err(Refusal::bad_gateway(&cluster, cause));
        }
        Ok(Answered { response, stream, right_lost, upgrade })
    }

    /// The peer checks and logs the request, as if the API server had sent it there.
    async fn relay(
        self,
        peer: &StreamingLink,
        state: &State,
    ) -> Result<Response<StreamedBody>, Refusal> {
        let Self { caller, cluster, method, target, mut headers, body, upgrade, .. } = self;
        let uri = format!("{}{target}", proxy_path(&cluster));
        headers.extend(caller.headers.clone());
        headers.insert(RELAYED, HeaderValue::from_static("1"));
        let failed = |error| {
            Refusal::bad_gateway(
                &cluster,
                format!("the hub's replica that holds its tunnel failed: {error}"),
            )
        };
        let Some((protocol, user)) = upgrade else {
            return peer.send(new_request(method, &uri, headers, body)?).await.map_err(failed);
        };
        let headers = headers::with_upgrade(headers, header::UPGRADE, protocol.clone());
        match peer.upgrade(new_request(method, &uri, headers, ())?).await.map_err(failed)? {
            Upgrade::Refused(response) => Ok(response),
            Upgrade::Switched { headers: given, mut socket, .. } => {
                state.tasks.spawn(async move {
                    let mut user = TokioIo::new(user.await.ok()?);
                    tokio::io::copy_bidirectional(&mut user, &mut socket).await.ok()
                });
                Ok(switching_protocols(protocol, headers::for_response(&given)))
            }
        }
    }
}

impl Answered {
    /// The copying has a task of its own, so that a lost right also ends a stream that nobody reads.
    fn pass_on(self, mut audit: AuditRecord, state: &State) -> Response<StreamedBody> {
        let Self { response, stream, right_lost, upgrade } = self;
        let (head, from_cluster) = response.into_parts();
        let kept = headers::for_response(&head.headers);
        let has_switched =
            head.status == StatusCode::OK && head.headers.contains_key(UPGRADE_FIELD);
        let (response, copy) = match upgrade {
            Some(PendingUpgrade { protocol, user, to_cluster }) if has_switched => {
                audit.status = Some(StatusCode::SWITCHING_PROTOCOLS);
                let copy = async move {
                    let mut audit = audit;
                    if let Ok(user) = user.await {
                        splice(TokioIo::new(user), from_cluster, to_cluster, &mut audit.bytes)
                            .await;
                    }
                };
                (switching_protocols(protocol, kept), copy.boxed())
            }
            refused_upgrade => {
                if let Some(upgrade) = refused_upgrade {
                    upgrade.to_cluster.finish();
                }
                audit.status = Some(head.status);
                let (to_user, body) = channel();
                let copy = async move {
                    let mut audit = audit;
                    let _ = to_user.copy_from(from_cluster, &mut audit.bytes).await;
                };
                let mut response = Response::new(body);
                *response.status_mut() = head.status;
                *response.headers_mut() = kept;
                (response, copy.boxed())
            }
        };
        state.tasks.spawn(async move {
            tokio::select! {
                () = copy => {}
                _ = right_lost => {}
                () = stream.until_tunnel_closes() => {}
            }
        });
        response
    }
}

async fn find_holder(state: &State, cluster: &str, source: Source) -> Result<Holder, Refusal> {
    let started = Instant::now();
    loop {
        let member = state.members.get(cluster)?;
        if let Some(connection) = state.tunnels.get(cluster) {
            return Ok(Holder::Local(connection));
        }
        let trust = state.trust.borrow().clone();
        if source != Source::Peer
            && let Some(trust) = trust
            && let Some(peer) = state.peers.holder_of(cluster, &trust).await
        {
            return Ok(Holder::Peer(peer));
        }
        if source == Source::Search || !member.may_dial() || started.elapsed() > TUNNEL_WITHIN {
            return Err(member.refusal(cluster));
        }
        sleep(POLL).await;
    }
}

/// The verb for which the API server has authorised the request.
fn verb_of(method: &Method) -> Result<&'static str, Refusal> {
    Ok(match *method {
        Method::GET | Method::HEAD => "get",
        Method::POST => "create",
        Method::PUT => "update",
        Method::PATCH => "patch",
        Method::DELETE => "delete",
        _ => {
            return Err(Refusal::MethodNotAllowed(
                "only GET, HEAD, POST, PUT, PATCH and DELETE are passed on",
            ));
        }
    })
}

fn new_request<B>(
    method: Method,
    uri: &str,
    headers: HeaderMap,
    body: B,
) -> Result<Request<B>, Refusal> {
    let request = Request::builder().method(method).uri(uri).body(body);
    let mut request = request.map_err(|error| Refusal::BadRequest(error.to_string()))?;
    *request.headers_mut() = headers;
    Ok(request)
}
