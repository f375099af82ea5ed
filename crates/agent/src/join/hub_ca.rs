//! Adds the authorities that the hub publishes to the route, so that the hub can change its CA.

use std::{
    collections::{BTreeMap, BTreeSet},
    convert::Infallible,
    future::pending,
    sync::Arc,
    time::Duration,
};

use k8s_openapi::api::core::v1::ConfigMap;
use serde_json::Value;
use tokio::time::sleep;
use towline_api::operation::{HUB_CA_UNUSED, ROOT_CA_CONFIG_MAP};
use towline_connect::{
    Access, Link, LinkError, RequestError, Route, certificates_by_fingerprint, only_certificates,
};
use towline_control::{Cache, Failure, Health, Key, Objects, Scope, retry_forever};

use super::hubs;
use crate::{identity::Identity, secret::SecretPatch, session::Session};

/// The fingerprints of those authorities in the route that the hub has ever published.
const NOTE: &str = "hub-authorities";
/// Their fingerprints must fit into a claim.
const MAX_PUBLISHED: usize = 50;
/// OCM's hub and our earlier ones give no right to the ConfigMap.
const RECHECK_RIGHTS: Duration = Duration::from_secs(1800);

/// Certificates in PEM, by their fingerprints.
type Authorities = BTreeMap<String, Vec<u8>>;

pub(super) struct PublishedAuthorities {
    cache: Cache<Authorities>,
    key: Key,
}

impl PublishedAuthorities {
    /// The watch starts once the hub accepts the agent.
    pub(super) fn new(session: &Session<'_>) -> Self {
        let key = Key::new(&session.cluster_name, ROOT_CA_CONFIG_MAP);
        let read = |map: Value| {
            Some(certificates_by_fingerprint(map["data"]["ca.crt"].as_str()?.as_bytes()))
        };
        let cache = Cache::start(Objects::of::<ConfigMap>(&session.hub), Scope::named(&key), read);
        cache.suspend(true);
        Self { cache, key }
    }

    /// Keeps the watch closed while the hub would refuse it, or would let it run on after a denial.
    pub(super) async fn watch_while_allowed(&self, session: &Session<'_>) -> Infallible {
        let mut health = self.cache.health();
        let wait_out_refusals =
            async |health: &mut tokio::sync::watch::Receiver<Health>| -> Infallible {
                loop {
                    self.cache.suspend(false);
                    let is_refused = |it: &Health| matches!(it, Health::Failing(error) if error.code() == Some(403));
                    let _ = health.wait_for(is_refused).await;
                    // The right arrives a moment after the acceptance.
                    let is_live = |it: &Health| matches!(it, Health::Live { .. });
                    if tokio::time::timeout(Duration::from_secs(2), health.wait_for(is_live))
                        .await
                        .is_err()
                    {
                        self.cache.suspend(true);
                        sleep(RECHECK_RIGHTS).await;
                    }
                }
            };
        loop {
            session.until(|cluster| session.is_member(cluster)).await;
            tokio::select! {
                never = wait_out_refusals(&mut health) => return never,
                () = session.until(|cluster| !session.is_member(cluster)) => self.cache.suspend(true),
            }
        }
    }

    /// Reports what the route trusts, and returns when it has to trust more.
    pub(super) async fn until_route_widens(
        &self,
        session: &Session<'_>,
        identity: &Identity,
        bootstraps: &[Access],
    ) -> Identity {
        let trusted = certificates_by_fingerprint(identity.route.ca.as_deref().unwrap_or_default());
        let mut seen: Option<Arc<Authorities>> = None;
        loop {
            let is_new = |now: &Arc<Authorities>| Some(now) != seen.as_ref() && !now.is_empty();
            let published = self.cache.until(&self.key, |now| now.filter(is_new)).await;
            if published.len() > MAX_PUBLISHED {
                tracing::warn!(
                    "the hub publishes over {MAX_PUBLISHED} authorities, so none is added"
                );
                return pending().await;
            }
            let earlier = session.notes.contents().json(NOTE).unwrap_or_default();
            let own = hubs_own(&trusted, &published, &earlier);
            let patch = SecretPatch::json(
                NOTE,
                Some(&own.keys().collect::<Vec<_>>()).filter(|it| !it.is_empty()),
            );
            retry_forever(|| session.notes.write(&patch)).await;

            let claim = if published.keys().all(|fingerprint| trusted.contains_key(fingerprint)) {
                published.keys().map(String::as_str).collect::<Vec<_>>().join(",")
            } else if retry_forever(|| relies_on(&own, identity)).await {
                tracing::info!("adding the authorities that the hub publishes to the route");
                return identity.rerouted(widened(&identity.route, &published), bootstraps);
            } else {
                HUB_CA_UNUSED.to_owned()
            };
            session.hub_ca.send_replace(Some(claim));
            seen = Some(published);
        }
    }
}

/// The trusted authorities that the hub publishes, or once did.
fn hubs_own(
    trusted: &Authorities,
    published: &Authorities,
    earlier: &BTreeSet<String>,
) -> Authorities {
    let mut own = trusted.clone();
    own.retain(|fingerprint, _| {
        published.contains_key(fingerprint) || earlier.contains(fingerprint)
    });
    own
}

fn widened(route: &Route, published: &Authorities) -> Route {
    let parts: Vec<_> = route.ca.iter().chain(published.values()).cloned().collect();
    let bundle = only_certificates(&parts.join(&b'\n')).ok().or(route.ca.clone());
    Route { ca: bundle.clone(), proxy_ca: bundle, ..route.clone() }
}

/// Whether these authorities alone vouch for the server at the end of the route. A bundle can hold
/// the hub's own beside that of a gateway, which is then the one in use.
async fn relies_on(authorities: &Authorities, identity: &Identity) -> Result<bool, Failure> {
    if authorities.is_empty() || identity.route.insecure_skip_tls_verify {
        return Ok(false);
    }
    let ca = Some(authorities.values().cloned().collect::<Vec<_>>().concat());
    let route = Route { ca, ..identity.route.clone() };
    let client = Link::new(route.clone(), identity.credentials()).client();
    match hubs::identify_with(&client, &route, identity).await {
        Ok(_) => Ok(true),
        Err(Failure { cause: RequestError::Link(error), .. })
            if matches!(*error, LinkError::ServerCertificate { .. }) =>
        {
            Ok(false)
        }
        Err(failure) => Err(failure),
    }
}
