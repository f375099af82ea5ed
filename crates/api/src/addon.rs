//! `addon.open-cluster-management.io`: programs on a cluster that need their own access to the hub.

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Conditions, is_default};

pub const AVAILABLE: &str = "Available";
/// Before an add-on's name, it makes the key of the cluster label that tells the add-on's health.
pub const LABEL_PREFIX: &str = "feature.open-cluster-management.io/addon-";
pub const LABEL_AVAILABLE: &str = "available";
pub const LABEL_UNREACHABLE: &str = "unreachable";

/// The add-on's settings for this cluster.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "addon.open-cluster-management.io",
    version = "v1beta1",
    kind = "ManagedClusterAddOn",
    doc = "An add-on on the cluster that this object's namespace is named after.",
    namespaced,
    shortname = "mca",
    shortname = "mcas",
    status = "ManagedClusterAddOnStatus",
    derive = "PartialEq",
    printcolumn = r#"{"name":"Available","type":"string","jsonPath":".status.conditions[?(@.type==\"Available\")].status"}"#,
    printcolumn = r#"{"name":"Degraded","type":"string","jsonPath":".status.conditions[?(@.type==\"Degraded\")].status"}"#,
    printcolumn = r#"{"name":"Progressing","type":"string","jsonPath":".status.conditions[?(@.type==\"Progressing\")].status"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#
)]
pub struct ManagedClusterAddOnSpec {
    /// Objects that configure the add-on, in place of its defaults.
    #[serde(default, skip_serializing_if = "is_default")]
    pub configs: Vec<AddOnConfig>,
}

impl ManagedClusterAddOn {
    pub fn status_or_default(&self) -> ManagedClusterAddOnStatus {
        self.status.clone().unwrap_or_default()
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct AddOnConfig {
    #[serde(flatten)]
    pub kind: ConfigKind,
    #[serde(default, skip_serializing_if = "is_default")]
    pub namespace: String,
    #[schemars(length(min = 1))]
    pub name: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ConfigKind {
    #[serde(default)]
    pub group: String,
    #[schemars(length(min = 1))]
    pub resource: String,
}

/// Written by the add-on's own manager, and by the cluster's agent.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct ManagedClusterAddOnStatus {
    #[serde(skip_serializing_if = "is_default")]
    pub conditions: Conditions,
    #[serde(skip_serializing_if = "is_default")]
    pub add_on_meta: AddOnMeta,
    /// Where the add-on runs on the cluster.
    #[serde(skip_serializing_if = "is_default")]
    pub namespace: String,
    /// The credentials that the add-on needs.
    #[serde(skip_serializing_if = "is_default")]
    pub registrations: Vec<Registration>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub health_check: Option<HealthCheck>,
    /// The configuration in use.
    #[serde(skip_serializing_if = "is_default")]
    pub config_references: Vec<ConfigReference>,
    /// The kinds of configuration that the add-on reads.
    #[serde(skip_serializing_if = "is_default")]
    pub supported_configs: Vec<ConfigKind>,
    #[serde(skip_serializing_if = "is_default")]
    pub related_objects: Vec<AddOnConfig>,
}

/// How the add-on is shown to people.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct AddOnMeta {
    #[serde(skip_serializing_if = "is_default")]
    pub display_name: String,
    #[serde(skip_serializing_if = "is_default")]
    pub description: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Registration {
    #[serde(rename = "type")]
    pub type_: RegistrationType,
    /// Credentials for the hub's API server.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kube_client: Option<KubeClientRegistration>,
    /// A certificate from another signer.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub custom_signer: Option<CustomSignerRegistration>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum RegistrationType {
    KubeClient,
    CustomSigner,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct KubeClientRegistration {
    /// The kind of credential. The agent fills this in.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub driver: Option<Driver>,
    #[serde(skip_serializing_if = "is_default")]
    pub subject: ClientSubject,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum Driver {
    Csr,
    Token,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct CustomSignerRegistration {
    #[schemars(length(min = 5, max = 571))]
    pub signer_name: String,
    #[serde(default, skip_serializing_if = "is_default")]
    pub subject: SignerSubject,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct ClientSubject {
    #[serde(skip_serializing_if = "is_default")]
    pub user: String,
    #[serde(skip_serializing_if = "is_default")]
    pub groups: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct SignerSubject {
    #[serde(flatten)]
    pub client: ClientSubject,
    #[serde(skip_serializing_if = "is_default")]
    pub organization_units: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct HealthCheck {
    #[serde(default)]
    pub mode: HealthCheckMode,
}

/// With `Lease` the agent judges by the add-on's lease; with `Customized` someone else does.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum HealthCheckMode {
    #[default]
    Lease,
    Customized,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ConfigReference {
    #[serde(flatten)]
    pub kind: ConfigKind,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub desired_config: Option<ConfigVersion>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_applied_config: Option<ConfigVersion>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_observed_generation: Option<i64>,
}

/// A configuration object, with a hash of its spec.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ConfigVersion {
    #[serde(default, skip_serializing_if = "is_default")]
    pub namespace: String,
    #[schemars(length(min = 1))]
    pub name: String,
    #[serde(default, skip_serializing_if = "is_default")]
    pub spec_hash: String,
}
