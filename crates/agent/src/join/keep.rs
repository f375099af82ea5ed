//! What can change an identity while it is in use.

use std::{future::pending, time::Duration};

use jiff::Timestamp;
use tokio::time::{sleep, sleep_until};
use towline_connect::{Access, Route};
use towline_control::{Backoff, persist};

use super::{
    Identity, Membership,
    hubs::{self, Hub},
    identity::Stored,
    renew,
};
use crate::{enrol, session::Session};

/// An API server that is starting can turn a good certificate down for a moment.
const SECOND_OPINION_AFTER: Duration = Duration::from_secs(2);
const RECHECK_NEW_HUB: Duration = Duration::from_secs(15);

/// Why the present identity, as it is, won't do.
enum Trouble<'a> {
    NewRoute(&'a Access),
    NewHub(&'a Access),
    /// Nothing can be done with it any more.
    Unusable(String),
    /// The hub has closed our name to its certificate.
    Retired,
    /// It may pass, and the hub serve us again.
    HubLost(&'static str),
}

impl Membership<'_> {
    /// Keeps the session's identity current, and returns the one that must replace it.
    pub(super) async fn keep(&self, session: &Session<'_>) -> Identity {
        let mut bootstraps = self.bootstraps.clone();
        loop {
            let hubs = bootstraps.borrow_and_update().clone();
            let identity = session.identity.borrow().clone();
            let renewed = tokio::select! {
                Ok(()) = bootstraps.changed() => continue,
                renewed = self.renewed(session, &identity) => renewed,
                // Even a new route to the same hub may end at a standby with another history, so
                // nothing that the session knows is kept.
                next = self.remedy(session, &identity, &hubs) => return next,
            };
            self.save(&renewed).await;
            session.link.switch(renewed.credentials());
            renew::announce(session, Ok(&renewed));
            session.identity.send_replace(renewed);
        }
    }

    async fn remedy(
        &self,
        session: &Session<'_>,
        identity: &Identity,
        hubs: &[Access],
    ) -> Identity {
        loop {
            let trouble = tokio::select! {
                trouble = route_change(session, identity, hubs) => trouble,
                reason = self.unusable(identity, hubs) => Trouble::Unusable(reason),
                () = self.until_retired(session, identity, hubs) => Trouble::Retired,
                reason = self.hub_lost(session, identity) => Trouble::HubLost(reason),
            };
            match trouble {
                Trouble::NewRoute(hub) => return identity.by(&hub.route),
                Trouble::NewHub(hub) => {
                    tracing::warn!(
                        "{} is another hub; joining it, and staying with the old one until then",
                        hub.route
                    );
                    tokio::select! {
                        joined = self.move_to(hub, identity) => return joined,
                        () = until_ours(&hub.route, identity) => return identity.by(&hub.route),
                    }
                }
                Trouble::Unusable(reason) => {
                    tracing::warn!("this cluster has to join again: {reason}");
                    // A Secret is deleted to be rid of an identity, and its name goes with it.
                    let mut stored = Stored::from(identity);
                    stored.agent = Stored::read(&self.store.contents()).agent;
                    return self.join_any(hubs, &stored).await;
                }
                Trouble::Retired => {
                    tracing::warn!(
                        "this cluster has to join again: the hub has retired its certificate"
                    );
                    return self.rejoin(identity, hubs).await;
                }
                Trouble::HubLost(reason) => {
                    tracing::warn!("looking for a hub to join, since the present one {reason}");
                    let mut heartbeats = session.last_heartbeat.subscribe();
                    tokio::select! {
                        next = self.fail_over(identity, hubs) => return next,
                        _ = heartbeats.changed() => {}
                    }
                }
            }
        }
    }

    async fn unusable(&self, identity: &Identity, hubs: &[Access]) -> String {
        let Self { store, options, .. } = self;
        let removed = store.cache.until(&store.key, |secret| {
            Stored::read(&secret.unwrap_or_default())
                .identity(options, hubs, Timestamp::now())
                .err()
        });
        tokio::select! {
            () = enrol::sleep_until(identity.certificate.not_after) => "its certificate has run out".into(),
            reason = removed => format!("Secret {} was changed, and {reason}", store.key),
        }
    }

    async fn hub_lost(&self, session: &Session<'_>, identity: &Identity) -> &'static str {
        let rejected = async {
            loop {
                session.until_refused(401).await;
                sleep(SECOND_OPINION_AFTER).await;
                if matches!(hubs::identify(&identity.route, identity).await, Ok(Hub::Another)) {
                    return;
                }
            }
        };
        let silent = async {
            let due = || *session.last_heartbeat.borrow() + self.patience(session);
            while tokio::time::Instant::now() < due() {
                sleep_until(due().min(tokio::time::Instant::now() + Duration::from_secs(1))).await;
            }
        };
        let has_choice = self.options.bootstraps.len() > 1;
        tokio::select! {
            () = rejected => "no longer knows our certificate",
            () = session.until(|cluster| cluster.is_some_and(hubs::is_denied)), if has_choice => "has denied us",
            () = silent, if has_choice => "has taken no heartbeat for too long",
        }
    }

    /// Never less than the time between two heartbeats.
    fn patience(&self, session: &Session<'_>) -> Duration {
        let cluster = session.cluster().filter(|_| session.clusters.live_since().is_some());
        let between_beats =
            cluster.filter(|c| c.spec.hub_accepts_client).map(|c| c.lease_duration() * 2);
        self.options.hub_timeout.max(between_beats.unwrap_or_default())
    }

    async fn fail_over(&self, identity: &Identity, hubs: &[Access]) -> Identity {
        let hubs: Vec<&Access> = hubs.iter().collect();
        loop {
            let hub = persist(|| hubs::first_usable(&hubs, &identity.cluster)).await;
            let attempt = async {
                match hubs::identify(&hub.route, identity).await {
                    Ok(Hub::Ours) if hub.route != identity.route => identity.by(&hub.route),
                    Ok(Hub::Another) => self.move_to(hub, identity).await,
                    _ => pending().await,
                }
            };
            if let Ok(next) = tokio::time::timeout(super::apply::CHOOSE_AGAIN, attempt).await {
                return next;
            }
        }
    }
}

/// Returns if a hub that rejected our certificate comes to take it after all.
async fn until_ours(route: &Route, identity: &Identity) {
    loop {
        sleep(RECHECK_NEW_HUB).await;
        if matches!(hubs::identify(route, identity).await, Ok(Hub::Ours)) {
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
async fn route_change<'a>(
    session: &Session<'_>,
    identity: &Identity,
    hubs: &'a [Access],
) -> Trouble<'a> {
    session.route_problem.send_replace(None);
    let candidates = candidates(identity, hubs);
    if candidates.is_empty() || candidates.iter().any(|hub| hub.route == identity.route) {
        return pending().await;
    }
    let (mut backoff, mut was_rejected) = (Backoff::default(), false);
    loop {
        let (mut another, mut failures) = (None, Vec::new());
        for hub in &candidates {
            match hubs::identify(&hub.route, identity).await {
                Ok(Hub::Ours) => return Trouble::NewRoute(hub),
                Ok(Hub::Another) => another = another.or(Some(hub)),
                Err(failure) => failures.push(failure.to_string()),
            }
        }
        // While one of them cannot be asked, it may be our own hub under a new URL.
        match another.filter(|_| failures.is_empty()) {
            Some(hub) if was_rejected => return Trouble::NewHub(hub),
            Some(_) => {
                was_rejected = true;
                sleep(SECOND_OPINION_AFTER).await;
            }

            None => {
                let problem = format!(
                    "the new bootstrap route fails, so the agent is staying on {}: {}",
                    identity.route,
                    failures.join("; ")
                );
                session.route_problem.send_replace(Some(problem.clone()));
                backoff.wait_after(problem).await;
            }
        }
    }
}
