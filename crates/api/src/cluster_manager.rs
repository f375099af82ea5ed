//! `ClusterManager`: asks the operator for a hub.

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    Freeform, is_default,
    operator::{AuthType, FeatureGate, InstallationStatus, NodePlacement, ResourceRequirement},
};

pub const PROGRESSING: &str = "Progressing";
/// Labels that a cluster may change on itself, with commas between them.
pub const AGENT_LABEL_KEYS_ANNOTATION: &str = "towline.dev/agent-label-keys";

/// The hub's `--hold-decisions-above`.
pub const HOLD_ANNOTATION: &str = "towline.dev/hold-decisions-above";
/// With the value `true`, the hub propagates, and gets the wide rights that this takes.
pub const PROPAGATION_ANNOTATION: &str = "towline.dev/propagation";

/// How to run the hub.
#[derive(CustomResource, Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "operator.open-cluster-management.io",
    version = "v1",
    kind = "ClusterManager",
    doc = "Makes this cluster a hub.",
    status = "InstallationStatus",
    derive = "PartialEq",
    derive = "Default",
    printcolumn = r#"{"name":"Applied","type":"string","jsonPath":".status.conditions[?(@.type==\"Applied\")].status"}"#,
    printcolumn = r#"{"name":"Degraded","type":"string","jsonPath":".status.conditions[?(@.type==\"HubRegistrationDegraded\")].status"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#,
    printcolumn = r#"{"name":"Message","type":"string","priority":1,"jsonPath":".status.conditions[?(@.type==\"HubRegistrationDegraded\")].message"}"#
)]
#[serde(default, rename_all = "camelCase")]
pub struct ClusterManagerSpec {
    pub deploy_option: HubDeployOption,
    #[serde(skip_serializing_if = "is_default")]
    pub node_placement: NodePlacement,
    #[serde(skip_serializing_if = "is_default")]
    pub resource_requirement: ResourceRequirement,
    #[serde(skip_serializing_if = "is_default")]
    pub registration_configuration: HubRegistration,
    pub work_configuration: HubWork,
    #[serde(skip_serializing_if = "is_default")]
    pub placement_configuration: Gated,
    #[serde(skip_serializing_if = "is_default")]
    pub add_on_manager_configuration: Gated,
    /// Not acted on.
    #[serde(skip_serializing_if = "is_default")]
    pub server_configuration: Freeform,
    /// Not acted on, like the other images: the annotation `towline.dev/image` names Towline's.
    pub registration_image_pull_spec: String,
    pub work_image_pull_spec: String,
    pub placement_image_pull_spec: String,
    pub add_on_manager_image_pull_spec: String,
}

impl Default for ClusterManagerSpec {
    fn default() -> Self {
        let image = |name| format!("quay.io/open-cluster-management/{name}");
        Self {
            deploy_option: HubDeployOption::default(),
            node_placement: NodePlacement::default(),
            resource_requirement: ResourceRequirement::default(),
            registration_configuration: HubRegistration::default(),
            work_configuration: HubWork::default(),
            placement_configuration: Gated::default(),
            add_on_manager_configuration: Gated::default(),
            server_configuration: Freeform::default(),
            registration_image_pull_spec: image("registration"),
            work_image_pull_spec: image("work"),
            placement_image_pull_spec: image("placement"),
            add_on_manager_image_pull_spec: image("addon-manager"),
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct HubDeployOption {
    /// Towline supports only `Default`.
    pub mode: HubMode,
    /// Not acted on: Towline has no webhooks.
    #[serde(skip_serializing_if = "is_default")]
    pub default: Freeform,
    #[serde(skip_serializing_if = "is_default")]
    pub hosted: Freeform,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum HubMode {
    #[default]
    Default,
    Hosted,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct HubRegistration {
    /// Users whose clusters need no approval. Needs the gate `ManagedClusterAutoApproval`.
    #[serde(skip_serializing_if = "is_default")]
    pub auto_approve_users: Vec<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub feature_gates: Vec<FeatureGate>,
    /// Only `csr` is acted on.
    #[serde(skip_serializing_if = "is_default")]
    pub registration_drivers: Vec<HubDriver>,
    /// Not acted on.
    #[serde(skip_serializing_if = "is_default")]
    pub importer_configuration: Freeform,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct HubDriver {
    pub auth_type: AuthType,
    #[serde(skip_serializing_if = "is_default")]
    pub csr: CsrDriver,
    #[serde(skip_serializing_if = "is_default")]
    pub awsirsa: Freeform,
    #[serde(skip_serializing_if = "is_default")]
    pub grpc: Freeform,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct CsrDriver {
    /// Takes the place of `autoApproveUsers`.
    #[serde(skip_serializing_if = "is_default")]
    pub auto_approved_identities: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct HubWork {
    #[serde(skip_serializing_if = "is_default")]
    pub feature_gates: Vec<FeatureGate>,
    /// Only `kube` is acted on.
    pub work_driver: WorkDriver,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum WorkDriver {
    #[default]
    Kube,
    Mqtt,
    Grpc,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Gated {
    #[serde(skip_serializing_if = "is_default")]
    pub feature_gates: Vec<FeatureGate>,
}
