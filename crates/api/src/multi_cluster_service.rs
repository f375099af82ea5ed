//! `networking.karmada.io`: a Service whose pods are on other clusters.

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Conditions, Freeform, is_default};

pub const SERVICE_APPLIED: &str = "ServiceApplied";
pub const SLICES_DISPATCHED: &str = "EndpointSliceDispatched";
/// The value of `endpointslice.kubernetes.io/managed-by` on the slices that a consumer gets.
pub const SLICE_MANAGER: &str = "endpointslice-dispatch-controller.karmada.io";

/// Which clusters have the Service's pods, and which call them.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "networking.karmada.io",
    version = "v1alpha1",
    kind = "MultiClusterService",
    doc = "Gives the Service of the same name the endpoints that it has on other clusters.",
    namespaced,
    shortname = "mcs",
    category = "karmada-io",
    status = "ServiceStatus",
    derive = "PartialEq",
    derive = "Default",
    printcolumn = r#"{"name":"Service","type":"string","jsonPath":".status.conditions[?(@.type==\"ServiceApplied\")].status"}"#,
    printcolumn = r#"{"name":"Endpoints","type":"string","jsonPath":".status.conditions[?(@.type==\"EndpointSliceDispatched\")].status"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#,
    printcolumn = r#"{"name":"Message","type":"string","priority":1,"jsonPath":".status.conditions[?(@.status==\"False\")].message"}"#
)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct ServiceSpec {
    /// Towline acts on `CrossCluster`, and leaves `LoadBalancer` to another controller.
    #[schemars(length(min = 1, max = 1), extend("x-kubernetes-validations" = [{
        "rule": "self == oldSelf",
        "message": "types cannot be changed",
    }]))]
    pub types: Vec<ExposureType>,
    /// The clusters that run the pods. An empty list means all.
    #[serde(default, skip_serializing_if = "is_default")]
    pub provider_clusters: Vec<NamedCluster>,
    /// The clusters that get the others' endpoints. An empty list means all.
    #[serde(default, skip_serializing_if = "is_default")]
    pub consumer_clusters: Vec<NamedCluster>,
    /// It is for the type `LoadBalancer`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub ports: Vec<Freeform>,
    /// Has no effect, as in Karmada.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub range: Option<Freeform>,
    /// Has no effect, as in Karmada.
    #[serde(default, skip_serializing_if = "is_default")]
    pub service_provision_clusters: Vec<String>,
    /// Has no effect, as in Karmada.
    #[serde(default, skip_serializing_if = "is_default")]
    pub service_consumption_clusters: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum ExposureType {
    CrossCluster,
    LoadBalancer,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct NamedCluster {
    #[schemars(length(min = 1))]
    pub name: String,
}

impl ServiceSpec {
    pub fn is_cross_cluster(&self) -> bool {
        self.types.contains(&ExposureType::CrossCluster)
    }

    pub fn has_provider(&self, cluster: &str) -> bool {
        lists(&self.provider_clusters, cluster)
    }

    pub fn has_consumer(&self, cluster: &str) -> bool {
        lists(&self.consumer_clusters, cluster)
    }
}

fn lists(clusters: &[NamedCluster], name: &str) -> bool {
    clusters.is_empty() || clusters.iter().any(|cluster| cluster.name == name)
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct ServiceStatus {
    #[serde(skip_serializing_if = "is_default")]
    pub conditions: Conditions,
    /// Another controller writes it, for the type `LoadBalancer`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub load_balancer: Option<Freeform>,
}
