//! What the hub knows of one cluster name, how that changes, and how it is laid out in a ConfigMap.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use k8s_openapi::api::core::v1::ConfigMap;
use serde_json::{Value, json};
use towline_api::{
    cluster::{JOINED, ManagedCluster},
    names::CLUSTER_NAME_LABEL,
};
use towline_control::{Key, json};

use crate::{
    NAMESPACE,
    registration::{
        certificate_request::{CertificateRequest, RequestState},
        cluster_label::{labelled_metadata, named_cluster},
    },
};

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Holder {
    /// The user name of the present agent. It is empty while the name has no agent that we know of.
    pub(crate) user: String,
    /// The UID of the cluster's `kube-system` namespace, as its agent stated it.
    pub(crate) cluster_uid: Option<String>,
    /// Agents that had the name before. They can never have it again.
    pub(crate) retired: BTreeSet<String>,
    /// Certificates that the hub does not know of may exist, and must give no access.
    exclusive: bool,
    /// When the last of the user's certificates expires.
    pub(crate) expiry: Option<Timestamp>,
    /// When the credential that was issued last expires. An earlier one may outlast it.
    pub(crate) latest_expiry: Option<Timestamp>,
    /// The user has been approved for a token, so its service account has the same rights.
    pub(crate) has_token: bool,
    /// The name is used by an agent that joined before the hub began to store holders.
    unknown_agent: bool,
    /// The user that `deny --retire` ended last. It is empty if there is none.
    pub(crate) last_retired: String,
    /// An agent was retired whose user name the hub does not know.
    pub(crate) retired_unknown: bool,
    /// The last retired user may ask for a certificate under a new agent name.
    pub(crate) may_rejoin: bool,
    /// Someone has denied the cluster, but could not yet write that to its ManagedCluster.
    pub(crate) denial_pending: bool,
    /// Copies of the role bindings that others made for the cluster and that a denial deleted.
    pub(crate) withdrawn_bindings: Vec<Value>,
    cluster: String,
    resource_version: Option<String>,
}

impl Holder {
    /// The place of the name's ConfigMap.
    pub(crate) fn key(cluster: &str) -> Key {
        Key::new(NAMESPACE, &format!("cluster-name-{cluster}"))
    }

    /// The cluster name that a stored holder belongs to.
    pub(crate) fn cluster(&self) -> Option<String> {
        named_cluster(&self.cluster)
    }

    pub(crate) fn from_config_map(config_map: Value) -> Option<Self> {
        let field = |name: &str| config_map["data"][name].as_str().unwrap_or_default().to_owned();
        Some(Self {
            user: field("agent"),
            cluster_uid: Some(field("cluster-uid")).filter(|uid| !uid.is_empty()),
            retired: field("retired-agents").lines().map(str::to_owned).collect(),
            exclusive: field("exclusive") == "true",
            expiry: field("certificate-expiry").parse().ok(),
            latest_expiry: field("latest-expiry").parse().ok(),
            has_token: field("has-token") == "true",
            unknown_agent: field("unknown-agent") == "true",
            last_retired: field("last-retired-agent"),
            retired_unknown: field("retired-unknown-agent") == "true",
            may_rejoin: field("may-rejoin") == "true",
            denial_pending: field("denial-pending") == "true",
            withdrawn_bindings: serde_json::from_str(&field("withdrawn-bindings"))
                .unwrap_or_default(),
            cluster: json::label(&config_map, CLUSTER_NAME_LABEL)?.to_owned(),
            resource_version: Some(json::metadata(&config_map, "resourceVersion").to_owned()),
        })
    }

    /// The ConfigMap has a resource version if it replaces a stored one.
    pub(super) fn to_config_map(&self, cluster: &str) -> ConfigMap {
        let mut data = BTreeMap::new();
        let mut set = |key: &str, value: String| data.insert(key.to_owned(), value);
        set("agent", self.user.clone());
        set("cluster-uid", self.cluster_uid.clone().unwrap_or_default());
        set("retired-agents", self.retired.iter().map(|user| format!("{user}\n")).collect());
        set("exclusive", self.exclusive.to_string());
        if let Some(expiry) = self.expiry {
            set("certificate-expiry", expiry.to_string());
        }
        if let Some(expiry) = self.latest_expiry {
            set("latest-expiry", expiry.to_string());
        }
        if !self.last_retired.is_empty() {
            set("last-retired-agent", self.last_retired.clone());
        }
        if !self.withdrawn_bindings.is_empty() {
            set("withdrawn-bindings", json!(self.withdrawn_bindings).to_string());
        }
        for (key, is_set) in [
            ("unknown-agent", self.unknown_agent),
            ("retired-unknown-agent", self.retired_unknown),
            ("may-rejoin", self.may_rejoin),
            ("has-token", self.has_token),
            ("denial-pending", self.denial_pending),
        ] {
            if is_set {
                set(key, "true".to_owned());
            }
        }
        let mut metadata = labelled_metadata(&Self::key(cluster), cluster);
        metadata.resource_version = self.resource_version.clone();
        ConfigMap { metadata, data: Some(data), ..ConfigMap::default() }
    }

