//! `work.karmada.io`: where one propagated object is, and how it does there. A
//! ClusterResourceBinding is read as a ResourceBinding with no namespace.

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    Conditions, Freeform, Time, is_default,
    propagation::{ConflictResolution, Failover, Placement, PurgeMode, Suspension},
};

pub const SCHEDULED: &str = "Scheduled";
pub const FULLY_APPLIED: &str = "FullyApplied";
/// The hub cannot write some cluster's work, as when an override fails.
pub const NOT_SENT: &str = "towline.dev/NotSent";
/// A failover is due, and has not begun.
pub const EVICTION_HELD: &str = "towline.dev/EvictionHeld";
/// Some pods are unschedulable, and no other cluster has room for them.
pub const DESCHEDULING_HELD: &str = "towline.dev/DeschedulingHeld";
/// A script has failed for some copy, or that copy's agent runs none.
pub const NOT_INTERPRETED: &str = "towline.dev/NotInterpreted";
/// The reason of any condition that tells of a failed script.
pub const SCRIPT_FAILED: &str = "ScriptFailed";

/// On a cluster's copy, with the value `true`.
pub const PROPAGATED_LABEL: &str = "karmada.io/managed";
/// On a copy: the keys that came from the hub, joined by commas.
pub const LABEL_KEYS_ANNOTATION: &str = "resourcetemplate.karmada.io/managed-labels";
pub const ANNOTATION_KEYS_ANNOTATION: &str = "resourcetemplate.karmada.io/managed-annotations";
pub const RETAIN_REPLICAS_LABEL: &str = "resourcetemplate.karmada.io/retain-replicas";

/// Whether a label's or an annotation's key is one of Karmada's.
pub fn is_karmadas(key: &str) -> bool {
    key.split_once('/')
        .is_some_and(|(domain, _)| domain == "karmada.io" || domain.ends_with(".karmada.io"))
}

/// The object, its policy's terms, and its clusters.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "work.karmada.io",
    version = "v1alpha2",
    kind = "ResourceBinding",
    doc = "Where one propagated object is. The hub writes it.",
    namespaced,
    shortname = "rb",
    category = "karmada-io",
    status = "BindingStatus",
    derive = "PartialEq",
    derive = "Default",
    printcolumn = r#"{"name":"Scheduled","type":"string","jsonPath":".status.conditions[?(@.type==\"Scheduled\")].status"}"#,
    printcolumn = r#"{"name":"FullyApplied","type":"string","jsonPath":".status.conditions[?(@.type==\"FullyApplied\")].status"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#,
    printcolumn = r#"{"name":"Message","type":"string","priority":1,"jsonPath":".status.conditions[?(@.status==\"False\")].message"}"#
)]
#[serde(rename_all = "camelCase")]
pub struct BindingSpec {
    pub resource: ObjectReference,
    #[serde(default, skip_serializing_if = "is_default")]
    pub replicas: i32,
    /// What one replica asks for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub replica_requirements: Option<Freeform>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub clusters: Vec<TargetCluster>,
    /// The clusters that it is leaving.
    #[serde(default, skip_serializing_if = "is_default")]
    pub graceful_eviction_tasks: Vec<Eviction>,
    /// The objects that depend on it. It also goes wherever they do.
    #[serde(default, skip_serializing_if = "is_default")]
    pub required_by: Vec<Dependent>,
    /// Unset for an object that only others depend on.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub placement: Option<Placement>,
    #[serde(default)]
    pub conflict_resolution: ConflictResolution,
    #[serde(default, skip_serializing_if = "is_default")]
    pub preserve_resources_on_deletion: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub propagate_deps: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub failover: Failover,
    #[serde(default, skip_serializing_if = "is_default")]
    pub suspension: BindingSuspension,
    #[serde(default, skip_serializing_if = "is_default")]
    pub scheduler_name: String,
    /// Each new time schedules it afresh.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reschedule_triggered_at: Option<Time>,
    /// The kinds of pod of an object that has several.
    #[serde(default, skip_serializing_if = "is_default")]
    pub components: Vec<Freeform>,
    /// Its `priority` is the value of the policy's PriorityClass.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub schedule_priority: Option<Freeform>,
    /// Its `affinityGroup` and `antiAffinityGroup`, each as `key=value`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub workload_affinity_groups: Option<Freeform>,
}

impl BindingSpec {
    pub fn priority(&self) -> i64 {
        let given = self.schedule_priority.as_ref().and_then(|it| it.0.get("priority"));
        given.and_then(serde_json::Value::as_i64).unwrap_or(0)
    }

    pub fn affinity_group(&self) -> Option<&str> {
        self.workload_affinity_groups.as_ref()?.0.get("affinityGroup")?.as_str()
    }

    pub fn anti_affinity_group(&self) -> Option<&str> {
        self.workload_affinity_groups.as_ref()?.0.get("antiAffinityGroup")?.as_str()
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ObjectReference {
    pub api_version: String,
    pub kind: String,
    #[serde(default, skip_serializing_if = "is_default")]
    pub namespace: String,
    pub name: String,
    #[serde(default, skip_serializing_if = "is_default")]
    pub uid: String,
    #[serde(default, skip_serializing_if = "is_default")]
    pub resource_version: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct TargetCluster {
    pub name: String,
    #[serde(default, skip_serializing_if = "is_default")]
    pub replicas: i32,
    /// Not acted on.
    #[serde(default, skip_serializing_if = "is_default")]
    pub components: Vec<Freeform>,
}

impl TargetCluster {
    pub fn new(name: &str, replicas: i32) -> Self {
        Self { name: name.to_owned(), replicas, components: Vec::new() }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Dependent {
    /// Its binding's.
    pub name: String,
    #[serde(default, skip_serializing_if = "is_default")]
    pub namespace: String,
    #[serde(default, skip_serializing_if = "is_default")]
    pub clusters: Vec<TargetCluster>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Eviction {
    pub from_cluster: String,
    pub producer: String,
    pub reason: String,
    #[serde(default, skip_serializing_if = "is_default")]
    pub message: String,
    #[serde(default, skip_serializing_if = "is_default")]
    pub replicas: i32,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub purge_mode: Option<PurgeMode>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub grace_period_seconds: Option<i32>,
    /// While it is true the old copy stays. Set it to false to let it go.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub suppress_deletion: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub creation_timestamp: Option<Time>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub clusters_before_failover: Vec<String>,
    /// Labels for the new copy, with values from the old one's status.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub preserved_label_state: Option<Freeform>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct BindingSuspension {
    #[serde(flatten)]
    pub delivery: Suspension,
    /// Keeps its clusters as they are.
    #[serde(default, skip_serializing_if = "is_default")]
    pub scheduling: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct BindingStatus {
    #[serde(skip_serializing_if = "is_default")]
    pub conditions: Conditions,
    /// By cluster.
    #[serde(skip_serializing_if = "is_default")]
    pub aggregated_status: Vec<CopyStatus>,
    #[serde(skip_serializing_if = "is_default")]
    pub scheduler_observed_generation: i64,
    #[serde(skip_serializing_if = "is_default")]
    pub scheduler_observing_affinity_name: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_scheduled_time: Option<Time>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct CopyStatus {
    pub cluster_name: String,
    #[serde(default, skip_serializing_if = "is_default")]
    pub applied: bool,
    /// Why it is not applied.
    #[serde(default, skip_serializing_if = "is_default")]
    pub applied_message: String,
    #[serde(default)]
    pub health: Health,
    /// Part of the copy's own status.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub status: Option<Freeform>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Health {
    Healthy,
    Unhealthy,
    #[default]
    Unknown,
}
