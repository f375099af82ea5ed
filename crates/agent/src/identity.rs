//! Who the agent is at its hub, and how that is laid out in `hub-kubeconfig-secret`.

use jiff::Timestamp;
use towline_api::{names, operation::OperationType};
use towline_connect::{Access, Credentials, Route};
use towline_control::json;

use crate::{
    Options,
    answers::{self, Answers},
    credential::Credential,
    route_history::{self, RouteHistory},
    secret::{SecretContents, SecretPatch},
};

/// This annotation is set while the hub is reached under another URL than the one that its hash was made from.
const HUB_HASH_ANNOTATION: &str = "towline.dev/hub-hash";
const FORMER_HUBS_ANNOTATION: &str = "towline.dev/former-hubs";
const MAX_FORMER_HUBS: usize = 32;

#[derive(Clone, PartialEq)]
pub(crate) struct Identity {
    pub(crate) cluster: String,
    pub(crate) agent: String,
    pub(crate) route: Route,
    pub(crate) credential: Credential,
    /// Names the hub on AppliedManifestWorks.
    pub(crate) hub_hash: String,
    /// Hubs that this agent has left. Their AppliedManifestWorks are still its own to clean up.
    pub(crate) former_hubs: Vec<String>,
    pub(crate) route_history: RouteHistory,
    pub(crate) answers: Answers,
}

impl Identity {
    pub(crate) fn user(&self) -> String {
        names::agent_user(&self.cluster, &self.agent)
    }

    /// It stays the same through a renewal and a change of route.
    pub(crate) fn membership(&self) -> String {
        format!("{} at {}", self.user(), self.hub_hash)
    }

    pub(crate) fn credentials(&self) -> Credentials {
        self.credential.for_requests()
    }

    /// The same identity at the same hub, by a route from a bootstrap kubeconfig.
    pub(crate) fn with_route(&self, route: &Route) -> Self {
        if *route == self.route {
            return self.clone();
        }
        Self { route: route.clone(), route_history: RouteHistory::default(), ..self.clone() }
    }

    /// The same, by a route that the bootstrap kubeconfigs do not have.
    pub(crate) fn rerouted(&self, route: Route, bootstraps: &[Access]) -> Self {
        let route_history = self.route_history.before_change(bootstraps, &self.route);
        Self { route, route_history, ..self.clone() }
    }

    /// The same, by the route that it had before the hub's last order to change it.
    pub(crate) fn fallen_back(&self, former: Route, why: &str) -> Self {
        tracing::warn!("{why}");
        let mut next = Self { route: former, ..self.clone() };
        next.route_history.former = None;
        next.answers.fail_last(OperationType::Reroute, why);
        next
    }

    pub(crate) fn secret_patch(&self) -> SecretPatch {
        let has_moved = self.hub_hash != hub_hash(&self.route);
        let mut data = self.credential.secret_data(&self.route);
        data.push(("cluster-name", Some(self.cluster.clone().into())));
        data.push(("agent-name", Some(self.agent.clone().into())));
        let history = Some(&self.route_history).filter(|it| **it != RouteHistory::default());
        data.extend(SecretPatch::json(route_history::SECRET_KEY, history).data);
        let answered = Some(&self.answers).filter(|it| **it != Answers::default());
        data.extend(SecretPatch::json(answers::SECRET_KEY, answered).data);
        SecretPatch {
            data,
            labels: Vec::new(),
            annotations: vec![
                (HUB_HASH_ANNOTATION, has_moved.then(|| self.hub_hash.clone())),
                (
                    FORMER_HUBS_ANNOTATION,
                    Some(self.former_hubs.join(",")).filter(|list| !list.is_empty()),
                ),
            ],
        }
    }
}

fn hub_hash(route: &Route) -> String {
    json::sha256_hex(route.server.as_str())
}

/// Whatever the Secret holds, usable or not.
#[derive(Clone, Default)]
pub(crate) struct StoredIdentity {
    pub(crate) cluster: Option<String>,
    pub(crate) agent: Option<String>,
    pub(crate) route: Option<Route>,
    credential: Option<Credential>,
    hub_hash: Option<String>,
    former_hubs: Vec<String>,
    route_history: RouteHistory,
    answers: Answers,
}

