//! Heartbeats, and the clusters' states without the rest of an overview.

use std::{collections::BTreeMap, sync::Arc};

use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::Lease;
use kube::Client;
use serde_json::Value;
use towline_api::{cluster::ManagedCluster, names::CLUSTER_LEASE};
use towline_connect::RequestError;
use towline_control::{Key, Objects, Scope, json};

use super::{Cluster, ClusterState, Facts};

pub(super) fn heartbeats() -> Scope {
    Scope { with_managers: true, ..Scope::named(&Key::global(CLUSTER_LEASE)) }
}

/// By the server's clock where it has noted the write, since `renewTime` is by the cluster's.
pub(crate) fn last_renewal(lease: &Value) -> Option<Timestamp> {
    let time = |value: &Value| value.as_str()?.parse().ok();
    let writes = json::items(&lease["metadata"]["managedFields"]).iter();
    let renewals = writes.filter(|write| !write["fieldsV1"]["f:spec"]["f:renewTime"].is_null());
    renewals.filter_map(|write| time(&write["time"])).max().or(time(&lease["spec"]["renewTime"]))
}

/// By name. For someone who may not list the leases, the hub's word alone counts.
pub async fn states(client: &Client) -> Result<BTreeMap<String, ClusterState>, RequestError> {
    let clusters: Vec<ManagedCluster> =
        Objects::of::<ManagedCluster>(client).list_partial_as(&Scope::default()).await?;
    let mut facts = Facts::default();
    let keep = |lease: Value| {
        facts
            .heartbeats
            .extend(last_renewal(&lease).map(|time| (Key::of_json(&lease).namespace, time)))
    };
    let _ = Objects::of::<Lease>(client).with_managers(true).list(&heartbeats(), keep).await;
    let now = Timestamp::now();
    let judged = clusters.into_iter().map(|cluster| Cluster::of(&Arc::new(cluster), &facts, now));
    Ok(judged.map(|cluster| (cluster.name, cluster.state)).collect())
}
