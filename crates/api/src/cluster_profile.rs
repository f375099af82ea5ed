//! ClusterProfile, through which tools that know nothing of OCM find a fleet's clusters.

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Conditions, Freeform, Time, is_default};

/// The feature gate that makes the hub publish profiles.
pub const GATE: &str = "ClusterProfile";
pub const MANAGER_LABEL: &str = "x-k8s.io/cluster-manager";
/// Consumers select profiles by this name, so it is OCM's.
pub const MANAGER: &str = "open-cluster-management";
pub const SET_LABEL: &str = "multicluster.x-k8s.io/clusterset";

/// The cluster's name, and who manages it.
#[derive(CustomResource, Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "multicluster.x-k8s.io",
    version = "v1alpha1",
    kind = "ClusterProfile",
    doc = "A cluster in a set that is bound to this namespace, for tools of SIG Multicluster.",
    namespaced,
    status = "ClusterProfileStatus",
    derive = "PartialEq",
    printcolumn = r#"{"name":"Healthy","type":"string","jsonPath":".status.conditions[?(@.type==\"ControlPlaneHealthy\")].status"}"#,
    printcolumn = r#"{"name":"Version","type":"string","jsonPath":".status.version.kubernetes"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#
)]
#[serde(rename_all = "camelCase")]
pub struct ClusterProfileSpec {
    #[serde(default, skip_serializing_if = "is_default")]
    pub display_name: String,
    pub cluster_manager: ProfileManager,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(extend("x-kubernetes-validations" = [{"rule": "self == oldSelf", "message": "the manager cannot change"}]))]
pub struct ProfileManager {
    pub name: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct ClusterProfileStatus {
    #[serde(skip_serializing_if = "is_default")]
    pub conditions: Conditions,
    #[serde(skip_serializing_if = "is_default")]
    pub version: ProfileVersion,
    /// The cluster's claims.
    #[serde(skip_serializing_if = "is_default")]
    pub properties: Vec<Property>,
    /// Ways to reach the cluster. Add-ons write them, and the hub leaves them alone.
    #[serde(skip_serializing_if = "is_default")]
    pub access_providers: Vec<AccessProvider>,
    /// The earlier name of `accessProviders`.
    #[serde(skip_serializing_if = "is_default")]
    pub credential_providers: Vec<AccessProvider>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ProfileVersion {
    #[serde(default, skip_serializing_if = "is_default")]
    pub kubernetes: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Property {
    #[schemars(length(min = 1, max = 253))]
    pub name: String,
    #[schemars(length(min = 1, max = 1024))]
    pub value: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_observed_time: Option<Time>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct AccessProvider {
    pub name: String,
    /// The fields of a `cluster` in a kubeconfig.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cluster: Option<Freeform>,
}
