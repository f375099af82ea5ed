//! Decides which certificate requests the hub approves by itself.

use std::time::Duration;

use jiff::Timestamp;
use kube::ResourceExt;
use towline_api::{
    cluster::{ACCEPTED, ClusterPhase, ManagedCluster},
    credentials::{self, JOIN_LABELS_ANNOTATION},
};

use crate::registration::{
    certificate_request::{CertificateRequest, RequestState},
    finalizers::was_accepted,
    holder::Holder,
};

pub(super) const AUTO_ACCEPTED_ANNOTATION: &str =
    "open-cluster-management.io/automatically-accepted-on";
/// How far the clocks of two API servers may differ.
const CLOCK_SKEW: Duration = Duration::from_secs(10);

/// The pending renewals to approve, if the server confirms that their sender may renew.
pub(super) fn renewals<'a>(
    requests: &'a [CertificateRequest],
    cluster: &ManagedCluster,
    holder: &Holder,
) -> Vec<&'a CertificateRequest> {
    if !cluster.spec.hub_accepts_client {
        return Vec::new();
    }
    requests
        .iter()
        .filter(|request| request.state == RequestState::Pending && request.is_renewal())
        .filter(|request| holder.sole_user().is_none_or(|user| user == request.sender()))
        .collect()
}

/// The request with which the present agent asks to come back, and the time from which it may. A
/// recovery token is worthless for as long as the agent goes on renewing its credential.
pub(super) fn recovery<'a>(
    requests: &'a [CertificateRequest],
    cluster: &ManagedCluster,
    holder: &Holder,
) -> Option<(&'a CertificateRequest, Timestamp)> {
    if !cluster.spec.hub_accepts_client || holder.denial_pending {
        return None;
    }
    let own = || requests.iter().filter(|request| request.user.as_ref() == Ok(&holder.user));
    // An approved request is about to give a credential, and only one may.
    if own().any(|it| it.is_recovery() && it.state == RequestState::Approved && it.expiry.is_none())
    {
        return None;
    }
    let pending = own().filter(|it| it.is_recovery() && it.state == RequestState::Pending);
    let is_silent = cluster.phase() == ClusterPhase::Unreachable;
    // The last credential that was issued may never have reached the agent.
    let reported = cluster.agent().and_then(|agent| agent.certificate_expiry);
    let in_use = holder.latest_expiry.into_iter().chain(reported).min();
    let expiry = in_use.filter(|_| is_silent).or(holder.expiry)?;
    Some((pending.max_by_key(|request| request.created)?, expiry))
}

/// The account whose labels the cluster is to get, unless it has them already. Before an approval,
/// only a lone request for a new cluster counts.
pub(super) fn account_with_labels<'a>(
    requests: &'a [CertificateRequest],
    cluster: &ManagedCluster,
    holder: &Holder,
) -> Option<&'a str> {
    let approved = requests
        .iter()
        .rfind(|request| is_approved_for(request, cluster, holder) && !request.is_renewal());
    let pending: Vec<_> = requests.iter().filter(|it| it.state == RequestState::Pending).collect();
    let request = match (approved, &pending[..]) {
        (Some(request), _) => request,
        (None, [only]) if !was_accepted(cluster) && only.user.is_ok() => only,
        _ => return None,
    };
    let account = credentials::join_account(&request.requester.name)?;
    let given = cluster.annotations().get(JOIN_LABELS_ANNOTATION);
    given.is_none_or(|given| given != account).then_some(account)
}

#[derive(Debug, PartialEq)]
pub(super) enum AutoApproval<'a> {
    ApproveRequest(&'a CertificateRequest),
    AcceptCluster,
}

/// The next step for a cluster that a trusted user asks for: first its request, then the cluster.
pub(super) fn auto_approval<'a>(
    requests: &'a [CertificateRequest],
    cluster: &ManagedCluster,
    holder: &Holder,
    trusted_users: &[String],
) -> Option<AutoApproval<'a>> {
    let is_deleted = cluster.metadata.deletion_timestamp.is_some();
    if is_deleted || is_denied(cluster) || holder.has_unknown_agent() {
        return None;
    }
    let mut trusted =
        requests.iter().filter(|request| trusted_users.contains(&request.requester.name));
    if !holder.user.is_empty() {
        let is_approved = trusted.any(|request| is_approved_for(request, cluster, holder));
        if is_approved && !cluster.spec.hub_accepts_client {
            return Some(AutoApproval::AcceptCluster);
        }
        return None;
    }
    // After `deny --retire`, a person decides which request is the cluster's own. So they do where
    // a request could have the user name of a former agent that the hub does not know.
    if !holder.last_retired.is_empty() || holder.retired_unknown {
        return None;
    }
    trusted
        .filter(|request| request.state == RequestState::Pending)
        .filter(|request| request.user.as_ref().is_ok_and(|user| !holder.retired.contains(user)))
        .min_by_key(|request| request.created)
        .map(AutoApproval::ApproveRequest)
}

fn is_denied(cluster: &ManagedCluster) -> bool {
    // A cluster can delete the condition only after it was accepted, which its finalizer shows.
    let was_decided = was_accepted(cluster)
        || cluster.conditions().get(ACCEPTED).is_some()
        || cluster.annotations().contains_key(AUTO_ACCEPTED_ANNOTATION);
    was_decided && !cluster.spec.hub_accepts_client
}

