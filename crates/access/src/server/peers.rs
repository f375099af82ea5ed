//! Finds the replica that holds a cluster's tunnel. Nothing is stored for a cluster, so a tunnel
//! that has moved is found at once.

use std::{collections::HashMap, net::SocketAddr, sync::Arc, time::Duration};

use futures::{StreamExt, future::join_all, stream::FuturesUnordered};
use http::{Request, StatusCode};
use tokio::{
    net::lookup_host,
    sync::Mutex,
    time::{Instant, timeout},
};
use towline_connect::{
    Credentials, ProxyEnvironment, Route, Settings, StreamedBody, StreamingLink,
};

use super::trust::Trust;
use crate::{installation::SERVER_NAME, path::peer_tunnel_path};

const LOOK_UP_AGAIN_AFTER: Duration = Duration::from_secs(2);
/// A replica that has died stays in its Service for a while.
const ANSWER_WITHIN: Duration = Duration::from_secs(2);

pub(super) struct Peers {
    /// Each is a host and a port. One host can stand for many replicas, this one included.
    addresses: Vec<String>,
    known: Mutex<Option<Known>>,
}

struct Known {
    since: Instant,
    /// The links present its certificate.
    trust: Arc<Trust>,
    links: HashMap<SocketAddr, StreamingLink>,
}

impl Peers {
    pub(super) fn new(addresses: Vec<String>) -> Self {
        Self { addresses, known: Mutex::default() }
    }

    pub(super) async fn holder_of(
        &self,
        cluster: &str,
        trust: &Arc<Trust>,
    ) -> Option<StreamingLink> {
        let ask = |link: StreamingLink| async move {
            let request =
                Request::head(peer_tunnel_path(cluster)).body(StreamedBody::default()).ok()?;
            let answer = timeout(ANSWER_WITHIN, link.send(request)).await.ok()?;
            let answer =
                answer.inspect_err(|error| tracing::debug!("cannot ask a replica: {error}"));
            (answer.ok()?.status() == StatusCode::OK).then_some(link)
        };
        let mut answers: FuturesUnordered<_> =
            self.links(trust).await.into_iter().map(ask).collect();
        loop {
            if let Some(holder) = answers.next().await? {
                return Some(holder);
            }
        }
    }

    async fn links(&self, trust: &Arc<Trust>) -> Vec<StreamingLink> {
        let mut known = self.known.lock().await;
        known.take_if(|known| !Arc::ptr_eq(&known.trust, trust));
        if known.as_ref().is_none_or(|known| known.since.elapsed() > LOOK_UP_AGAIN_AFTER) {
            let found = self.look_up().await;
            let mut links = known.take().map(|known| known.links).unwrap_or_default();
            // While names cannot be looked up, the replicas that are known may still be there.
            if !found.is_empty() {
                links.retain(|address, _| found.contains(address));
            }
            for address in found {
                if !links.contains_key(&address) {
                    links.extend(link(address, trust).map(|link| (address, link)));
                }
            }
            *known = Some(Known { since: Instant::now(), trust: trust.clone(), links });
        }
        known.iter().flat_map(|known| known.links.values().cloned()).collect()
    }

    async fn look_up(&self) -> Vec<SocketAddr> {
        let lookups =
            self.addresses.iter().map(|it| timeout(ANSWER_WITHIN, lookup_host(it.clone())));
        join_all(lookups).await.into_iter().flatten().flatten().flatten().collect()
    }
}

/// Replicas reach each other directly, whatever proxy the hub's environment names.
fn link(address: SocketAddr, trust: &Trust) -> Option<StreamingLink> {
    let serving = &trust.serving;
    let server = format!("https://{address}").parse().ok()?;
    let mut route = Route::new("peer", server, Some(serving.authority.clone().into()));
    route.tls_server_name = Some(SERVER_NAME.into());
    let credentials = Credentials::certificate(serving.certificate.clone(), serving.key.clone());
    let settings = Settings { environment: ProxyEnvironment::default(), ..Settings::default() };
    Some(StreamingLink::with_settings(route, credentials, settings))
}
