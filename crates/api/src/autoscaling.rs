//! `autoscaling.karmada.io`: one autoscaler for all copies of a workload. The fields are those of
//! Kubernetes' `autoscaling/v2`.

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Condition, Conditions, Freeform, Quantity, Time, is_default, selector::LabelSelector};

pub const ABLE_TO_SCALE: &str = "AbleToScale";
pub const SCALING_ACTIVE: &str = "ScalingActive";
pub const SCALING_LIMITED: &str = "ScalingLimited";
/// The reason why [`SCALING_ACTIVE`] is false for a workload that someone has scaled to zero.
pub const SCALING_DISABLED: &str = "ScalingDisabled";
pub const MAX_METRICS: usize = 16;

/// The workload, its bounds, and the metrics to scale it by.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "autoscaling.karmada.io",
    version = "v1alpha1",
    kind = "FederatedHPA",
    doc = "Scales a propagated workload by the metrics of its pods on all clusters.",
    namespaced,
    shortname = "fhpa",
    category = "karmada-io",
    status = "AutoscalerStatus",
    derive = "PartialEq",
    derive = "Default",
    printcolumn = r#"{"name":"Reference-Kind","type":"string","jsonPath":".spec.scaleTargetRef.kind"}"#,
    printcolumn = r#"{"name":"Reference-Name","type":"string","jsonPath":".spec.scaleTargetRef.name"}"#,
    printcolumn = r#"{"name":"MinPods","type":"integer","jsonPath":".spec.minReplicas"}"#,
    printcolumn = r#"{"name":"MaxPods","type":"integer","jsonPath":".spec.maxReplicas"}"#,
    printcolumn = r#"{"name":"Replicas","type":"integer","jsonPath":".status.currentReplicas"}"#,
    printcolumn = r#"{"name":"Active","type":"string","jsonPath":".status.conditions[?(@.type==\"ScalingActive\")].status"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#,
    printcolumn = r#"{"name":"Message","type":"string","priority":1,"jsonPath":".status.conditions[?(@.type==\"ScalingActive\")].message"}"#
)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "self.maxReplicas >= self.minReplicas",
    "message": "maxReplicas must be at least minReplicas",
}]))]
#[non_exhaustive]
pub struct AutoscalerSpec {
    /// A template in the same namespace that has a `scale` subresource.
    pub scale_target_ref: ObjectName,
    #[serde(default = "one")]
    #[schemars(range(min = 1))]
    pub min_replicas: i32,
    #[schemars(range(min = 1))]
    pub max_replicas: i32,
    /// The largest count that any of them asks for wins. The default is a CPU utilisation of 80%.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = MAX_METRICS))]
    pub metrics: Vec<Metric>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub behavior: Option<Behavior>,
}

fn one() -> i32 {
    1
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct ObjectName {
    #[serde(default, skip_serializing_if = "is_default")]
    pub api_version: String,
    #[schemars(length(min = 1))]
    pub kind: String,
    #[schemars(length(min = 1))]
    pub name: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [
    {
        "rule": "self.type != 'External'",
        "message": "External metrics are not supported, since every cluster would report the same value",
    },
    {
        "rule": "has(self.resource) == (self.type == 'Resource') && has(self.containerResource) == (self.type == 'ContainerResource') && has(self.pods) == (self.type == 'Pods') && has(self.object) == (self.type == 'Object')",
        "message": "set the one field that the metric's type names",
    },
    {
        "rule": "!has(self.pods) || self.pods.target.type == 'AverageValue'",
        "message": "a Pods metric needs a target of the type AverageValue",
    },
    {
        "rule": "!has(self.object) || self.object.target.type != 'Utilization'",
        "message": "an Object metric needs a target of the type Value or AverageValue",
    },
    {
        "rule": "(!has(self.resource) || self.resource.target.type != 'Value') && (!has(self.containerResource) || self.containerResource.target.type != 'Value')",
        "message": "a resource needs a target of the type Utilization or AverageValue",
    },
]))]
#[non_exhaustive]
pub struct Metric {
    #[serde(rename = "type")]
    pub type_: MetricType,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub resource: Option<ResourceMetric>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub container_resource: Option<ContainerMetric>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pods: Option<CustomMetric>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub object: Option<ObjectMetric>,
    /// It is refused.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub external: Option<Freeform>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum MetricType {
    Resource,
    ContainerResource,
    Pods,
    Object,
    External,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct ResourceMetric {
    /// `cpu` or `memory`.
    pub name: String,
    pub target: MetricTarget,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct ContainerMetric {
    pub container: String,
    #[serde(flatten)]
    pub resource: ResourceMetric,
}

/// A metric of each cluster's `custom.metrics.k8s.io`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct CustomMetric {
    pub metric: MetricName,
    pub target: MetricTarget,
}

/// Its values on all clusters are added up.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct ObjectMetric {
    pub described_object: ObjectName,
    #[serde(flatten)]
    pub custom: CustomMetric,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct MetricName {
    #[schemars(length(min = 1))]
    pub name: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub selector: Option<LabelSelector>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "self.type == 'Utilization' ? has(self.averageUtilization) : self.type == 'Value' ? has(self.value) : has(self.averageValue)",
    "message": "Utilization needs averageUtilization, Value needs value, and AverageValue needs averageValue",
}]))]
#[non_exhaustive]
pub struct MetricTarget {
    #[serde(rename = "type")]
    pub type_: TargetType,
    /// In percent of the pods' requests.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1))]
    pub average_utilization: Option<i32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub average_value: Option<Quantity>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub value: Option<Quantity>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum TargetType {
    Utilization,
    Value,
    AverageValue,
}

impl AutoscalerSpec {
    pub fn metrics_or_default(&self) -> Vec<Metric> {
        if !self.metrics.is_empty() {
            return self.metrics.clone();
        }
        let target = MetricTarget {
            type_: TargetType::Utilization,
            average_utilization: Some(80),
            average_value: None,
            value: None,
        };
        vec![Metric {
            type_: MetricType::Resource,
            resource: Some(ResourceMetric { name: "cpu".into(), target }),
            container_resource: None,
            pods: None,
            object: None,
            external: None,
        }]
    }
}

impl Metric {
    /// For a `Resource` or a `ContainerResource`.
    pub fn as_resource(&self) -> Option<&ResourceMetric> {
        self.resource.as_ref().or(self.container_resource.as_ref().map(|it| &it.resource))
    }

