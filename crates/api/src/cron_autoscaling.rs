//! `autoscaling.karmada.io`: scaling by the clock.

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Conditions, Time, autoscaling::ObjectName, is_default};

/// Every rule can be followed.
pub const VALID: &str = "Valid";

/// The workload or FederatedHPA, and when to change it.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "autoscaling.karmada.io",
    version = "v1alpha1",
    kind = "CronFederatedHPA",
    doc = "Scales a workload, or changes a FederatedHPA's bounds, on a schedule.",
    namespaced,
    shortname = "cronfhpa",
    category = "karmada-io",
    status = "CronStatus",
    derive = "PartialEq",
    derive = "Default",
    printcolumn = r#"{"name":"Reference-Kind","type":"string","jsonPath":".spec.scaleTargetRef.kind"}"#,
    printcolumn = r#"{"name":"Reference-Name","type":"string","jsonPath":".spec.scaleTargetRef.name"}"#,
    printcolumn = r#"{"name":"Valid","type":"string","jsonPath":".status.conditions[?(@.type==\"Valid\")].status"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#,
    printcolumn = r#"{"name":"Message","type":"string","priority":1,"jsonPath":".status.conditions[?(@.type==\"Valid\")].message"}"#
)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [
    {
        "rule": "self.scaleTargetRef.kind == 'FederatedHPA' || self.rules.all(r, has(r.targetReplicas))",
        "message": "each rule for a workload needs targetReplicas",
    },
    {
        "rule": "self.scaleTargetRef.kind != 'FederatedHPA' || self.rules.all(r, has(r.targetMinReplicas) || has(r.targetMaxReplicas))",
        "message": "each rule for a FederatedHPA needs targetMinReplicas or targetMaxReplicas",
    },
]))]
#[non_exhaustive]
pub struct CronSpec {
    /// A FederatedHPA, or an object with a `scale` subresource, in the same namespace.
    pub scale_target_ref: ObjectName,
    #[schemars(length(max = 100), extend("x-kubernetes-validations" = [{
        "rule": "self.all(a, self.exists_one(b, a.name == b.name))",
        "message": "two rules have the same name",
    }]))]
    pub rules: Vec<CronRule>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "!has(self.targetMinReplicas) || !has(self.targetMaxReplicas) || self.targetMinReplicas <= self.targetMaxReplicas",
    "message": "targetMaxReplicas must be at least targetMinReplicas",
}]))]
#[non_exhaustive]
pub struct CronRule {
    #[schemars(length(min = 1, max = 32))]
    pub name: String,
    /// As in a CronJob: minute, hour, day of the month, month and day of the week.
    #[schemars(length(max = 256), extend("x-kubernetes-validations" = [{
        "rule": "self.matches(r'^\\s*(@[a-z]+|\\S+(\\s+\\S+){4})\\s*$')",
        "message": "a schedule has five fields, such as \"30 7 * * 1-5\", or is a word such as @daily",
    }]))]
    pub schedule: String,
    /// An IANA name, such as `Europe/Berlin`. The default is UTC.
    #[serde(default, skip_serializing_if = "is_default")]
    pub time_zone: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 0))]
    pub target_replicas: Option<i32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1))]
    pub target_min_replicas: Option<i32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1))]
    pub target_max_replicas: Option<i32>,
    #[serde(default)]
    pub suspend: bool,
    #[serde(default = "default_history")]
    #[schemars(range(min = 1, max = 32))]
    pub successful_history_limit: i32,
    #[serde(default = "default_history")]
    #[schemars(range(min = 0, max = 32))]
    pub failed_history_limit: i32,
}

fn default_history() -> i32 {
    3
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct CronStatus {
    #[serde(skip_serializing_if = "is_default")]
    pub execution_histories: Vec<ExecutionHistory>,
    #[serde(skip_serializing_if = "is_default")]
    pub conditions: Conditions,
}

/// Each list has the newest run first.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct ExecutionHistory {
    pub rule_name: String,
    /// It is unset while the rule is suspended.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub next_execution_time: Option<Time>,
    #[serde(skip_serializing_if = "is_default")]
    pub successful_executions: Vec<Execution>,
    #[serde(skip_serializing_if = "is_default")]
    pub failed_executions: Vec<Execution>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Execution {
    pub schedule_time: Time,
    pub execution_time: Time,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub applied_replicas: Option<i32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub applied_min_replicas: Option<i32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub applied_max_replicas: Option<i32>,
    /// Why it failed.
    #[serde(default, skip_serializing_if = "is_default")]
    pub message: String,
}
