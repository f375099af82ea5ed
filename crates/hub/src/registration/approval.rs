//! Approves the requests that need no person, and records who holds each name.

use std::{
    collections::{BTreeSet, HashMap},
    convert::Infallible,
    sync::{Arc, Mutex},
    time::Duration,
};

use jiff::Timestamp;
use k8s_openapi::api::{
    authorization::v1::SubjectAccessReview, certificates::v1::CertificateSigningRequest,
    core::v1::ConfigMap,
};
use kube::{Client, ResourceExt};
use serde_json::json;
use towline_api::{
    Time,
    cluster::{ACCEPTED, ManagedCluster},
    names::CLUSTER_NAME_LABEL,
};
use towline_control::{Cache, Failure, Key, Next, Objects, Queue, Scope, Step, lock};

use super::{
    WORKERS, by_name,
    holder::Holder,
    record,
    request::{Request, State},
    wake, was_accepted,
};
use crate::NAMESPACE;

const REASON: &str = "AutoApprovedByHubCSRApprovingController";
const AUTO_ACCEPTED: &str = "open-cluster-management.io/automatically-accepted-on";
/// Rights can change with no event that we watch.
const ASK_AGAIN: Duration = Duration::from_secs(30);
/// Between the clocks of two API servers.
const SKEW: Duration = Duration::from_secs(10);

pub(super) struct Approval<'a> {
    client: &'a Client,
    clusters: &'a Cache<ManagedCluster>,
    trusted_users: &'a [String],
    pub(super) holders: Cache<Holder>,
    requests: Cache<Request>,
    by_cluster: Arc<Mutex<HashMap<String, BTreeSet<Key>>>>,
}

impl<'a> Approval<'a> {
    pub(super) fn new(
        client: &'a Client,
        clusters: &'a Cache<ManagedCluster>,
        trusted_users: &'a [String],
    ) -> Self {
        let records = Scope { namespace: NAMESPACE.into(), ..Scope::labels(CLUSTER_NAME_LABEL) };
        let holders = Cache::start(Objects::of::<ConfigMap>(client), records, Holder::read);
        let requests = Cache::start(
            Objects::of::<CertificateSigningRequest>(client),
            Request::scope(None),
            Request::read,
        );
        let by_cluster = Arc::<Mutex<HashMap<String, BTreeSet<Key>>>>::default();
        let index = by_cluster.clone();
        requests.on_change(move |key, old, new| {
            let mut index = lock(&index);
            if let Some(old) = old
                && index
                    .get_mut(&old.cluster)
                    .is_some_and(|keys| keys.remove(key) && keys.is_empty())
            {
                index.remove(&old.cluster);
            }
            if let Some(new) = new {
                index.entry(new.cluster.clone()).or_default().insert(key.clone());
            }
        });
        Self { client, clusters, trusted_users, holders, requests, by_cluster }
    }

    pub(super) async fn synced(&self) {
        tokio::join!(self.holders.synced(), self.requests.synced());
    }

    pub(super) async fn run(&self) -> Infallible {
        let queue = Queue::of_names(self.clusters.objects(), "");
        wake(&queue, &self.requests, |_, request| request.cluster.clone());
        wake(&queue, self.clusters, by_name);
        queue
            .run("cluster approval", WORKERS, async |name: String| self.reconcile(&name).await)
            .await
    }

    async fn reconcile(&self, name: &str) -> Result<Next, Failure> {
        let holder = self.holder(name, false).await?;
        let Some(cluster) = self.clusters.get(&Key::global(name)) else {
            return Ok(Next::Idle);
        };
        let holder = self.store(name, holder.seeing(&cluster)).await?;
        let requests = self.requests_of(name);
        let mut next = Next::Idle;
        for request in requests.iter().filter(|request| is_renewable(request, &cluster, &holder)) {
            if self.may_renew(request).await? {
                self.approve(request, "The cluster's agent renews its own certificate.").await?;
            } else {
                next = Next::After(ASK_AGAIN);
            }
        }
        match automatic(&requests, &cluster, &holder, self.trusted_users) {
            Some(Automatic::Approve(request)) => {
                self.approve(request, "The hub trusts the requester.").await?
            }
            Some(Automatic::Accept) => {
                let patch = json!({
                    "metadata": { "annotations": { AUTO_ACCEPTED: Time::from(Timestamp::now()) } },
                    "spec": { "hubAcceptsClient": true },
                });
                self.clusters.patch(&cluster, patch).await.step("accept the cluster")?;
            }
            None => {}
        }
        Ok(next)
    }

    /// The name's holder, recorded. With `recheck`, an approval that our watch has yet to
    /// deliver counts too, so that a former holder gets no moment of access.
    pub(super) async fn holder(&self, name: &str, recheck: bool) -> Result<Holder, Failure> {
        let stored = self.stored(name);
        let holder = match recheck && !stored.user.is_empty() {
            true => stored.after(&Request::list(self.client, name).await?),
            false => stored.after(&self.requests_of(name)),
        };
        self.store(name, holder).await
    }

    /// Ends the rights of every certificate issued for the name so far.
    pub(super) async fn retire(&self, name: &str) -> Result<(), Failure> {
        let requests = Request::list(self.client, name).await?;
        record::update(self.client, name, |holder| holder.after(&requests).removed())
            .await
            .map(drop)
    }

    pub(super) fn stored(&self, name: &str) -> Holder {
        self.holders.get(&Holder::key(name)).map(Arc::unwrap_or_clone).unwrap_or_default()
    }

    async fn store(&self, name: &str, holder: Holder) -> Result<Holder, Failure> {
        if holder == self.stored(name) {
            return Ok(holder);
        }
        let written = record::write(self.client, name, &holder).await;
        let stored = self.holders.absorb(written.step(record::WRITING)?);
        Ok(stored.map_or(holder, Arc::unwrap_or_clone))
    }