/// Why the Secret holds no identity that the agent can use.
#[derive(Debug, thiserror::Error)]
pub(crate) enum UnusableIdentity {
    #[error("it has no token, and no certificate with a matching key")]
    NoCredential,
    #[error("it has no name")]
    NoClusterName,
    #[error("its certificate is for {0:?}")]
    OtherUser(String),
    #[error("its {kind} ran out at {expiry}")]
    Expired { kind: &'static str, expiry: Timestamp },
    #[error("its stored kubeconfig is unusable")]
    NoRoute,
}

impl From<&Identity> for StoredIdentity {
    fn from(identity: &Identity) -> Self {
        let Identity {
            cluster,
            agent,
            route,
            credential,
            hub_hash,
            former_hubs,
            route_history,
            answers,
        } = identity.clone();
        Self {
            cluster: Some(cluster),
            agent: Some(agent),
            route: Some(route),
            credential: Some(credential),
            hub_hash: Some(hub_hash),
            former_hubs,
            route_history,
            answers,
        }
    }
}

impl StoredIdentity {
    pub(crate) fn read(secret: &SecretContents) -> Self {
        let route = route_history::read_route(secret.data.clone());
        let former_hubs = secret
            .annotations
            .get(FORMER_HUBS_ANNOTATION)
            .into_iter()
            .flat_map(|list| list.split(','));
        Self {
            cluster: secret.text("cluster-name").map(str::to_owned),
            agent: secret.text("agent-name").map(str::to_owned),
            credential: Credential::in_secret(secret),
            route_history: secret.json(route_history::SECRET_KEY).unwrap_or_default(),
            answers: secret.json(answers::SECRET_KEY).unwrap_or_default(),
            hub_hash: secret
                .annotations
                .get(HUB_HASH_ANNOTATION)
                .cloned()
                .or(route.as_ref().map(hub_hash)),
            former_hubs: former_hubs.map(str::to_owned).collect(),
            route,
        }
    }

    /// The bootstrap kubeconfigs, with the changes that the hub has made to their route.
    pub(crate) fn hubs(&self, bootstraps: &[Access]) -> Vec<Access> {
        match &self.route {
            Some(route) => self.route_history.apply_to(bootstraps, route),
            None => bootstraps.to_vec(),
        }
    }

    /// Returns the identity if it looks usable. The hub is not asked.
    pub(crate) fn identity(
        &self,
        options: &Options,
        hubs: &[Access],
        now: Timestamp,
    ) -> Result<Identity, UnusableIdentity> {
        let credential = self.credential.clone().ok_or(UnusableIdentity::NoCredential)?;
        let cluster = options.cluster_name.as_ref().or(self.cluster.as_ref());
        let cluster = cluster.ok_or(UnusableIdentity::NoClusterName)?;
        let named = || Some(names::agent_user(self.cluster.as_ref()?, self.agent.as_ref()?));
        let user = &credential.user().map(str::to_owned).or_else(named).unwrap_or_default();
        let agent = names::agent_of(user, cluster)
            .filter(|agent| matches_agent_id(options, agent))
            .ok_or_else(|| UnusableIdentity::OtherUser(user.clone()))?;
        if credential.expiry() <= now {
            return Err(UnusableIdentity::Expired {
                kind: credential.kind().word(),
                expiry: credential.expiry(),
            });
        }
        // OCM's agent stores a CA by its file name, which makes its kubeconfig unreadable for us.
        // With only one bootstrap kubeconfig, there is no doubt which hub it meant.
        let only_hub = if options.bootstraps.len() == 1 { hubs.first() } else { None };
        let route = self.route.as_ref().or(only_hub.map(|hub| &hub.route));
        let route = route.ok_or(UnusableIdentity::NoRoute)?;
        Ok(Identity {
            cluster: cluster.clone(),
            agent: agent.to_owned(),
            hub_hash: self.hub_hash.clone().unwrap_or_else(|| hub_hash(route)),
            former_hubs: self.former_hubs.clone(),
            route_history: self.route_history.clone(),
            answers: self.answers.clone(),
            route: route.clone(),
            credential,
        })
    }

    /// The identity that the hub at `route` has newly issued. It remembers the hubs before it.
    pub(crate) fn successor(
        &self,
        cluster: String,
        agent: String,
        route: &Route,
        credential: Credential,
    ) -> Identity {
        let is_same_hub = self.route.as_ref().is_some_and(|old| old.server == route.server);
        let hub_hash = match &self.hub_hash {
            Some(hash) if is_same_hub => hash.clone(),
            _ => hub_hash(route),
        };
        let mut former_hubs: Vec<_> =
            self.hub_hash.iter().chain(&self.former_hubs).cloned().collect();
        former_hubs.retain(|former| *former != hub_hash);
        former_hubs.truncate(MAX_FORMER_HUBS);
        let is_same_route = self.route.as_ref() == Some(route);
        let route_history =
            if is_same_route { self.route_history.clone() } else { RouteHistory::default() };
        let answers = if is_same_hub { self.answers.clone() } else { Answers::default() };
        Identity {
            cluster,
            agent,
            route: route.clone(),
            credential,
            hub_hash,
            former_hubs,
            route_history,
            answers,
        }
    }
}

/// Whether `--agent-id` allows this agent name. An agent whose name was retired goes on under its
/// id, a dot and a suffix.
pub(crate) fn matches_agent_id(options: &Options, agent: &str) -> bool {
    let Some(id) = &options.agent_id else { return true };
    agent.strip_prefix(id).is_some_and(|suffix| suffix.is_empty() || suffix.starts_with('.'))
}
