//! The agent's main loop.

use std::{convert::Infallible, time::Duration};

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Secret;
use kube::Client;
use tokio::time::{sleep, timeout};
use towline_api::{cluster::ManagedCluster, names, work::ManifestWork};
use towline_connect::{KubeconfigError, RequestError, Route};
use towline_control::{Backoff, Key, Objects, Scope, metrics, retry_forever, run_controller};

use super::{
    bootstrap::{self, BootstrapReader},
    manager::IdentityManager,
    request::Purpose,
};
use crate::{
    Features, Options,
    connection::{ConnectionController, ConnectionState},
    credential::Credential,
    events,
    identity::{Identity, StoredIdentity},
    secret::{SecretContents, WatchedSecret},
    serve,
    session::Session,
    tunnel::Tunnel,
};

/// How long after a certificate its rights may arrive before their lack is worth a warning.
const RIGHTS_DUE_WITHIN: Duration = Duration::from_secs(15);

/// A broken bootstrap file is an error, unless the agent has an identity and can run without it.
pub(crate) async fn check_before_start(
    home: &Client,
    options: &Options,
) -> Result<(), KubeconfigError> {
    let Err(error) = bootstrap::check_files(&options.bootstraps) else {
        return Ok(());
    };
    let key = Key::new(&options.namespace, &options.identity_secret);
    let secret = Objects::of::<Secret>(home).get(&key).await;
    let contents = secret.ok().flatten().and_then(SecretContents::read).unwrap_or_default();
    match StoredIdentity::read(&contents).identity(options, &[], Timestamp::MIN) {
        Ok(_) => Ok(()),
        Err(_) => Err(error),
    }
}

pub(crate) async fn run(
    home: &Client,
    local: &Client,
    options: &Options,
    features: Features,
) -> Infallible {
    let notes_name = names::notes_secret(&options.identity_secret);
    let (identity_secret, notes, bootstraps) = tokio::join!(
        WatchedSecret::open(home, &options.namespace, &options.identity_secret),
        WatchedSecret::open(home, &options.namespace, &notes_name),
        BootstrapReader::open(home, options),
    );
    let manager = IdentityManager {
        kind: features.identity,
        options,
        home,
        local,
        identity_secret,
        notes,
        bootstraps: bootstraps.readable.subscribe(),
        bootstrap_problems: bootstraps.problems.subscribe(),
        connection: ConnectionState::default(),
    };
    let connection = ConnectionController::new(home, options, &manager.connection);
    let tunnel = Tunnel::new(features.access);
    metrics::set_ready(true);
    tokio::select! {
        never = bootstraps.follow() => never,
        never = run_controller(&connection) => never,
        never = tunnel.run() => never,
        never = manager.run_sessions(&tunnel, features.is_hosted) => never,
    }
}

impl IdentityManager<'_> {
    async fn run_sessions(&self, tunnel: &Tunnel, is_hosted: bool) -> Infallible {
        let mut identity = self.first_identity().await;
        let mut former_route = identity.route.clone();
        loop {
            let stored = Credential::in_secret(&self.identity_secret.contents());
            let is_newly_issued = stored.as_ref() != Some(&identity.credential);
            self.save(&identity).await;
            let route = identity.route.clone();
            let expires = identity.credential.expiry();
            tracing::info!(user = identity.user(), %expires, "using the hub at {route}");
            tunnel.close_unless_of(&identity);
            let session = Session::new(self.options, self.home, self.local, &self.notes, identity);
            if is_newly_issued {
                session.clusters.suspend(true);
                let _ = timeout(RIGHTS_DUE_WITHIN, until_granted(&session)).await;
                session.clusters.suspend(false);
            }
            identity = tokio::select! {
                never = serve::run(&session, tunnel, is_hosted) => return never,
                never = self.connection.follow(&session) => return never,
                never = report_route_change(&session, &former_route, &route) => return never,

                next = self.maintain_until_replaced(&session) => next,
            };
            former_route = route;
        }
    }

    async fn first_identity(&self) -> Identity {
        let mut bootstraps = self.bootstraps.clone();
        loop {
            let stored = StoredIdentity::read(&self.identity_secret.contents());
            let hubs = stored.hubs(&bootstraps.borrow_and_update());
            // An expired identity still has its session, which repairs drift while it recovers.
            let even_if_expired = stored.identity(self.options, &hubs, Timestamp::MIN);
            if let Some(identity) = even_if_expired.ok().filter(|it| self.can_recover(it)) {
                return identity;
            }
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

    /// Stores the identity, and only then forgets the request that gave it.
    pub(super) async fn save(&self, identity: &Identity) {
        metrics::set_expiry("agent", Some(identity.credential.expiry()));
        let patch = identity.secret_patch();
        retry_forever(|| self.identity_secret.write(&patch)).await;
        for purpose in [Purpose::Join, Purpose::Renewal] {
            retry_forever(|| self.forget_request_key(purpose, &identity.credential.key)).await;
        }
    }
}

/// The hub signs and grants in separate steps. Any other failure is for the watches to report.
async fn until_granted(session: &Session<'_>) {
    // No work can have this name, so the list tests the right and downloads nothing.
    let no_work = Scope::named(&Key::new(&session.cluster_name, "-")).metadata_only();
    let read = async || {
        Objects::of::<ManagedCluster>(&session.hub).get(&session.cluster_key()).await?;
        Objects::of::<ManifestWork>(&session.hub).list(&no_work, drop).await
    };
    let is_early = |error: RequestError| error.code() == Some(403) && !error.is_anonymous();
    let mut backoff = Backoff::up_to(Duration::from_secs(1));
    while read().await.is_err_and(is_early) {
        sleep(backoff.next_wait()).await;
    }
}

/// Records an Event if the route has changed. It waits until the hub accepts the agent's Events.
async fn report_route_change(session: &Session<'_>, old: &Route, new: &Route) -> Infallible {
    if old != new {
        session.until(|cluster| session.is_member(cluster)).await;
        if let Some(cluster) = session.cluster() {
            events::route_changed(session, &cluster, old, new);
        }
    }
    std::future::pending().await
}
