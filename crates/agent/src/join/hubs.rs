//! Questions to a hub that change nothing there.

use k8s_openapi::api::{
    authentication::v1::SelfSubjectReview, authorization::v1::SelfSubjectAccessReview,
};
use kube::Client;
use serde_json::{Value, json};
use towline_api::{
    cluster::{ACCEPTED, ManagedCluster},
    credentials::agent_behind,
};
use towline_connect::{Access, Link, Route};
use towline_control::{Failure, Key, Objects, Step};

use crate::identity::Identity;

pub(super) enum WhichHub {
    /// Our certificate authenticates there.
    Ours,
    /// A server whose own certificate we have verified rejects ours.
    Another,
}

/// Finds out whether a route leads to the hub that issued our certificate. Anything short of proof
/// is a failure.
pub(super) async fn identify(route: &Route, identity: &Identity) -> Result<WhichHub, Failure> {
    let client = Link::new(route.clone(), identity.credentials()).client();
    identify_with(&client, route, identity).await
}

/// The same, with a client for that route and identity.
pub(super) async fn identify_with(
    client: &Client,
    route: &Route,
    identity: &Identity,
) -> Result<WhichHub, Failure> {
    let step = format!("use {route}");
    let is_own = |name: &Value| agent_behind(name.as_str().unwrap_or_default()) == identity.user();
    match Objects::of::<SelfSubjectReview>(client).create(&json!({})).await {
        Ok(review) if is_own(&review["status"]["userInfo"]["username"]) => Ok(WhichHub::Ours),
        Ok(_) => Err(Failure::new(
            &step,
            "the server takes us for someone else; does a gateway end TLS?",
        )),
        Err(error) if error.code() == Some(401) && is_verified(route) => Ok(WhichHub::Another),
        Err(error) => Err(error).step(step),
    }
}

/// Whether the client may send a certificate request. Returns nothing if the hub gives no answer.
pub(super) async fn may_ask(hub: &Client) -> Option<bool> {
    let attributes = json!({ "group": "certificates.k8s.io", "resource": "certificatesigningrequests", "verb": "create" });
    let review = json!({ "spec": { "resourceAttributes": attributes } });
    match Objects::of::<SelfSubjectAccessReview>(hub).create(&review).await {
        Ok(answer) => Some(answer["status"]["allowed"] == true),
        Err(error) if matches!(error.code(), Some(401 | 403)) => Some(false),
        Err(_) => None,
    }
}

fn is_verified(route: &Route) -> bool {
    route.server.is_https() && !route.insecure_skip_tls_verify
}

/// The first hub that lets us ask to join and has not denied us.
pub(super) async fn first_usable<'a>(
    hubs: &[&'a Access],
    cluster: &str,
) -> Result<&'a Access, Failure> {
    let mut reasons = Vec::new();
    for hub in hubs {
        match check_usable(hub, cluster).await {
            Ok(()) => return Ok(hub),
            Err(failure) => reasons.push((&hub.route.server, failure.cause)),
        }
    }
    // The failure takes the preferred hub's cause, which names the hop. The others go in its text.
    let others = reasons.iter().skip(1).map(|(server, cause)| format!("{server} ({cause}) or "));
    let others: String = others.collect();
    Err(match reasons.into_iter().next() {
        Some((server, cause)) => Failure { step: format!("use {others}{server}"), cause },
        None => Failure::new("find a usable hub", "no bootstrap kubeconfig can be read"),
    })
}

async fn check_usable(hub: &Access, cluster: &str) -> Result<(), Failure> {
    let client = hub.link().client();
    let step = "check the hub";
    let needed = [
        ("cluster.open-cluster-management.io", "managedclusters", &["create", "get"][..]),
        ("certificates.k8s.io", "certificatesigningrequests", &["create", "get", "list", "watch"]),
    ];
    for (group, resource, verbs) in needed {
        for verb in verbs {
            let review = json!({ "spec": { "resourceAttributes": { "group": group, "resource": resource, "verb": verb } } });
            let answer =
                Objects::of::<SelfSubjectAccessReview>(&client).create(&review).await.step(step)?;
            if answer["status"]["allowed"] != true {
                return Err(Failure::new(
                    step,
                    format!("the bootstrap credentials may not {verb} {resource}"),
                ));
            }
        }
    }
    let found =
        Objects::of::<ManagedCluster>(&client).get_as(&Key::global(cluster)).await.step(step)?;
    if found.as_ref().is_some_and(is_denied) {
        return Err(Failure::new(step, "it has denied this cluster"));
    }
    Ok(())
}

/// A cluster that nobody has decided on yet is not denied.
pub(super) fn is_denied(cluster: &ManagedCluster) -> bool {
    !cluster.spec.hub_accepts_client && cluster.conditions().get(ACCEPTED).is_some()
}
