//! ClusterManagementAddOn, which defines an add-on for the whole fleet.

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    Conditions,
    addon::{AddOnConfig, AddOnMeta, ConfigKind, ConfigVersion},
    is_default,
    rollout::RolloutStrategy,
};

/// Unless it is absent or `addon-manager`, the hub leaves the add-on to its own manager.
pub const LIFECYCLE_ANNOTATION: &str = "addon.open-cluster-management.io/lifecycle";
/// The name of a default config that only says that the add-on reads this kind.
pub const NO_DEFAULT: &str = "__reserved_no_default__";

/// The add-on's defaults, and where it is installed.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "addon.open-cluster-management.io",
    version = "v1beta1",
    kind = "ClusterManagementAddOn",
    doc = "An add-on that the fleet can use. ",
    shortname = "cma",
    shortname = "cmas",
    status = "ClusterManagementAddOnStatus",
    printcolumn = r#"{"name":"Display Name","type":"string","jsonPath":".spec.addOnMeta.displayName"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#
)]
#[serde(default, rename_all = "camelCase")]
pub struct ClusterManagementAddOnSpec {
    #[serde(skip_serializing_if = "is_default")]
    pub add_on_meta: AddOnMeta,
    /// The configuration for clusters that name none of their own.
    #[serde(skip_serializing_if = "is_default")]
    pub default_configs: Vec<AddOnConfig>,
    pub install_strategy: InstallStrategy,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct InstallStrategy {
    #[serde(rename = "type")]
    pub type_: InstallType,
    #[serde(skip_serializing_if = "is_default")]
    pub placements: Vec<PlacementStrategy>,
}

/// Whether people choose the clusters one by one, or placements do.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum InstallType {
    #[default]
    Manual,
    Placements,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PlacementStrategy {
    pub namespace: String,
    pub name: String,
    #[serde(default, skip_serializing_if = "is_default")]
    pub configs: Vec<AddOnConfig>,
    #[serde(default)]
    pub rollout_strategy: RolloutStrategy,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct ClusterManagementAddOnStatus {
    #[serde(skip_serializing_if = "is_default")]
    pub default_config_references: Vec<DefaultConfigReference>,
    /// How far the configuration has got on each placement.
    #[serde(skip_serializing_if = "is_default")]
    pub install_progressions: Vec<InstallProgression>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct DefaultConfigReference {
    #[serde(flatten)]
    pub kind: ConfigKind,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub desired_config: Option<ConfigVersion>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct InstallProgression {
    pub namespace: String,
    pub name: String,
    #[serde(default, skip_serializing_if = "is_default")]
    pub conditions: Conditions,
    #[serde(default, skip_serializing_if = "is_default")]
    pub config_references: Vec<InstallConfigReference>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct InstallConfigReference {
    #[serde(flatten)]
    pub desired: DefaultConfigReference,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_applied_config: Option<ConfigVersion>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_known_good_config: Option<ConfigVersion>,
}
