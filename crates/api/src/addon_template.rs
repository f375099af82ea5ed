//! The two kinds of config from which the hub itself runs an add-on.

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    is_default,
    names::ADDON_NAMESPACE,
    operator::{NodePlacement, Resources},
    work::ManifestWorkSpec,
};

pub const TEMPLATES: &str = "addontemplates";
pub const DEPLOYMENT_CONFIGS: &str = "addondeploymentconfigs";

/// On an AddOnDeploymentConfig: with `true`, its `agentInstallNamespace` moves the add-on even
/// though that has the value which the server fills in.
pub const MOVE_ANNOTATION: &str = "towline.dev/move-to-default-namespace";
/// On a ManagedCluster: JSON whose `registries` serve where a deployment config has none.
pub const REGISTRIES_ANNOTATION: &str = "open-cluster-management.io/image-registries";

/// What the add-on puts on each cluster, and what it needs from the hub.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "addon.open-cluster-management.io",
    version = "v1alpha1",
    kind = "AddOnTemplate",
    doc = "The manifests and credentials of an add-on that has no manager of its own.",
    printcolumn = r#"{"name":"Addon Name","type":"string","jsonPath":".spec.addonName"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#
)]
#[serde(rename_all = "camelCase")]
pub struct AddOnTemplateSpec {
    pub addon_name: String,
    /// Only `workload` and `manifestConfigs` are read.
    pub agent_spec: ManifestWorkSpec,
    /// The credentials that the add-on gets.
    #[serde(default, skip_serializing_if = "is_default")]
    pub registration: Vec<RegistrationSpec>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RegistrationSpec {
    #[serde(rename = "type")]
    pub type_: CredentialType,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kube_client: Option<KubeClientSpec>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub custom_signer: Option<CustomSignerSpec>,
}

/// A kubeconfig for the hub's API server, or a certificate from an authority of your own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum CredentialType {
    KubeClient,
    CustomSigner,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct KubeClientSpec {
    /// The roles that the add-on is bound to on the hub.
    #[serde(default, skip_serializing_if = "is_default")]
    pub hub_permissions: Vec<HubPermission>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct HubPermission {
    #[serde(rename = "type")]
    pub type_: PermissionType,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub current_cluster: Option<CurrentCluster>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub single_namespace: Option<SingleNamespace>,
}

/// A role in the namespace of the add-on's cluster, or in one namespace for all clusters.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum PermissionType {
    CurrentCluster,
    SingleNamespace,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct CurrentCluster {
    pub cluster_role_name: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct SingleNamespace {
    pub namespace: String,
    pub role_ref: RoleReference,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RoleReference {
    pub api_group: String,
    /// `Role` or `ClusterRole`.
    pub kind: String,
    pub name: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct CustomSignerSpec {
    #[schemars(length(min = 5, max = 571))]
    pub signer_name: String,
    /// Whom the certificate names. By default, that is the add-on on its cluster.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub subject: Option<TemplateSubject>,
    /// The Secret on the hub with the authority's `tls.crt` and `tls.key`.
    #[serde(rename = "signingCA")]
    pub signing_ca: SigningCa,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct TemplateSubject {
    #[serde(skip_serializing_if = "is_default")]
    pub user: String,
    #[serde(skip_serializing_if = "is_default")]
    pub groups: Vec<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub organization_unit: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct SigningCa {
    /// By default, `open-cluster-management-hub`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub namespace: String,
    pub name: String,
}

/// How an add-on's manifests are adapted.
#[derive(CustomResource, Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "addon.open-cluster-management.io",
    version = "v1alpha1",
    kind = "AddOnDeploymentConfig",
    doc = "Settings for an add-on's pods, on all clusters or on some.",
    namespaced,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#
)]
#[serde(rename_all = "camelCase")]
pub struct AddOnDeploymentConfigSpec {
    /// The values of the template's `{{NAME}}` variables.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["name"]))]
    pub customized_variables: Vec<Variable>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub node_placement: Option<NodePlacement>,
    /// Where images are pulled from. The last entry that matches an image wins.
    #[serde(default, skip_serializing_if = "is_default")]
    pub registries: Vec<ImageMirror>,
    /// A proxy for the add-on's other traffic. It reaches the hub by its agent's route without this.
    #[serde(default, skip_serializing_if = "is_default")]
    pub proxy_config: ProxyConfig,
    /// Replaces every namespace in a template. The default, or an empty value, replaces none.
    #[serde(default = "default_namespace")]
    #[schemars(length(max = 63), pattern("^([a-z0-9]([-a-z0-9]*[a-z0-9])?)?$"))]
    pub agent_install_namespace: String,
    /// The last entry that matches a container replaces its resources.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["containerID"]))]
    pub resource_requirements: Vec<ContainerResources>,
}

fn default_namespace() -> String {
    ADDON_NAMESPACE.into()
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Variable {
    #[schemars(length(max = 255), pattern("^[a-zA-Z_][_a-zA-Z0-9]*$"))]
    pub name: String,
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = 1024))]
    pub value: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ImageMirror {
    /// The start of an image's name. If it is empty, all before the last `/` is replaced.
    #[serde(default, skip_serializing_if = "is_default")]
    pub source: String,
    pub mirror: String,
}

/// `Debug` shows nothing of it, since a proxy's URL may hold a password.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct ProxyConfig {
    #[serde(skip_serializing_if = "is_default")]
    pub http_proxy: String,
    #[serde(skip_serializing_if = "is_default")]
    pub https_proxy: String,
    #[serde(skip_serializing_if = "is_default")]
    pub no_proxy: String,
    /// The proxy's authorities in PEM, encoded in base64.
    #[serde(skip_serializing_if = "is_default")]
    #[schemars(extend("format" = "byte"))]
    pub ca_bundle: String,
}

impl std::fmt::Debug for ProxyConfig {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("ProxyConfig(..)")
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ContainerResources {
    /// `RESOURCE:NAME:CONTAINER`, such as `deployments:web:*`.
    #[serde(rename = "containerID")]
    #[schemars(pattern(
        r"^(deployments|daemonsets|statefulsets|replicasets|jobs|cronjobs|pods|\*):.+:.+$"
    ))]
    pub container_id: String,
    pub resources: Resources,
}
