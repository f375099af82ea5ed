//! What a server that can be reached makes of us: its protocol, our identity, our rights, its time.

use std::time::{Duration, Instant};

use http::{Request, header::DATE};
use jiff::{Timestamp, fmt::rfc2822::DateTimeParser};
use kube::Client;
use serde_json::{Value, json};
use towline_connect::{Passed, RequestError, Trace};
use towline_control::{Objects, json};

use super::{Check, Verdict, route::read};
use crate::words::{count, relative, span};

const MAX_SKEW: Duration = Duration::from_secs(60);
const AVOID_GATEWAY: &str = "Have that proxy or load balancer pass TLS through, or give the agent the API server's own address: towline token --hub-apiserver URL";
const WORK: &str = "work.open-cluster-management.io";
const CLUSTER: &str = "cluster.open-cluster-management.io";

/// What the credentials are for, which says what they must be allowed.
pub(super) enum Purpose<'a> {
    /// With the context's namespace.
    Any(&'a str),
    /// With the cluster's name.
    Agent(&'a str),
    Joining,
}

pub(super) async fn examine(client: &Client, trace: &Trace, purpose: &Purpose<'_>) -> Vec<Check> {
    let (protocol, server_time) = timed_with(protocol(client, trace)).await;
    let clock = server_time.map(|time| clock(time, Timestamp::now()));
    let mut checks = vec![protocol];
    let goes_on = |checks: &[Check]| checks.iter().all(|check| check.verdict != Verdict::Failed);
    if goes_on(&checks) {
        checks.push(timed(authentication(client, trace, purpose)).await);
    }
    if goes_on(&checks) && matches!(purpose, Purpose::Joining) && trace.drops_certificates() {
        let cause =
            "the token works, but a certificate will not: a gateway ends TLS, and asks for none";
        checks.push(Check::failed("authentication", cause, AVOID_GATEWAY));
    }
    if goes_on(&checks) {
        checks.push(timed(rights(client, purpose)).await);
    }
    // A wrong clock may be why the credentials failed.
    checks.extend(clock.filter(|clock| goes_on(&checks) || clock.verdict != Verdict::Ok));
    checks
}

async fn timed(check: impl Future<Output = Check>) -> Check {
    timed_with(async { (check.await, ()) }).await.0
}

async fn timed_with<T>(work: impl Future<Output = (Check, T)>) -> (Check, T) {
    let started = Instant::now();
    let (check, more) = work.await;
    (check.took(started.elapsed()), more)
}

/// With the server's time.
async fn protocol(client: &Client, trace: &Trace) -> (Check, Option<Timestamp>) {
    let mut request = Request::new(kube::client::Body::empty());
    *request.uri_mut() = http::Uri::from_static("/version");
    let (head, body) = match client.send(request).await {
        Ok(response) => response.into_parts(),
        Err(error) => {
            let fix = "The server takes connections and does not answer. Check its health, and any load balancer before it.";
            return (Check::failed("HTTP/2", RequestError::from(error).to_string(), fix), None);
        }
    };
    let time = head
        .headers
        .get(DATE)
        .and_then(|date| DateTimeParser::new().parse_timestamp(date.as_bytes()).ok());
    let body: Value =
        serde_json::from_slice(&body.collect_bytes().await.unwrap_or_default()).unwrap_or_default();
    let version = body["gitVersion"].as_str().map(|version| format!("Kubernetes {version}"));
    let has_http2 =
        trace.passed.iter().any(|(step, _)| matches!(step, Passed::ServerTls { http2: true }));
    let check = match version
        .or([401, 403].contains(&head.status.as_u16()).then(|| "the server".into()))
    {
        None => Check::failed(
            "HTTP/2",
            format!("/version gives {}, and not an API server's answer", head.status),
            "Check the server's URL, with its port and path, and that a gateway before it has a healthy server behind it.",
        ),
        Some(who) if has_http2 => Check::ok("HTTP/2", format!("{who} answers")),
        Some(who) => Check::warning(
            "HTTP/2",
            format!(
                "{who} answers only in HTTP/1.1, so each watch takes a connection, and a dead one is noticed after 75 s"
            ),
            "Have whatever ends TLS before the API server offer h2, or pass TLS through.",
        ),
    };
    (check, time)
}

async fn authentication(client: &Client, trace: &Trace, purpose: &Purpose<'_>) -> Check {
    let (name, reviews) = (
        "authentication",
        Objects::new(client, "authentication.k8s.io", "v1", "selfsubjectreviews"),
    );
    match reviews.create(&json!({})).await {
        Ok(review) => Check::ok(
            name,
            format!(
                "known as {}",
                review["status"]["userInfo"]["username"].as_str().unwrap_or_default()
            ),
        ),
        Err(error) if error.code() == Some(401) || error.is_anonymous() => {
            let (cause, fix) = rejection(trace, Timestamp::now());
            let fix = match purpose {
                Purpose::Any(_) => fix,
                _ if trace.drops_certificates() => AVOID_GATEWAY,
                _ => "On the hub, run towline token, and here the join command that it prints.",
            };
            Check::failed(name, cause, fix)
        }
        Err(error) if matches!(error.code(), Some(403 | 404)) => {
            Check::ok(name, "accepted; this server does not say as whom")
        }
        Err(error) => Check::failed(name, error.to_string(), "Check the API server's health."),
    }
}

fn is_ended_early(trace: &Trace) -> bool {
    trace.client_certificate.is_some() && !trace.sends_token && trace.drops_certificates()
}

fn rejection(trace: &Trace, now: Timestamp) -> (String, &'static str) {
    let own = trace.client_certificate.as_deref().and_then(read);
    match (own, trace.token_expiry) {
        (_, Some(end)) if end <= now => (format!("the token expired {} ({end:.0})", relative(end, now)), "Get a new token."),
        (Some(own), _) if own.not_after <= now => {
            (format!("the client certificate expired {} ({:.0})", relative(own.not_after, now), own.not_after), "Get a new kubeconfig.")
        }
        _ if is_ended_early(trace) => (
            "our certificate never reaches the API server: something before it ends TLS, and asks for none".into(),
            "Have that proxy or load balancer pass TLS through, or use a token.",
        ),
        _ if trace.sends_token => (
            "the server rejects the token (401 Unauthorized)".into(),
            "Get a new token. This one has been deleted, has expired, or is for another cluster.",
        ),
        (Some(own), _) => (
            format!("the server does not accept the client certificate, which is issued by {}", own.issuer),
            "Get a kubeconfig from this cluster. This one is for another, or its CA has been replaced.",
        ),
        (None, _) => ("no credentials are sent, so the server sees an anonymous user".into(), "Check that the context names a user, and that the user has a token, a certificate or a plugin."),
    }
}

/// A verb, a group, a resource, a namespace and a name.
type Right<'a> = [&'a str; 5];

