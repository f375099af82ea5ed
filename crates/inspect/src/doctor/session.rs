//! Examines a server that can be reached: its protocol, our identity and rights, and its clock.

use std::time::{Duration, Instant};

use http::{Request, header::DATE};
use jiff::{Timestamp, fmt::rfc2822::DateTimeParser};
use kube::Client;
use serde_json::{Value, json};
use towline_connect::{Passed, RequestError, Trace};
use towline_control::Objects;
use towline_pki::Certificate;

use super::{
    check::{Check, Verdict},
    rights::{self, Purpose},
};
use crate::words::{relative, span};

const MAX_SKEW: Duration = Duration::from_secs(60);
const AVOID_GATEWAY: &str = "Join with --identity token, have that proxy or load balancer pass TLS through, or give the agent the API server's own address: towline token --hub-apiserver URL";

pub(super) async fn examine(client: &Client, trace: &Trace, purpose: Purpose<'_>) -> Vec<Check> {
    let started = Instant::now();
    let (protocol, server_time) = protocol(client, trace).await;
    let clock = server_time.map(|time| clock(time, Timestamp::now()));
    let mut checks = vec![protocol.took(started.elapsed())];
    let all_passed = |checks: &[Check]| !checks.iter().any(Check::has_failed);
    if all_passed(&checks) {
        checks.push(timed(authentication(client, trace, purpose)).await);
    }
    if all_passed(&checks) && matches!(purpose, Purpose::Joining) && trace.drops_certificates() {
        let cause =
            "the token works, but a certificate will not: a gateway ends TLS, and asks for none";
        checks.push(Check::failed("authentication", cause, AVOID_GATEWAY));
    }
    if all_passed(&checks) {
        checks.push(timed(rights::check(client, purpose)).await);
    }
    // A wrong clock is shown even after a failure, since it may be why the credentials failed.
    if let Some(clock) = clock
        && (all_passed(&checks) || clock.verdict != Verdict::Ok)
    {
        checks.push(clock);
    }
    checks
}

async fn timed(check: impl Future<Output = Check>) -> Check {
    let started = Instant::now();
    check.await.took(started.elapsed())
}

/// Returns the server's time too, if its answer has one.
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
    let server = match body["gitVersion"].as_str() {
        Some(version) => Some(format!("Kubernetes {version}")),
        // An API server may refuse to tell its version to this user.
        None if matches!(head.status.as_u16(), 401 | 403) => Some("the server".into()),
        None => None,
    };
    let has_http2 =
        trace.passed.iter().any(|(step, _)| matches!(step, Passed::ServerTls { http2: true }));
    let check = match server {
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

async fn authentication(client: &Client, trace: &Trace, purpose: Purpose<'_>) -> Check {
    let name = "authentication";
    let reviews = Objects::new(client, "authentication.k8s.io", "v1", "selfsubjectreviews");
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
                Purpose::User { .. } => fix,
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

/// Returns the likely reason why the server rejects the credentials, and the fix.
fn rejection(trace: &Trace, now: Timestamp) -> (String, &'static str) {
    if let Some(end) = trace.token_expiry
        && end <= now
    {
        return (
            format!("the token expired {} ({end:.0})", relative(end, now)),
            "Get a new token.",
        );
    }
    let pem = trace.client_certificate.as_deref();
    let certificate = pem.and_then(|pem| Certificate::from_pem(pem).ok());
    if let Some(Certificate { not_after: end, .. }) = certificate
        && end <= now
    {
        let cause = format!("the client certificate expired {} ({end:.0})", relative(end, now));
        return (cause, "Get a new kubeconfig.");
    }
    if trace.sends_token {
        return (
            "the server rejects the token (401 Unauthorized)".into(),
            "Get a new token. This one has been deleted, has expired, or is for another cluster.",
        );
    }
    if pem.is_some() && trace.drops_certificates() {
        return (
            "our certificate never reaches the API server: something before it ends TLS, and asks for none".into(),
            "Have that proxy or load balancer pass TLS through, or use a token.",
        );
    }
    match certificate {
        Some(Certificate { issuer, .. }) => (
            format!(
                "the server does not accept the client certificate, which is issued by {issuer}"
            ),
            "Get a kubeconfig from this cluster. This one is for another, or its CA has been replaced.",
        ),
        None => (
            "no credentials are sent, so the server sees an anonymous user".into(),
            "Check that the context names a user, and that the user has a token, a certificate or a plugin.",
        ),
    }
}

fn clock(server: Timestamp, own: Timestamp) -> Check {
    let skew = own.duration_since(server).unsigned_abs();
    let side = if own > server { "ahead of" } else { "behind" };
    let difference = format!("{} {side} the server's", span(own.min(server), own.max(server)));
    if skew < Duration::from_secs(2) {
        Check::ok("clock", "agrees with the server's")
    } else if skew <= MAX_SKEW {
        Check::ok("clock", format!("is {difference}"))
    } else {
        Check::warning(
            "clock",
            format!("this machine's is {difference}"),
            "Set both by NTP. Certificates and tokens seem expired or not yet valid, and ages are wrong.",
        )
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
