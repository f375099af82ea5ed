//! The discovery documents. They come from memory, since the API server waits only five seconds.

use serde_json::{Value, json};
use towline_api::access::{CLUSTER_GROUP, TUNNEL_GROUP, VERSION};

pub(super) fn of_clusters() -> Value {
    let clusters = resource("clusters", "Cluster", &["get", "list", "patch", "update", "watch"]);
    let verbs = ["create", "delete", "get", "patch", "update"];
    list(CLUSTER_GROUP, &[clusters, resource("clusters/proxy", "ClusterProxyOptions", &verbs)])
}

/// Discovery drops a subresource that has no parent, so `tunnels` is listed with no verbs.
pub(super) fn of_tunnels() -> Value {
    let proxy = resource("tunnels/proxy", "Tunnel", &["create"]);
    list(TUNNEL_GROUP, &[resource("tunnels", "Tunnel", &[]), proxy])
}

fn resource(name: &str, kind: &str, verbs: &[&str]) -> Value {
    let singular = if name.contains('/') { String::new() } else { kind.to_lowercase() };
    json!({ "name": name, "singularName": singular, "namespaced": false, "kind": kind, "verbs": verbs })
}

fn list(group: &str, resources: &[Value]) -> Value {
    json!({
        "apiVersion": "v1",
        "kind": "APIResourceList",
        "groupVersion": format!("{group}/{VERSION}"),
        "resources": resources,
    })
}
