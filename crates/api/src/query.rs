//! `towline.dev`: what the hub needs to know of one cluster. The hub writes the spec and the agent
//! the status, so a cluster can answer only what it was asked.

use std::collections::BTreeMap;

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Freeform, Time, interpreter::TypeName, is_default};

/// On a ManagedCluster while it has a query. Only then does its agent watch them.
pub const QUERIES_ANNOTATION: &str = "towline.dev/has-queries";
/// An agent that answers queries and runs scripts states this claim.
pub const QUERIES_CLAIM: &str = "towline.dev/queries";
pub const QUERIES_VERSION: &str = "1";
/// The name of the query that holds the scheduler's questions.
pub const SCHEDULING_QUERY: &str = "scheduling";
/// For kinds and for requirements, on one cluster.
pub const MAX_QUESTIONS: usize = 500;
/// For one Service on one cluster.
pub const MAX_ENDPOINTS: usize = 1000;

/// The questions.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "towline.dev",
    version = "v1",
    kind = "ClusterQuery",
    plural = "clusterqueries",
    doc = "Questions to the agent of the cluster that this namespace is named after. The hub writes it.",
    namespaced,
    status = "QueryStatus",
    derive = "PartialEq",
    derive = "Default",
    printcolumn = r#"{"name":"Answered","type":"date","jsonPath":".status.time"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#,
    printcolumn = r#"{"name":"Error","type":"string","jsonPath":".status.error"}"#
)]
#[serde(default, rename_all = "camelCase")]
#[non_exhaustive]
pub struct QuerySpec {
    /// Does the cluster serve these?
    #[serde(skip_serializing_if = "is_default")]
    pub kinds: Vec<TypeName>,
    /// How many more pods with each of these requirements fit on its nodes?
    #[serde(skip_serializing_if = "is_default")]
    pub requirements: BTreeMap<String, Freeform>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub metrics: Option<MetricsQuestion>,
    /// Which endpoints does this Service have?
    #[serde(skip_serializing_if = "Option::is_none")]
    pub service: Option<NamespacedName>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct NamespacedName {
    pub namespace: String,
    pub name: String,
}

/// What do a workload's pods use?
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct MetricsQuestion {
    /// The FederatedHPA that asks. The workload is in its namespace.
    pub autoscaler: NamespacedName,
    pub api_version: String,
    /// The plural of the workload's kind.
    pub resource: String,
    pub name: String,
    /// As in the FederatedHPA.
    pub metrics: Vec<Freeform>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[non_exhaustive]
pub struct QueryStatus {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub observed_generation: Option<i64>,
    /// When the agent wrote this, by its own clock.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub time: Option<Time>,
    /// Why some question has no answer.
    #[serde(skip_serializing_if = "is_default")]
    #[schemars(length(max = 1024))]
    pub error: String,
    #[serde(skip_serializing_if = "is_default")]
    #[schemars(length(max = MAX_QUESTIONS))]
    pub unserved_kinds: Vec<TypeName>,
    #[serde(skip_serializing_if = "is_default")]
    #[schemars(length(max = MAX_QUESTIONS))]
    pub served_kinds: Vec<TypeName>,
    /// By the keys of `spec.requirements`.
    #[serde(skip_serializing_if = "is_default")]
    #[schemars(extend("maxProperties" = MAX_QUESTIONS))]
    pub room: BTreeMap<String, i32>,
    /// In the order of the question's metrics.
    #[serde(skip_serializing_if = "is_default")]
    #[schemars(length(max = crate::autoscaling::MAX_METRICS))]
    pub readings: Vec<Reading>,
    /// It is unset until the agent has listed the Service's EndpointSlices.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 100))]
    pub endpoints: Option<Vec<EndpointGroup>>,
}

/// One metric, summed over a cluster's pods. Amounts are in thousandths.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Reading {
    /// Of the ready pods, or of the described object.
    pub usage: i64,
    /// Of the ready pods. They are summed only for a target of utilisation.
    #[serde(skip_serializing_if = "is_default")]
    pub requests: i64,
    #[serde(skip_serializing_if = "is_default")]
    pub ready: i32,
    #[serde(skip_serializing_if = "is_default")]
    pub unready: i32,
    /// The pods that have no recent sample.
    #[serde(skip_serializing_if = "is_default")]
    pub missing: i32,
    /// Why the metric could not be read.
    #[serde(skip_serializing_if = "is_default")]
    #[schemars(length(max = 1024))]
    pub error: String,
}

/// Endpoints that have the same ports.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct EndpointGroup {
    #[schemars(length(max = 100))]
    pub ports: Vec<EndpointPort>,
    #[schemars(length(max = MAX_ENDPOINTS))]
    pub endpoints: Vec<Endpoint>,
}

#[derive(
    Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(default)]
pub struct EndpointPort {
    #[serde(skip_serializing_if = "is_default")]
    pub name: String,
    pub port: i32,
}

#[derive(
    Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(default)]
pub struct Endpoint {
    pub address: String,
    pub serving: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub terminating: bool,
    /// A pod's own name under a headless Service.
    #[serde(skip_serializing_if = "is_default")]
    pub hostname: String,
}
