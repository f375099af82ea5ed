//! `Klusterlet`: asks the operator for an agent.

use std::collections::BTreeMap;

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    Freeform,
    addon::Driver,
    cluster::ClientConfig,
    is_default,
    operator::{AuthType, FeatureGate, InstallationStatus, NodePlacement, ResourceRequirement},
};

pub const AVAILABLE: &str = "Available";
pub const HUB_CONNECTION_DEGRADED: &str = "HubConnectionDegraded";
/// The Secret with which a hosted agent's cluster is reached.
pub const MANAGED_SECRET: &str = "external-managed-kubeconfig";
/// With the value `true`, deleting the Klusterlet also deletes its AppliedManifestWorks, and so
/// leaves the delivered objects to nobody.
pub const DISOWN_ANNOTATION: &str = "towline.dev/disown-workloads";

/// How to run the agent.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "operator.open-cluster-management.io",
    version = "v1",
    kind = "Klusterlet",
    doc = "Joins a cluster to a hub.",
    status = "InstallationStatus",
    derive = "PartialEq",
    derive = "Default",
    printcolumn = r#"{"name":"Cluster","type":"string","jsonPath":".spec.clusterName"}"#,
    printcolumn = r#"{"name":"Available","type":"string","jsonPath":".status.conditions[?(@.type==\"Available\")].status"}"#,
    printcolumn = r#"{"name":"Hub Connection","type":"string","jsonPath":".status.conditions[?(@.type==\"HubConnectionDegraded\")].reason"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#,
    printcolumn = r#"{"name":"Message","type":"string","priority":1,"jsonPath":".status.conditions[?(@.type==\"HubConnectionDegraded\")].message"}"#
)]
#[serde(default, rename_all = "camelCase")]
pub struct KlusterletSpec {
    /// The cluster's name on the hub. Without one, the agent makes one up.
    #[serde(skip_serializing_if = "is_default")]
    #[schemars(length(max = 63), pattern(r"^[a-z0-9]([-a-z0-9]*[a-z0-9])?$"))]
    pub cluster_name: String,
    /// The agent's namespace on the managed cluster: `open-cluster-management-agent` by default.
    #[serde(skip_serializing_if = "is_default")]
    #[schemars(length(max = 57), pattern(r"^open-cluster-management-[-a-z0-9]*[a-z0-9]$"))]
    pub namespace: String,
    #[serde(skip_serializing_if = "is_default")]
    pub deploy_option: AgentDeployOption,
    /// Where others can reach the cluster's API server.
    #[serde(rename = "externalServerURLs", skip_serializing_if = "is_default")]
    pub external_server_urls: Vec<ClientConfig>,
    /// An entry for the pod's hosts file.
    #[serde(skip_serializing_if = "is_default")]
    pub hub_api_server_host_alias: Option<HostAlias>,
    #[serde(skip_serializing_if = "is_default")]
    pub node_placement: NodePlacement,
    #[serde(skip_serializing_if = "is_default")]
    pub resource_requirement: ResourceRequirement,
    #[serde(skip_serializing_if = "is_default")]
    pub priority_class_name: String,
    #[serde(skip_serializing_if = "is_default")]
    pub registration_configuration: AgentRegistration,
    #[serde(skip_serializing_if = "is_default")]
    pub work_configuration: AgentWork,
    /// Not acted on, like the other images: the annotation `towline.dev/image` names Towline's.
    #[serde(skip_serializing_if = "is_default")]
    pub image_pull_spec: String,
    #[serde(skip_serializing_if = "is_default")]
    pub registration_image_pull_spec: String,
    #[serde(skip_serializing_if = "is_default")]
    pub work_image_pull_spec: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct AgentDeployOption {
    /// `Default` or `Singleton` runs the agent on this cluster. `Hosted` or `SingletonHosted` runs
    /// it here for the cluster in the Secret `external-managed-kubeconfig`.
    #[serde(skip_serializing_if = "is_default")]
    pub mode: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct HostAlias {
    pub hostname: String,
    pub ip: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct AgentRegistration {
    /// For the ManagedCluster. Keys start with `agent.open-cluster-management.io/`.
    #[serde(skip_serializing_if = "is_default")]
    pub cluster_annotations: BTreeMap<String, String>,
    #[serde(skip_serializing_if = "is_default")]
    pub cluster_labels: BTreeMap<String, String>,
    /// The certificate lifetime to ask for: 600 or more.
    #[serde(skip_serializing_if = "is_default")]
    pub client_cert_expiration_seconds: i32,
    #[serde(skip_serializing_if = "is_default")]
    pub bootstrap_kube_configs: BootstrapKubeConfigs,
    #[serde(skip_serializing_if = "is_default")]
    pub cluster_claim_configuration: ClaimConfiguration,
    #[serde(skip_serializing_if = "is_default")]
    pub add_on_kube_client_registration_driver: AddOnDriver,
    /// Only `csr` is supported.
    #[serde(skip_serializing_if = "is_default")]
    pub registration_driver: AgentDriver,
    #[serde(skip_serializing_if = "is_default")]
    pub feature_gates: Vec<FeatureGate>,
    #[serde(flatten)]
    pub rate: ClientRate,
}

/// Not acted on: the agent bounds its requests in flight, and obeys the server's limits.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct ClientRate {
    #[serde(rename = "kubeAPIQPS")]
    pub qps: i32,
    #[serde(rename = "kubeAPIBurst")]
    pub burst: i32,
}

impl Default for ClientRate {
    fn default() -> Self {
        Self { qps: 50, burst: 100 }
    }
}

/// Several hubs, in order of preference.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct BootstrapKubeConfigs {
    #[serde(rename = "type")]
    pub type_: BootstrapSource,
    #[serde(skip_serializing_if = "is_default")]
    pub local_secrets_config: LocalSecrets,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum BootstrapSource {
    #[default]
    None,
    LocalSecrets,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct LocalSecrets {
    /// Secrets in the agent's namespace, each with the key `kubeconfig`.
    #[serde(skip_serializing_if = "is_default")]
    pub kube_config_secrets: Vec<SecretName>,
    /// How long a hub may take no heartbeat before the agent moves on.
    #[schemars(range(min = 180))]
    pub hub_connection_timeout_seconds: i32,
}

impl Default for LocalSecrets {
    fn default() -> Self {
        Self { kube_config_secrets: Vec::new(), hub_connection_timeout_seconds: 600 }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct SecretName {
    pub name: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct ClaimConfiguration {
    pub max_custom_cluster_claims: i32,
    #[serde(skip_serializing_if = "is_default")]
    pub reserved_cluster_claim_suffixes: Vec<String>,
}

impl Default for ClaimConfiguration {
    fn default() -> Self {
        Self { max_custom_cluster_claims: 20, reserved_cluster_claim_suffixes: Vec::new() }
    }
}

/// The kind of credential that add-ons get for the hub.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct AddOnDriver {
    #[serde(skip_serializing_if = "is_default")]
    pub auth_type: Option<Driver>,
    #[serde(skip_serializing_if = "is_default")]
    pub token: AddOnToken,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct AddOnToken {
    #[serde(skip_serializing_if = "is_default")]
    pub expiration_seconds: i64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct AgentDriver {
    pub auth_type: AuthType,
    #[serde(skip_serializing_if = "is_default")]
    pub aws_irsa: Freeform,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct AgentWork {
    /// How long the hub must be reachable without a work before its objects are deleted.
    #[serde(skip_serializing_if = "is_default")]
    #[schemars(pattern(r"^([0-9]+[smh])+$"))]
    pub applied_manifest_work_eviction_grace_period: String,
    /// How often to read objects that the agent may not watch.
    #[serde(skip_serializing_if = "is_default")]
    #[schemars(pattern(r"^([0-9]+[smh])+$"))]
    pub status_sync_interval: String,
    #[serde(skip_serializing_if = "is_default")]
    pub feature_gates: Vec<FeatureGate>,
    #[serde(flatten)]
    pub rate: ClientRate,
    #[serde(rename = "hubKubeAPIQPS")]
    pub hub_qps: i32,
    #[serde(rename = "hubKubeAPIBurst")]
    pub hub_burst: i32,
}

impl Default for AgentWork {
    fn default() -> Self {
        let rate = ClientRate::default();
        Self {
            applied_manifest_work_eviction_grace_period: String::new(),
            status_sync_interval: String::new(),
            feature_gates: Vec::new(),
            hub_qps: rate.qps,
            hub_burst: rate.burst,
            rate,
        }
    }
}
