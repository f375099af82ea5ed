//! What the resources of `operator.open-cluster-management.io` have in common.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Conditions, Freeform, Quantity, is_default};

/// On a resource: the Towline image for its pods, in place of the operator's.
pub const IMAGE_ANNOTATION: &str = "towline.dev/image";
/// In the operator's namespace. It is copied to wherever Towline's pods run.
pub const PULL_SECRET: &str = "open-cluster-management-image-pull-credentials";

/// The name of the operator's Deployment, account, role and lease.
pub const OPERATOR_NAME: &str = "towline-operator";

pub const APPLIED: &str = "Applied";
pub const VALID_FEATURE_GATES: &str = "ValidFeatureGates";
/// Names the fields that are set and not acted on.
pub const IGNORED: &str = "towline.dev/Ignored";
/// Towline leaves the resource alone, because OCM's operator runs it.
pub const YIELDED: &str = "towline.dev/Yielded";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct FeatureGate {
    pub feature: String,
    #[serde(default)]
    pub mode: GateMode,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum GateMode {
    Enable,
    #[default]
    Disable,
}

/// The nodes that the pods may run on.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct NodePlacement {
    #[serde(skip_serializing_if = "is_default")]
    pub node_selector: BTreeMap<String, String>,
    #[serde(skip_serializing_if = "is_default")]
    pub tolerations: Vec<PodToleration>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct PodToleration {
    #[serde(skip_serializing_if = "is_default")]
    pub key: String,
    /// `Equal`, the default, or `Exists`.
    #[serde(skip_serializing_if = "is_default")]
    pub operator: String,
    #[serde(skip_serializing_if = "is_default")]
    pub value: String,
    #[serde(skip_serializing_if = "is_default")]
    pub effect: String,
    #[serde(skip_serializing_if = "is_default")]
    pub toleration_seconds: Option<i64>,
}

/// What the pods ask for.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct ResourceRequirement {
    #[serde(rename = "type")]
    pub type_: ResourceClass,
    /// For the type `ResourceRequirement`.
    #[serde(skip_serializing_if = "is_default")]
    pub resource_requirements: Resources,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum ResourceClass {
    #[default]
    Default,
    BestEffort,
    ResourceRequirement,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Resources {
    #[serde(skip_serializing_if = "is_default")]
    pub requests: BTreeMap<String, Quantity>,
    #[serde(skip_serializing_if = "is_default")]
    pub limits: BTreeMap<String, Quantity>,
    /// Not acted on.
    #[serde(skip_serializing_if = "is_default")]
    pub claims: Vec<Freeform>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum AuthType {
    #[default]
    Csr,
    AwsIrsa,
    Grpc,
}

/// What the operator has made, and how it fares.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct InstallationStatus {
    #[serde(skip_serializing_if = "is_default")]
    pub observed_generation: Option<i64>,
    #[serde(skip_serializing_if = "is_default")]
    pub conditions: Conditions,
    /// The generation of each Deployment, as the operator left it.
    #[serde(skip_serializing_if = "is_default")]
    pub generations: Vec<Generation>,
    #[serde(skip_serializing_if = "is_default")]
    pub related_resources: Vec<RelatedResource>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Generation {
    #[serde(flatten)]
    pub of: RelatedResource,
    pub last_generation: i64,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub struct RelatedResource {
    pub group: String,
    pub version: String,
    pub resource: String,
    #[serde(default)]
    pub namespace: String,
    pub name: String,
}
