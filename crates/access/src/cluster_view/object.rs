//! From a ManagedCluster to its Cluster.

use kube::ResourceExt;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use towline_api::{
    ConditionStatus,
    access::{HOSTED_MODE, MODE_CLAIM},
    cluster::{AVAILABLE, ManagedCluster},
};
use towline_control::json::without_nulls;
use towline_schedule::propagation::Member;

use super::taints;

pub(crate) const API_VERSION: &str = "cluster.karmada.io/v1alpha1";

/// `id` is the UID of the cluster's `kube-system` namespace.
pub(crate) fn view(cluster: &ManagedCluster, id: Option<&str>) -> Value {
    let metadata = &cluster.metadata;
    let member = Member::of(cluster);
    let is_hosted = cluster.claim(MODE_CLAIM) == Some(HOSTED_MODE);
    let status = cluster.status.clone().unwrap_or_default();
    let taints = taints::of(cluster);
    let zones = member.field("zone");
    without_nulls(json!({
        "apiVersion": API_VERSION,
        "kind": "Cluster",
        "metadata": {
            "name": metadata.name,
            "uid": derived_uid(&cluster.uid().unwrap_or_default()),
            "resourceVersion": metadata.resource_version,
            "creationTimestamp": metadata.creation_timestamp,
            "deletionTimestamp": metadata.deletion_timestamp,
            "labels": metadata.labels,
            "annotations": metadata.annotations,
        },
        "spec": {
            "syncMode": if is_hosted { "Push" } else { "Pull" },
            "id": id,
            "apiEndpoint": cluster.spec.managed_cluster_client_configs.first().map(|it| &it.url),
            "provider": member.field("provider").first(),
            "region": member.field("region").first(),
            "zones": (!zones.is_empty()).then_some(zones),
            "taints": (!taints.is_empty()).then_some(taints),
        },
        "status": {
            "conditions": [ready(cluster)],
            "kubernetesVersion": status.version.kubernetes,
            "resourceSummary": { "allocatable": status.allocatable },
        },
    }))
}

/// The garbage collector tells objects apart by UID alone, so the view needs one of its own.
fn derived_uid(uid: &str) -> String {
    let mut bytes = [0; 16];
    bytes.iter_mut().zip(Sha256::digest(uid)).for_each(|(byte, digit)| *byte = digit);
    uuid::Builder::from_custom_bytes(bytes).into_uuid().to_string()
}

fn ready(cluster: &ManagedCluster) -> Value {
    let conditions = cluster.conditions();
    let available = conditions.get(AVAILABLE);
    let status = available.map_or(ConditionStatus::Unknown, |condition| condition.status);
    json!({
        "type": "Ready",
        "status": status,
        "reason": match status {
            ConditionStatus::True => "ClusterReady",
            ConditionStatus::False => "ClusterNotReady",
            ConditionStatus::Unknown => "ClusterStatusUnknown",
        },
        "message": available.map_or("Its agent has not reported yet.", |it| &it.message),
        "lastTransitionTime": match available {
            Some(condition) => json!(condition.last_transition_time.timestamp().map(|it| format!("{it:.0}"))),
            None => json!(cluster.metadata.creation_timestamp),
        },
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_hosted_cluster_shows_as_karmada_would_show_it() {
        let time = "2026-01-01T00:00:00Z";
        let labels =
            json!({ "towline.dev/provider": "aws", "topology.kubernetes.io/region": "eu" });
        let cluster = serde_json::from_value(json!({
            "metadata": { "name": "edge", "uid": "u", "resourceVersion": "7", "labels": labels, "finalizers": ["f"] },
            "spec": { "hubAcceptsClient": true, "managedClusterClientConfigs": [{ "url": "https://edge" }] },
            "status": {
                "version": { "kubernetes": "v1.34.0" },
                "allocatable": { "cpu": "4" },
                "clusterClaims": [{ "name": "towline.dev/mode", "value": "hosted" }, { "name": "zones.towline.dev", "value": "a,b" }],
                "conditions": [{ "type": AVAILABLE, "status": "False", "reason": "R", "message": "m", "lastTransitionTime": time }],
            },
        }));
        let expected = json!({
            "apiVersion": "cluster.karmada.io/v1alpha1",
            "kind": "Cluster",
            "metadata": { "name": "edge", "uid": derived_uid("u"), "resourceVersion": "7", "labels": labels },
            "spec": { "syncMode": "Push", "id": "id", "apiEndpoint": "https://edge", "provider": "aws", "region": "eu", "zones": ["a", "b"] },
            "status": {
                "conditions": [{ "type": "Ready", "status": "False", "reason": "ClusterNotReady", "message": "m", "lastTransitionTime": time }],
                "kubernetesVersion": "v1.34.0",
                "resourceSummary": { "allocatable": { "cpu": "4" } },
            },
        });
        assert_eq!(view(&cluster.unwrap(), Some("id")), expected);
        assert_ne!(derived_uid("u"), derived_uid("v"));
    }
}
