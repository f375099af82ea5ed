//! Choosing clusters: a Placement asks, and its PlacementDecisions answer.

use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use kube::CustomResource;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

use crate::{
    Conditions, Time,
    cluster::TaintEffect,
    is_default,
    selector::{LabelSelector, Requirement},
};

pub const PLACEMENT_LABEL: &str = "cluster.open-cluster-management.io/placement";
pub const GROUP_INDEX_LABEL: &str = "cluster.open-cluster-management.io/decision-group-index";
pub const GROUP_NAME_LABEL: &str = "cluster.open-cluster-management.io/decision-group-name";
/// With the value `true`, someone else writes the Placement's decisions.
pub const UNSCHEDULED_ANNOTATION: &str =
    "cluster.open-cluster-management.io/experimental-scheduling-disable";

pub const MISCONFIGURED: &str = "PlacementMisconfigured";
pub const SATISFIED: &str = "PlacementSatisfied";
/// Unreachable clusters stay selected, because most of the fleet went with them.
pub const HELD: &str = "towline.dev/DecisionsHeld";

/// Which clusters, how many, and in what groups.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "cluster.open-cluster-management.io",
    version = "v1beta1",
    kind = "Placement",
    doc = "Chooses among the clusters of the sets that are bound to its namespace.",
    namespaced,
    status = "PlacementStatus",
    derive = "PartialEq",
    derive = "Default",
    printcolumn = r#"{"name":"Succeeded","type":"string","jsonPath":".status.conditions[?(@.type==\"PlacementSatisfied\")].status"}"#,
    printcolumn = r#"{"name":"Reason","type":"string","jsonPath":".status.conditions[?(@.type==\"PlacementSatisfied\")].reason"}"#,
    printcolumn = r#"{"name":"SelectedClusters","type":"integer","jsonPath":".status.numberOfSelectedClusters"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#,
    printcolumn = r#"{"name":"Message","type":"string","priority":1,"jsonPath":".status.conditions[?(@.type==\"PlacementSatisfied\")].message"}"#
)]
#[serde(default, rename_all = "camelCase")]
pub struct PlacementSpec {
    /// Only these of the bound sets.
    #[serde(skip_serializing_if = "is_default")]
    pub cluster_sets: Vec<String>,
    /// All that qualify, by default.
    #[serde(skip_serializing_if = "is_default")]
    pub number_of_clusters: Option<i32>,
    /// A cluster must meet one of them.
    #[serde(skip_serializing_if = "is_default")]
    pub predicates: Vec<Predicate>,
    #[serde(skip_serializing_if = "is_default")]
    pub tolerations: Vec<Toleration>,
    #[serde(skip_serializing_if = "is_default")]
    pub prioritizer_policy: PrioritizerPolicy,
    #[serde(skip_serializing_if = "is_default")]
    pub spread_policy: SpreadPolicy,
    #[serde(skip_serializing_if = "is_default")]
    pub decision_strategy: DecisionStrategy,
    /// Not acted on: decisions are in the order of their names.
    pub sort_by: SortBy,
    /// Not acted on: decisions hold no scores.
    pub score_rate_limit: ScoreRateLimit,
}

