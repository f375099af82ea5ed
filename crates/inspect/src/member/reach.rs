//! The way to a cluster through the hub.

use kube::{Client, ResourceExt};
use towline_api::{
    access::{CLUSTER_GROUP, VERSION, proxy_path},
    cluster::ManagedCluster,
};
use towline_connect::{RequestError, Route, UrlError, under_path};
use towline_control::{Objects, Scope, json};

/// A client for the cluster, on the connections of the hub's.
pub fn through_hub(hub: &Client, cluster: &str) -> Client {
    under_path(hub, &proxy_path(cluster), "")
}

/// The hub's whole route, with the cluster's path after its server.
pub fn route_to(hub: &Route, cluster: &str) -> Result<Route, UrlError> {
    let server = format!("{}{}", hub.server.as_str().trim_end_matches('/'), proxy_path(cluster));
    Ok(Route { name: cluster.to_owned(), server: server.parse()?, ..hub.clone() })
}

/// Passes the first two gates and the tunnel. Anyone may read a cluster's version.
pub async fn probe(hub: &Client, cluster: &str) -> Result<(), RequestError> {
    let request =
        http::Request::get("/version").body(Vec::new()).map_err(kube::Error::HttpError)?;
    through_hub(hub, cluster).request_text(request).await?;
    Ok(())
}

/// The accepted clusters with these labels, in the order of their names.
pub async fn clusters_matching(hub: &Client, selector: &str) -> Result<Vec<String>, RequestError> {
    let mut names = Vec::new();
    let add = |cluster| names.push(json::metadata(&cluster, "name").to_owned());
    Objects::new(hub, CLUSTER_GROUP, VERSION, "clusters")
        .list(&Scope::labels(selector), add)
        .await?;
    Ok(names)
}

/// The clusters with these labels that were accepted once, and are not now.
pub async fn denied_clusters(hub: &Client, selector: &str) -> Result<Vec<String>, RequestError> {
    let clusters = Objects::of::<ManagedCluster>(hub);
    let all = clusters.list_partial_as::<ManagedCluster>(&Scope::labels(selector)).await?;
    Ok(all.iter().filter(|it| it.has_been_denied()).map(|it| it.name_any()).collect())
}
