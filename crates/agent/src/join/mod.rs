//! The agent's identity at a hub: getting one, and keeping it while routes change, certificates
//! run out and hubs come and go. Every step can be cut off and begun again.

mod apply;
mod bootstrap;
mod hubs;
mod identity;
mod keep;
mod rejoin;
mod renew;
mod request;
mod standing;

use std::{convert::Infallible, time::Duration};

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Secret;
use kube::Client;
use tokio::sync::watch;
use towline_api::{cluster::ManagedCluster, names, work::ManifestWork};
use towline_connect::{Access, KubeconfigError, RequestError, Route};
use towline_control::{Backoff, Key, Objects, Scope, persist, vitals};

pub(crate) use self::identity::{Identity, certificate_kubeconfig};
use self::{bootstrap::Unreadable, identity::Stored, request::Purpose};
use crate::{
    Options,
    connection::Outlook,
    events,
    secret::{Contents, Watched},
    session::Session,
};

/// How long after a certificate its rights may arrive before their lack is worth a warning.
const RIGHTS_DUE_WITHIN: Duration = Duration::from_secs(15);

struct Membership<'a> {
    options: &'a Options,
    local: &'a Client,
    /// `hub-kubeconfig-secret`, as OCM lays it out.
    store: Watched,
    /// What else must outlive a restart, such as the key of a pending request.
    notes: Watched,
    bootstraps: watch::Receiver<Vec<Access>>,
    /// What is wrong with those that cannot be read.
    unreadable: watch::Receiver<Unreadable>,
    outlook: Outlook,
}

/// A broken bootstrap file is an error, unless the agent has an identity and can run without it.
pub(crate) async fn check_before_start(
    home: &Client,
    options: &Options,
) -> Result<(), KubeconfigError> {
    let Err(error) = bootstrap::check_files(&options.bootstraps) else {
        return Ok(());
    };
    let secret = Objects::of::<Secret>(home)
        .get(&Key::new(&options.namespace, &options.identity_secret))
        .await;
    let contents = secret.ok().flatten().and_then(Contents::read).unwrap_or_default();
    Stored::read(&contents).identity(options, &[], Timestamp::now()).map(drop).map_err(|_| error)
}

pub(crate) async fn run(home: &Client, local: &Client, options: &Options) -> Infallible {
    let notes_name = names::notes_secret(&options.identity_secret);
    let (store, notes, (bootstraps, unreadable, follow_bootstraps)) = tokio::join!(
        Watched::open(home, &options.namespace, &options.identity_secret),
        Watched::open(home, &options.namespace, &notes_name),
        bootstrap::follow(home, options),
    );
    let outlook = Outlook::new();
    let membership = Membership { options, local, store, notes, bootstraps, unreadable, outlook };
    vitals::set_ready(true);
    tokio::select! {
        never = follow_bootstraps => never,
        never = membership.outlook.publish(home, options) => never,
        never = membership.run() => never,
    }
}

impl Membership<'_> {
    async fn run(&self) -> Infallible {
        let (mut identity, mut former_route) = (self.first_identity().await, None);
        loop {
            let is_newly_issued =
                self.store.contents().bytes("tls.crt") != identity.certificate.pem();
            self.save(&identity).await;
            let expires = identity.certificate.not_after;
            tracing::info!(user = identity.user(), %expires, "using the hub at {}", identity.route);
            let moved_from =
                former_route.replace(identity.route.clone()).filter(|old| *old != identity.route);
            let session = Session::new(self.options, self.local, &self.notes, identity);
            if is_newly_issued {
                session.clusters.suspend(true);
                let _ = tokio::time::timeout(RIGHTS_DUE_WITHIN, until_granted(&session)).await;
                session.clusters.suspend(false);
            }
            identity = tokio::select! {
                never = session.run() => return never,
                never = self.outlook.follow(&session) => return never,
                never = announce_move(&session, moved_from) => return never,
                next = self.keep(&session) => next,
            };
        }
    }

    async fn first_identity(&self) -> Identity {
        let mut bootstraps = self.bootstraps.clone();
        loop {
            let hubs = bootstraps.borrow_and_update().clone();
            let stored = Stored::read(&self.store.contents());
            match stored.identity(self.options, &hubs, Timestamp::now()) {
                Ok(identity) => return identity,
                Err(reason) => tracing::info!("this cluster has to join: {reason}"),
            }
            tokio::select! {
                identity = self.join_any(&hubs, &stored) => return identity,
                Ok(()) = bootstraps.changed() => {}
            }
        }
    }

    /// Stores the identity, then forgets the request that gave it.
    async fn save(&self, identity: &Identity) {
        vitals::set_expiry("agent", Some(identity.certificate.not_after));
        let change = identity.change();
        persist(|| self.store.write(&change)).await;
        for purpose in [Purpose::Join, Purpose::Renewal] {
            persist(|| self.forget_request_for(purpose, &identity.key)).await;
        }
    }
}

/// The hub signs and grants in separate steps. Any other failure is for the watches to report.
async fn until_granted(session: &Session<'_>) {
    let cluster = Key::global(&session.name);
    let no_work = Scope::named(&Key::new(&session.name, "-")).metadata_only();
    let read = async || {
        Objects::of::<ManagedCluster>(&session.hub).get(&cluster).await?;
        Objects::of::<ManifestWork>(&session.hub).list(&no_work, drop).await
    };
    let is_early = |error: RequestError| error.code() == Some(403) && !error.is_anonymous();
    let mut backoff = Backoff::up_to(Duration::from_secs(1));
    while read().await.is_err_and(is_early) {
        tokio::time::sleep(backoff.next_wait()).await;
    }
}

async fn announce_move(session: &Session<'_>, from: Option<Route>) -> Infallible {
    if let Some(old) = from {
        session.until(|cluster| session.is_member(cluster)).await;
        let note = events::route_change(&old, &session.identity.borrow().route);
        session.cluster().iter().for_each(|cluster| session.events.route_changed(cluster, &note));
    }
    std::future::pending().await
}
