//! The pace at which a change reaches the clusters of a placement.

use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

use crate::is_default;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct RolloutStrategy {
    #[serde(rename = "type")]
    pub type_: RolloutType,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub all: Option<RolloutLimits>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub progressive: Option<Progressive>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub progressive_per_group: Option<Staged>,
}

/// All clusters at once, a few at a time, or group by group.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum RolloutType {
    #[default]
    All,
    Progressive,
    ProgressivePerGroup,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct RolloutLimits {
    /// How many clusters may fail before the rollout stops.
    #[schemars(schema_with = "count_or_percent", extend("default" = 0))]
    pub max_failures: IntOrString,
    /// How long a cluster must stay healthy before the next one starts.
    pub min_success_time: String,
    /// How long a cluster may take, or `None`.
    pub progress_deadline: String,
}

impl Default for RolloutLimits {
    fn default() -> Self {
        Self {
            max_failures: IntOrString::Int(0),
            min_success_time: "0".into(),
            progress_deadline: "None".into(),
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Staged {
    #[serde(flatten)]
    pub limits: RolloutLimits,
    /// Groups that go first, and must all succeed.
    #[serde(skip_serializing_if = "is_default")]
    pub mandatory_decision_groups: Vec<GroupReference>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Progressive {
    #[serde(flatten)]
    pub stages: Staged,
    /// How many clusters change at a time.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "count_or_percent")]
    pub max_concurrency: Option<IntOrString>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct GroupReference {
    #[serde(skip_serializing_if = "is_default")]
    pub group_name: String,
    #[serde(skip_serializing_if = "is_default")]
    pub group_index: i32,
}

fn count_or_percent(_: &mut SchemaGenerator) -> Schema {
    json_schema!({ "x-kubernetes-int-or-string": true, "pattern": "^([0-9]+|[0-9]{1,2}%|100%)$" })
}
