//! Which agent holds a cluster's name. The record outlives the ManagedCluster and its namespace,
//! because certificates do.

use std::collections::BTreeSet;

use k8s_openapi::api::core::v1::ConfigMap;
use kube::ResourceExt;
use serde_json::Value;
use towline_api::{
    cluster::{JOINED, ManagedCluster},
    names::{CLUSTER_NAME_LABEL, RETURNING_ANNOTATION},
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
        ConfigMap {
            metadata,
            data: Some(data.map(|(k, v)| (k.to_owned(), v)).into()),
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
                self.retire_user();
                self.user.clone_from(user);
            }
            self.exclusive |= request.takes_over;
            if *user == self.user && self.cluster_uid.is_none() {
                self.cluster_uid.clone_from(&request.cluster_uid);
            }
        }
        self
    }

    pub(super) fn removed(mut self) -> Self {
        self.retire_user();
        Self { exclusive: true, ..self }
    }

    fn retire_user(&mut self) {
        self.retired.extend(Some(std::mem::take(&mut self.user)).filter(|user| !user.is_empty()));
        self.cluster_uid = None;
    }

    fn is_blank(&self) -> bool {
        self.user.is_empty() && self.sole_user().is_none()
    }

    /// The only user that may act for the cluster, if any other has ever held a certificate for it.
    pub(crate) fn sole_user(&self) -> Option<&str> {
        (self.exclusive || !self.retired.is_empty()).then_some(&self.user)
    }

    /// Whether some cluster is using the name now.
    pub(crate) fn is_taken(&self, cluster: &ManagedCluster) -> bool {
        let is_claimed = cluster.spec.hub_accepts_client
            || cluster.annotations().contains_key(RETURNING_ANNOTATION);
        cluster.conditions().is_true(JOINED) || (!self.user.is_empty() && is_claimed)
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
    fn a_record_reads_back() {
        let approved = ["a", "b", "c"].map(|agent| request(agent, Some("uid"), State::Approved));
        let holder = Holder { cluster: "c".into(), version: Some("7".into()), ..Holder::default() };
        let holder = holder.removed().after(&approved);
        assert_eq!(Holder::read(serde_json::to_value(holder.record("c")).unwrap()), Some(holder));
    }
}
