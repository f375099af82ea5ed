//! What the hub knows of each cluster, as far as access depends on it.

use std::{collections::BTreeMap, sync::Arc};

use kube::{Client, ResourceExt};
use serde_json::Value;
use towline_api::{
    access::TUNNEL,
    cluster::{AVAILABLE, ManagedCluster},
    credentials, names,
    selector::Matcher,
};
use towline_control::{Cache, Key, Objects, Partial, Scope};

use crate::refusal::Refusal;

/// The hub's own record of a cluster's name, which no cluster can write.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct NameHolder {
    pub cluster: String,
    /// The only user that may act for the cluster, if the name has ever changed hands.
    pub sole_user: Option<String>,
    /// The cluster is denied, though its ManagedCluster may not say so yet.
    pub is_denied: bool,
    /// The UID of the cluster's `kube-system` namespace.
    pub cluster_uid: Option<String>,
}

pub struct NameHolders {
    pub cache: Cache<NameHolder>,
    /// Where in the cache the record of a cluster's name is.
    pub key_of: fn(&str) -> Key,
}

pub(super) struct Members {
    clusters: Cache<Member>,
    holders: NameHolders,
}

/// A ManagedCluster.
#[derive(Debug, PartialEq)]
pub(super) struct Member {
    uid: String,
    labels: BTreeMap<String, String>,
    /// It has never been accepted, so the API does not show it.
    is_pending: bool,
    is_denied: bool,
    is_leaving: bool,
    consent: Consent,
    /// Why it may have no tunnel, in a sentence.
    why_no_tunnel: String,
}

/// This comes from the cluster, and only chooses the words of a refusal.
#[derive(Debug, PartialEq)]
enum Consent {
    Given,
    Withheld,
    OtherAgent,
}

/// The agent that opened a tunnel.
#[derive(Clone, PartialEq)]
pub(super) struct Agent {
    pub(super) cluster: String,
    pub(super) user: String,
    /// The UID of the ManagedCluster, which differs for another cluster of the same name.
    uid: String,
}

impl Member {
    fn read(object: Value) -> Option<Self> {
        Some(Self::of(&Partial::<ManagedCluster>::decode(&object).ok()?.object))
    }

    fn of(cluster: &ManagedCluster) -> Self {
        let conditions = cluster.conditions();
        let available = conditions.get(AVAILABLE);

        let consent = if cluster.consents_to_access() || available.is_none() {
            Consent::Given
        } else if cluster.agent().is_some() {
            Consent::Withheld
        } else {
            Consent::OtherAgent
        };
        let failing = [available, conditions.get(TUNNEL)];
        let failing = failing.into_iter().flatten().find(|it| it.status != true.into());
        let why_no_tunnel = match (available, failing) {
            (None, _) => "Its agent has not joined yet.",
            (_, Some(condition)) => &condition.message,
            (_, None) => "Its agent has reported no failure, so it may be dialling again.",
        };
        Self {
            uid: cluster.uid().unwrap_or_default(),
            labels: cluster.labels().clone(),
            is_pending: !cluster.spec.hub_accepts_client && !cluster.has_been_denied(),
            is_denied: cluster.has_been_denied(),
            is_leaving: cluster.metadata.deletion_timestamp.is_some(),
            consent,
            why_no_tunnel: why_no_tunnel.to_owned(),
        }
    }

    /// Whether a tunnel is worth waiting for.
    pub(super) fn may_dial(&self) -> bool {
        self.consent == Consent::Given && !self.is_leaving
    }

    pub(super) fn refusal(&self, cluster: &str) -> Refusal {
        let cluster = cluster.to_owned();
        match self.consent {
            _ if self.is_leaving => {
                Refusal::NoTunnel { cluster, why: "It is being removed.".into() }
            }
            Consent::Given => Refusal::NoTunnel { cluster, why: self.why_no_tunnel.clone() },
            Consent::Withheld => Refusal::NoConsent(cluster),
            Consent::OtherAgent => Refusal::OtherAgent(cluster),
        }
    }

    /// An add-on's name has more parts than an agent's, and an administrator's has another start.
    fn admits(&self, cluster: &str, user: &str, holder: &NameHolder) -> bool {
        let user = &*credentials::agent_behind(user);
        names::agent_of(user, cluster).is_some()
            && holder.sole_user.as_deref().is_none_or(|sole| sole == user)
            && !holder.is_denied
            && !self.is_leaving
    }
}

impl Members {
    pub(super) fn watch(client: &Client, holders: NameHolders) -> Self {
        let objects = Objects::of::<ManagedCluster>(client);
        Self { clusters: Cache::start_partial(objects, Scope::default(), Member::read), holders }
    }

    pub(super) async fn synced(&self) {
        tokio::join!(self.clusters.synced(), self.holders.cache.synced());
    }

