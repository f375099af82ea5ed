//! Applying to a hub with a bootstrap kubeconfig.

use std::{convert::Infallible, time::Duration};

use kube::{Client, ResourceExt};
use tokio::{sync::watch, time::timeout};
use towline_api::{
    cluster::ManagedCluster,
    names::{self, HOLDER_ANNOTATION, RETURNING_ANNOTATION},
};
use towline_connect::Access;
use towline_control::{Backoff, Cache, Failure, Health, Key, Objects, Scope, Step, json, persist};

use super::{
    Identity, Membership,
    bootstrap::Unreadable,
    hubs,
    identity::{self, Stored},
    request::Purpose,
};
use crate::{report::metadata, secret::Change, session::is_member};

/// With several hubs, a join that is still waiting checks this often that its hub is the best.
pub(super) const CHOOSE_AGAIN: Duration = Duration::from_secs(30);
/// Leaves time for whoever deleted a ManagedCluster to put their own in its place.
pub(super) const RECREATE_AFTER: Duration = Duration::from_secs(10);

impl Membership<'_> {
    /// Joins the only hub, or the first usable one, starting with the hub that we were at.
    pub(super) async fn join_any(&self, hubs: &[Access], stored: &Stored) -> Identity {
        if let [hub] = hubs {
            return self.join(hub, stored).await;
        }
        let mut unreadable = self.unreadable.clone();
        while hubs.is_empty() {
            let Unreadable { problems, any_exists } = unreadable.borrow_and_update().clone();
            self.outlook.no_bootstrap(!any_exists, &problems.join("; "));
            let _ = unreadable.changed().await;
        }
        let mut hubs: Vec<&Access> = hubs.iter().collect();
        hubs.sort_by_key(|hub| {
            stored.route.as_ref().is_none_or(|route| route.server != hub.route.server)
        });
        let cluster = persist(|| self.cluster_name(stored)).await;
        loop {
            let choose = async || {
                let chosen = hubs::first_usable(&hubs, &cluster).await;
                chosen.inspect_err(|failure| {
                    self.outlook.cannot_join(None, &failure.cause, &failure.to_string())
                })
            };
            let hub = persist(choose).await;
            if let Ok(identity) = timeout(CHOOSE_AGAIN, self.join(hub, stored)).await {
                return identity;
            }
        }
    }

    pub(super) async fn join(&self, hub: &Access, stored: &Stored) -> Identity {
        let client = hub.link().client();
        let attempt = async || {
            let name = self.cluster_name(stored).await?;
            let cluster = self.register(&client, &name, None).await?;
            if stored.route.is_some() {
                check_for_gateway(hub).await?;
            }
            let agent = self.agent_name(stored, &cluster).await?;
            let reused_agent = self.is_reused(stored, &agent).then_some(&*agent);
            let clusters = Cache::of(&client, Scope::named(&Key::global(&name)));
            let (sender, unsigned) = watch::channel(None);
            let report = |problem: Option<String>| {
                if let Some(problem) = &problem {
                    tracing::warn!("{problem}");
                }
                sender.send_replace(problem);
            };
            let (certificate, key) = tokio::select! {
                issued = self.certificate(Purpose::Join, &client, (&name, &agent), report) => issued?,
                failure = until_unregistered(&clusters, &name, reused_agent) => return Err(failure),
                never = self.report_waiting(&clusters, hub, &name, unsigned) => match never {},
            };
            let (hub_hash, former_hubs) = stored.history_after_joining(&hub.route);
            Ok(Identity {
                cluster: name,
                agent,
                route: hub.route.clone(),
                certificate,
                key,
                hub_hash,
                former_hubs,
            })
        };
        let mut backoff = Backoff::default();
        loop {
            match attempt().await {
                Ok(identity) => return identity,
                Err(failure) => {
                    self.outlook.cannot_join(
                        Some(&hub.route),
                        &failure.cause,
                        &failure.to_string(),
                    );
                    backoff.wait_after(format!("joining {}: {failure}", hub.route)).await
                }
            }
        }
    }

    async fn report_waiting(
        &self,
        clusters: &Cache<ManagedCluster>,
        hub: &Access,
        name: &str,
        mut unsigned: watch::Receiver<Option<String>>,
    ) -> Infallible {
        let mut health = clusters.health();
        loop {
            match &*health.borrow_and_update() {
                Health::Starting => {}
                Health::Live { .. } => match &*unsigned.borrow_and_update() {
                    Some(problem) => self.outlook.unsigned(&hub.route, problem),
                    None => self.outlook.awaiting_approval(&hub.route, name),
                },
                Health::Failing(error) => {
                    self.outlook.cannot_join(Some(&hub.route), error, &error.to_string())
                }
            }
            tokio::select! {
                _ = health.changed() => {}
                Ok(()) = unsigned.changed() => {}
            }
        }
    }

    /// Joins while the present hub goes on serving, and returns only when the new one can take over.
    pub(super) async fn move_to(&self, hub: &Access, from: &Identity) -> Identity {
        let identity = self.join(hub, &from.into()).await;
        let link = towline_connect::Link::new(identity.route.clone(), identity.credentials());
        let key = Key::global(&identity.cluster);
        let clusters = Cache::<ManagedCluster>::of(&link.client(), Scope::named(&key));
        clusters
            .until(&key, |cluster| is_member(cluster.as_deref(), &identity.user()).then_some(()))
            .await;
        identity
    }

    /// Our ManagedCluster, created if the hub has none.
    pub(super) async fn register(
        &self,
        hub: &Client,
        name: &str,
        returning_as: Option<String>,
    ) -> Result<ManagedCluster, Failure> {
        let objects = Objects::of::<ManagedCluster>(hub);
        let step = format!("register cluster {name}");
        if let Some(cluster) = objects.get_as(&Key::global(name)).await.step(&step)? {
            return Ok(cluster);
        }
        let mut cluster = metadata::first_version(name, self.options);
        cluster
            .annotations_mut()
            .extend(returning_as.map(|user| (RETURNING_ANNOTATION.to_owned(), user)));
        let created = objects.create(&cluster).await.step(&step)?;
        tracing::info!(cluster = name, "created the ManagedCluster");
        self.notes
            .write(&metadata::announced(json::metadata(&created, "uid"), self.options, Vec::new()))
            .await?;
        serde_json::from_value(created).step(step)
    }

    async fn cluster_name(&self, stored: &Stored) -> Result<String, Failure> {
        let noted = self.notes.contents().text("cluster-name").map(str::to_owned);
        if let Some(name) = self.options.cluster_name.clone().or(stored.cluster.clone()).or(noted) {
            return Ok(name);
        }
        let name = uuid::Builder::from_random_bytes(fastrand::u128(..).to_be_bytes())
            .into_uuid()
            .to_string();
        self.notes.write(&Change::data([("cluster-name", Some(name.clone().into()))])).await?;
        Ok(name)
    }

    /// Whether an earlier certificate may bear this agent name.
    fn is_reused(&self, stored: &Stored, agent: &str) -> bool {
        stored.agent.iter().chain(&self.options.agent_id).any(|name| name == agent)
    }

    /// The name that we had, unless the hub has retired it. A new one is noted before it is used.
    async fn agent_name(
        &self,
        stored: &Stored,
        cluster: &ManagedCluster,
    ) -> Result<String, Failure> {
        let notes = self.notes.contents();
        let is_pending = !notes.bytes("join.key").is_empty();
        let pending = notes
            .text("agent-name")
            .filter(|name| is_pending && identity::is_named(self.options, name));
        if let Some(name) = pending.filter(|name| !self.is_reused(stored, name)) {
            return Ok(name.to_owned());
        }
        let holder = cluster.annotations().get(HOLDER_ANNOTATION);
        let may_hold = |name: &String| {
            holder.is_none_or(|user| *user == names::agent_user(&cluster.name_any(), name))
        };
        let known = stored.agent.iter().chain(&self.options.agent_id);
        let name =
            known.filter(|name| identity::is_named(self.options, name)).find(|name| may_hold(name));
        let name = name.cloned().unwrap_or_else(|| {
            let random: String = (0..8).map(|_| fastrand::digit(36)).collect();
            self.options.agent_id.as_ref().map_or(random.clone(), |id| format!("{id}.{random}"))
        });
        self.notes.write(&Change::data([("agent-name", Some(name.clone().into()))])).await?;
        Ok(name)
    }
}

