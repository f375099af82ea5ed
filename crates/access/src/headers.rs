//! Which headers pass between a user and a cluster. Hub and agent each build them afresh from these
//! lists, so that neither relies on the other.

use http::{HeaderMap, HeaderName, HeaderValue, Method, header};

use crate::refusal::Refusal;

pub(crate) const MAX_BYTES: usize = 64 * 1024;
const MAX_RESPONSE_BYTES: usize = 16 * 1024;
/// HTTP/2 counts this much for each header, besides its name and value.
const BYTES_PER_HEADER: usize = 32;

const OF_REQUESTS: [&str; 11] = [
    "accept",
    "accept-encoding",
    "audit-id",
    "content-encoding",
    "content-length",
    "content-type",
    "if-none-match",
    "kubectl-command",
    "kubectl-session",
    "user-agent",
    "x-stream-protocol-version",
];
const OF_RESPONSES: [&str; 9] = [
    "content-encoding",
    "content-length",
    "content-type",
    "etag",
    "retry-after",
    "vary",
    "warning",
    "x-accepted-stream-protocol-versions",
    "x-stream-protocol-version",
];
const WEBSOCKET_PREFIX: &str = "sec-websocket-";
/// A browser sends its token as a WebSocket subprotocol.
const TOKEN_PROTOCOL: &str = "base64url.bearer.authorization.k8s.io.";
/// After an upgrade to another version of HTTP, a user could send requests that no list has filtered.
const UPGRADES: [&str; 2] = ["websocket", "spdy/3.1"];

pub(crate) fn for_request(method: &Method, given: &HeaderMap) -> HeaderMap {
    let mut kept = keep(given, &OF_REQUESTS);
    if !has_body(method) {
        kept.remove(header::CONTENT_LENGTH);
    }
    kept.remove(header::SEC_WEBSOCKET_PROTOCOL);
    let offered = given.get_all(header::SEC_WEBSOCKET_PROTOCOL).iter();
    let offered = offered.filter_map(|list| list.to_str().ok()).flat_map(|list| list.split(','));
    let protocols: Vec<_> =
        offered.map(str::trim).filter(|protocol| !protocol.starts_with(TOKEN_PROTOCOL)).collect();
    if let Ok(protocols) = HeaderValue::try_from(protocols.join(", "))
        && !protocols.is_empty()
    {
        kept.insert(header::SEC_WEBSOCKET_PROTOCOL, protocols);
    }
    kept
}

/// A read needs no body, and one that the cluster leaves unread would only take up buffers.
pub(crate) fn has_body(method: &Method) -> bool {
    ![Method::GET, Method::HEAD].contains(method)
}

/// Headers past the limit are dropped, warnings first. Many more would end a connection that other
/// users and clusters share.
pub(crate) fn for_response(given: &HeaderMap) -> HeaderMap {
    let allowed = keep(given, &OF_RESPONSES);
    let (warnings, others): (Vec<_>, Vec<_>) =
        allowed.iter().partition(|(name, _)| *name == header::WARNING);
    let mut kept = HeaderMap::new();
    let mut bytes = 0;
    for (name, value) in others.into_iter().chain(warnings) {
        bytes += size((name, value));
        if bytes <= MAX_RESPONSE_BYTES {
            kept.append(name, value.clone());
        }
    }
    // The hub's API server reads all of an HTML page into its memory, in order to rewrite its links.
    let is_html = |value: &HeaderValue| {
        String::from_utf8_lossy(value.as_bytes()).to_lowercase().contains("html")
    };
    if kept.get_all(header::CONTENT_TYPE).iter().any(is_html) {
        kept.insert(header::CONTENT_TYPE, HeaderValue::from_static("text/plain; charset=utf-8"));
    }
    kept
}

/// The request for an upgrade and its answer have no body, so a stated length would be false.
pub(crate) fn with_upgrade(
    mut kept: HeaderMap,
    name: HeaderName,
    protocol: HeaderValue,
) -> HeaderMap {
    kept.remove(header::CONTENT_LENGTH);
    kept.insert(name, protocol);
    kept
}

