//! Finds the certificates and tokens that expire soon.

use base64::{Engine, prelude::BASE64_STANDARD};
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::Secret;
use kube::Client;
use serde_json::Value;
use towline_api::{cluster::CERTIFICATE_ROTATED, names::BOOTSTRAP_GROUP};
use towline_connect::{Passed, Route, Trace};
use towline_control::{Objects, Scope, json};
use towline_pki::Certificate;

use super::check::Check;
use crate::{
    overview::{Cluster, Overview},
    words::{count, relative, some_of},
};

const NAME: &str = "expiry";
const SOON: SignedDuration = SignedDuration::from_hours(30 * 24);
/// A short-lived certificate is due only in this last share of its life. Agents renew before that.
const SOON_SHARE: f64 = 0.15;

/// Checks our own credentials, and the certificates that were met on the way to the server.
pub(super) fn on_route(route: &Route, trace: &Trace, now: Timestamp) -> Vec<Check> {
    let describe = |what: &str, end: Timestamp| {
        let verb = if end > now { "runs out" } else { "ran out" };
        format!("{what} {verb} {} ({end:.0})", relative(end, now))
    };
    let certificates = route_certificates(route, trace);
    let mut checks = Vec::new();
    for (what, certificate) in &certificates {
        if is_due(certificate.not_before, certificate.not_after, now) {
            let detail = describe(what, certificate.not_after);
            checks.push(Check::warning(NAME, detail, "Have it issued again."));
        }
    }
    if checks.is_empty()
        && let Some((what, first)) = certificates.first()
    {
        checks.push(Check::ok(NAME, format!("first, {}", describe(what, first.not_after))));
    }
    if let Some(end) = trace.token_expiry {
        checks.push(Check::ok(NAME, describe("the token", end)));
    }
    checks
}

/// The one that expires first comes first.
fn route_certificates(route: &Route, trace: &Trace) -> Vec<(&'static str, Certificate)> {
    let of_proxy = trace.passed.iter().find_map(|(step, _)| match step {
        Passed::ProxyTls { certificate } => Some(certificate),
        _ => None,
    });
    let mut certificates = Vec::new();
    for (what, pem) in [
        ("our own certificate", trace.client_certificate.as_ref()),
        ("the server's certificate", trace.peer.as_ref().map(|peer| &peer.certificate)),
        ("the proxy's certificate", of_proxy),
        ("a CA in the kubeconfig", route.ca.as_ref()),
    ] {
        if let Some(pem) = pem
            && let Ok(certificate) = Certificate::from_pem(pem)
        {
            certificates.push((what, certificate));
        }
    }
    certificates.sort_by_key(|(_, certificate)| certificate.not_after);
    certificates
}

fn is_due(start: Timestamp, end: Timestamp, now: Timestamp) -> bool {
    now.duration_until(end) < SOON.min(start.duration_until(end).mul_f64(SOON_SHARE))
}

/// Returns `None` if no agent reports when its certificate expires.
pub(super) fn of_agents(overview: &Overview) -> Option<Check> {
    let now = overview.time;
    let mut expiries = Vec::new();
    for cluster in &overview.clusters {
        if let Some(end) = cluster.credential_expiry() {
            expiries.push((end, cluster));
        }
    }
    expiries.sort_by_key(|(end, _)| *end);
    let describe = |(end, cluster): &(Timestamp, &Cluster)| {
        format!("{} {}", cluster.name, relative(*end, now))
    };
    let at_risk: Vec<_> = expiries
        .iter()
        .filter(|(end, cluster)| now.duration_until(*end) < SOON && cannot_renew(cluster))
        .map(describe)
        .collect();
    if at_risk.is_empty() {
        let all = count(expiries.len(), "agent certificate");
        let first = describe(expiries.first()?);
        let detail = format!("of {all}, the first runs out for {first}; agents renew their own");
        return Some(Check::ok(NAME, detail));
    }
    let names = some_of(&at_risk, 10);
    Some(Check::warning(
        NAME,
        format!("agents that are not renewing their certificates, and when those run out: {names}"),
        "Bring them back before then, or they have to join again.",
    ))
}

fn cannot_renew(cluster: &Cluster) -> bool {
    let rotated = cluster.object.conditions().status(CERTIFICATE_ROTATED);
    !cluster.state.is_heard() || rotated == Some(false.into())
}

/// Checks the bootstrap tokens. A service account's tokens are not stored, so they cannot be checked.
pub(super) async fn of_join_tokens(client: &Client, now: Timestamp) -> Option<Check> {
    let scope = Scope {
        fields: "type=bootstrap.kubernetes.io/token".into(),
        ..Scope::namespace("kube-system")
    };
    let mut due = Vec::new();
    let keep_if_due = |secret: Value| {
        if let Some(end) = join_token_expiry(&secret)
            && now.duration_until(end) < SOON
        {
            due.push(format!("{} {}", json::metadata(&secret, "name"), relative(end, now)));
        }
    };
    if let Err(error) = Objects::of::<Secret>(client).list(&scope, keep_if_due).await {
        return Check::unchecked_unless_hidden(NAME, error);
    }
    if due.is_empty() {
        return None;
    }
    Some(Check::warning(
        NAME,
        format!("tokens for joining that run out: {}", some_of(&due, 5)),
        "Clusters that have joined don't need them. For new ones, run: towline token",
    ))
}

/// Returns `None` for a token that never expires, or that is not for joining clusters.
fn join_token_expiry(secret: &Value) -> Option<Timestamp> {
    let field = |name: &str| {
        let bytes = BASE64_STANDARD.decode(secret["data"][name].as_str()?).ok()?;
        String::from_utf8(bytes).ok()
    };
    if !field("auth-extra-groups")?.contains(BOOTSTRAP_GROUP) {
        return None;
    }
    field("expiration")?.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn soon_is_thirty_days_or_the_last_of_a_short_life() {
        let hour = |hours: i64| Timestamp::from_second(hours * 3600).unwrap();
        for (end, now, expected) in [
            (8760, 8000, false),
            (8760, 8100, true),
            (100, 80, false),
            (100, 90, true),
            (100, 200, true),
        ] {
            assert_eq!(is_due(hour(0), hour(end), hour(now)), expected, "{end} {now}");
        }
    }
}
