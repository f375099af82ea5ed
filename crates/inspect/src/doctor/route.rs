//! The hops up to the server, and the certificates that were met on the way.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use kube::Client;
use towline_connect::{Access, Link, Passed, Route, Settings, Trace};
use towline_pki::Certificate;

use super::{Check, Verdict, remedy, session};
use crate::words::{relative, some_of};

const DEADLINE: Duration = Duration::from_secs(15);
const SOON: SignedDuration = SignedDuration::from_hours(30 * 24);
/// Below what agents leave when they renew, so that a brief certificate is not always due.
const SOON_SHARE: f64 = 0.15;

/// Stops at the first failure. With a client, if the server answers and knows us.
pub(super) async fn walk(
    access: &Access,
    purpose: &session::Purpose<'_>,
) -> (Vec<Check>, Option<Client>) {
    let settings = Settings { deadline: DEADLINE, ..Settings::default() };
    let link = Link::with_settings(access.route.clone(), access.credentials.clone(), settings);
    let trace = link.trace().await;
    let mut checks = hops(&access.route, &trace);
    if let Some((error, time)) = &trace.failure {
        checks.push(remedy::of_dial(error, &access.route, &trace).took(*time));
        return (checks, None);
    }
    checks.extend(session::examine(&link.client(), &trace, purpose).await);
    if checks.iter().any(|check| check.verdict == Verdict::Failed) {
        return (checks, None);
    }
    checks.extend(expiries(&access.route, &trace, Timestamp::now()));
    (checks, Some(link.client()))
}

pub(super) fn read(pem: &[u8]) -> Option<Certificate> {
    Certificate::from_pem(pem).ok()
}

fn hops(route: &Route, trace: &Trace) -> Vec<Check> {
    let (server, mut checks) = (route.server.endpoint(), Vec::new());
    let first = trace.proxy.as_ref().map_or(server, |proxy| proxy.endpoint());
    let vouched = |pem: Option<&[u8]>| {
        pem.and_then(read)
            .map_or("trusted".into(), |leaf| format!("trusted, issued by {}", leaf.issuer))
    };
    if let (Some(proxy), None) = (&trace.proxy, &route.proxy) {
        checks.push(Check::ok(
            "proxy",
            format!("{proxy}, from this shell's environment and not the kubeconfig"),
        ));
    }
    for (step, time) in &trace.passed {
        let check = match step {
            Passed::Lookup(found) => {
                let found: Vec<_> = found.iter().map(ToString::to_string).collect();
                let detail = if found == [first.host.clone()] {
                    "an address".into()
                } else {
                    some_of(&found, 3)
                };
                Check::ok("name lookup", format!("{} is {detail}", first.host))
            }
            Passed::Tcp(address) => Check::ok("TCP", format!("connected to {address}")),
            Passed::ProxyTls { certificate } => {
                Check::ok("TLS to the proxy", vouched(Some(certificate)))
            }
            Passed::Tunnel => {
                let has_login = trace.proxy.as_ref().is_some_and(|proxy| proxy.has_login());
                checks.push(Check::ok(
                    "proxy login",
                    if has_login { "accepted" } else { "none is needed" },
                ));
                Check::ok("CONNECT", format!("a tunnel to {server} is open"))
            }
            Passed::ServerTls { .. } if route.insecure_skip_tls_verify => Check::warning(
                "TLS to the server",
                "not verified, so anyone on the way can read the credentials",
                "Replace insecure-skip-tls-verify with certificate-authority-data.",
            ),
            Passed::ServerTls { .. } => Check::ok(
                "TLS to the server",
                vouched(trace.peer.as_ref().map(|peer| &*peer.certificate)),
            ),
        };
        checks.push(check.took(*time));
    }
    if !route.server.is_https() && trace.failure.is_none() {
        checks.push(Check::warning(
            "TLS to the server",
            "none, so no credentials are sent",
            "Use an https:// server, unless this is kubectl proxy.",
        ));
    }
    checks
}

fn expiries(route: &Route, trace: &Trace, now: Timestamp) -> Vec<Check> {
    let of_proxy = trace.passed.iter().find_map(|(step, _)| match step {
        Passed::ProxyTls { certificate } => Some(certificate),
        _ => None,
    });
    let all = [
        ("our own certificate", trace.client_certificate.as_ref()),
        ("the server's certificate", trace.peer.as_ref().map(|peer| &peer.certificate)),
        ("the proxy's certificate", of_proxy),
        ("a CA in the kubeconfig", route.ca.as_ref()),
    ];
    let mut all: Vec<_> =
        all.into_iter().filter_map(|(what, pem)| Some((what, read(pem?)?))).collect();
    all.sort_by_key(|(_, certificate)| certificate.not_after);
    let words = |what: &str, end: Timestamp| {
        format!(
            "{what} {} {} ({end:.0})",
            if end > now { "runs out" } else { "ran out" },
            relative(end, now)
        )
    };
    let due = all
        .iter()
        .filter(|(_, certificate)| is_due(certificate.not_before, certificate.not_after, now));
    let mut checks: Vec<_> = due
        .map(|(what, due)| {
            Check::warning("expiry", words(what, due.not_after), "Have it issued again.")
        })
        .collect();
    checks.extend(all.first().filter(|_| checks.is_empty()).map(|(what, first)| {
        Check::ok("expiry", format!("first, {}", words(what, first.not_after)))
    }));
    checks.extend(trace.token_expiry.map(|end| Check::ok("expiry", words("the token", end))));
    checks
}

fn is_due(start: Timestamp, end: Timestamp, now: Timestamp) -> bool {
    now.duration_until(end) < SOON.min(start.duration_until(end).mul_f64(SOON_SHARE))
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
