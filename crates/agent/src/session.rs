//! Everything that the agent does for one hub.

use std::{
    convert::Infallible,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use kube::{Client, ResourceExt};
use tokio::{sync::watch, time::Instant};
use towline_api::{
    Condition,
    cluster::{ACCEPTED, AgentFacts, ManagedCluster},
    names::{HOLDER_ANNOTATION, REMOVAL_ANNOTATION},
    work::ManifestWork,
};
use towline_connect::{Link, ProxyEnvironment, RequestError};
use towline_control::{Cache, Health, Key, Objects, Scope};

use crate::{Options, addon, events::Events, join::Identity, report, secret::Watched, work};

const RECHECK_WORK_RIGHTS: Duration = Duration::from_secs(10);

pub(crate) struct Session<'a> {
    pub(crate) options: &'a Options,
    pub(crate) local: &'a Client,
    pub(crate) link: Link,
    pub(crate) hub: Client,
    /// Only its certificate can change.
    pub(crate) identity: watch::Sender<Identity>,
    /// The agent's own notes, which outlive it.
    pub(crate) notes: &'a Watched,
    pub(crate) name: String,
    pub(crate) events: Events,
    /// Holds our ManagedCluster alone.
    pub(crate) clusters: Cache<ManagedCluster>,
    pub(crate) last_heartbeat: watch::Sender<Instant>,
    /// How the last renewal went.
    pub(crate) rotation: watch::Sender<Option<Condition>>,
    /// Why the route in the bootstrap kubeconfig is not in use.
    pub(crate) route_problem: watch::Sender<Option<String>>,
    /// The ManagedCluster was last seen marked for removal, which is no accident to repair.
    pub(crate) was_removed: Arc<AtomicBool>,
}

impl<'a> Session<'a> {
    pub(crate) fn new(
        options: &'a Options,
        local: &'a Client,
        notes: &'a Watched,
        identity: Identity,
    ) -> Self {
        let link = Link::in_fleet(identity.route.clone(), identity.credentials());
        let (hub, name) = (link.client(), identity.cluster.clone());
        let clusters = Cache::<ManagedCluster>::of(&hub, Scope::named(&Key::global(&name)));
        let was_removed = Arc::<AtomicBool>::default();
        let flag = was_removed.clone();
        clusters.on_change(move |_, _, new| {
            if let Some(cluster) = new {
                flag.store(cluster.annotations().contains_key(REMOVAL_ANNOTATION), Relaxed);
            }
        });
        Self {
            events: Events::new(&hub, &name),
            clusters,
            was_removed,
            rotation: watch::Sender::new(None),
            route_problem: watch::Sender::new(None),
            identity: watch::Sender::new(identity),
            last_heartbeat: watch::Sender::new(Instant::now()),
            options,
            local,
            link,
            hub,
            notes,
            name,
        }
    }

    pub(crate) fn cluster(&self) -> Option<Arc<ManagedCluster>> {
        self.clusters.get(&Key::global(&self.name))
    }

    pub(crate) fn is_member(&self, cluster: Option<&ManagedCluster>) -> bool {
        is_member(cluster, &self.identity.borrow().user())
    }

    pub(crate) fn is_shut_out(&self, cluster: Option<&ManagedCluster>) -> bool {
        cluster.is_some_and(|cluster| shuts_out(cluster, &self.identity.borrow().user()))
    }

    pub(crate) fn facts(&self) -> AgentFacts {
        let identity = self.identity.borrow();
        let proxy = identity.route.effective_proxy(&ProxyEnvironment::from_process());
        AgentFacts {
            version: env!("CARGO_PKG_VERSION").into(),
            proxy: proxy.ok().flatten().map(|proxy| proxy.to_string()),
            certificate_expiry: Some(identity.certificate.not_after),
        }
    }

    /// Waits until our ManagedCluster, or its absence, passes `test`.
    pub(crate) async fn until(&self, test: impl Fn(Option<&ManagedCluster>) -> bool) {
        self.clusters
            .until(&Key::global(&self.name), |cluster| test(cluster.as_deref()).then_some(()))
            .await;
    }

    /// Waits until the hub refuses our watch with this status.
    pub(crate) async fn until_refused(&self, code: u16) {
        let is_refusal = |error: &RequestError| error.code() == Some(code);
        let mut health = self.clusters.health();
        let _ = health
            .wait_for(|health| matches!(health, Health::Failing(error) if is_refusal(error)))
            .await;
    }

    /// Dropping a part closes its watches, which the hub would let run on after a denial.
    pub(crate) async fn run(&self) -> Infallible {
        let user = self.identity.borrow().user();
        let is_member = |cluster: Option<&ManagedCluster>| self.is_member(cluster);
        let membership = async {
            loop {
                self.until(is_member).await;
                tracing::info!(cluster = self.name, "the hub accepts this cluster");
                tokio::select! {
                    never = report::run(self) => return never,
                    never = addon::run(self) => return never,
                    () = self.until(|cluster| !is_member(cluster)) => {}
                }
                match self
                    .cluster()
                    .as_ref()
                    .and_then(|cluster| cluster.annotations().get(HOLDER_ANNOTATION))
                {
                    Some(other) if !other.is_empty() && *other != user => {
                        tracing::warn!("the hub has given this cluster's name to {other}")
                    }
                    _ => tracing::warn!(
                        cluster = self.name,
                        "the hub has denied or deleted this cluster"
                    ),
                }
            }
        };
        let delivery = async {
            tokio::select! {
                () = self.until(is_member) => {}
                () = self.until_only_work_remains() => {}
            }
            work::run(self).await
        };
        tokio::select! {
            never = membership => never,
            never = delivery => never,
        }
    }

    /// A cluster that is being removed can no longer read itself, but must still release its works.
    async fn until_only_work_remains(&self) {
        let scope = Scope::named(&Key::new(&self.name, "-")).metadata_only();
        loop {
            self.until_refused(403).await;
            if self.cluster().is_none()
                && Objects::of::<ManifestWork>(&self.hub).list(&scope, drop).await.is_ok()
            {
                return;
            }
            tokio::time::sleep(RECHECK_WORK_RIGHTS).await;
        }
    }
}

pub(crate) fn is_member(cluster: Option<&ManagedCluster>, user: &str) -> bool {
    cluster
        .is_some_and(|cluster| !shuts_out(cluster, user) && cluster.conditions().is_true(ACCEPTED))
}

/// The cluster is denied, or its name has gone to another agent.
fn shuts_out(cluster: &ManagedCluster, user: &str) -> bool {
    !cluster.spec.hub_accepts_client
        || cluster.annotations().get(HOLDER_ANNOTATION).is_some_and(|holder| holder != user)
}
