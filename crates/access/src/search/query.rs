//! What a request to all clusters asks for.

use std::time::Duration;

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use http::{Method, request::Parts};
use percent_encoding::percent_decode_str;
use towline_api::{
    access::{CLUSTER_NAMES, CLUSTER_SELECTOR},
    selector::LabelSelector,
};
use towline_control::{Key, Scope};

use crate::{headers, path, refusal::Refusal};

const DEFAULT_LIMIT: usize = 500;
pub(crate) const MAX_LIMIT: usize = 50_000;
const MAX_PAGES_OF_CLUSTER: u16 = 1000;
const MAX_MILLIS_OF_CLUSTER: u32 = 300_000;
const ONLY_LISTS: &str = "all clusters together can only be listed. For a watch, a write, an upgrade or a subresource, name one cluster";

#[derive(Debug, PartialEq)]
pub(crate) struct Query {
    pub(crate) clusters: LabelSelector,
    /// If there are any, only these are asked.
    pub(crate) names: Vec<String>,
    pub(crate) subject: Subject,
}

#[derive(Debug, PartialEq)]
pub(crate) enum Subject {
    /// The path and query of a document that the first cluster to answer gives for all.
    Discovery(String),
    List(List),
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct List {
    path: String,
    /// The selectors, as a query.
    filter: String,
    pub(crate) limit: usize,
    pub(crate) start: Cursor,
}

/// Where a page starts.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Cursor {
    pub(crate) cluster: String,
    /// That cluster's own `continue`, if some of its objects have been sent.
    pub(crate) token: String,
    /// How many pages that cluster has filled so far.
    pages: u16,
    /// How long those took.
    millis: u32,
}

impl Query {
    /// `path` is the part after `proxy`.
    pub(crate) fn parse(path: &str, head: &Parts) -> Result<Self, Refusal> {
        let query = head.uri.query().unwrap_or_default();
        if head.method != Method::GET
            || headers::requested_upgrade(&head.headers).is_some()
            || path::is_set(query, "watch")
        {
            return Err(Refusal::MethodNotAllowed(ONLY_LISTS));
        }
        let clusters = match path::parameter(query, CLUSTER_SELECTOR).filter(|it| !it.is_empty()) {
            Some(text) => text
                .parse()
                .map_err(|error| Refusal::BadRequest(format!("{CLUSTER_SELECTOR}: {error}")))?,
            None => LabelSelector::default(),
        };
        let names = path::parameter(query, CLUSTER_NAMES).unwrap_or_default();
        let names = names.split_terminator(',').map(str::to_owned).collect();
        Ok(Self { clusters, names, subject: Subject::parse(path, query)? })
    }
}

impl Subject {
    fn parse(path: &str, query: &str) -> Result<Self, Refusal> {
        let path = path.trim_end_matches('/');
        let segments: Vec<_> = path.split('/').skip(1).collect();
        let resource = match segments[..] {
            ["api"]
            | ["api", _]
            | ["apis"]
            | ["apis", _]
            | ["apis", _, _]
            | ["version"]
            | ["openapi", ..] => {
                return Ok(Self::Discovery(format!("{path}?{}", path::only(query, &["hash"]))));
            }
            ["api", _, ref resource @ ..] | ["apis", _, _, ref resource @ ..] => resource,
            _ => return Err(Refusal::MethodNotAllowed(ONLY_LISTS)),
        };
        // The cluster decodes the path before it routes it, so an encoded one could mean anything.
        let is_plain = |segment: &&str| !segment.contains('%');
        let (list_path, name) = match (resource, path.rsplit_once('/')) {
            (["watch" | "proxy", ..] | ["namespaces", _, "status" | "finalize"], _) => (None, None),
            ([_] | ["namespaces", _, _], _) => (Some(path), None),
            ([_, _] | ["namespaces", _, _, _], Some((list, name))) => (Some(list), Some(name)),
            _ => (None, None),
        };
        let list_path = list_path.filter(|list| list.split('/').all(|it| is_plain(&it)));
        let list_path = list_path.ok_or(Refusal::MethodNotAllowed(ONLY_LISTS))?;
        Ok(Self::List(List::new(list_path, name, query)?))
    }
}

impl List {
    fn new(list_path: &str, name: Option<&str>, query: &str) -> Result<Self, Refusal> {
        let by_name = name.map(|name| {
            Scope::named(&Key::global(&percent_decode_str(name).decode_utf8_lossy())).fields
        });
        let given = path::parameter(query, "fieldSelector").filter(|it| !it.is_empty());
        let fields = Vec::from_iter(by_name.into_iter().chain(given)).join(",");
        let others = path::only(query, &["labelSelector", "includeObject"]);
        let limit = match path::parameter(query, "limit").as_deref().unwrap_or("0").parse() {
            Ok(0) => DEFAULT_LIMIT,
            Ok(limit) => MAX_LIMIT.min(limit),
            Err(_) => return Err(Refusal::BadRequest("limit must be a whole number".into())),
        };
        let start = Cursor::decode(&path::parameter(query, "continue").unwrap_or_default());
        Ok(Self {
            path: list_path.to_owned(),
            filter: path::with_parameters(&others, &[("fieldSelector", &fields)]),
            limit,
            start: start
                .ok_or_else(|| Refusal::BadRequest("continue is not from a search".into()))?,
        })
    }