/// An approval from before this ManagedCluster says nothing of it, since any token can make one.
fn is_approved_for(
    request: &CertificateRequest,
    cluster: &ManagedCluster,
    holder: &Holder,
) -> bool {
    let created = cluster.creation_timestamp().and_then(|time| time.0.checked_sub(CLOCK_SKEW).ok());
    request.state == RequestState::Approved
        && request.user.as_ref() == Ok(&holder.user)
        && request.approved_at >= created
}

#[cfg(test)]
mod tests {
    use jiff::Timestamp;
    use serde_json::{Value, json};
    use towline_api::names::agent_user;

    use super::{RequestState::*, *};
    use crate::registration::{certificate_request::tests::request, finalizers::ACCESS_FINALIZER};

    const TRUSTED: &str = "system:bootstrap:abcdef";

    fn cluster(metadata: Value, is_accepted: bool) -> ManagedCluster {
        let spec = json!({"hubAcceptsClient": is_accepted});
        serde_json::from_value(json!({"metadata": metadata, "spec": spec})).unwrap()
    }

    #[test]
    fn a_trusted_request_is_approved_and_then_its_cluster_accepted() {
        let new = cluster(json!({}), false);
        let accepted = cluster(json!({}), true);
        let denied = cluster(json!({"annotations": {AUTO_ACCEPTED_ANNOTATION: "then"}}), false);
        let erased = cluster(json!({"finalizers": [ACCESS_FINALIZER]}), false);
        let remade = cluster(json!({"creationTimestamp": "2020-01-01T00:00:00Z"}), false);
        let deleted = cluster(json!({"deletionTimestamp": "2020-01-01T00:00:00Z"}), false);
        for (case, cluster, first, trusted, expected) in [
            ("the first of two is approved", &new, Pending, TRUSTED, "c-a"),
            ("the second then waits", &new, Approved, TRUSTED, "accept"),
            ("nothing is left to do", &accepted, Approved, TRUSTED, ""),
            ("a stranger", &new, Pending, "another", ""),
            ("a denied cluster", &denied, Pending, TRUSTED, ""),
            ("a denied cluster that erased its status", &erased, Approved, TRUSTED, ""),
            ("an approval that is older than the cluster", &remade, Approved, TRUSTED, ""),
            ("a cluster that is being deleted", &deleted, Pending, TRUSTED, ""),
        ] {
            let mut requests = [request("a", None, first), request("b", None, Pending)];
            requests[0].approved_at = Some(Timestamp::UNIX_EPOCH);
            let holder = Holder::after(&requests);
            let step = match auto_approval(&requests, cluster, &holder, &[trusted.into()]) {
                Some(AutoApproval::ApproveRequest(request)) => &request.name,
                Some(AutoApproval::AcceptCluster) => "accept",
                None => "",
            };
            assert_eq!(step, expected, "{case}");
        }
    }

    #[test]
    fn a_person_approves_the_successor_of_a_retired_agent() {
        let mut holder = Holder::after(&[request("old", None, Approved)]);
        holder.retire(false);
        let requests = [request("new", None, Pending)];
        let cluster = cluster(json!({}), true);
        assert_eq!(auto_approval(&requests, &cluster, &holder, &[TRUSTED.into()]), None);
    }

    #[test]
    fn only_the_present_agent_of_an_accepted_cluster_renews() {
        let holder = Holder::after(&[request("a", None, Approved), request("b", None, Approved)]);
        // The columns are: who sends, whose certificate it asks for, state, accepted, renewed.
        for (sender, agent, state, is_accepted, expected) in [
            ("b", "b", Pending, true, true),
            ("b", "b", Pending, false, false),
            ("b", "b", Refused, true, false),
            ("a", "a", Pending, true, false),
            ("b", "other", Pending, true, false),
        ] {
            let mut requests = [request(agent, None, state)];
            requests[0].requester.name = agent_user("c", sender);
            let renewed = renewals(&requests, &cluster(json!({}), is_accepted), &holder);
            assert_eq!(!renewed.is_empty(), expected, "{requests:?} {is_accepted}");
        }
    }

    #[test]
    fn a_recovery_token_counts_only_for_the_accepted_agent_and_from_its_expiry() {
        let expiry = Timestamp::from_second(1000).unwrap();
        let joined = CertificateRequest {
            expiry: Some(expiry),
            ..request("a", None, RequestState::Approved)
        };
        let holder = Holder::after(&[joined]);
        for (agent, namespace, is_accepted, expected) in [
            ("a", "c", true, Some(expiry)),
            ("a", "c", false, None),
            ("a", "other", true, None),
            ("b", "c", true, None),
        ] {
            let mut asked = request(agent, None, RequestState::Pending);
            asked.requester.name = format!("system:serviceaccount:{namespace}:towline-recovery");
            let mut cluster = ManagedCluster::default();
            cluster.spec.hub_accepts_client = is_accepted;
            let due = recovery(&[asked], &cluster, &holder).map(|(_, due)| due);
            assert_eq!(due, expected, "{agent} {namespace} {is_accepted}");
        }
    }
}