    /// For `Pods` or an `Object`.
    pub fn as_custom(&self) -> Option<&CustomMetric> {
        self.pods.as_ref().or(self.object.as_ref().map(|it| &it.custom))
    }

    pub fn target(&self) -> Option<&MetricTarget> {
        self.as_resource().map(|it| &it.target).or(self.as_custom().map(|it| &it.target))
    }

    pub fn name(&self) -> &str {
        let custom = self.as_custom().map(|it| &*it.metric.name);
        self.as_resource().map(|it| &*it.name).or(custom).unwrap_or_default()
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[non_exhaustive]
pub struct Behavior {
    /// By default, the larger of 4 pods and 100% every 15 s, with no window.
    #[serde(skip_serializing_if = "is_default")]
    pub scale_up: ScalingRules,
    /// By default, 100% every 15 s, with a window of 300 s.
    #[serde(skip_serializing_if = "is_default")]
    pub scale_down: ScalingRules,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[non_exhaustive]
pub struct ScalingRules {
    /// The most cautious proposal of this long a time counts.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 0, max = 3600))]
    pub stabilization_window_seconds: Option<i32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub select_policy: Option<SelectPolicy>,
    #[serde(skip_serializing_if = "is_default")]
    pub policies: Vec<ScalingPolicy>,
    /// How far a metric may be from its target with no change, as a share of it. The default is 0.1.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tolerance: Option<Quantity>,
}

/// Which policy counts: the one that allows the most change, the least, or none.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum SelectPolicy {
    Max,
    Min,
    Disabled,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ScalingPolicy {
    #[serde(rename = "type")]
    pub type_: ScalingUnit,
    #[schemars(range(min = 1))]
    pub value: i32,
    #[schemars(range(min = 1, max = 1800))]
    pub period_seconds: i32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum ScalingUnit {
    Pods,
    Percent,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct AutoscalerStatus {
    /// The template's.
    pub current_replicas: i32,
    pub desired_replicas: i32,
    /// Each metric's value over all clusters.
    #[serde(skip_serializing_if = "is_default")]
    pub current_metrics: Vec<Freeform>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_scale_time: Option<Time>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub observed_generation: Option<i64>,
    #[serde(skip_serializing_if = "is_default", deserialize_with = "complete_conditions")]
    #[schemars(with = "Vec<SparseCondition>")]
    pub conditions: Conditions,
}

/// One aspect of an autoscaler's state.
#[derive(JsonSchema)]
#[schemars(transform = require_only_type_and_status)]
#[expect(dead_code, reason = "it only gives the schema")]
struct SparseCondition(Condition);

fn require_only_type_and_status(schema: &mut schemars::Schema) {
    schema.insert("required".into(), serde_json::json!(["type", "status"]));
}

/// The hub always writes every field, so it replaces a condition that lacks one.
fn complete_conditions<'de, D: serde::Deserializer<'de>>(from: D) -> Result<Conditions, D::Error> {
    let mut all = Vec::<serde_json::Value>::deserialize(from)?;
    all.retain(|condition| Condition::deserialize(condition).is_ok());
    serde_json::from_value(all.into()).map_err(serde::de::Error::custom)
}
