//! Joins a hub with a bootstrap kubeconfig.

use std::{convert::Infallible, time::Duration};

use kube::{Client, ResourceExt};
use tokio::{sync::watch, time::timeout};
use towline_api::{
    cluster::ManagedCluster,
    credentials::IdentityKind,
    names::{self, RETURNING_ANNOTATION},
};
use towline_connect::{Access, Link};
use towline_control::{
    Backoff, Cache, Failure, Health, Key, Objects, Scope, Step, json, retry_forever,
};

use super::{
    hubs,
    manager::{AGENT_NAME_NOTE, CLUSTER_NAME_NOTE, IdentityManager},
    request::Purpose,
};
use crate::{
    connection::status,
    identity::{Identity, StoredIdentity, matches_agent_id},
    metadata::{self, OwnKeys},
    secret::SecretPatch,
    session::{holder_of, is_member},
};

/// With several hubs, a join that is still waiting checks this often that its hub is the best.
pub(super) const RECHOOSE_HUB_AFTER: Duration = Duration::from_secs(30);
/// Leaves time for whoever deleted a ManagedCluster to put their own in its place.
pub(super) const RECREATE_AFTER: Duration = Duration::from_secs(10);

impl IdentityManager<'_> {
    /// Joins the only hub, or the first usable one, starting with the hub that we were at.
    pub(super) async fn join_any(&self, hubs: &[Access], stored: &StoredIdentity) -> Identity {
        if let [hub] = hubs {
            return self.join(hub, stored).await;
        }
        if hubs.is_empty() {
            match self.report_bootstrap_problems().await {}
        }
        let mut hubs: Vec<&Access> = hubs.iter().collect();
        if let Some(former) = &stored.route {
            hubs.sort_by_key(|hub| hub.route.server != former.server);
        }
        let cluster = retry_forever(|| self.cluster_name(stored)).await;
        let choose = async || {
            let chosen = hubs::first_usable(&hubs, &cluster).await;
            if let Err(failure) = &chosen {
                self.connection.set(status::cannot_join(None, failure.cause.hop(), failure));
            }
            chosen
        };
        loop {
            let hub = retry_forever(choose).await;
            if let Ok(identity) = timeout(RECHOOSE_HUB_AFTER, self.join(hub, stored)).await {
                return identity;
            }
        }
    }

    /// The caller drops this when a bootstrap kubeconfig becomes readable.
    async fn report_bootstrap_problems(&self) -> Infallible {
        let mut problems = self.bootstrap_problems.clone();
        loop {
            let current = problems.borrow_and_update().clone();
            let problem = current.messages.join("; ");
            self.connection.set(status::no_bootstrap(!current.any_exists, &problem));
            let _ = problems.changed().await;
        }
    }

    /// Tries until the hub has issued a certificate.
    pub(super) async fn join(&self, hub: &Access, stored: &StoredIdentity) -> Identity {
        let client = hub.link().client();
        let mut backoff = Backoff::default();
        loop {
            match self.try_join(hub, &client, stored).await {
                Ok(identity) => return identity,
                Err(failure) => {
                    let hop = failure.cause.hop();
                    self.connection.set(status::cannot_join(Some(&hub.route), hop, &failure));
                    backoff.wait_after(format!("joining {}: {failure}", hub.route)).await;
                }
            }
        }
    }

    async fn try_join(
        &self,
        hub: &Access,
        client: &Client,
        stored: &StoredIdentity,
    ) -> Result<Identity, Failure> {
        let name = self.cluster_name(stored).await?;
        let cluster = self.register(client, &name, None).await?;
        if stored.route.is_some() && self.kind == IdentityKind::Certificate {
            check_for_gateway(hub).await?;
        }
        let agent = self.agent_name(stored, &cluster).await?;
        let reused_agent = if self.is_reused(stored, &agent) { Some(agent.as_str()) } else { None };
        let clusters = Cache::of(client, Scope::named(&Key::global(&name)));
        let (set_unsigned, unsigned) = watch::channel(None);
        let report_unsigned = |problem: Option<String>| {
            if let Some(problem) = &problem {
                tracing::warn!("{problem}");
            }
            set_unsigned.send_replace(problem);
        };
        let credential = tokio::select! {
            issued = self.request_credential(Purpose::Join, client, &name, &agent, report_unsigned) => issued?,
            failure = until_unregistered(&clusters, &name, reused_agent) => return Err(failure),
            never = self.report_waiting(&clusters, hub, &name, unsigned) => match never {},
        };
        Ok(stored.successor(name, agent, &hub.route, credential))
    }

    /// Keeps the connection's state current while the request waits for its certificate.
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
                    Some(problem) => self.connection.set(status::unsigned(&hub.route, problem)),
                    None => self.connection.set(status::awaiting_approval(&hub.route, name)),
                },
                Health::Failing(error) => {
                    self.connection.set(status::cannot_join(Some(&hub.route), error.hop(), error));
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
        let link = Link::new(identity.route.clone(), identity.credentials());
        let key = Key::global(&identity.cluster);
        let clusters = Cache::<ManagedCluster>::of(&link.client(), Scope::named(&key));
        clusters
            .until(&key, |cluster| is_member(cluster.as_deref(), &identity.user()).then_some(()))
            .await;
        identity
    }

    /// Returns our ManagedCluster, and creates it if the hub has none. `returning_as` is the user
    /// name of a certificate that the agent already has.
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
        let mut cluster = metadata::new_cluster(name, self.options);
        if let Some(user) = returning_as {
            cluster.annotations_mut().insert(RETURNING_ANNOTATION.to_owned(), user);
        }
        let created = objects.create(&cluster).await.step(&step)?;
        tracing::info!(cluster = name, "created the ManagedCluster");
        OwnKeys::of(self.options, json::metadata(&created, "uid")).save(&self.notes).await?;
        serde_json::from_value(created).step(step)
    }

    async fn cluster_name(&self, stored: &StoredIdentity) -> Result<String, Failure> {
        let noted = self.notes.contents().text(CLUSTER_NAME_NOTE).map(str::to_owned);
        if let Some(name) = self.options.cluster_name.clone().or(stored.cluster.clone()).or(noted) {
            return Ok(name);
        }
        let name = uuid::Builder::from_random_bytes(fastrand::u128(..).to_be_bytes())
            .into_uuid()
            .to_string();
        self.notes.write(&SecretPatch::set(CLUSTER_NAME_NOTE, name.clone())).await?;
        Ok(name)
    }

    /// Whether an earlier certificate may bear this agent name.
    fn is_reused(&self, stored: &StoredIdentity, agent: &str) -> bool {
        stored.agent.iter().chain(&self.options.agent_id).any(|name| name == agent)
    }

    /// The name that we had, unless the hub has retired it. A new one is stored before it is used.
    async fn agent_name(
        &self,
        stored: &StoredIdentity,
        cluster: &ManagedCluster,
    ) -> Result<String, Failure> {
        if let Some(name) = self.pending_agent_name()
            && matches_agent_id(self.options, &name)
            && !self.is_reused(stored, &name)
        {
            return Ok(name);
        }
        let is_usable = |name: &&String| {
            let user = names::agent_user(&cluster.name_any(), name);
            matches_agent_id(self.options, name) && holder_of(cluster).is_none_or(|it| it == user)
        };
        let name = match stored.agent.iter().chain(&self.options.agent_id).find(is_usable) {
            Some(name) => name.clone(),
            None => self.random_agent_name(),
        };
        self.notes.write(&SecretPatch::set(AGENT_NAME_NOTE, name.clone())).await?;
        Ok(name)
    }

    fn random_agent_name(&self) -> String {
        let random: String = (0..8).map(|_| fastrand::digit(36)).collect();
        match &self.options.agent_id {
            Some(id) => format!("{id}.{random}"),
            None => random,
        }
    }
}

/// An agent asks again when its certificate was turned down. Behind a gateway that ends TLS, the
/// next certificate would be turned down too.
async fn check_for_gateway(hub: &Access) -> Result<(), Failure> {
    if hub.link().trace().await.drops_certificates() {
        return Err(Failure::new(
            "use a certificate",
            "a gateway ends TLS before the hub's API server, and asks for none; give the agent the API server's own address, or join with --identity token",
        ));
    }
    Ok(())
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
        let Some(agent) = reused_agent else { return false };
        holder_of(cluster).is_some_and(|holder| holder != names::agent_user(name, agent))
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
