//! Who the agent is at its hub, and how that is laid out in `hub-kubeconfig-secret`.

use jiff::Timestamp;
use towline_api::names;
use towline_connect::{Access, Credentials, Kubeconfig, Route, StoredUser};
use towline_control::json;
use towline_pki::{Certificate, PrivateKey};

use crate::{
    Options,
    secret::{Change, Contents},
};

/// Set while the hub is reached under another URL than the one that its hash was made from.
const HUB_HASH: &str = "towline.dev/hub-hash";
const FORMER_HUBS: &str = "towline.dev/former-hubs";
const MAX_FORMER_HUBS: usize = 32;

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Identity {
    pub(crate) cluster: String,
    pub(crate) agent: String,
    pub(crate) route: Route,
    pub(crate) certificate: Certificate,
    pub(crate) key: PrivateKey,
    /// Names the hub on the records of applied work.
    pub(crate) hub_hash: String,
    /// Hubs that this agent has left. Their records are still its own to clean up.
    pub(crate) former_hubs: Vec<String>,
}

impl Identity {
    pub(crate) fn user(&self) -> String {
        names::agent_user(&self.cluster, &self.agent)
    }

    pub(crate) fn credentials(&self) -> Credentials {
        Credentials::certificate(self.certificate.pem(), self.key.pem())
    }

    /// The same identity at the same hub, reached another way.
    pub(super) fn by(&self, route: &Route) -> Self {
        Self { route: route.clone(), ..self.clone() }
    }

    pub(super) fn change(&self) -> Change {
        let has_moved = self.hub_hash != hub_hash(&self.route);
        Change {
            data: vec![
                ("kubeconfig", Some(certificate_kubeconfig(&self.route).into())),
                ("tls.crt", Some(self.certificate.pem().into())),
                ("tls.key", Some(self.key.pem().into())),
                ("cluster-name", Some(self.cluster.clone().into())),
                ("agent-name", Some(self.agent.clone().into())),
            ],
            labels: Vec::new(),
            annotations: vec![
                (HUB_HASH, has_moved.then(|| self.hub_hash.clone())),
                (FORMER_HUBS, Some(self.former_hubs.join(",")).filter(|list| !list.is_empty())),
            ],
        }
    }
}

/// The kubeconfig of a Secret that holds `tls.crt` and `tls.key`.
pub(crate) fn certificate_kubeconfig(route: &Route) -> String {
    route.kubeconfig(&StoredUser::CertificateFiles { certificate: "tls.crt", key: "tls.key" })
}

fn hub_hash(route: &Route) -> String {
    json::sha256_hex(route.server.as_str())
}

/// Whatever the Secret holds, usable or not.
#[derive(Clone, Default)]
pub(super) struct Stored {
    pub(super) cluster: Option<String>,
    pub(super) agent: Option<String>,
    pub(super) route: Option<Route>,
    credentials: Option<(Certificate, PrivateKey)>,
    hub_hash: Option<String>,
    former_hubs: Vec<String>,
}

impl From<&Identity> for Stored {
    fn from(identity: &Identity) -> Self {
        let Identity { cluster, agent, route, certificate, key, hub_hash, former_hubs } =
            identity.clone();
        Self {
            cluster: Some(cluster),
            agent: Some(agent),
            route: Some(route),
            credentials: Some((certificate, key)),
            hub_hash: Some(hub_hash),
            former_hubs,
        }
    }
}

impl Stored {
    pub(super) fn read(secret: &Contents) -> Self {
        let route =
            Kubeconfig::from_secret("", secret.data.clone()).and_then(|config| config.route());
        let route = route.ok();
        let certificate = Certificate::from_pem(secret.bytes("tls.crt")).ok();
        let key = PrivateKey::from_pem(secret.bytes("tls.key")).ok();
        let former_hubs =
            secret.annotations.get(FORMER_HUBS).into_iter().flat_map(|list| list.split(','));
        Self {
            cluster: secret.text("cluster-name").map(str::to_owned),
            agent: secret.text("agent-name").map(str::to_owned),
            credentials: certificate.zip(key).filter(|(certificate, key)| certificate.is_for(key)),
            hub_hash: secret.annotations.get(HUB_HASH).cloned().or(route.as_ref().map(hub_hash)),
            former_hubs: former_hubs.map(str::to_owned).collect(),
            route,
        }
    }

    /// The identity, or why there is none. The hub is not asked.
    pub(super) fn identity(
        &self,
        options: &Options,
        hubs: &[Access],
        now: Timestamp,
    ) -> Result<Identity, String> {
        let (certificate, key) =
            self.credentials.clone().ok_or("it has no certificate with a matching key")?;
        let cluster =
            options.cluster_name.as_ref().or(self.cluster.as_ref()).ok_or("it has no name")?;
        let user = &certificate.subject.common_name;
        let agent = names::agent_of(user, cluster)
            .filter(|agent| is_named(options, agent))
            .ok_or_else(|| format!("its certificate is for {user:?}"))?;
        if certificate.not_after <= now {
            return Err(format!("its certificate ran out at {}", certificate.not_after));
        }
        // OCM's agent stores a CA by its file name, which makes its kubeconfig unreadable for us.
        let only_hub = hubs.first().filter(|_| options.bootstraps.len() == 1).map(|hub| &hub.route);
        let route = self.route.as_ref().or(only_hub).ok_or("its stored kubeconfig is unusable")?;
        Ok(Identity {
            cluster: cluster.clone(),
            agent: agent.to_owned(),
            hub_hash: self.hub_hash.clone().unwrap_or_else(|| hub_hash(route)),
            former_hubs: self.former_hubs.clone(),
            route: route.clone(),
            certificate,
            key,
        })
    }

    /// The hub hash and the former hubs of an identity that is newly issued by the hub at `route`.
    pub(super) fn history_after_joining(&self, route: &Route) -> (String, Vec<String>) {
        let is_same_hub = self.route.as_ref().is_some_and(|old| old.server == route.server);
        let hash = self.hub_hash.clone().filter(|_| is_same_hub).unwrap_or_else(|| hub_hash(route));
        let former = self.hub_hash.iter().chain(&self.former_hubs).filter(|old| **old != hash);
        let former = former.take(MAX_FORMER_HUBS).cloned().collect();
        (hash, former)
    }
}

/// An agent that lost its name for good goes on under its id and a suffix.
pub(super) fn is_named(options: &Options, agent: &str) -> bool {
    options
        .agent_id
        .as_ref()
        .is_none_or(|id| agent.strip_prefix(id).is_some_and(|s| s.is_empty() || s.starts_with('.')))
}