    /// Gives the name to each new agent whose request someone has approved, oldest request first.
    pub(crate) fn apply_approvals(&mut self, requests: &[CertificateRequest]) {
        let mut approved: Vec<_> =
            requests.iter().filter(|request| request.state == RequestState::Approved).collect();
        approved.sort_by_key(|request| (request.created, &request.name));
        for request in approved {
            self.apply_approval(request);
        }
    }

    fn apply_approval(&mut self, request: &CertificateRequest) {
        let Ok(user) = &request.user else { return };
        if self.retired.contains(user) {
            return;
        }
        // A renewal takes over no name, but it shows who holds one that has no stored holder.
        let may_take_name = !request.is_renewal() || self.is_blank();
        if *user != self.user && may_take_name {
            if self.unknown_agent && !request.is_renewal() {
                self.exclusive = true;
            }
            self.retire_user();
            self.user.clone_from(user);
        }
        if request.takes_over {
            self.exclusive = true;
        }
        if *user == self.user {
            if self.cluster_uid.is_none() {
                self.cluster_uid.clone_from(&request.cluster_uid);
            }
            self.expiry = self.expiry.max(request.expiry);
            self.latest_expiry = request.expiry.or(self.latest_expiry);
            self.has_token |= request.token.is_some();
        }
    }

    /// Notices a cluster that has joined with no approval that the hub knows of. Its condition
    /// says so, and the holder remembers it even if the cluster takes the condition back.
    pub(crate) fn notice_unknown_agent(&mut self, cluster: &ManagedCluster) {
        if self.is_blank() && cluster.conditions().is_true(JOINED) {
            self.unknown_agent = true;
        }
    }

    /// Ends the present agent, and keeps the name for the next agent of the same cluster.
    pub(crate) fn retire(&mut self, may_rejoin: bool) {
        if !self.user.is_empty() {
            self.last_retired.clone_from(&self.user);
        }
        if self.unknown_agent {
            self.retired_unknown = true;
        }
        let cluster_uid = self.cluster_uid.take();
        self.retire_user();
        self.cluster_uid = cluster_uid;
        self.exclusive = true;
        self.may_rejoin = may_rejoin && !self.last_retired.is_empty();
    }

    /// Ends the present agent, and frees the name for any cluster.
    pub(crate) fn release_name(&mut self) {
        let retired_unknown = self.unknown_agent || (self.retired_unknown && self.is_retired());
        self.retire_user();
        let Self { retired, cluster, resource_version, .. } = std::mem::take(self);
        *self = Self {
            exclusive: true,
            retired,
            retired_unknown,
            cluster,
            resource_version,
            ..Self::default()
        };
    }

    fn retire_user(&mut self) {
        let user = std::mem::take(&mut self.user);
        if !user.is_empty() {
            self.retired.insert(user);
        }
        self.cluster_uid = None;
        self.expiry = None;
        self.latest_expiry = None;
        self.has_token = false;
        self.unknown_agent = false;
    }

    fn is_blank(&self) -> bool {
        self.user.is_empty() && self.sole_user().is_none()
    }

    /// The only user that may act for the cluster, if any other has ever held a certificate for it.
    /// An empty user means that nobody may.
    pub(crate) fn sole_user(&self) -> Option<&str> {
        if self.exclusive || !self.retired.is_empty() { Some(&self.user) } else { None }
    }

    /// Whether certificates were issued for the name, and none of them may be used.
    pub(crate) fn is_retired(&self) -> bool {
        self.sole_user() == Some("")
    }

    pub(crate) fn has_unknown_agent(&self) -> bool {
        self.unknown_agent
    }