    /// Calls `changed` with the name of each cluster whose ManagedCluster or holder changes.
    pub(super) fn on_change(&self, changed: impl Fn(&str) + Clone + Send + Sync + 'static) {
        let of_holder = changed.clone();
        self.clusters.on_later_change(move |key, _, _| changed(&key.name));
        self.holders.cache.on_later_change(move |_, old, new| {
            old.into_iter().chain(new).for_each(|holder| of_holder(&holder.cluster));
        });
    }

    pub(super) fn get(&self, cluster: &str) -> Result<Arc<Member>, Refusal> {
        match self.clusters.get(&Key::global(cluster)).filter(|member| !member.is_pending) {
            None => Err(Refusal::NoSuchCluster(cluster.to_owned())),
            Some(member) if member.is_denied => Err(Refusal::Denied(cluster.to_owned())),
            Some(member) => Ok(member),
        }
    }

    pub(super) fn holder(&self, cluster: &str) -> Arc<NameHolder> {
        self.holders.cache.get(&(self.holders.key_of)(cluster)).unwrap_or_default()
    }

    /// Returns `None` unless the user is the present agent of that cluster.
    pub(super) fn agent(&self, cluster: &str, user: &str) -> Option<Agent> {
        let member = self.get(cluster).ok()?;
        let agent = Agent { cluster: cluster.into(), user: user.into(), uid: member.uid.clone() };
        member.admits(cluster, user, &self.holder(cluster)).then_some(agent)
    }

    pub(super) fn still_admits(&self, agent: &Agent) -> bool {
        self.agent(&agent.cluster, &agent.user).as_ref() == Some(agent)
    }

    /// In the order of their names, from `first` on. A denied cluster still runs its workloads, so
    /// a search has to say that it lacks them.
    pub(super) fn names(&self, matcher: Matcher<'_>, only: &[String], first: &str) -> Vec<String> {
        let mut names = Vec::new();
        self.clusters.each(|key, member| {
            if !member.is_pending
                && key.name.as_str() >= first
                && !member.is_leaving
                && matcher.matches(&member.labels)
                && (only.is_empty() || only.contains(&key.name))
            {
                names.push(key.name.clone());
            }
        });
        names
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn member(claims: &[&str], conditions: &[(&str, &str)]) -> Member {
        let claim = |name: &&str| json!({ "name": name, "value": "true" });
        let condition = |(type_, status): &(&str, &str)| json!({ "type": type_, "status": status, "reason": "R", "message": format!("{type_} is {status}."), "lastTransitionTime": "2026-01-01T00:00:00Z" });
        Member::read(json!({
            "metadata": { "name": "edge" },
            "spec": { "hubAcceptsClient": true },
            "status": {
                "clusterClaims": Vec::from_iter(claims.iter().map(claim)),
                "conditions": Vec::from_iter(conditions.iter().map(condition)),
            },
        }))
        .unwrap()
    }

    #[test]
    fn only_the_present_agent_is_admitted() {
        let agent = "system:open-cluster-management:edge:a1";
        let held_by =
            |user: &str| NameHolder { sole_user: Some(user.into()), ..Default::default() };
        for (user, holder, expected) in [
            (agent, NameHolder::default(), true),
            (agent, held_by(agent), true),
            (agent, held_by("system:open-cluster-management:edge:a2"), false),
            (agent, held_by(""), false),
            (agent, NameHolder { is_denied: true, ..Default::default() }, false),
            ("admin", NameHolder::default(), false),
            ("system:open-cluster-management:edge-2:a1", NameHolder::default(), false),
            (
                "system:open-cluster-management:cluster:edge:addon:x:agent:a1",
                NameHolder::default(),
                false,
            ),
        ] {
            assert_eq!(
                member(&[], &[]).admits("edge", user, &holder),
                expected,
                "{user} {holder:?}"
            );
        }
    }

    #[test]
    fn a_missing_tunnel_is_explained_by_its_cause() {
        let ours = "towline.dev/agent-version";
        let consenting = &[ours, "towline.dev/access"][..];
        for (claims, conditions, code, words) in [
            (&[][..], &[][..], 503, "has not joined"),
            (&[], &[(AVAILABLE, "True")], 403, "not Towline's"),
            // An earlier agent leaves the condition of a later one.
            (&[ours], &[(AVAILABLE, "True"), (TUNNEL, "True")], 403, "towline join --access"),
            (consenting, &[(AVAILABLE, "True"), (TUNNEL, "False")], 503, "Tunnel is False."),
            (consenting, &[(AVAILABLE, "Unknown"), (TUNNEL, "True")], 503, "Available is Unknown."),
            (consenting, &[(AVAILABLE, "True"), (TUNNEL, "True")], 503, "dialling again"),
        ] {
            let refusal = member(claims, conditions).refusal("edge");
            assert_eq!(refusal.code().as_u16(), code, "{refusal}");
            assert!(refusal.to_string().contains(words), "{refusal}");
        }
    }
}
