//! Notices why the identity in use no longer serves, and finds the one that replaces it.

use std::{future::pending, time::Duration};

use jiff::Timestamp;
use tokio::time::{Instant, sleep, sleep_until, timeout};
use towline_connect::{Access, Route};
use towline_control::{Backoff, retry_forever};

use super::{
    hubs::{self, WhichHub},
    manager::IdentityManager,
    register::RECHOOSE_HUB_AFTER,
};
use crate::{
    identity::{Identity, StoredIdentity},
    session::Session,
    wall_clock,
};

/// An API server that is starting can turn a good certificate down for a moment.
const RECHECK_REJECTION_AFTER: Duration = Duration::from_secs(2);
const RECHECK_NEW_HUB: Duration = Duration::from_secs(15);

const REJECTED: &str = "no longer knows our certificate";

/// Why the present identity must be replaced.
enum ReplacementCause<'a> {
    /// A bootstrap kubeconfig names another route to the same hub.
    NewRoute(&'a Access),
    /// A bootstrap kubeconfig names another hub.
    NewHub(&'a Access),
    /// The credential has expired.
    Expired,
    /// The identity Secret was changed.
    Unusable(String),
    /// The hub has closed our name to its certificate.
    Retired,
    /// The hub does not serve us now, but may do so again.
    HubLost(&'static str),
}

impl IdentityManager<'_> {
    pub(super) async fn until_replaced(
        &self,
        session: &Session<'_>,
        identity: &Identity,
        hubs: &[Access],
    ) -> Identity {
        loop {
            let cause = tokio::select! {
                cause = until_new_route(session, identity, hubs) => cause,
                () = wall_clock::sleep_until(identity.credential.expiry()) => ReplacementCause::Expired,
                reason = self.until_unusable(hubs) => ReplacementCause::Unusable(reason),
                () = self.until_retired(session, identity, hubs) => ReplacementCause::Retired,
                reason = self.until_hub_lost(session, identity) => ReplacementCause::HubLost(reason),
            };
            match cause {
                ReplacementCause::NewRoute(hub) => return identity.with_route(&hub.route),
                ReplacementCause::NewHub(hub) => {
                    tracing::warn!(
                        "{} is another hub; joining it, and staying with the old one until then",
                        hub.route
                    );
                    tokio::select! {
                        joined = self.move_to(hub, identity) => return joined,
                        () = until_ours(&hub.route, identity) => return identity.with_route(&hub.route),
                    }
                }
                ReplacementCause::Expired => {
                    let kind = identity.credential.kind().word();
                    tracing::warn!("this cluster has to join again: its {kind} has run out");
                    let join = async || self.join_any(hubs, &identity.into()).await;
                    return self.recover(identity, hubs, join).await;
                }
                ReplacementCause::Unusable(reason) => {
                    tracing::warn!("this cluster has to join again: {reason}");
                    // People delete the Secret to be rid of an identity, so the agent name goes too.
                    let mut stored = StoredIdentity::from(identity);
                    stored.agent = StoredIdentity::read(&self.identity_secret.contents()).agent;
                    return self.join_any(hubs, &stored).await;
                }
                ReplacementCause::Retired => {
                    tracing::warn!(
                        "this cluster has to join again: the hub has retired its certificate"
                    );
                    return self.rejoin(identity, hubs).await;
                }
                ReplacementCause::HubLost(reason) => {
                    tracing::warn!("looking for a hub to join, since the present one {reason}");
                    let mut heartbeats = session.last_heartbeat.subscribe();
                    let fail_over = async || self.fail_over(identity, hubs).await;
                    let look = async {
                        match reason {
                            REJECTED => self.recover(identity, hubs, fail_over).await,
                            _ => fail_over().await,
                        }
                    };
                    tokio::select! {
                        next = look => return next,
                        _ = heartbeats.changed() => {}
                    }
                }
            }
        }
    }

    async fn until_unusable(&self, hubs: &[Access]) -> String {
        let Self { identity_secret, options, .. } = self;
        let removed = identity_secret.cache.until(&identity_secret.key, |secret| {
            StoredIdentity::read(&secret.unwrap_or_default())
                .identity(options, hubs, Timestamp::MIN)
                .err()
        });
        format!("Secret {} was changed, and {}", identity_secret.key, removed.await)
    }

    async fn until_hub_lost(&self, session: &Session<'_>, identity: &Identity) -> &'static str {
        let rejected = async {
            loop {
                session.until_refused(401).await;
                sleep(RECHECK_REJECTION_AFTER).await;
                if matches!(hubs::identify(&identity.route, identity).await, Ok(WhichHub::Another))
                {
                    return;
                }
            }
        };
        // The timeout can change, so the wait is at most a second at a time.
        let silent = async {
            let due = || *session.last_heartbeat.borrow() + self.heartbeat_timeout(session);
            while Instant::now() < due() {
                sleep_until(due().min(Instant::now() + Duration::from_secs(1))).await;
            }
        };
        let has_choice = self.options.bootstraps.len() > 1;
        tokio::select! {
            () = rejected => REJECTED,
            () = session.until(|cluster| cluster.is_some_and(hubs::is_denied)), if has_choice => "has denied us",
            () = silent, if has_choice => "has taken no heartbeat for too long",
        }
    }

    /// How long the hub may take no heartbeat. While it is seen to accept us, this is never less
    /// than the time between two heartbeats.
    fn heartbeat_timeout(&self, session: &Session<'_>) -> Duration {
        if session.clusters.live_since().is_some()
            && let Some(cluster) = session.cluster()
            && cluster.spec.hub_accepts_client
        {
            return self.options.hub_timeout.max(cluster.lease_duration() * 2);
        }
        self.options.hub_timeout
    }

    async fn fail_over(&self, identity: &Identity, hubs: &[Access]) -> Identity {
        let hubs: Vec<&Access> = hubs.iter().collect();
        loop {
            let hub = retry_forever(|| hubs::first_usable(&hubs, &identity.cluster)).await;
            let attempt = async {
                match hubs::identify(&hub.route, identity).await {
                    Ok(WhichHub::Ours) if hub.route != identity.route => {
                        identity.with_route(&hub.route)
                    }
                    Ok(WhichHub::Another) => self.move_to(hub, identity).await,
                    _ => pending().await,
                }
            };
            if let Ok(next) = timeout(RECHOOSE_HUB_AFTER, attempt).await {
                return next;
            }
        }
    }
}

/// Returns if a hub that rejected our certificate comes to take it after all.
async fn until_ours(route: &Route, identity: &Identity) {
    loop {
        sleep(RECHECK_NEW_HUB).await;
        if matches!(hubs::identify(route, identity).await, Ok(WhichHub::Ours)) {
            return;
        }
    }
}

/// The bootstrap kubeconfigs that may describe our hub: those with its URL, or else all.
fn candidates<'a>(identity: &Identity, hubs: &'a [Access]) -> Vec<&'a Access> {
    let same_url: Vec<_> =
        hubs.iter().filter(|hub| hub.route.server == identity.route.server).collect();
    if same_url.is_empty() { hubs.iter().collect() } else { same_url }
}

