//! `Karmada`: asks the operator for a control plane of its own, with a hub in it.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use kube::CustomResource;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

use crate::{
    Conditions, Freeform, is_default,
    operator::{PodToleration, Resources},
};

pub const READY: &str = "Ready";
pub const CERTIFICATES_VALID: &str = "towline.dev/CertificatesValid";
/// With any value but `false`, deleting the resource leaves the control plane running.
pub const KEEP_LABEL: &str = "operator.karmada.io/disable-cascading-deletion";
/// The host name or address of the API server, in place of the one that its Service has.
pub const ADDRESS_ANNOTATION: &str = "towline.dev/address";
/// With the value `true`, takes a control plane over from the operator of another cluster.
pub const ADOPT_ANNOTATION: &str = "towline.dev/adopt";
/// A duration, for a lifetime that `leafCertValidityDays` cannot state.
pub const LIFETIME_ANNOTATION: &str = "towline.dev/certificate-lifetime";

/// Where the control plane runs, and of what it is made.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "operator.karmada.io",
    version = "v1alpha1",
    kind = "Karmada",
    plural = "karmadas",
    doc = "A Kubernetes control plane that runs as pods and serves as a hub.",
    namespaced,
    category = "karmada-io",
    status = "KarmadaStatus",
    derive = "PartialEq",
    derive = "Default",
    printcolumn = r#"{"name":"Ready","type":"string","jsonPath":".status.conditions[?(@.type==\"Ready\")].status"}"#,
    printcolumn = r#"{"name":"Rolling","type":"string","jsonPath":".status.conditions[?(@.type==\"towline.dev/RollingOut\")].status"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#,
    printcolumn = r#"{"name":"Message","type":"string","priority":1,"jsonPath":".status.conditions[?(@.type==\"Ready\")].message"}"#
)]
#[serde(default, rename_all = "camelCase")]
pub struct KarmadaSpec {
    #[serde(skip_serializing_if = "is_default")]
    pub host_cluster: HostCluster,
    #[serde(skip_serializing_if = "is_default")]
    pub components: Components,
    /// Takes the place of Kubernetes' own registry in the images' names.
    #[serde(skip_serializing_if = "is_default")]
    pub private_registry: Option<Registry>,
    #[serde(skip_serializing_if = "is_default")]
    pub custom_certificate: CustomCertificate,
    /// Karmada's gates, for the hub.
    #[serde(skip_serializing_if = "is_default")]
    pub feature_gates: BTreeMap<String, bool>,
    /// Not acted on: the CRDs come from Towline itself.
    #[serde(skip_serializing_if = "is_default")]
    pub crd_tarball: Freeform,
    /// Stops all changes, the renewal of certificates too.
    #[serde(skip_serializing_if = "is_default")]
    pub suspend: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct HostCluster {
    /// A Secret with the key `kubeconfig`. Without one, the host is the operator's own cluster.
    #[serde(skip_serializing_if = "is_default")]
    pub secret_ref: SecretRef,
    #[serde(skip_serializing_if = "is_default")]
    pub networking: Networking,
    /// Not acted on: the kubeconfig names the server.
    #[serde(skip_serializing_if = "is_default")]
    pub api_endpoint: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct SecretRef {
    /// The resource's own by default.
    #[serde(skip_serializing_if = "is_default")]
    pub namespace: String,
    #[serde(skip_serializing_if = "is_default")]
    pub name: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Networking {
    /// The host's domain for Services: `cluster.local` by default.
    #[serde(skip_serializing_if = "is_default")]
    pub dns_domain: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Registry {
    pub registry: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct CustomCertificate {
    /// A Secret on the host with `tls.crt` and `tls.key`: the authority for the API server and its clients.
    #[serde(rename = "apiServerCACert", skip_serializing_if = "is_default")]
    pub api_server_ca_cert: SecretRef,
    /// 365 by default.
    #[serde(skip_serializing_if = "is_default")]
    #[schemars(range(min = 1))]
    pub leaf_cert_validity_days: Option<i32>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Components {
    #[serde(skip_serializing_if = "is_default")]
    pub etcd: Etcd,
    #[serde(rename = "karmadaAPIServer", skip_serializing_if = "is_default")]
    pub api_server: ApiServer,
    #[serde(skip_serializing_if = "is_default")]
    pub kube_controller_manager: ControllerManager,
    /// Towline's hub runs under this name, with these pod settings.
    #[serde(skip_serializing_if = "is_default")]
    pub karmada_controller_manager: ControllerManager,
    /// Not acted on, like the five after it.
    #[serde(rename = "karmadaAggregatedAPIServer", skip_serializing_if = "is_default")]
    pub karmada_aggregated_api_server: Option<Freeform>,
    #[serde(skip_serializing_if = "is_default")]
    pub karmada_scheduler: Option<Freeform>,
    #[serde(skip_serializing_if = "is_default")]
    pub karmada_webhook: Option<Freeform>,
    #[serde(skip_serializing_if = "is_default")]
    pub karmada_descheduler: Option<Freeform>,
    #[serde(skip_serializing_if = "is_default")]
    pub karmada_metrics_adapter: Option<Freeform>,
    #[serde(skip_serializing_if = "is_default")]
    pub karmada_search: Option<Freeform>,
}

/// What every component's pods can be given.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct PodSettings {
    #[serde(skip_serializing_if = "is_default")]
    pub image_repository: String,
    #[serde(skip_serializing_if = "is_default")]
    pub image_tag: String,
    #[serde(skip_serializing_if = "is_default")]
    pub image_pull_policy: String,
    #[serde(skip_serializing_if = "is_default")]
    pub replicas: Option<i32>,
    #[serde(skip_serializing_if = "is_default")]
    pub labels: BTreeMap<String, String>,
    #[serde(skip_serializing_if = "is_default")]
    pub annotations: BTreeMap<String, String>,
    #[serde(skip_serializing_if = "is_default")]
    pub resources: Resources,
    pub priority_class_name: String,
    #[serde(skip_serializing_if = "is_default")]
    pub tolerations: Vec<PodToleration>,
    /// As in a Pod. It replaces the preference for different nodes.
    #[serde(skip_serializing_if = "is_default")]
    pub affinity: Option<Freeform>,
    #[serde(skip_serializing_if = "is_default")]
    pub pod_disruption_budget_config: Option<DisruptionBudget>,
}

impl Default for PodSettings {
    fn default() -> Self {
        Self {
            image_repository: String::new(),
            image_tag: String::new(),
            image_pull_policy: String::new(),
            replicas: None,
            labels: BTreeMap::new(),
            annotations: BTreeMap::new(),
            resources: Resources::default(),
            priority_class_name: "system-node-critical".into(),
            tolerations: Vec::new(),
            affinity: None,
            pod_disruption_budget_config: None,
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "has(self.minAvailable) != has(self.maxUnavailable)",
    "message": "exactly one of minAvailable and maxUnavailable must be set",
}]))]
pub struct DisruptionBudget {
    #[serde(skip_serializing_if = "is_default")]
    #[schemars(schema_with = "int_or_string")]
    pub min_available: Option<IntOrString>,
    #[serde(skip_serializing_if = "is_default")]
    #[schemars(schema_with = "int_or_string")]
    pub max_unavailable: Option<IntOrString>,
}

fn int_or_string(_: &mut SchemaGenerator) -> Schema {
    json_schema!({ "x-kubernetes-int-or-string": true })
}

/// One of the two. The default is a local one.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Etcd {
    #[serde(skip_serializing_if = "is_default")]
    pub local: Option<LocalEtcd>,
    #[serde(skip_serializing_if = "is_default")]
    pub external: Option<ExternalEtcd>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct LocalEtcd {
    #[serde(flatten)]
    pub pods: PodSettings,
    /// By default a claim, where the host has a default storage class.
    #[serde(skip_serializing_if = "is_default")]
    pub volume_data: VolumeData,
    #[serde(rename = "serverCertSANs", skip_serializing_if = "is_default")]
    pub server_cert_sans: Vec<String>,
    #[serde(rename = "peerCertSANs", skip_serializing_if = "is_default")]
    pub peer_cert_sans: Vec<String>,
}

/// At most one, each as in Kubernetes.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct VolumeData {
    #[serde(skip_serializing_if = "is_default")]
    pub volume_claim: Option<Freeform>,
    #[serde(skip_serializing_if = "is_default")]
    pub host_path: Option<Freeform>,
    #[serde(skip_serializing_if = "is_default")]
    pub empty_dir: Option<Freeform>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ExternalEtcd {
    pub endpoints: Vec<String>,
    /// A Secret in the resource's namespace on the host, with `ca.crt`, `tls.crt` and `tls.key`.
    pub secret_ref: SecretRef,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct ApiServer {
    #[serde(flatten)]
    pub pods: PodSettings,
    #[serde(flatten)]
    pub flags: Flags,
    pub service_type: ServiceType,
    #[serde(skip_serializing_if = "is_default")]
    pub service_annotations: BTreeMap<String, String>,
    #[serde(skip_serializing_if = "is_default")]
    pub load_balancer_class: String,
    /// For the Services of the new control plane: `10.96.0.0/12` by default.
    #[serde(skip_serializing_if = "is_default")]
    pub service_subnet: String,
    /// More names and addresses for its certificate.
    #[serde(rename = "certSANs", skip_serializing_if = "is_default")]
    pub cert_sans: Vec<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub extra_volumes: Vec<Freeform>,
    #[serde(skip_serializing_if = "is_default")]
    pub extra_volume_mounts: Vec<Freeform>,
    #[serde(skip_serializing_if = "is_default")]
    pub sidecar_containers: Vec<Freeform>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum ServiceType {
    #[default]
    #[serde(rename = "ClusterIP")]
    ClusterIp,
    NodePort,
    LoadBalancer,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Flags {
    /// By name, without dashes. Each replaces the flag that the operator would pass.
    #[serde(skip_serializing_if = "is_default")]
    pub extra_args: BTreeMap<String, String>,
    #[serde(skip_serializing_if = "is_default")]
    pub feature_gates: BTreeMap<String, bool>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct ControllerManager {
    #[serde(flatten)]
    pub pods: PodSettings,
    #[serde(flatten)]
    pub flags: Flags,
    /// `NAME` adds one to those that run by default, and `-NAME` leaves one out.
    #[serde(skip_serializing_if = "is_default")]
    pub controllers: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct KarmadaStatus {
    #[serde(skip_serializing_if = "is_default")]
    pub observed_generation: Option<i64>,
    #[serde(skip_serializing_if = "is_default")]
    pub conditions: Conditions,
    /// The administrator's kubeconfig, under the key `karmada.config`.
    #[serde(skip_serializing_if = "is_default")]
    pub secret_ref: SecretRef,
    /// On the host.
    #[serde(skip_serializing_if = "is_default")]
    pub api_server_service: Option<ServiceName>,
    #[serde(skip_serializing_if = "is_default")]
    pub kubernetes_version: String,
    /// Never written.
    #[serde(skip_serializing_if = "is_default")]
    pub karmada_version: String,
}

impl KarmadaStatus {
    pub fn says_we_installed_it(&self) -> bool {
        self.conditions.get(CERTIFICATES_VALID).is_some()
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ServiceName {
    pub name: String,
}
