//! Which agent holds a cluster's name. The record outlives the ManagedCluster and its namespace,
//! because certificates do.

use std::collections::BTreeSet;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::ConfigMap;
use serde_json::{Value, json};
use towline_api::{
    cluster::{JOINED, ManagedCluster},
    names::CLUSTER_NAME_LABEL,
};
use towline_control::{Key, json};

use super::{
    request::{Request, State},
    roles,
};
use crate::NAMESPACE;

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Holder {
    /// Empty while the name has no agent that we know of.
    pub(crate) user: String,
    pub(crate) cluster_uid: Option<String>,
    /// Agents that had the name before. They can never have it again.
    pub(crate) retired: BTreeSet<String>,
    /// Certificates that are not on record may exist, and must give no access.
    exclusive: bool,
    /// When the last of the user's certificates runs out.
    pub(crate) expiry: Option<Timestamp>,
    /// The name is used by an agent that joined before our records began.
    unknown_agent: bool,
    /// The user that `deny --retire` ended last, or "".
    pub(crate) last_retired: String,
    /// The agent that it ended had a user name that is not on record.
    pub(crate) retired_unknown: bool,
    /// The last retired user may ask for a certificate under a new agent name.
    pub(crate) may_rejoin: bool,
    /// Someone denies the cluster, and could not yet say so on its ManagedCluster.
    pub(crate) denial_pending: bool,
    /// Others' role bindings for the cluster, which a denial has deleted.
    pub(crate) withdrawn_bindings: Vec<Value>,
    cluster: String,
    /// Of the stored record.
    version: Option<String>,
}

impl Holder {
    pub(crate) fn key(cluster: &str) -> Key {
        Key::new(NAMESPACE, &format!("cluster-name-{cluster}"))
    }

    pub(super) fn cluster(_: &Key, holder: &Self) -> String {
        holder.cluster.clone()
    }

    pub(crate) fn read(record: Value) -> Option<Self> {
        let field = |name: &str| record["data"][name].as_str().unwrap_or_default().to_owned();
        Some(Self {
            user: field("agent"),
            cluster_uid: Some(field("cluster-uid")).filter(|uid| !uid.is_empty()),
            retired: field("retired-agents").lines().map(str::to_owned).collect(),
            exclusive: field("exclusive") == "true",
            expiry: field("certificate-expiry").parse().ok(),
            unknown_agent: field("unknown-agent") == "true",
            last_retired: field("last-retired-agent"),
            retired_unknown: field("retired-unknown-agent") == "true",
            may_rejoin: field("may-rejoin") == "true",
            denial_pending: field("denial-pending") == "true",
            withdrawn_bindings: serde_json::from_str(&field("withdrawn-bindings"))
                .unwrap_or_default(),
            cluster: json::label(&record, CLUSTER_NAME_LABEL)?.to_owned(),
            version: Some(json::metadata(&record, "resourceVersion").to_owned()),
        })
    }

    /// The record to store. It has a version if it replaces one.
    pub(super) fn record(&self, cluster: &str) -> ConfigMap {
        let mut metadata = roles::metadata(&Self::key(cluster), Some(cluster));
        metadata.resource_version = self.version.clone();
        let data = [
            ("agent", self.user.clone()),
            ("cluster-uid", self.cluster_uid.clone().unwrap_or_default()),
            ("retired-agents", self.retired.iter().map(|user| format!("{user}\n")).collect()),
            ("exclusive", self.exclusive.to_string()),
        ];
        let flag = |is_set: bool| is_set.then(|| "true".to_owned());
        let bindings = Some(&self.withdrawn_bindings).filter(|all| !all.is_empty());
        let optional = [
            ("certificate-expiry", self.expiry.map(|time| time.to_string())),
            ("unknown-agent", flag(self.unknown_agent)),
            ("last-retired-agent", Some(self.last_retired.clone()).filter(|u| !u.is_empty())),
            ("retired-unknown-agent", flag(self.retired_unknown)),
            ("may-rejoin", flag(self.may_rejoin)),
            ("denial-pending", flag(self.denial_pending)),
            ("withdrawn-bindings", bindings.map(|all| json!(all).to_string())),
        ];
        let optional = optional.into_iter().filter_map(|(key, value)| Some((key, value?)));
        ConfigMap {
            metadata,
            data: Some(data.into_iter().chain(optional).map(|(k, v)| (k.to_owned(), v)).collect()),
            ..ConfigMap::default()
        }
    }

