//! What a request's path asks for.
//!
//! The API server authorises a path as it stands, with its dots. So a path is never normalised, and
//! one that a later server might read as another is refused.

use percent_encoding::percent_decode_str;
use towline_api::{
    access::{CLUSTER_GROUP, TUNNEL_GROUP, VERSION},
    names::is_dns_label,
};

use crate::refusal::Refusal;

#[derive(Debug, PartialEq)]
pub(crate) enum Endpoint<'a> {
    ClusterDiscovery,
    TunnelDiscovery,
    Clusters,
    Cluster(&'a str),
    /// `path` is on the cluster. It is still encoded, and starts with a slash.
    Proxy {
        cluster: &'a str,
        path: &'a str,
    },
    Search {
        path: &'a str,
    },
    Tunnel(&'a str),
    /// Another replica asks whether this one holds the cluster's tunnel.
    PeerTunnel(&'a str),
}

impl<'a> Endpoint<'a> {
    pub(crate) fn parse(path: &'a str) -> Result<Self, Refusal> {
        check(path)?;
        let segments: Vec<_> = path.splitn(8, '/').skip(1).collect();
        let segments = segments.strip_suffix(&[""]).unwrap_or(&segments);
        Ok(match *segments {
            ["apis", CLUSTER_GROUP, VERSION] => Self::ClusterDiscovery,
            ["apis", TUNNEL_GROUP, VERSION] => Self::TunnelDiscovery,
            ["apis", CLUSTER_GROUP, VERSION, "clusters"] => Self::Clusters,
            ["apis", CLUSTER_GROUP, VERSION, "clusters", name] => Self::Cluster(cluster(name)?),
            ["apis", CLUSTER_GROUP, VERSION, "clusters", name, "proxy", ref rest @ ..] => {
                let path = match rest.first() {
                    Some(rest) => path.get(path.len() - rest.len() - 1..).unwrap_or("/"),
                    None => "/",
                };
                match name {
                    "*" | "%2A" | "%2a" => Self::Search { path },
                    name => Self::Proxy { cluster: cluster(name)?, path },
                }
            }
            ["apis", TUNNEL_GROUP, VERSION, "tunnels", name, "proxy"] => {
                Self::Tunnel(cluster(name)?)
            }
            ["peer", "v1", "tunnels", name] => Self::PeerTunnel(cluster(name)?),
            _ => return Err(Refusal::NoSuchPath),
        })
    }
}

fn cluster(name: &str) -> Result<&str, Refusal> {
    if is_dns_label(name) { Ok(name) } else { Err(Refusal::NoSuchCluster(name.to_owned())) }
}

/// Decodes once, as the server that routes the path will. Only the last segment may be empty.
pub(crate) fn check(path: &str) -> Result<(), Refusal> {
    let decoded: Vec<u8> = percent_decode_str(path).collect();
    let Some(relative) = decoded.strip_prefix(b"/") else { return Err(Refusal::BadPath) };
    let mut segments = relative.split(|byte| *byte == b'/').peekable();
    while let Some(segment) = segments.next() {
        let is_inner = segments.peek().is_some();
        if segment == b"." || segment == b".." || (segment.is_empty() && is_inner) {
            return Err(Refusal::BadPath);
        }
    }
    Ok(())
}

pub(crate) fn tunnel_path(cluster: &str) -> String {
    format!("/apis/{TUNNEL_GROUP}/{VERSION}/tunnels/{cluster}/proxy")
}

pub(crate) fn peer_tunnel_path(cluster: &str) -> String {
    format!("/peer/v1/tunnels/{cluster}")
}

/// The API server drops a pair that holds a semicolon or a broken escape, and authorises what is
/// left. A query that we act on must not be one that we would read otherwise.
pub(crate) fn check_query(query: &str) -> Result<(), Refusal> {
    let starts_with_hex =
        |rest: &str| rest.bytes().take(2).filter(u8::is_ascii_hexdigit).count() == 2;
    if query.contains(';') || !query.split('%').skip(1).all(starts_with_hex) {
        return Err(Refusal::BadRequest(
            "in a query, \";\" and \"%\" must be percent-encoded".into(),
        ));
    }
    Ok(())
}

/// The first value of a query parameter, as an API server reads it.
pub(crate) fn parameter(query: &str, name: &str) -> Option<String> {
    let mut pairs = form_urlencoded::parse(query.as_bytes());
    pairs.find(|(key, _)| key == name).map(|(_, value)| value.into_owned())
}

/// An API server takes any value but these two for true.
pub(crate) fn is_set(query: &str, name: &str) -> bool {
    parameter(query, name).is_some_and(|value| value != "0" && !value.eq_ignore_ascii_case("false"))
}

/// A query of only these parameters.
pub(crate) fn only(query: &str, names: &[&str]) -> String {
    let pairs = form_urlencoded::parse(query.as_bytes()).filter(|(key, _)| names.contains(&&**key));
    form_urlencoded::Serializer::new(String::new()).extend_pairs(pairs).finish()
}

pub(crate) fn with_parameters(query: &str, pairs: &[(&str, &str)]) -> String {
    let given = pairs.iter().filter(|(_, value)| !value.is_empty());
    form_urlencoded::Serializer::new(query.to_owned()).extend_pairs(given).finish()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_reaches_only_the_cluster_that_it_was_authorised_for() {
        let proxy = |path| Ok(Endpoint::Proxy { cluster: "edge1", path });
        for (rest, expected) in [
            ("", Ok(Endpoint::Clusters)),
            ("/edge1", Ok(Endpoint::Cluster("edge1"))),
            ("/edge1/proxy", proxy("/")),
            ("/edge1/proxy/", proxy("/")),
            ("/edge1/proxy/api/v1/pods/", proxy("/api/v1/pods/")),
            ("/edge1/proxy/a/%252e%252e/b", proxy("/a/%252e%252e/b")),
            ("/edge1/proxy/a/..b", proxy("/a/..b")),
            ("/%2A/proxy/api", Ok(Endpoint::Search { path: "/api" })),
            ("/edge1/proxy/../../edge2/proxy", Err(400)),
            ("/edge1/proxy/%2e%2e/%2E%2E/edge2/proxy", Err(400)),
            ("/edge1/proxy/a%2F..%2Fb", Err(400)),
            ("/edge1/proxy/./api", Err(400)),
            ("/edge1/proxy/api/..", Err(400)),
            ("/edge1/proxy//api", Err(400)),
            ("//edge1/proxy", Err(400)),
            ("/edge1%2Fproxy%2Fx/proxy/api", Err(404)),
            ("/edge%31/proxy", Err(404)),
            ("/edge1/status", Err(404)),
        ] {
            let path = format!("/apis/cluster.karmada.io/v1alpha1/clusters{rest}");
            assert_eq!(Endpoint::parse(&path).map_err(|it| it.code().as_u16()), expected, "{rest}");
        }
    }

    #[test]
    fn a_query_that_an_api_server_would_read_otherwise_is_refused() {
        for query in ["a=b;&a=c", "a=%", "a=%zz&a=c"] {
            assert!(check_query(query).is_err(), "{query}");
        }
        assert!(check_query("a=b%3Bc&d").is_ok());
    }
}
