//! `policy.karmada.io`: which of the hub's objects go to which clusters. A ClusterPropagationPolicy
//! is read as a PropagationPolicy with no namespace.

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    Freeform, is_default,
    selector::{LabelSelector, Requirement},
};

/// The labels that give a cluster the provider, region and zone that Karmada has fields for.
pub const PROVIDER_LABEL: &str = "towline.dev/provider";
pub const REGION_LABEL: &str = "topology.kubernetes.io/region";
pub const ZONE_LABEL: &str = "topology.kubernetes.io/zone";
/// The claim that lists a cluster's zones, with commas between them.
pub const ZONES_CLAIM: &str = "zones.towline.dev";

pub const DEFAULT_SCHEDULER: &str = "default-scheduler";
/// On a policy, which has no status: what the hub cannot do of it.
pub const PROBLEM_ANNOTATION: &str = "towline.dev/problem";
/// On a template or its policy: each new value schedules it afresh.
pub const REBALANCE_ANNOTATION: &str = "towline.dev/rebalance";
/// On a ManagedCluster: the keys of its taints that evict.
pub const NO_EXECUTE_ANNOTATION: &str = "towline.dev/no-execute";
/// On a policy: how long pods may be unschedulable before they move, such as `2m`, or `never`.
pub const DESCHEDULE_ANNOTATION: &str = "towline.dev/deschedule-after";

/// The objects, and where they go.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "policy.karmada.io",
    version = "v1alpha1",
    kind = "PropagationPolicy",
    plural = "propagationpolicies",
    doc = "Sends objects of the hub to clusters.",
    namespaced,
    shortname = "pp",
    category = "karmada-io",
    derive = "PartialEq",
    printcolumn = r#"{"name":"Conflict-Resolution","type":"string","jsonPath":".spec.conflictResolution"}"#,
    printcolumn = r#"{"name":"Priority","type":"string","jsonPath":".spec.priority"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#,
    printcolumn = r#"{"name":"Problem","type":"string","jsonPath":".metadata.annotations.towline\\.dev/problem"}"#
)]
#[serde(rename_all = "camelCase")]
pub struct PropagationSpec {
    #[schemars(length(min = 1))]
    pub resource_selectors: Vec<ResourceSelector>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub placement: Placement,
    /// Among policies that select an unclaimed object, the highest wins.
    #[serde(default)]
    pub priority: i32,
    #[serde(default)]
    pub preemption: Preemption,
    /// Also send the ConfigMaps, Secrets, claims and service account that an object refers to.
    #[serde(default, skip_serializing_if = "is_default")]
    pub propagate_deps: bool,
    #[serde(default)]
    pub conflict_resolution: ConflictResolution,
    /// Leave an object on a cluster whenever it is withdrawn from there.
    #[serde(default, skip_serializing_if = "is_default")]
    pub preserve_resources_on_deletion: bool,
    /// Override policies that must exist before anything is sent.
    #[serde(default, skip_serializing_if = "is_default")]
    pub dependent_overrides: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub activation_preference: Option<Activation>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub suspension: Suspension,
    #[serde(default, skip_serializing_if = "is_default")]
    pub failover: Failover,
    /// With another name, that scheduler writes the bindings' clusters.
    #[serde(default = "default_scheduler")]
    pub scheduler_name: String,
    /// Its `priorityClassName` says who gets room or quota first. Its `priorityClassSource` must be `KubePriorityClass`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub schedule_priority: Option<Freeform>,
    /// Has no effect, as in Karmada.
    #[serde(default, skip_serializing_if = "is_default")]
    pub association: bool,
}

fn default_scheduler() -> String {
    DEFAULT_SCHEDULER.into()
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ResourceSelector {
    pub api_version: String,
    pub kind: String,
    #[serde(default, skip_serializing_if = "is_default")]
    pub namespace: String,
    /// With a name, `labelSelector` is not read.
    #[serde(default, skip_serializing_if = "is_default")]
    pub name: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub label_selector: Option<LabelSelector>,
}

/// `Always` takes objects from policies of a lower priority.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Preemption {
    Always,
    #[default]
    Never,
}

/// For an object that a cluster already has: `Abort` leaves it, and `Overwrite` takes it over.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum ConflictResolution {
    #[default]
    Abort,
    Overwrite,
}

/// With `Lazy`, the policy and its changes reach an object when that is next edited.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Activation {
    Lazy,
}

/// Stops creations, updates and repairs, but not deletions.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Suspension {
    #[serde(skip_serializing_if = "is_default")]
    pub dispatching: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub dispatching_on_clusters: ClusterNames,
}

