//! One work for every cluster of some Placements, rolled out at a chosen pace.

use kube::{CustomResource, ResourceExt};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Condition, Conditions, is_default, rollout::RolloutStrategy, work::ManifestWorkSpec};

/// On a work: `NAMESPACE.NAME` of its replica set.
pub const REPLICA_SET_LABEL: &str = "work.open-cluster-management.io/manifestworkreplicaset";
/// With the value `true`, the rollout starts on no further cluster.
pub const PAUSED_ANNOTATION: &str = "towline.dev/paused";
/// On a TemplateRevision: the UID of its replica set.
pub const REVISION_OF_LABEL: &str = "towline.dev/revision-of";
/// On a TemplateRevision: its number, which grows each time that its template comes back.
pub const REVISION_ANNOTATION: &str = "towline.dev/revision";
/// On a TemplateRevision: it has been rolled out to its end. The value says with which overrides.
pub const PROVEN_ANNOTATION: &str = "towline.dev/proven";
/// How far the rollout is. Its reason is a [`Phase`], and its message has a line for each group.
pub const ROLLOUT: &str = "towline.dev/RolloutComplete";

/// A condition that is present while something holds the rollout up. Its message has one cause on
/// each line.
pub const CAUSES: &str = "towline.dev/RolloutCauses";
/// The reason of [`CAUSES`] when one of them is a write of the hub's that failed.
pub const WRITE_FAILED: &str = "WriteFailed";
/// A condition whose message lists, one on each line, the clusters whose failures [`CAUSES`] describes.
pub const FAILED_CLUSTERS: &str = "towline.dev/FailedClusters";

impl ManifestWorkReplicaSet {
    pub fn is_paused(&self) -> bool {
        self.annotations().get(PAUSED_ANNOTATION).is_some_and(|value| value == "true")
    }

    /// Returns a condition only if it is about the current generation.
    pub fn current_condition(&self, type_: &str) -> Option<&Condition> {
        let condition = self.status.as_ref()?.conditions.get(type_)?;
        (condition.observed_generation == self.metadata.generation).then_some(condition)
    }
}

impl ReplicaSetStatus {
    /// The phase that the hub last stated, for whichever generation.
    pub fn phase(&self) -> Option<Phase> {
        serde_json::from_value(self.conditions.get(ROLLOUT)?.reason.as_str().into()).ok()
    }
}

/// In the order in which they outrank each other, where there are several Placements.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Phase {
    Complete,
    /// Nothing is left to do, but some clusters have failed or are offline.
    Incomplete,
    Progressing,
    Paused,
    /// Failures keep it from going on.
    Stopped,
    /// A Placement has not decided.
    Waiting,
    /// Only an edit helps.
    Invalid,
}

/// What to deliver, and where.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "work.open-cluster-management.io",
    version = "v1alpha1",
    kind = "ManifestWorkReplicaSet",
    doc = "Keeps one ManifestWork on each cluster that its Placements select.",
    namespaced,
    shortname = "mwrs",
    status = "ReplicaSetStatus",
    derive = "PartialEq",
    derive = "Default",
    printcolumn = r#"{"name":"Rollout","type":"string","jsonPath":".status.conditions[?(@.type==\"towline.dev/RolloutComplete\")].reason"}"#,
    printcolumn = r#"{"name":"Desired","type":"integer","jsonPath":".status.summary.desiredTotal"}"#,
    printcolumn = r#"{"name":"Updated","type":"integer","jsonPath":".status.summary.updated"}"#,
    printcolumn = r#"{"name":"Available","type":"integer","jsonPath":".status.summary.available"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#,
    printcolumn = r#"{"name":"Message","type":"string","priority":1,"jsonPath":".status.conditions[?(@.type==\"PlacementRolledOut\")].message"}"#
)]
#[serde(rename_all = "camelCase")]
pub struct ManifestWorkReplicaSetSpec {
    #[serde(default)]
    pub manifest_work_template: ManifestWorkSpec,
    /// Placements of this namespace. A cluster in several goes by the first.
    #[schemars(length(min = 1))]
    pub placement_refs: Vec<PlacementRef>,
    #[serde(default)]
    pub cascade_deletion_policy: CascadePolicy,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PlacementRef {
    #[schemars(length(min = 1))]
    pub name: String,
    #[serde(default)]
    pub rollout_strategy: RolloutStrategy,
}

/// With `Foreground`, a deleted replica set stays until its works are gone.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum CascadePolicy {
    #[default]
    Background,
    Foreground,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct ReplicaSetStatus {
    #[serde(skip_serializing_if = "is_default")]
    pub conditions: Conditions,
    pub summary: Summary,
    #[serde(skip_serializing_if = "is_default")]
    pub placement_summary: Vec<PlacementSummary>,
}

/// But for `desiredTotal`, only works with the present template count.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Summary {
    pub desired_total: i64,
    pub total: i64,
    pub updated: i64,
    pub applied: i64,
    pub available: i64,
    pub progressing: i64,
    pub degraded: i64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct PlacementSummary {
    pub name: String,
    pub available_decision_groups: String,
    pub summary: Summary,
}

/// The template.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "towline.dev",
    version = "v1",
    kind = "TemplateRevision",
    doc = "A template that a ManifestWorkReplicaSet has had, kept for `towline rollout undo`.",
    namespaced,
    derive = "PartialEq",
    printcolumn = r#"{"name":"Of","type":"string","jsonPath":".metadata.ownerReferences[0].name"}"#,
    printcolumn = r#"{"name":"Revision","type":"string","jsonPath":".metadata.annotations.towline\\.dev/revision"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#
)]
pub struct TemplateRevisionSpec {
    pub template: ManifestWorkSpec,
}
