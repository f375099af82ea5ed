//! Decides whether a cluster has a recovery token, and whether that may be used.

use towline_api::{cluster::ManagedCluster, operation::ORDERS_CLAIM};

use crate::registration::holder::Holder;

#[derive(Debug, PartialEq)]
pub(super) enum Action {
    Provide,
    /// A denial can be undone while the cluster is offline, so the token stays and loses its rights.
    Suspend,
    Revoke,
    Nothing,
}

/// `issued_to` is the agent that the existing account was made for.
pub(super) fn action(
    cluster: Option<&ManagedCluster>,
    holder: &Holder,
    issued_to: Option<&str>,
) -> Action {
    let is_leaving = cluster.is_some_and(|cluster| cluster.metadata.deletion_timestamp.is_some());
    if is_leaving || holder.is_retired() || issued_to.is_some_and(|user| user != holder.user) {
        return Action::Revoke;
    }
    match cluster.filter(|cluster| cluster.spec.hub_accepts_client && !holder.denial_pending) {
        None => Action::Suspend,
        // OCM's agent and our earlier ones would never read it.
        Some(cluster) if issued_to.is_none() && cluster.claim(ORDERS_CLAIM).is_none() => {
            Action::Nothing
        }
        Some(_) => Action::Provide,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::registration::certificate_request::{RequestState, tests::request};

    #[test]
    fn the_token_follows_the_present_agent_of_an_accepted_cluster() {
        let holder = Holder::after(&[request("a", None, RequestState::Approved)]);
        let own = Some(holder.user.as_str());
        for (is_accepted, claim, issued_to, expected) in [
            (true, ORDERS_CLAIM, None, Action::Provide),
            (true, "other", None, Action::Nothing),
            (true, "other", own, Action::Provide),
            (false, ORDERS_CLAIM, own, Action::Suspend),
            (true, ORDERS_CLAIM, Some("a former agent"), Action::Revoke),
        ] {
            let status = json!({"clusterClaims": [{"name": claim, "value": "1"}]});
            let cluster = json!({"metadata": {}, "spec": {"hubAcceptsClient": is_accepted}, "status": status});
            let cluster = serde_json::from_value(cluster).unwrap();
            assert_eq!(action(Some(&cluster), &holder, issued_to), expected);
        }
    }
}
