//! Gateways that end TLS before the hub's API server, as Rancher and Teleport do. An agent cannot
//! use one, because it proves who it is with a client certificate.

use k8s_openapi::api::authentication::v1::SelfSubjectReview;
use serde_json::json;
use towline_api::names::service_account_user;
use towline_connect::{Credentials, Link, Route};
use towline_control::{Key, Objects};

/// Why the route seems to end at one, if it does. `token` is a valid token of `account`.
pub(super) async fn evidence(route: &Route, account: &Key, token: &str) -> Option<String> {
    if !route.server.is_https() {
        return Some("it is not https".into());
    }
    let link = Link::new(route.clone(), Credentials::token(token));
    if link.trace().await.drops_certificates() {
        return Some("it asks for no client certificate".into());
    }
    // A gateway that asks for certificates wants its own, and knows none of the hub's tokens.
    let user = service_account_user(&account.namespace, &account.name);
    match Objects::of::<SelfSubjectReview>(&link.client()).create(&json!({})).await {
        Ok(review) if review["status"]["userInfo"]["username"] == *user => None,
        Ok(_) => Some("it takes the hub's token for someone else's".into()),
        Err(error) if error.to_string().contains(&user) => None,
        Err(error) => Some(format!("the hub's token does not work there ({error})")),
    }
}