/// An agent whose certificate was turned down asks for another, which would fare no better there.
async fn check_for_gateway(hub: &Access) -> Result<(), Failure> {
    match hub.link().trace().await.drops_certificates() {
        true => Err(Failure::new(
            "use a certificate",
            "a gateway ends TLS before the hub's API server, and asks for none; give the agent the API server's own address",
        )),
        false => Ok(()),
    }
}

/// Notices what would leave a join waiting for ever: its ManagedCluster deleted, its bootstrap
/// credentials no longer valid, or an agent name that turns out to be retired.
async fn until_unregistered(
    clusters: &Cache<ManagedCluster>,
    name: &str,
    reused_agent: Option<&str>,
) -> Failure {
    let key = Key::global(name);
    let mut health = clusters.health();
    let is_retired = |cluster: &ManagedCluster| {
        let holder = cluster.annotations().get(HOLDER_ANNOTATION);
        holder
            .zip(reused_agent)
            .is_some_and(|(holder, agent)| *holder != names::agent_user(name, agent))
    };
    tokio::select! {
        _ = clusters.until(&key, |cluster| cluster.filter(|cluster| is_retired(cluster))) => {
            Failure::new("keep the agent's name", "the hub has retired it")
        }
        () = clusters.until(&key, |cluster| cluster.is_none().then_some(())) => {
            tokio::time::sleep(RECREATE_AFTER).await;
            Failure::new("wait for approval", "the ManagedCluster was deleted")
        }
        _ = health.wait_for(|health| matches!(health, Health::Failing(error) if error.code() == Some(401))) => {
            Failure::new("wait for approval", "the hub no longer takes the bootstrap credentials")
        }
    }
}