fn keep(given: &HeaderMap, allowed: &[&str]) -> HeaderMap {
    let is_allowed = |name: &str| allowed.contains(&name) || name.starts_with(WEBSOCKET_PREFIX);
    let kept = given.iter().filter(|(name, _)| is_allowed(name.as_str()));
    kept.map(|(name, value)| (name.clone(), value.clone())).collect()
}

/// The protocol that an HTTP/1.1 request asks to switch to.
pub(crate) fn requested_upgrade(given: &HeaderMap) -> Option<&HeaderValue> {
    let says_upgrade = |value: &HeaderValue| {
        value.as_bytes().to_ascii_lowercase().windows(7).any(|w| w == b"upgrade")
    };
    given
        .get(header::UPGRADE)
        .filter(|_| given.get_all(header::CONNECTION).iter().any(says_upgrade))
}

pub(crate) fn check_upgrade(protocol: &HeaderValue) -> Result<(), Refusal> {
    if UPGRADES.iter().any(|known| protocol.as_bytes().eq_ignore_ascii_case(known.as_bytes())) {
        return Ok(());
    }
    Err(Refusal::BadRequest("only WebSocket and SPDY/3.1 upgrades are passed on".into()))
}

pub(crate) fn check_size(given: &HeaderMap) -> Result<(), Refusal> {
    if given.iter().map(size).sum::<usize>() > MAX_BYTES {
        return Err(Refusal::HeadersTooLarge { max_bytes: MAX_BYTES });
    }
    Ok(())
}

fn size((name, value): (&HeaderName, &HeaderValue)) -> usize {
    name.as_str().len() + value.len() + BYTES_PER_HEADER
}

#[cfg(test)]
pub(crate) mod tests {
    use super::*;

    pub(crate) fn map(pairs: &[(&str, &str)]) -> HeaderMap {
        let pair = |(name, value): &(&str, &str)| {
            (name.parse().unwrap(), HeaderValue::from_bytes(value.as_bytes()).unwrap())
        };
        pairs.iter().map(pair).collect()
    }

    #[test]
    fn nothing_that_says_who_calls_is_passed_on() {
        let given = map(&[
            ("accept", "a"),
            ("accept", "b"),
            ("authorization", "Bearer t"),
            ("connection", "Upgrade, X-Remote-Group"),
            ("cookie", "c"),
            ("impersonate-user", "root"),
            ("impersonate-anything", "x"),
            ("sec-websocket-key", "k"),
            (
                "sec-websocket-protocol",
                "v5.channel.k8s.io, base64url.bearer.authorization.k8s.io.dA",
            ),
            ("sec-websocket-protocol", "v4.channel.k8s.io"),
            ("towline-group", "g"),
            ("towline-keepalive", "1"),
            ("towline-upgrade", "websocket"),
            ("towline-user", "u"),
            ("x-forwarded-for", "f"),
            ("x-remote-user", "u"),
        ]);
        let expected = map(&[
            ("accept", "a"),
            ("accept", "b"),
            ("sec-websocket-key", "k"),
            ("sec-websocket-protocol", "v5.channel.k8s.io, v4.channel.k8s.io"),
        ]);
        assert_eq!(for_request(&Method::GET, &given), expected);
    }

    #[test]
    fn a_cluster_cannot_redirect_or_set_a_cookie() {
        let given = map(&[("etag", "e"), ("location", "/x"), ("set-cookie", "a=b")]);
        assert_eq!(for_response(&given), map(&[("etag", "e")]));
    }

    #[test]
    fn a_cluster_cannot_fill_the_memory_or_the_connections_of_the_hub() {
        let warning = "w".repeat(10_000);
        let given = map(&[
            ("warning", &warning),
            ("warning", &warning),
            ("content-type", "application/json"),
            ("content-type", "Text/HTML ; charset=x"),
        ]);
        let expected = map(&[("content-type", "text/plain; charset=utf-8"), ("warning", &warning)]);
        assert_eq!(for_response(&given), expected);
    }

    #[test]
    fn only_the_protocols_of_kubectl_are_upgraded_to() {
        for (protocol, is_passed) in
            [("WebSocket", true), ("SPDY/3.1", true), ("h2c", false), ("websocket, h2c", false)]
        {
            assert_eq!(check_upgrade(&protocol.parse().unwrap()).is_ok(), is_passed, "{protocol}");
        }
    }
}
