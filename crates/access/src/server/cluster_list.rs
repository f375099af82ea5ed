//! Lists ManagedClusters, and shows the accepted ones as Clusters.

use http::Request;
use kube::{Resource, ResourceExt};
use serde::Deserialize;
use serde_json::{Value, value::RawValue};
use towline_api::cluster::ManagedCluster;
use towline_connect::RequestError;
use towline_control::Partial;

use super::state::State;
use crate::{cluster_view::object, refusal::Refusal};

pub(super) struct ClusterList {
    pub(super) clusters: Vec<Value>,
    pub(super) version: String,
    /// The token for the next page, if there is one.
    pub(super) next: String,
}

#[derive(Deserialize)]
struct Page<'a> {
    metadata: kube::api::ListMeta,
    #[serde(borrow)]
    items: Vec<&'a RawValue>,
}

pub(super) fn request<B: Default>(query: &str) -> Result<Request<B>, Refusal> {
    let request = Request::get(format!("{}?{query}", ManagedCluster::url_path(&(), None)));
    request.body(B::default()).map_err(|error| Refusal::BadRequest(error.to_string()))
}

pub(super) async fn read(state: &State, query: &str) -> Result<ClusterList, Refusal> {
    let text = state.client.request_text(request(query)?).await.map_err(RequestError::from)?;
    let page: Page<'_> = serde_json::from_str(&text).map_err(RequestError::from)?;
    let all = page.items.into_iter().filter_map(decode);
    let accepted = all.filter(|cluster| cluster.spec.hub_accepts_client);
    Ok(ClusterList {
        clusters: accepted.map(|cluster| view(state, &cluster)).collect(),
        version: page.metadata.resource_version.unwrap_or_default(),
        next: page.metadata.continue_.unwrap_or_default(),
    })
}

/// What a cluster has written into its own object must not hide it, or fail the list.
pub(super) fn decode(text: &RawValue) -> Option<ManagedCluster> {
    let object: Value = serde_json::from_str(text.get()).ok()?;
    Some(Partial::<ManagedCluster>::decode(&object).ok()?.object)
}

pub(super) fn view(state: &State, cluster: &ManagedCluster) -> Value {
    object::view(cluster, state.members.holder(&cluster.name_any()).cluster_uid.as_deref())
}
