//! Sends each request to the code that answers it.

use std::sync::{Arc, atomic::Ordering::Relaxed};

use http::{HeaderValue, Request, Response, StatusCode, header};
use towline_connect::StreamedBody;

use super::{
    cluster_api, discovery, fleet_search,
    proxy::{ClusterRequest, Source},
    state::State,
    trust::{Origin, Trust},
    tunnel_request,
};
use crate::{
    headers,
    path::{self, Endpoint},
    refusal::{Refusal, json_response},
};

pub(super) async fn answer(
    state: &Arc<State>,
    trust: &Trust,
    origin: Origin,
    request: Request<StreamedBody>,
) -> Response<StreamedBody> {
    let asks_for_upgrade = headers::requested_upgrade(request.headers()).is_some();
    let outcome = route(state, trust, origin, request).await;
    let mut response = outcome.unwrap_or_else(|refusal| refusal.to_response());
    let has_switched = response.status() == StatusCode::SWITCHING_PROTOCOLS;
    let headers = response.headers_mut();
    // A cluster speaks under the hub's origin, where a browser may hold the user's login.
    headers.insert(header::CONTENT_SECURITY_POLICY, HeaderValue::from_static("sandbox"));
    headers.insert(header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    // What followed on this connection could come from the user, under the API server's certificate.
    if asks_for_upgrade && !has_switched {
        headers.insert(header::CONNECTION, HeaderValue::from_static("close"));
    }
    response
}

async fn route(
    state: &Arc<State>,
    trust: &Trust,
    origin: Origin,
    request: Request<StreamedBody>,
) -> Result<Response<StreamedBody>, Refusal> {
    headers::check_size(request.headers())?;
    let uri = request.uri().clone();
    let caller = trust.front_proxy.caller(request.headers());
    let endpoint = Endpoint::parse(uri.path())?;
    if !matches!(endpoint, Endpoint::Proxy { .. }) {
        path::check_query(uri.query().unwrap_or_default())?;
    }
    match (origin, endpoint) {
        (_, Endpoint::ClusterDiscovery) => Ok(json_response(&discovery::of_clusters())),
        (_, Endpoint::TunnelDiscovery) => Ok(json_response(&discovery::of_tunnels())),
        _ if !state.is_synced.load(Relaxed) => Err(Refusal::Starting),
        (Origin::Peer, Endpoint::PeerTunnel(cluster)) if state.tunnels.get(cluster).is_some() => {
            Ok(Response::default())
        }
        (Origin::Peer, Endpoint::Proxy { cluster, path }) => {
            ClusterRequest::new(Source::Peer, caller?, cluster, path, request).send(state).await
        }
        (Origin::Peer, _) | (_, Endpoint::PeerTunnel(_)) => Err(Refusal::NoSuchPath),
        (Origin::ApiServer, Endpoint::Proxy { cluster, path }) => {
            ClusterRequest::new(Source::User, caller?, cluster, path, request).send(state).await
        }
        (Origin::ApiServer, Endpoint::Search { path }) => {
            fleet_search::answer(state, caller?, path, request.into_parts().0).await
        }
        (Origin::ApiServer, Endpoint::Tunnel(cluster)) => {
            tunnel_request::answer(state, cluster, &caller?.identity.user, request).await
        }
        (Origin::ApiServer, Endpoint::Clusters) => {
            cluster_api::of_all(state, request.into_parts().0).await
        }
        (Origin::ApiServer, Endpoint::Cluster(name)) => {
            cluster_api::of_one(state, &caller?, name, request).await
        }
    }
}