    /// Follows the approvals: a name goes to each new agent that someone lets in.
    pub(crate) fn after<'a>(mut self, requests: impl IntoIterator<Item = &'a Request>) -> Self {
        let mut approved: Vec<_> =
            requests.into_iter().filter(|r| r.state == State::Approved).collect();
        approved.sort_by_key(|request| (request.created, &request.name));
        for request in approved {
            let Some(user) =
                request.user.as_ref().ok().filter(|user| !self.retired.contains(*user))
            else {
                continue;
            };
            // A renewal shows who holds a name that was given out before our records began.
            let takes_over = !request.is_renewal() || self.is_blank();
            if *user != self.user && takes_over {
                self.exclusive |= self.unknown_agent && !request.is_renewal();
                self.retire_user();
                self.user.clone_from(user);
            }
            self.exclusive |= request.takes_over;
            if *user == self.user {
                self.cluster_uid = self.cluster_uid.take().or(request.cluster_uid.clone());
                self.expiry = self.expiry.max(request.expiry);
            }
        }
        self
    }

    pub(super) fn removed(mut self) -> Self {
        let retired_unknown = self.unknown_agent || (self.retired_unknown && self.is_retired());
        self.retire_user();
        let Self { retired, cluster, version, .. } = self;
        Self { exclusive: true, retired, retired_unknown, cluster, version, ..Self::default() }
    }

    /// Ends the present agent, and keeps the name for the next agent of the same cluster.
    pub(crate) fn retired(mut self, may_rejoin: bool) -> Self {
        if !self.user.is_empty() {
            self.last_retired.clone_from(&self.user);
        }
        self.retired_unknown |= self.unknown_agent;
        let cluster_uid = self.cluster_uid.take();
        self.retire_user();
        let may_rejoin = may_rejoin && !self.last_retired.is_empty();
        Self { exclusive: true, cluster_uid, may_rejoin, ..self }
    }

    /// Notes a cluster that has joined with no approval on record. Its condition says so, and the
    /// record keeps that when the cluster takes the condition back.
    pub(crate) fn seeing(mut self, cluster: &ManagedCluster) -> Self {
        self.unknown_agent |= self.is_blank() && cluster.conditions().is_true(JOINED);
        self
    }

    fn retire_user(&mut self) {
        self.retired.extend(Some(std::mem::take(&mut self.user)).filter(|user| !user.is_empty()));
        self.cluster_uid = None;
        self.expiry = None;
        self.unknown_agent = false;
    }

    fn is_blank(&self) -> bool {
        self.user.is_empty() && self.sole_user().is_none()
    }

    /// The only user that may act for the cluster, if any other has ever held a certificate for it.
    pub(crate) fn sole_user(&self) -> Option<&str> {
        (self.exclusive || !self.retired.is_empty()).then_some(&self.user)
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
        self.may_rejoin.then_some(&self.last_retired)
    }
}

#[cfg(test)]
mod tests {
    use towline_api::names::agent_user;

    use super::{super::request::tests::request, *};

    #[test]
    fn rights_narrow_to_one_user_once_the_name_changes_hands() {
        let first = request("first", Some("1"), State::Approved);
        let mut second = request("second", Some("2"), State::Pending);
        let holder = Holder::default().after([&first, &second]);
        assert_eq!((&holder.user, holder.sole_user()), (&agent_user("c", "first"), None));

        second.state = State::Approved;
        let holder = holder.after([&second, &first]);
        assert_eq!(holder.sole_user(), Some(&*agent_user("c", "second")));
        assert_eq!(holder.cluster_uid.as_deref(), Some("2"));
        assert_eq!(holder.clone().after([&first, &second]), holder);
        assert_eq!(holder.removed().after([&first, &second]).sole_user(), Some(""));
    }

    #[test]
    fn a_renewal_fills_a_blank_record_and_takes_no_name_over() {
        let mut renewal = request("old", None, State::Approved);
        renewal.requester.name = agent_user("c", "old");
        assert_eq!(Holder::default().after([&renewal]).user, agent_user("c", "old"));
        assert_eq!(Holder::default().removed().after([&renewal]).sole_user(), Some(""));
    }

    #[test]
    fn a_takeover_shuts_out_a_holder_that_is_not_on_record() {
        let takeover = Request { takes_over: true, ..request("new", None, State::Approved) };
        assert_eq!(
            Holder::default().after([&takeover]).sole_user(),
            Some(&*agent_user("c", "new"))
        );
    }

    #[test]
    fn a_retired_agent_stays_out_and_its_cluster_keeps_the_name() {
        let approved = [request("old", Some("1"), State::Approved)];
        let holder = Holder::default().after(&approved).retired(false).after(&approved);
        assert!(holder.is_retired());
        assert_eq!(holder.cluster_uid.as_deref(), Some("1"));
        assert_eq!(holder.rejoining_user(), None);
        assert_eq!(holder.retired(true).rejoining_user(), Some(&*agent_user("c", "old")));
        assert_eq!(Holder::default().retired(true).rejoining_user(), None);
    }

    #[test]
    fn a_removal_remembers_that_the_last_agent_is_not_on_record() {
        let unknown = Holder { unknown_agent: true, ..Holder::default() };
        assert!(unknown.clone().removed().removed().retired_unknown);
        assert!(unknown.clone().retired(false).removed().retired_unknown);
        let successor = [request("new", None, State::Approved)];
        assert!(!unknown.retired(false).after(&successor).removed().retired_unknown);
    }

    #[test]
    fn a_record_reads_back() {
        let approved = ["a", "b", "c"].map(|agent| request(agent, Some("uid"), State::Approved));
        let holder = Holder { cluster: "c".into(), version: Some("7".into()), ..Holder::default() };
        let mut holder = holder.removed().after(&approved).retired(true);
        holder.expiry = Some(Timestamp::UNIX_EPOCH);
        holder.denial_pending = true;
        holder.withdrawn_bindings = vec![json!({"metadata": {"name": "a"}})];
        assert_eq!(Holder::read(serde_json::to_value(holder.record("c")).unwrap()), Some(holder));
    }
}
