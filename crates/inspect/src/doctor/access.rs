//! Examines a hub's access API.

use k8s_openapi::kube_aggregator::pkg::apis::apiregistration::v1::APIService;
use kube::Client;
use towline_access::installation::{api_service_keys, leads_to_hub, why_unavailable};
use towline_api::access::TUNNEL;
use towline_control::Objects;
use towline_hub::NAMESPACE;

use super::check::Check;
use crate::{
    overview::{Cluster, Overview},
    words::{count, some_of},
};

const NAME: &str = "access";

/// There is no check for a hub that does not offer access.
pub(super) async fn check(client: &Client, overview: &Overview) -> Option<Check> {
    let mut ours = Vec::new();
    let mut others = Vec::new();
    for key in api_service_keys() {
        match Objects::of::<APIService>(client).get(&key).await {
            Ok(Some(api_service)) if leads_to_hub(&api_service) => ours.push(api_service),
            Ok(_) => others.push(key.name),
            Err(error) => return Check::unchecked_unless_hidden(NAME, error),
        }
    }
    if ours.is_empty() {
        return None;
    }
    if let Some(why) = ours.iter().find_map(why_unavailable) {
        let fix = format!(
            "Look at the hub's log, or its pods in {NAMESPACE}. The API server must be able to reach the port in the APIService. Until then no namespace of the hub can be deleted; towline init --access=false ends that."
        );
        return Some(Check::failed(NAME, why, fix));
    }
    if let Some(name) = others.first() {
        let fix = "Remove what else serves that group, and restart the hub or its operator.";
        return Some(Check::failed(
            NAME,
            format!("APIService {name} is missing, or someone else's"),
            fix,
        ));
    }
    Some(tunnels(overview))
}

fn tunnels(overview: &Overview) -> Check {
    let consents =
        |cluster: &&Cluster| cluster.state.is_heard() && cluster.object.consents_to_access();
    let (connected, broken): (Vec<_>, Vec<_>) =
        overview.clusters.iter().filter(consents).partition(|cluster| cluster.object.has_tunnel());
    let detail = format!("it is served, with a tunnel from {}", count(connected.len(), "cluster"));
    let Some(first) = broken.first() else { return Check::ok(NAME, detail) };
    let names: Vec<_> = broken.iter().map(|cluster| &cluster.name).collect();
    let why = first.object.conditions().get(TUNNEL).map(|condition| condition.message.clone());
    let fix = format!("{}: {}", first.name, why.unwrap_or("Its agent is still dialling.".into()));
    Check::warning(NAME, format!("{detail}, and none from {}", some_of(&names, 3)), fix)
}