/// Waits while no bootstrap kubeconfig asks for another route, or none that does can be proved.
async fn until_new_route<'a>(
    session: &Session<'_>,
    identity: &Identity,
    hubs: &'a [Access],
) -> ReplacementCause<'a> {
    session.route_problem.send_replace(None);
    let candidates = candidates(identity, hubs);
    if candidates.is_empty() || candidates.iter().any(|hub| hub.route == identity.route) {
        return pending().await;
    }
    let mut backoff = Backoff::default();
    let mut was_rejected = false;
    loop {
        let mut other_hub = None;
        let mut failures = Vec::new();
        for hub in &candidates {
            match hubs::identify(&hub.route, identity).await {
                Ok(WhichHub::Ours) => return ReplacementCause::NewRoute(hub),
                Ok(WhichHub::Another) => other_hub = other_hub.or(Some(hub)),
                Err(failure) => failures.push(failure.to_string()),
            }
        }
        // While one of them cannot be asked, it may be our own hub under a new URL.
        if let Some(hub) = other_hub
            && failures.is_empty()
        {
            if was_rejected {
                return ReplacementCause::NewHub(hub);
            }
            was_rejected = true;
            sleep(RECHECK_REJECTION_AFTER).await;
            continue;
        }
        let problem = format!(
            "the new bootstrap route fails, so the agent is staying on {}: {}",
            identity.route,
            failures.join("; ")
        );
        session.route_problem.send_replace(Some(problem.clone()));
        backoff.wait_after(problem).await;
    }
}
