//! `addon.open-cluster-management.io`: programs on a cluster that need their own access to the hub.

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Condition, ConditionStatus, Conditions, cluster::CERTIFICATE_ROTATED, is_default};

pub const GROUP: &str = "addon.open-cluster-management.io";

pub const AVAILABLE: &str = "Available";
pub const CONFIGURED: &str = "Configured";
pub const PROGRESSING: &str = "Progressing";
pub const REGISTRATION_APPLIED: &str = "RegistrationApplied";
pub const MANIFEST_APPLIED: &str = "ManifestApplied";
pub const HOOK_COMPLETED: &str = "HookManifestCompleted";
pub const TOKEN_READY: &str = "TokenInfrastructureReady";
pub const TOKEN_REFRESHED: &str = "TokenRefreshed";
/// It is there while the hub cannot sign a certificate for the add-on.
pub const SIGNING_FAILED: &str = "towline.dev/SigningFailed";
/// It is there while a pre-delete hook of the add-on has failed.
pub const HOOK_FAILED: &str = "towline.dev/HookFailed";

/// The reason of `Configured` when the wanted configs are missing, or cannot be rendered.
pub const INVALID_CONFIGS_REASON: &str = "ConfigurationsInvalid";
/// Three reasons of `Progressing`.
pub const COMPLETED_REASON: &str = "Completed";
pub const FAILED_REASON: &str = "Failed";
/// The reason of `Available` until the add-on has made its lease.
pub const NO_LEASE_REASON: &str = "ManagedClusterAddOnLeaseNotFound";
pub const UNSUPPORTED_REASON: &str = "ConfigurationUnsupported";

/// Names the managed cluster on which the add-on's pods run in place of its own.
pub const HOSTING_ANNOTATION: &str = "addon.open-cluster-management.io/hosting-cluster-name";
/// With `true`, the add-on stays on its cluster though no Placement selects that.
pub const MANUAL_ANNOTATION: &str = "towline.dev/installed-by-hand";
/// With `true`, the add-on is removed without its pre-delete hooks.
pub const SKIP_HOOKS_ANNOTATION: &str = "towline.dev/skip-hooks";
/// On objects that are made for one cluster's add-on, and may be in any namespace.
pub const CLUSTER_LABEL: &str = "towline.dev/addon-of-cluster";

/// The group that an add-on's certificates have on one cluster.
pub fn cluster_group(cluster: &str, addon: &str) -> String {
    format!("system:open-cluster-management:cluster:{cluster}:addon:{addon}")
}

/// The account whose tokens an add-on gets. It is in the cluster's namespace on the hub.
pub fn token_account(addon: &str) -> String {
    format!("{addon}-agent")
}

/// The Secret on the cluster with the add-on's kubeconfig for the hub.
pub fn kubeconfig_secret(addon: &str) -> String {
    format!("{addon}-hub-kubeconfig")
}

/// The Secret on the cluster with the add-on's certificate from a custom signer.
pub fn certificate_secret(addon: &str, signer: &str) -> String {
    format!("{addon}-{}-client-cert", signer.replace('/', "-"))
}

/// The one host name in an add-on's certificates.
pub fn dns_name(addon: &str) -> String {
    format!("{addon}.{GROUP}")
}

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

    pub fn condition(&self, type_: &str) -> Option<&Condition> {
        self.status.as_ref()?.conditions.get(type_)
    }

    pub fn config_references(&self) -> &[ConfigReference] {
        self.status.as_ref().map_or(&[], |status| &status.config_references)
    }

    /// The cluster that runs the pods of a hosted add-on.
    pub fn hosting_cluster(&self) -> Option<&str> {
        let name = self.metadata.annotations.as_ref()?.get(HOSTING_ANNOTATION)?;
        Some(name.as_str()).filter(|name| !name.is_empty())
    }

    /// The condition that says what is wrong with the add-on, if anything is. Causes come before
    /// their effects.
    pub fn failure(&self) -> Option<&Condition> {
        use ConditionStatus::{False, True};
        // An empty list stands for any reason.
        let signs: [(&str, _, &[&str]); 13] = [
            (HOOK_FAILED, True, &[]),
            (CONFIGURED, False, &[INVALID_CONFIGS_REASON]),
            ("HostingClusterValidity", False, &[]),
            (REGISTRATION_APPLIED, False, &["SetPermissionFailed"]),
            (SIGNING_FAILED, True, &[]),
            (TOKEN_READY, False, &[]),
            (PROGRESSING, False, &[FAILED_REASON, UNSUPPORTED_REASON]),
            (MANIFEST_APPLIED, False, &[]),
            ("HostingManifestApplied", False, &[]),
            (CERTIFICATE_ROTATED, False, &[]),
            (TOKEN_REFRESHED, False, &[]),
            ("Degraded", True, &[]),
            (AVAILABLE, False, &[]),
        ];
        signs.into_iter().find_map(|(type_, status, reasons)| {
            let condition = self.condition(type_).filter(|it| it.status == status)?;
            (reasons.is_empty() || reasons.contains(&&*condition.reason)).then_some(condition)
        })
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

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub struct ConfigKind {
    #[serde(default)]
    pub group: String,
    #[schemars(length(min = 1))]
    pub resource: String,
}

/// Written by the hub, by the add-on's own manager if it has one, and by the cluster's agent.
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

impl std::fmt::Display for ConfigKind {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self.group.as_str() {
            "" => f.write_str(&self.resource),
            group => write!(f, "{}.{group}", self.resource),
        }
    }
}