    /// The path and query for one cluster.
    pub(crate) fn target(&self, cluster: &str, limit: usize) -> String {
        let token = if cluster == self.start.cluster { &*self.start.token } else { "" };
        let paging = [("limit", &*limit.to_string()), ("continue", token)];
        format!("{}?{}", self.path, path::with_parameters(&self.filter, &paging))
    }
}

impl Cursor {
    pub(crate) fn at(cluster: &str) -> Self {
        Self { cluster: cluster.to_owned(), ..Self::default() }
    }

    /// It does not name the next cluster, which the caller may have no right to know of. This
    /// character sorts before all that a name can hold.
    pub(crate) fn after(cluster: &str) -> Self {
        Self::at(&format!("{cluster}!"))
    }

    /// Where to go on within a cluster that has sent a token. Returns `None` if its pages seem to
    /// have no end, since the clusters after it would never get their turn.
    pub(crate) fn within(&self, cluster: &str, token: &str, took: Duration) -> Option<Self> {
        let earlier = if cluster == self.cluster { self.clone() } else { Self::default() };
        let pages = earlier.pages.saturating_add(1);
        let millis = earlier.millis.checked_add(took.as_millis().try_into().ok()?)?;
        let may_go_on = token != earlier.token
            && pages < MAX_PAGES_OF_CLUSTER
            && millis < MAX_MILLIS_OF_CLUSTER;
        may_go_on.then(|| Self { cluster: cluster.into(), token: token.into(), pages, millis })
    }

    pub(crate) fn encode(&self) -> String {
        let Self { cluster, token, pages, millis } = self;
        BASE64_URL_SAFE_NO_PAD.encode(format!("{cluster}/{pages}/{millis}/{token}"))
    }

    fn decode(text: &str) -> Option<Self> {
        if text.is_empty() {
            return Some(Self::default());
        }
        let decoded = String::from_utf8(BASE64_URL_SAFE_NO_PAD.decode(text).ok()?).ok()?;
        let mut parts = decoded.splitn(4, '/');
        Some(Self {
            cluster: parts.next()?.into(),
            pages: parts.next()?.parse().ok()?,
            millis: parts.next()?.parse().ok()?,
            token: parts.next()?.into(),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cluster_whose_pages_never_end_loses_its_turn() {
        let first = Cursor::default().within("edge", "a", Duration::ZERO).unwrap();
        assert_eq!(first.within("edge", "a", Duration::ZERO), None);
        for (seconds_each, expected) in [(0, 999), (10, 30)] {
            let took = Duration::from_secs(seconds_each);
            let mut tokens = 0..;
            let next = |last: &Cursor| {
                Cursor::decode(&last.encode())?.within("edge", &tokens.next()?.to_string(), took)
            };
            assert_eq!(std::iter::successors(Some(first.clone()), next).count(), expected);
        }
        assert!(
            ["edge-2", "edge0", "edgea"].iter().all(|name| **name > *Cursor::after("edge").cluster)
        );
    }

    #[test]
    fn only_lists_and_discovery_are_passed_on() {
        let cursor = Cursor::default().within("edge", "a/b", Duration::ZERO).unwrap().encode();
        let resumed = format!("/api/v1/pods?continue={cursor}&limit=7");
        for (asked, expected) in [
            ("/apis/apps/v1?timeout=32s", Ok("/apis/apps/v1?")),
            (
                "/api/v1/pods?labelSelector=a%3Db&resourceVersion=9",
                Ok("/api/v1/pods?labelSelector=a%3Db&limit=500"),
            ),
            (&resumed, Ok("/api/v1/pods?limit=7&continue=a%2Fb")),
            (
                "/api/v1/namespaces/shop",
                Ok("/api/v1/namespaces?fieldSelector=metadata.name%3Dshop&limit=500"),
            ),
            (
                "/apis/apps/v1/namespaces/shop/deployments/a,b?fieldSelector=c%3Dd",
                Ok(
                    "/apis/apps/v1/namespaces/shop/deployments?fieldSelector=metadata.name%3Da%5C%2Cb%2Cc%3Dd&limit=500",
                ),
            ),
            ("/api/v1/pods?watch=1", Err(405)),
            ("/api/v1/watch/pods", Err(405)),
            ("/api/v1/nodes%2Fn%2Fproxy", Err(405)),
            ("/api/v1/nodes/n/proxy", Err(405)),
            ("/api/v1/namespaces/shop/status", Err(405)),
            ("/api/v1/namespaces/shop/pods/web/log", Err(405)),
            ("/metrics", Err(405)),
            ("/api/v1/pods?continue=%21", Err(400)),
            ("/api/v1/pods?limit=-1", Err(400)),
            ("/api/v1/pods?clusterSelector=a%20b", Err(400)),
        ] {
            let (head, ()) = http::Request::get(asked).body(()).unwrap().into_parts();
            let target = Query::parse(head.uri.path(), &head).map(|query| match query.subject {
                Subject::Discovery(target) => target,
                Subject::List(list) => list.target("edge", list.limit),
            });
            assert_eq!(target.as_deref().map_err(|it| it.code().as_u16()), expected, "{asked}");
        }
    }
}