impl Suspension {
    pub fn covers(&self, cluster: &str) -> bool {
        self.dispatching
            || self.dispatching_on_clusters.cluster_names.iter().any(|name| name == cluster)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct ClusterNames {
    #[serde(skip_serializing_if = "is_default")]
    pub cluster_names: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Failover {
    /// Move an object off a cluster where it stays unhealthy.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub application: Option<ApplicationFailover>,
    /// How an object leaves a cluster with a taint that evicts.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cluster: Option<ClusterFailover>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ApplicationFailover {
    pub decision_conditions: DecisionConditions,
    /// After this the old copy goes even though the new one is not healthy.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1))]
    pub grace_period_seconds: Option<i32>,
    #[serde(flatten)]
    pub manner: ClusterFailover,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct DecisionConditions {
    /// How long it may be unhealthy.
    #[serde(default = "default_toleration_seconds")]
    pub toleration_seconds: i32,
}

fn default_toleration_seconds() -> i32 {
    300
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ClusterFailover {
    #[serde(default)]
    pub purge_mode: PurgeMode,
    /// Each of its `rules` gives the new copy the label `aliasLabelName`, from a `jsonPath` into the old one's status.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub state_preservation: Option<Freeform>,
}

/// When the old copy goes: before the new one is made, once that is healthy, or when a person says.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum PurgeMode {
    Directly,
    #[default]
    Gracefully,
    Never,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Placement {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cluster_affinity: Option<Affinity>,
    /// Tried in order, from the one in use.
    #[serde(skip_serializing_if = "is_default")]
    pub cluster_affinities: Vec<AffinityTerm>,
    #[serde(skip_serializing_if = "is_default")]
    pub cluster_tolerations: Vec<Toleration>,
    #[serde(skip_serializing_if = "is_default")]
    pub spread_constraints: Vec<SpreadConstraint>,
    /// Without it, every cluster gets all of the replicas.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub replica_scheduling: Option<ReplicaScheduling>,
    /// Objects with the same value of the label `affinity.groupByLabelKey` stay together, and those of `antiAffinity.groupByLabelKey` apart.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub workload_affinity: Option<Freeform>,
}

/// The clusters that meet every part.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Affinity {
    #[serde(skip_serializing_if = "is_default")]
    pub cluster_names: Vec<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub exclude: Vec<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub label_selector: LabelSelector,
    #[serde(skip_serializing_if = "is_default")]
    pub field_selector: FieldSelector,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct FieldSelector {
    /// On `provider`, `region` or `zone`, with `In` or `NotIn`.
    #[serde(skip_serializing_if = "is_default")]
    pub match_expressions: Vec<Requirement>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct AffinityTerm {
    #[serde(flatten)]
    pub own: NamedAffinity,
    /// Each takes the replicas for which those before it have no room.
    #[serde(default, skip_serializing_if = "is_default")]
    pub overflow_affinities: Vec<NamedAffinity>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct NamedAffinity {
    #[schemars(length(min = 1, max = 32))]
    pub affinity_name: String,
    #[serde(flatten)]
    pub affinity: Affinity,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Toleration {
    #[serde(skip_serializing_if = "is_default")]
    pub key: String,
    /// `Equal` or `Exists`.
    #[serde(skip_serializing_if = "is_default")]
    pub operator: String,
    #[serde(skip_serializing_if = "is_default")]
    pub value: String,
    /// `NoSchedule`, `NoExecute`, or empty for both.
    #[serde(skip_serializing_if = "is_default")]
    pub effect: String,
    /// How long a `NoExecute` taint is borne.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub toleration_seconds: Option<i64>,
}

/// Limits on how many clusters, or values of a field or a label, are used.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct SpreadConstraint {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub spread_by_field: Option<SpreadField>,
    #[serde(skip_serializing_if = "is_default")]
    pub spread_by_label: String,
    #[serde(skip_serializing_if = "is_default")]
    pub min_groups: i64,
    /// 0 is no limit.
    #[serde(skip_serializing_if = "is_default")]
    pub max_groups: i64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum SpreadField {
    Cluster,
    Region,
    Zone,
    Provider,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ReplicaScheduling {
    #[serde(default)]
    pub replica_scheduling_type: SchedulingType,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub replica_division_preference: Option<Division>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub weight_preference: WeightPreference,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum SchedulingType {
    Duplicated,
    #[default]
    Divided,
}

/// `Aggregated` uses as few clusters as have room. The default is `Weighted`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Division {
    Aggregated,
    Weighted,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct WeightPreference {
    /// Weigh each cluster by its free room, whatever the static list says.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub dynamic_weight: Option<DynamicWeight>,
    #[serde(skip_serializing_if = "is_default")]
    pub static_weight_list: Vec<StaticWeight>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum DynamicWeight {
    AvailableReplicas,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct StaticWeight {
    pub target_cluster: Affinity,
    #[schemars(range(min = 1))]
    pub weight: i64,
}

// The fields below were released without a schema, so they are read into these types when needed.

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[non_exhaustive]
pub struct SchedulePriority {
    pub priority_class_source: PriorityClassSource,
    pub priority_class_name: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[non_exhaustive]
pub enum PriorityClassSource {
    KubePriorityClass,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[non_exhaustive]
pub struct WorkloadAffinity {
    pub affinity: Option<Grouping>,
    pub anti_affinity: Option<Grouping>,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[non_exhaustive]
pub struct Grouping {
    pub group_by_label_key: String,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct StatePreservation {
    pub rules: Vec<PreservationRule>,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[non_exhaustive]
pub struct PreservationRule {
    pub alias_label_name: String,
    pub json_path: String,
}

impl Failover {
    /// The terms for application failover, and those for cluster failover.
    pub fn manners(&self) -> impl Iterator<Item = &ClusterFailover> {
        self.application.iter().map(|given| &given.manner).chain(&self.cluster)
    }
}
