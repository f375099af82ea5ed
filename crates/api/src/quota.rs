//! `policy.karmada.io`: limits on what a namespace uses over all clusters.

use std::collections::BTreeMap;

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Conditions, Quantity, is_default};

/// Everything that the quota states is in force.
pub const ENFORCED: &str = "Enforced";

/// By the names that a ResourceQuota uses, such as `cpu` and `limits.memory`.
pub type Resources = BTreeMap<String, Quantity>;

/// The limits.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "policy.karmada.io",
    version = "v1alpha1",
    kind = "FederatedResourceQuota",
    doc = "Limits what a namespace's propagated workloads ask for, in all and on single clusters.",
    namespaced,
    category = "karmada-io",
    status = "QuotaStatus",
    derive = "PartialEq",
    derive = "Default",
    printcolumn = r#"{"name":"Overall","type":"string","jsonPath":".status.overall"}"#,
    printcolumn = r#"{"name":"Overall_Used","type":"string","jsonPath":".status.overallUsed"}"#,
    printcolumn = r#"{"name":"Enforced","type":"string","jsonPath":".status.conditions[?(@.type==\"Enforced\")].status"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#,
    printcolumn = r#"{"name":"Message","type":"string","priority":1,"jsonPath":".status.conditions[?(@.type==\"Enforced\")].message"}"#
)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct QuotaSpec {
    /// The limit over all clusters.
    #[schemars(extend("maxProperties" = 64))]
    pub overall: Resources,
    /// Each of these clusters gets a ResourceQuota. Together they must fit into `overall`.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = 2000), extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["clusterName"]))]
    pub static_assignments: Vec<StaticAssignment>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct StaticAssignment {
    #[schemars(length(min = 1))]
    pub cluster_name: String,
    #[schemars(extend("maxProperties" = 64))]
    pub hard: Resources,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct QuotaStatus {
    #[serde(skip_serializing_if = "is_default")]
    pub overall: Resources,
    /// With static assignments, the sum of what those clusters report. Otherwise, what is scheduled.
    #[serde(skip_serializing_if = "is_default")]
    pub overall_used: Resources,
    /// The status of each cluster's ResourceQuota.
    #[serde(skip_serializing_if = "is_default")]
    pub aggregated_status: Vec<ClusterQuotaStatus>,
    #[serde(skip_serializing_if = "is_default")]
    pub conditions: Conditions,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct ClusterQuotaStatus {
    pub cluster_name: String,
    #[serde(skip_serializing_if = "is_default")]
    pub hard: Resources,
    #[serde(skip_serializing_if = "is_default")]
    pub used: Resources,
}
