//! `apps.karmada.io`: a request to schedule some objects afresh.

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Time, is_default};

pub const BINDING_NOT_FOUND: &str = "ReferencedBindingNotFound";

/// The objects to schedule afresh.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "apps.karmada.io",
    version = "v1alpha1",
    kind = "WorkloadRebalancer",
    doc = "Schedules propagated objects afresh, once, as after a cluster's recovery.",
    category = "karmada-io",
    status = "RebalancerStatus",
    derive = "PartialEq",
    derive = "Default",
    printcolumn = r#"{"name":"Finished","type":"date","jsonPath":".status.finishTime"}"#,
    printcolumn = r#"{"name":"Failed","type":"string","jsonPath":".status.observedWorkloads[?(@.result==\"Failed\")].workload.name"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#
)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct RebalancerSpec {
    #[schemars(length(min = 1, max = 5000))]
    pub workloads: Vec<WorkloadReference>,
    /// Delete the rebalancer this long after it has finished.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 0))]
    pub ttl_seconds_after_finished: Option<i32>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct WorkloadReference {
    #[schemars(length(min = 1))]
    pub api_version: String,
    #[schemars(length(min = 1))]
    pub kind: String,
    /// Leave it out only for a kind that has no namespace.
    #[serde(default, skip_serializing_if = "is_default")]
    pub namespace: String,
    #[schemars(length(min = 1))]
    pub name: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct RebalancerStatus {
    #[serde(skip_serializing_if = "is_default")]
    pub observed_workloads: Vec<ObservedWorkload>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub observed_generation: Option<i64>,
    /// When nothing was left to retry.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub finish_time: Option<Time>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ObservedWorkload {
    pub workload: WorkloadReference,
    /// It is unset while the hub retries.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub result: Option<RebalanceResult>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub reason: String,
}

/// `Successful` says that the binding was marked. The binding says what came of that.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum RebalanceResult {
    Successful,
    Failed,
}
