//! What the agent knows while it uses one identity at one hub.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering::Relaxed},
};

use kube::{Client, ResourceExt};
use tokio::{sync::watch, time::Instant};
use towline_api::{
    cluster::{ACCEPTED, AgentFacts, ManagedCluster},
    credentials::IdentityKind,
    names::{HOLDER_ANNOTATION, REMOVAL_ANNOTATION},
};
use towline_connect::{Link, ProxyEnvironment};
use towline_control::{Cache, Failure, Health, Key, Scope};
use towline_delivery::RestoreGuard;

use crate::{
    Options, hub_history::HubHistory, identity::Identity, pod_requests::SharedPodWatch,
    secret::WatchedSecret,
};

pub(crate) struct Session<'a> {
    pub(crate) options: &'a Options,
    /// The cluster that holds the agent's own Secrets.
    pub(crate) home: &'a Client,
    pub(crate) local: &'a Client,
    pub(crate) link: Link,
    pub(crate) hub: Client,
    /// Its user and its route cannot change during a session.
    pub(crate) identity: watch::Sender<Identity>,
    /// Holds what else must outlive a restart.
    pub(crate) notes: &'a WatchedSecret,
    pub(crate) cluster_name: String,
    /// Holds only this agent's own ManagedCluster.
    pub(crate) clusters: Cache<ManagedCluster>,
    pub(crate) last_heartbeat: watch::Sender<Instant>,
    pub(crate) last_renewal: watch::Sender<Option<Renewal>>,
    /// Why the route in the bootstrap kubeconfig is not in use.
    pub(crate) route_problem: watch::Sender<Option<String>>,
    /// The value of the claim about the hub's authorities, once that is known.
    pub(crate) hub_ca: watch::Sender<Option<String>>,
    pub(crate) is_paused: watch::Sender<bool>,
    pub(crate) restore: Arc<RestoreGuard>,
    pub(crate) pod_watch: SharedPodWatch,
    was_removed: Arc<AtomicBool>,
}

/// What was renewed and when it expires, or why it could not be renewed.
pub(crate) type Renewal = Result<(IdentityKind, jiff::Timestamp), Failure>;

impl<'a> Session<'a> {
    pub(crate) fn new(
        options: &'a Options,
        home: &'a Client,
        local: &'a Client,
        notes: &'a WatchedSecret,
        identity: Identity,
    ) -> Self {
        let link = Link::in_fleet(identity.route.clone(), identity.credentials());
        let hub = link.client();
        let cluster_name = identity.cluster.clone();
        let clusters = Cache::<ManagedCluster>::of(&hub, Scope::named(&Key::global(&cluster_name)));
        let was_removed = Arc::<AtomicBool>::default();
        let flag = was_removed.clone();
        clusters.on_change(move |_, _, new| {
            if let Some(cluster) = new {
                flag.store(cluster.annotations().contains_key(REMOVAL_ANNOTATION), Relaxed);
            }
        });
        let history = HubHistory::load(notes, &identity);
        Self {
            is_paused: watch::Sender::new(false),
            hub_ca: watch::Sender::new(None),
            restore: Arc::new(RestoreGuard::new(history.restore_noticed, history.heartbeat)),
            pod_watch: SharedPodWatch::default(),
            home,
            clusters,
            was_removed,
            last_renewal: watch::Sender::new(None),
            route_problem: watch::Sender::new(None),
            identity: watch::Sender::new(identity),
            last_heartbeat: watch::Sender::new(Instant::now()),
            options,
            local,
            link,
            hub,
            notes,
            cluster_name,
        }
    }

    pub(crate) fn cluster_key(&self) -> Key {
        Key::global(&self.cluster_name)
    }

    pub(crate) fn cluster(&self) -> Option<Arc<ManagedCluster>> {
        self.clusters.get(&self.cluster_key())
    }

    pub(crate) fn user(&self) -> String {
        self.identity.borrow().user()
    }

    pub(crate) fn is_member(&self, cluster: Option<&ManagedCluster>) -> bool {
        is_member(cluster, &self.user())
    }

    pub(crate) fn is_shut_out(&self, cluster: Option<&ManagedCluster>) -> bool {
        cluster.is_some_and(|cluster| shuts_out(cluster, &self.user()))
    }

    /// Whether the ManagedCluster was last seen marked by `towline remove`. If so, its absence is
    /// no accident to repair.
    pub(crate) fn was_removed(&self) -> bool {
        self.was_removed.load(Relaxed)
    }

    pub(crate) fn facts(&self) -> AgentFacts {
        let identity = self.identity.borrow();
        let proxy = identity.route.effective_proxy(&ProxyEnvironment::from_process());
        AgentFacts {
            version: env!("CARGO_PKG_VERSION").into(),
            proxy: proxy.ok().flatten().map(|proxy| proxy.to_string()),
            certificate_expiry: Some(identity.credential.expiry()),
        }
    }

    /// Waits until our ManagedCluster, or its absence, passes `test`.
    pub(crate) async fn until(&self, test: impl Fn(Option<&ManagedCluster>) -> bool) {
        let check = |cluster: Option<Arc<ManagedCluster>>| test(cluster.as_deref()).then_some(());
        self.clusters.until(&self.cluster_key(), check).await;
    }

    /// Waits until the hub refuses our watch with this HTTP status.
    pub(crate) async fn until_refused(&self, code: u16) {
        let is_refused = |health: &Health| matches!(health, Health::Failing(error) if error.code() == Some(code));
        let _ = self.clusters.health().wait_for(is_refused).await;
    }
}

/// Whether the hub has granted `user` the rights of the cluster's agent.
pub(crate) fn is_member(cluster: Option<&ManagedCluster>, user: &str) -> bool {
    let Some(cluster) = cluster else { return false };
    !shuts_out(cluster, user) && cluster.conditions().is_true(ACCEPTED)
}

/// The only user that may act for the cluster, if the hub names one. An empty user means nobody.
pub(crate) fn holder_of(cluster: &ManagedCluster) -> Option<&str> {
    cluster.annotations().get(HOLDER_ANNOTATION).map(String::as_str)
}

/// Whether the cluster is denied, or its name has gone to another agent.
fn shuts_out(cluster: &ManagedCluster, user: &str) -> bool {
    !cluster.spec.hub_accepts_client || holder_of(cluster).is_some_and(|holder| holder != user)
}
