//! What became of a work: its status at the hub, and its record on the cluster.

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Conditions, Time, is_default, resource_identifier::ResourceIdentifier};

pub const APPLIED: &str = "Applied";
pub const AVAILABLE: &str = "Available";
pub const COMPLETE: &str = "Complete";
pub const DELETING: &str = "Deleting";
/// On a manifest: the agent has understood its guarded strategy.
pub const GUARDED: &str = "towline.dev/Guarded";
/// Part of the spec has no effect.
pub const IGNORED: &str = "towline.dev/Ignored";
/// The status leaves some manifests out, since it would be too large.
pub const SHORTENED: &str = "towline.dev/StatusShortened";
/// The reason of a manifest's condition whose rule could not be evaluated.
pub const RULE_EXPRESSION_ERROR: &str = "ConditionRuleExpressionError";

pub const APPLIED_WORK_FINALIZER: &str =
    "cluster.open-cluster-management.io/applied-manifest-work-cleanup";
/// On each delivered object, so that the agent's watches can select by it.
pub const MANAGED_LABEL: &str = "towline.dev/managed";
/// Each work stamps an object under a key of its own, so that works can share it.
pub const STAMP_PREFIX: &str = "towline.dev/applied-";

/// What the cluster's agent reports.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct ManifestWorkStatus {
    #[serde(skip_serializing_if = "is_default")]
    pub conditions: Conditions,
    #[serde(skip_serializing_if = "is_default")]
    pub resource_status: ResourceStatus,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ResourceStatus {
    /// One entry for each manifest, in the order of the spec. A status that is too large leaves some out.
    #[serde(default, skip_serializing_if = "is_default")]
    pub manifests: Vec<ManifestStatus>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ManifestStatus {
    pub resource_meta: ResourceMeta,
    pub conditions: Conditions,
    #[serde(default, skip_serializing_if = "is_default")]
    pub status_feedback: StatusFeedback,
}

/// The object that a manifest stands for.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ResourceMeta {
    /// The manifest's place in the spec, from 0.
    pub ordinal: i32,
    #[serde(default)]
    pub group: String,
    #[serde(default)]
    pub version: String,
    #[serde(default)]
    pub kind: String,
    #[serde(default)]
    pub resource: String,
    #[serde(default)]
    pub namespace: String,
    #[serde(default)]
    pub name: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct StatusFeedback {
    /// The values that the feedback rules found.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["name"]))]
    pub values: Vec<FeedbackValue>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct FeedbackValue {
    pub name: String,
    pub field_value: FieldValue,
}

/// A value, in the field that `type` names.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct FieldValue {
    #[serde(rename = "type")]
    pub type_: ValueType,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub integer: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub string: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub boolean: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 1024))]
    pub json_raw: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum ValueType {
    Integer,
    String,
    Boolean,
    JsonRaw,
}

/// The work that this record is for.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "work.open-cluster-management.io",
    version = "v1",
    kind = "AppliedManifestWork",
    doc = "The agent's record of the objects that one ManifestWork put on this cluster.",
    status = "AppliedManifestWorkStatus",
    derive = "PartialEq",
    derive = "Default",
    printcolumn = r#"{"name":"Work","type":"string","jsonPath":".spec.manifestWorkName"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#
)]
#[serde(rename_all = "camelCase")]
pub struct AppliedManifestWorkSpec {
    /// Identifies the hub that sent the work.
    pub hub_hash: String,
    pub manifest_work_name: String,
    /// Identifies the agent that keeps this record.
    #[serde(default, rename = "agentID", skip_serializing_if = "is_default")]
    pub agent_id: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct AppliedManifestWorkStatus {
    /// The objects to look at when the work shrinks or goes.
    #[serde(skip_serializing_if = "is_default")]
    pub applied_resources: Vec<AppliedResource>,
    /// Since when the hub has not known the work.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub eviction_start_time: Option<Time>,
}

// Fields are in the order that the list is sorted by.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub struct AppliedResource {
    #[serde(default)]
    pub group: String,
    pub version: String,
    pub resource: String,
    #[serde(default)]
    pub namespace: String,
    pub name: String,
    /// Empty until the object is known to exist.
    #[serde(default, skip_serializing_if = "is_default")]
    pub uid: String,
}

impl AppliedResource {
    pub fn identifier(&self) -> ResourceIdentifier {
        ResourceIdentifier {
            group: self.group.clone(),
            resource: self.resource.clone(),
            namespace: self.namespace.clone(),
            name: self.name.clone(),
        }
    }
}