    fn requests_of(&self, name: &str) -> Vec<Request> {
        let keys = lock(&self.by_cluster).get(name).cloned().unwrap_or_default();
        keys.iter().filter_map(|key| self.requests.get(key)).map(Arc::unwrap_or_clone).collect()
    }

    async fn may_renew(&self, request: &Request) -> Result<bool, Failure> {
        let review = json!({ "spec": {
            "user": request.requester.name,
            "groups": request.requester.groups,
            "extra": request.requester.extra,
            "resourceAttributes": {
                "group": "register.open-cluster-management.io",
                "resource": "managedclusters",
                "subresource": "clientcertificates",
                "verb": "renew",
            },
        }});
        let answer = Objects::of::<SubjectAccessReview>(self.client).create(&review).await;
        Ok(answer.step("check the right to renew")?["status"]["allowed"] == true)
    }

    async fn approve(&self, request: &Request, message: &str) -> Result<(), Failure> {
        self.requests.absorb(request.approve(self.client, REASON, message).await?);
        tracing::info!(cluster = request.cluster, request = request.name, "approved. {message}");
        Ok(())
    }
}

fn is_renewable(request: &Request, cluster: &ManagedCluster, holder: &Holder) -> bool {
    request.state == State::Pending
        && request.is_renewal()
        && cluster.spec.hub_accepts_client
        && holder.sole_user().is_none_or(|user| user == request.requester.name)
}

#[derive(Debug, PartialEq)]
enum Automatic<'a> {
    Approve(&'a Request),
    Accept,
}

/// The next step for a cluster that a trusted user asks for.
fn automatic<'a>(
    requests: &'a [Request],
    cluster: &ManagedCluster,
    holder: &Holder,
    trusted_users: &[String],
) -> Option<Automatic<'a>> {
    // A cluster can delete the condition only after it was accepted, which its finalizer shows.
    let was_decided = was_accepted(cluster)
        || cluster.conditions().get(ACCEPTED).is_some()
        || cluster.annotations().contains_key(AUTO_ACCEPTED);
    let is_denied = was_decided && !cluster.spec.hub_accepts_client;
    if is_denied || holder.has_unknown_agent() || cluster.metadata.deletion_timestamp.is_some() {
        return None;
    }
    let is_trusted = |request: &Request| trusted_users.contains(&request.requester.name);
    if !holder.user.is_empty() {
        // An approval from before this ManagedCluster says nothing of it: any token can make one.
        let created = cluster.creation_timestamp().and_then(|time| time.0.checked_sub(SKEW).ok());
        let is_for_this_object = |request: &Request| {
            request.state == State::Approved
                && request.user.as_ref() == Ok(&holder.user)
                && request.approved_at >= created
        };
        let is_due = !cluster.spec.hub_accepts_client
            && requests.iter().any(|request| is_trusted(request) && is_for_this_object(request));
        return is_due.then_some(Automatic::Accept);
    }
    // After `deny --retire`, a person decides which request is the cluster's own. So they do where
    // a request could have the user name of a former agent that is not on record.
    if !holder.last_retired.is_empty() || holder.retired_unknown {
        return None;
    }
    let is_new =
        |request: &Request| request.user.as_ref().is_ok_and(|user| !holder.retired.contains(user));
    let waiting =
        requests.iter().filter(|r| r.state == State::Pending && is_trusted(r) && is_new(r));
    waiting.min_by_key(|request| request.created).map(Automatic::Approve)
}

#[cfg(test)]
mod tests {
    use super::{super::request::tests::request, *};

    fn step<'a>(requests: &'a [Request], cluster: &ManagedCluster) -> Option<Automatic<'a>> {
        automatic(
            requests,
            cluster,
            &Holder::default().after(requests),
            &["system:bootstrap:abcdef".into()],
        )
    }

    #[test]
    fn a_trusted_request_is_approved_then_accepted_and_a_second_one_waits() {
        let mut cluster = ManagedCluster::default();
        let mut requests = [request("a", None, State::Pending), request("b", None, State::Pending)];
        assert_eq!(step(&requests, &cluster), Some(Automatic::Approve(&requests[0])));
        requests[0].state = State::Approved;
        assert_eq!(step(&requests, &cluster), Some(Automatic::Accept));
        cluster.spec.hub_accepts_client = true;
        assert_eq!(step(&requests, &cluster), None);
    }

    #[test]
    fn a_cluster_that_erases_its_status_stays_denied() {
        let mut denied = ManagedCluster::default();
        denied.finalizers_mut().push(super::super::marks::ACCESS_FINALIZER.into());
        assert_eq!(step(&[request("a", None, State::Approved)], &denied), None);
    }

    #[test]
    fn an_old_approval_accepts_no_cluster_that_is_made_again() {
        let mut approved = [request("a", None, State::Approved)];
        approved[0].approved_at = Some(Timestamp::UNIX_EPOCH);
        let metadata = json!({"creationTimestamp": "2020-01-01T00:00:00Z"});
        let remade = serde_json::from_value(json!({"metadata": metadata, "spec": {}})).unwrap();
        assert_eq!(step(&approved, &remade), None);
    }

    #[test]
    fn a_stranger_and_a_denied_cluster_are_left_alone() {
        let mut requests = [request("a", None, State::Pending)];
        let mut denied = ManagedCluster::default();
        denied.annotations_mut().insert(AUTO_ACCEPTED.into(), "then".into());
        assert_eq!(step(&requests, &denied), None);
        requests[0].requester.name.push('x');
        assert_eq!(step(&requests, &ManagedCluster::default()), None);
    }
}