    /// Whether the present agent's certificate may still be valid.
    pub(crate) fn has_valid_certificate(&self, now: Timestamp) -> bool {
        !self.user.is_empty() && self.expiry.is_none_or(|expiry| now < expiry)
    }

    /// The retired user that may ask for a new certificate.
    pub(crate) fn rejoining_user(&self) -> Option<&str> {
        if self.may_rejoin { Some(&self.last_retired) } else { None }
    }
}

#[cfg(test)]
impl Holder {
    /// The holder of a new name after these requests.
    pub(crate) fn after(requests: &[CertificateRequest]) -> Self {
        let mut holder = Self::default();
        holder.apply_approvals(requests);
        holder
    }
}

#[cfg(test)]
mod tests {
    use towline_api::names::agent_user;

    use super::*;
    use crate::registration::certificate_request::tests::request;

    #[test]
    fn rights_narrow_to_one_user_once_the_name_changes_hands() {
        let mut requests = [
            request("second", Some("2"), RequestState::Pending),
            request("first", Some("1"), RequestState::Approved),
        ];
        let mut holder = Holder::after(&requests);
        assert_eq!(holder.user, agent_user("c", "first"));
        assert_eq!(holder.sole_user(), None);

        requests[0].state = RequestState::Approved;
        holder.apply_approvals(&requests);
        assert_eq!(holder.sole_user(), Some(&*agent_user("c", "second")));
        assert_eq!(holder.cluster_uid.as_deref(), Some("2"));

        let before = holder.clone();
        requests.reverse();
        holder.apply_approvals(&requests);
        assert_eq!(holder, before);

        holder.release_name();
        holder.apply_approvals(&requests);
        assert_eq!(holder.sole_user(), Some(""));
    }

    #[test]
    fn a_renewal_fills_a_blank_holder_and_takes_no_name_over() {
        let mut renewal = [request("old", None, RequestState::Approved)];
        renewal[0].requester.name = agent_user("c", "old");
        assert_eq!(Holder::after(&renewal).user, agent_user("c", "old"));

        let mut released = Holder::default();
        released.release_name();
        released.apply_approvals(&renewal);
        assert_eq!(released.sole_user(), Some(""));
    }

    #[test]
    fn a_takeover_shuts_out_an_agent_that_the_hub_does_not_know() {
        let mut takeover = request("new", None, RequestState::Approved);
        takeover.takes_over = true;
        assert_eq!(Holder::after(&[takeover]).sole_user(), Some(&*agent_user("c", "new")));
    }

    #[test]
    fn a_retired_agent_stays_out_and_its_cluster_keeps_the_name() {
        let approved = [request("old", Some("1"), RequestState::Approved)];
        let mut holder = Holder::after(&approved);
        holder.retire(false);
        holder.apply_approvals(&approved);
        assert!(holder.is_retired());
        assert_eq!(holder.cluster_uid.as_deref(), Some("1"));
        assert_eq!(holder.rejoining_user(), None);
        holder.retire(true);
        assert_eq!(holder.rejoining_user(), Some(&*agent_user("c", "old")));

        let mut blank = Holder::default();
        blank.retire(true);
        assert_eq!(blank.rejoining_user(), None);
    }

    #[test]
    fn a_released_name_remembers_that_its_last_agent_is_unknown() {
        let unknown = Holder { unknown_agent: true, ..Holder::default() };
        let mut released_twice = unknown.clone();
        released_twice.release_name();
        released_twice.release_name();
        assert!(released_twice.retired_unknown);

        let mut retired = unknown;
        retired.retire(false);
        let mut succeeded = retired.clone();
        retired.release_name();
        assert!(retired.retired_unknown);

        succeeded.apply_approvals(&[request("new", None, RequestState::Approved)]);
        succeeded.release_name();
        assert!(!succeeded.retired_unknown);
    }

    #[test]
    fn a_config_map_reads_back() {
        let approved =
            ["a", "b", "c"].map(|agent| request(agent, Some("uid"), RequestState::Approved));
        let mut holder =
            Holder { cluster: "c".into(), resource_version: Some("7".into()), ..Holder::default() };
        holder.release_name();
        holder.apply_approvals(&approved);
        holder.retire(true);
        holder.expiry = Some(Timestamp::UNIX_EPOCH);
        holder.denial_pending = true;
        holder.withdrawn_bindings = vec![json!({"metadata": {"name": "a"}})];
        assert_eq!(Holder::from_config_map(json!(holder.to_config_map("c"))), Some(holder));
    }
}