impl Placement {
    pub fn is_scheduled_by_others(&self) -> bool {
        let annotations = self.metadata.annotations.as_ref();
        annotations
            .and_then(|all| all.get(UNSCHEDULED_ANNOTATION))
            .is_some_and(|value| value.eq_ignore_ascii_case("true"))
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum SortBy {
    #[default]
    ClusterName,
    Score,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct ScoreRateLimit(String);

impl Default for ScoreRateLimit {
    fn default() -> Self {
        Self("1m".into())
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Predicate {
    #[serde(skip_serializing_if = "is_default")]
    pub required_cluster_selector: RequiredSelector,
}

/// A cluster must meet all three.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct RequiredSelector {
    #[serde(flatten)]
    pub facts: FactSelector,
    #[serde(skip_serializing_if = "is_default")]
    pub cel_selector: CelSelector,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct FactSelector {
    #[serde(skip_serializing_if = "is_default")]
    pub label_selector: LabelSelector,
    #[serde(skip_serializing_if = "is_default")]
    pub claim_selector: ClaimSelector,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct ClaimSelector {
    #[serde(skip_serializing_if = "is_default")]
    pub match_expressions: Vec<Requirement>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct CelSelector {
    /// Over `managedCluster`. All must be true.
    #[serde(skip_serializing_if = "is_default")]
    pub cel_expressions: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Toleration {
    /// Empty, with `Exists`, for every taint.
    #[serde(skip_serializing_if = "is_default")]
    pub key: String,
    /// `Equal` or `Exists`.
    pub operator: String,
    #[serde(skip_serializing_if = "is_default")]
    pub value: String,
    #[serde(skip_serializing_if = "is_default")]
    pub effect: Option<TaintEffect>,
    /// From the taint's `timeAdded`. For ever, by default.
    #[serde(skip_serializing_if = "is_default")]
    pub toleration_seconds: Option<i64>,
}

impl Default for Toleration {
    fn default() -> Self {
        Self {
            key: String::new(),
            operator: "Equal".into(),
            value: String::new(),
            effect: None,
            toleration_seconds: None,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct PrioritizerPolicy {
    /// `Additive` starts from Balance and Steady at weight 1, and `Exact` from nothing.
    pub mode: String,
    #[serde(skip_serializing_if = "is_default")]
    pub configurations: Vec<Prioritizer>,
}

impl Default for PrioritizerPolicy {
    fn default() -> Self {
        Self { mode: "Additive".into(), configurations: Vec::new() }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Prioritizer {
    pub score_coordinate: ScoreCoordinate,
    #[serde(default = "one")]
    #[schemars(range(min = -10, max = 10))]
    pub weight: i32,
}

fn one() -> i32 {
    1
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct ScoreCoordinate {
    #[serde(rename = "type")]
    pub type_: ScoreType,
    /// `Balance`, `Steady`, `ResourceAllocatableCPU` or `ResourceAllocatableMemory`.
    #[serde(skip_serializing_if = "is_default")]
    pub built_in: String,
    #[serde(skip_serializing_if = "is_default")]
    pub add_on: Option<AddOnScore>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum ScoreType {
    #[default]
    BuiltIn,
    AddOn,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct AddOnScore {
    /// An AddOnPlacementScore in each cluster's namespace.
    pub resource_name: String,
    pub score_name: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct SpreadPolicy {
    /// The most important first.
    #[serde(skip_serializing_if = "is_default")]
    #[schemars(length(max = 8))]
    pub spread_constraints: Vec<SpreadConstraint>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct SpreadConstraint {
    pub topology_key: String,
    pub topology_key_type: TopologyKeyType,
    /// How many more clusters one value of the key may have than the one with the fewest.
    #[serde(default = "one")]
    #[schemars(range(min = 1))]
    pub max_skew: i32,
    #[serde(default)]
    pub when_unsatisfiable: WhenUnsatisfiable,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum TopologyKeyType {
    Label,
    Claim,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum WhenUnsatisfiable {
    DoNotSchedule,
    #[default]
    ScheduleAnyway,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct DecisionStrategy {
    #[serde(skip_serializing_if = "is_default")]
    pub group_strategy: GroupStrategy,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct GroupStrategy {
    /// Each takes the matching clusters that no earlier one has.
    #[serde(skip_serializing_if = "is_default")]
    pub decision_groups: Vec<NamedGroup>,
    /// A number, or a percentage of the selected clusters.
    #[schemars(schema_with = "group_size", extend("default" = "100%"))]
    pub clusters_per_decision_group: IntOrString,
}

impl Default for GroupStrategy {
    fn default() -> Self {
        Self {
            decision_groups: Vec::new(),
            clusters_per_decision_group: IntOrString::String("100%".into()),
        }
    }
}

fn group_size(_: &mut SchemaGenerator) -> Schema {
    json_schema!({ "x-kubernetes-int-or-string": true, "pattern": "^([1-9][0-9]*|[1-9][0-9]?%|100%)$" })
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct NamedGroup {
    pub group_name: String,
    pub group_cluster_selector: FactSelector,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct PlacementStatus {
    pub number_of_selected_clusters: i32,
    #[serde(skip_serializing_if = "is_default")]
    pub decision_groups: Vec<GroupStatus>,
    #[serde(skip_serializing_if = "is_default")]
    pub conditions: Conditions,
    /// Never written.
    #[serde(skip_serializing_if = "is_default")]
    pub last_score_update_time: Option<Time>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct GroupStatus {
    pub decision_group_index: i32,
    pub decision_group_name: String,
    /// The names of its PlacementDecisions.
    pub decisions: Vec<String>,
    pub cluster_count: i32,
}

/// It has none.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "cluster.open-cluster-management.io",
    version = "v1beta1",
    kind = "PlacementDecision",
    doc = "Up to 100 of the clusters that a Placement has selected.",
    namespaced,
    status = "DecisionStatus",
    derive = "PartialEq",
    printcolumn = r#"{"name":"Group","type":"string","jsonPath":".metadata.labels.cluster\\.open-cluster-management\\.io/decision-group-name"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#
)]
pub struct PlacementDecisionSpec {}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct DecisionStatus {
    pub decisions: Vec<Decision>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Decision {
    pub cluster_name: String,
    pub reason: String,
    /// Never written.
    #[serde(default, skip_serializing_if = "is_default")]
    pub score: Option<i64>,
}

/// It has none.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "cluster.open-cluster-management.io",
    version = "v1alpha1",
    kind = "AddOnPlacementScore",
    doc = "Scores that an add-on gives the cluster that this namespace is named after.",
    namespaced,
    status = "Scores",
    derive = "PartialEq",
    printcolumn = r#"{"name":"Valid Until","type":"string","jsonPath":".status.validUntil"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#
)]
pub struct AddOnPlacementScoreSpec {}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Scores {
    #[serde(skip_serializing_if = "is_default")]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["name"]))]
    pub scores: Vec<Score>,
    /// After it, the scores count as 0.
    #[serde(skip_serializing_if = "is_default")]
    pub valid_until: Option<Time>,
    #[serde(skip_serializing_if = "is_default")]
    pub conditions: Conditions,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Score {
    pub name: String,
    #[schemars(range(min = -100, max = 100))]
    pub value: i32,
}