async fn allowed(
    client: &Client,
    [verb, group, resource, namespace, name]: Right<'_>,
) -> Result<bool, RequestError> {
    let (resource, subresource) = resource.split_once('/').unwrap_or((resource, ""));
    let attributes = json!({ "verb": verb, "group": group, "resource": resource, "subresource": subresource, "namespace": namespace, "name": name });
    let reviews = Objects::new(client, "authorization.k8s.io", "v1", "selfsubjectaccessreviews");
    Ok(
        reviews.create(&json!({ "spec": { "resourceAttributes": attributes } })).await?["status"]["allowed"]
            == true,
    )
}

async fn rights(client: &Client, purpose: &Purpose<'_>) -> Check {
    let (needed, fix): (Vec<Right<'_>>, _) = match *purpose {
        Purpose::Any(namespace) => {
            return any_rights(client, namespace)
                .await
                .unwrap_or_else(|error| Check::unchecked("rights", error));
        }
        Purpose::Agent(cluster) => (
            vec![
                ["patch", CLUSTER, "managedclusters/status", "", cluster],
                [
                    "update",
                    "coordination.k8s.io",
                    "leases",
                    cluster,
                    towline_api::names::CLUSTER_LEASE,
                ],
                ["watch", WORK, "manifestworks", cluster, ""],
            ],
            format!(
                "The hub has denied or removed this cluster, or given its name to another. There, run: towline accept {cluster}"
            ),
        ),
        Purpose::Joining => (
            vec![
                ["create", CLUSTER, "managedclusters", "", ""],
                ["create", "certificates.k8s.io", "certificatesigningrequests", "", ""],
            ],
            "Join with a token that towline token prints on the hub.".into(),
        ),
    };
    for right in needed {
        match allowed(client, right).await {
            Ok(true) => {}
            Ok(false) => {
                return Check::failed("rights", format!("may not {} {}", right[0], right[2]), fix);
            }
            Err(error) => return Check::unchecked("rights", error),
        }
    }
    Check::ok("rights", "has those that it needs")
}

async fn any_rights(client: &Client, namespace: &str) -> Result<Check, RequestError> {
    if allowed(client, ["*", "*", "*", "", ""]).await? {
        return Ok(Check::ok("rights", "may do anything"));
    }
    let reviews = Objects::new(client, "authorization.k8s.io", "v1", "selfsubjectrulesreviews");
    let status =
        reviews.create(&json!({ "spec": { "namespace": namespace } })).await?["status"].take();
    let resources = json::items(&status["resourceRules"])
        .iter()
        .flat_map(|rule| json::items(&rule["resources"]));
    let is_everyones =
        |name: &&str| name.starts_with("selfsubject") || *name == "clustertrustbundles";
    let kinds: std::collections::BTreeSet<_> =
        resources.filter_map(Value::as_str).filter(|name| !is_everyones(name)).collect();
    Ok(match kinds.len() {
        _ if kinds.contains("*") => {
            Check::ok("rights", format!("has rights on every kind in namespace {namespace}"))
        }
        0 if status["incomplete"] == true => {
            Check::ok("rights", "this server's authorizer cannot list them")
        }
        0 => Check::failed(
            "rights",
            format!("has none, in namespace {namespace} or across the cluster"),
            "Have a role bound to this user, or set the context's namespace to one where it has one.",
        ),
        number => Check::ok(
            "rights",
            format!("has rights on {} in namespace {namespace}", count(number, "kind")),
        ),
    })
}

fn clock(server: Timestamp, own: Timestamp) -> Check {
    let (earlier, later, side) =
        if own > server { (server, own, "ahead of") } else { (own, server, "behind") };
    match earlier.duration_until(later).unsigned_abs() {
        skew if skew < Duration::from_secs(2) => Check::ok("clock", "agrees with the server's"),
        skew if skew <= MAX_SKEW => {
            Check::ok("clock", format!("is {} {side} the server's", span(earlier, later)))
        }
        _ => Check::warning(
            "clock",
            format!("this machine's is {} {side} the server's", span(earlier, later)),
            "Set both by NTP. Certificates and tokens seem expired or not yet valid, and ages are wrong.",
        ),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_clock_that_is_over_a_minute_out_is_a_warning() {
        let at = |seconds| Timestamp::from_second(seconds).unwrap();
        assert_eq!(clock(at(1000), at(1001)).detail, "agrees with the server's");
        assert_eq!(clock(at(1000), at(1060)).verdict, Verdict::Ok);
        assert_eq!(clock(at(1000), at(400)).detail, "this machine's is 10m behind the server's");
    }
}
