//! What a Klusterlet asks for: where its agent runs, and with which flags. Whatever would keep the
//! agent from starting is refused, or left out and named.

use kube::ResourceExt;
use serde_json::json;
use towline_api::{
    addon::Driver,
    duration,
    klusterlet::{AgentWork, BootstrapSource, ClientRate, Klusterlet, KlusterletSpec},
    names::{self, AGENT_NAMESPACE, AGENT_PREFIX, BOOTSTRAP_SECRET, OPERATOR_NAMESPACE},
    operator::AuthType,
};
use towline_connect::ServerUrl;

use super::AgentRights;
use crate::{
    gates::{Gates, Known},
    pod,
};

/// Linux takes no argument over 128 KiB, and quoting can double a value.
const MAX_ANNOTATION_BYTES: usize = 60 * 1024;
const MAX_ALL_ANNOTATION_BYTES: usize = 200 * 1024;

/// Where a Klusterlet's objects are.
#[derive(Clone, Debug, PartialEq)]
pub struct Layout {
    pub name: String,
    pub is_hosted: bool,
    /// Of the agent's pod and Secrets, on the operator's cluster.
    pub agent_namespace: String,
    /// Of the agent's account on the managed cluster.
    pub managed_namespace: String,
}

impl Layout {
    pub fn of(klusterlet: &Klusterlet) -> Self {
        let (name, spec) = (klusterlet.name_any(), &klusterlet.spec);
        let is_hosted = matches!(&*spec.deploy_option.mode, "Hosted" | "SingletonHosted");
        let managed_namespace =
            if spec.namespace.is_empty() { AGENT_NAMESPACE } else { &spec.namespace }.to_owned();
        let agent_namespace = if is_hosted { &name } else { &managed_namespace }.clone();
        Self { name, is_hosted, agent_namespace, managed_namespace }
    }

    /// What marks the agent's AppliedManifestWorks. Unlike OCM's, the UID, it outlasts the resource.
    pub(super) fn record_id(&self) -> String {
        format!("klusterlet-{}", self.name)
    }

    fn check(&self) -> Result<(), String> {
        let is_reserved = |namespace: &String| {
            namespace.starts_with("kube-")
                || ["default", OPERATOR_NAMESPACE, towline_hub::NAMESPACE, names::ADDON_NAMESPACE]
                    .contains(&&**namespace)
        };
        if !names::is_dns_label(&self.name) {
            return Err(
                "its name must be at most 63 lower-case letters, digits and inner hyphens".into()
            );
        }
        if !self.managed_namespace.starts_with("open-cluster-management-")
            || !names::is_dns_label(&self.managed_namespace)
        {
            return Err("spec.namespace must be a namespace's name that starts with open-cluster-management-".into());
        }
        match [&self.agent_namespace, &self.managed_namespace]
            .into_iter()
            .find(|namespace| is_reserved(namespace))
        {
            Some(namespace) => {
                Err(format!("an agent needs a namespace of its own, which {namespace} cannot be"))
            }
            None => Ok(()),
        }
    }
}

pub(super) struct Plan {
    pub(super) layout: Layout,
    pub(super) rights: AgentRights,
    pub(super) gates: Gates,
    pub(super) bootstrap_secrets: Vec<String>,
    pub(super) flags: Vec<String>,
    pub(super) ignored: Vec<String>,
}

impl Plan {
    pub(super) fn of(klusterlet: &Klusterlet) -> Result<Self, String> {
        let (layout, spec) = (Layout::of(klusterlet), &klusterlet.spec);
        layout.check()?;
        let mode = &*spec.deploy_option.mode;
        if !layout.is_hosted && !["", "Default", "Singleton"].contains(&mode) {
            return Err(format!(
                "deployOption.mode {mode:?} is not Default, Singleton, Hosted or SingletonHosted"
            ));
        }
        if spec.registration_configuration.registration_driver.auth_type != AuthType::Csr {
            return Err("registrationConfiguration.registrationDriver.authType must be csr".into());
        }
        let rights = AgentRights::of(klusterlet)?;
        let gates = gates(spec);
        let ignored = [ignored_fields(spec), gates.ignored.clone()].concat();
        let mut plan = Self {
            layout,
            rights,
            gates,
            bootstrap_secrets: Vec::new(),
            flags: Vec::new(),
            ignored,
        };
        if !spec.cluster_name.is_empty() {
            names::check_cluster_name(&spec.cluster_name)
                .map_err(|error| format!("spec.clusterName: {error}"))?;
            plan.flag("cluster-name", &spec.cluster_name);
        }
        plan.flag("namespace", plan.layout.agent_namespace.clone());
        plan.hubs(spec)?;
        plan.metadata(spec)?;
        plan.registration(spec);
        plan.work(spec)?;
        for id in [plan.layout.record_id()].into_iter().chain(klusterlet.uid()) {
            plan.flag("work-agent-id", id);
        }
        for (gate, default) in [("ClusterProperty", false), ("RawFeedbackJsonString", true)] {
            if let Some(is_on) = plan.gates.get(gate).filter(|is_on| *is_on != default) {
                plan.flag("feature-gates", format!("{gate}={is_on}"));
            }
        }
        Ok(plan)
    }

    fn flag(&mut self, name: &str, value: impl std::fmt::Display) {
        self.flags.push(format!("--{name}={value}"));
    }

    fn hubs(&mut self, spec: &KlusterletSpec) -> Result<(), String> {
        let given = &spec.registration_configuration.bootstrap_kube_configs;
        let local = &given.local_secrets_config;
        let names: Vec<_> =
            local.kube_config_secrets.iter().map(|secret| secret.name.clone()).collect();
        if let Some(name) =
            names.iter().find(|name| name.len() > 253 || !name.split('.').all(names::is_dns_label))
        {
            return Err(format!("{name:?} in kubeConfigSecrets is not the name of a Secret"));
        }
        match (given.type_, names.is_empty()) {
            (BootstrapSource::LocalSecrets, false) => {
                names.iter().for_each(|name| self.flag("bootstrap-kubeconfig-secret", name));
                self.flag(
                    "hub-connection-timeout-seconds",
                    local.hub_connection_timeout_seconds.max(1),
                );
                self.bootstrap_secrets = names;
                return Ok(());
            }
            (BootstrapSource::None, true) => {}
            _ => self.ignored.push(
                "bootstrapKubeConfigs (it needs both type: LocalSecrets and kubeConfigSecrets)"
                    .into(),
            ),
        }
        self.bootstrap_secrets = vec![BOOTSTRAP_SECRET.into()];
        Ok(())
    }

    fn metadata(&mut self, spec: &KlusterletSpec) -> Result<(), String> {
        let registration = &spec.registration_configuration;
        let sizes =
            || registration.cluster_annotations.iter().map(|(key, value)| key.len() + value.len());
        if sizes().any(|size| size > MAX_ANNOTATION_BYTES)
            || sizes().sum::<usize>() > MAX_ALL_ANNOTATION_BYTES
        {
            let (each, all) = (MAX_ANNOTATION_BYTES / 1024, MAX_ALL_ANNOTATION_BYTES / 1024);
            return Err(format!(
                "clusterAnnotations are over the limit of {each} KiB each, or {all} KiB in all"
            ));
        }
        for (key, value) in &registration.cluster_annotations {
            if !key.starts_with(AGENT_PREFIX) {
                self.ignored.push(format!(
                    "cluster annotation {key:?} (its key must start with {AGENT_PREFIX})"
                ));
            } else if !names::is_qualified_name(key) {
                self.ignored.push(format!("cluster annotation {key:?} (not a valid key)"));
            } else if value.contains('\0') {
                self.flag("cluster-annotations-json", json!({ key: value }));
            } else {
                self.flag("cluster-annotations", pair(key, value));
            }
        }
        for (key, value) in &registration.cluster_labels {
            match names::is_qualified_name(key) && names::is_label_value(value) {
                true => self.flag("cluster-labels", pair(key, value)),
                false => {
                    self.ignored.push(format!("cluster label {key:?} (not a valid key and value)"))
                }
            }
        }
        self.flags.push("--sync-cluster-metadata".into());
        for (index, given) in spec.external_server_urls.iter().enumerate() {
            match given.url.starts_with("https://") && given.url.parse::<ServerUrl>().is_ok() {
                true => self.flag("spoke-external-server-urls", &given.url),
                false => self
                    .ignored
                    .push(format!("externalServerURLs[{index}] (not a valid https URL)")),
            }
        }
        Ok(())
    }

    fn registration(&mut self, spec: &KlusterletSpec) {
        let registration = &spec.registration_configuration;
        let (claims, addons) = (
            &registration.cluster_claim_configuration,
            &registration.add_on_kube_client_registration_driver,
        );
        for (field, flag, seconds) in [
            (
                "clientCertExpirationSeconds",
                "client-cert-expiration-seconds",
                registration.client_cert_expiration_seconds.into(),
            ),
            (
                "the add-on token's expirationSeconds",
                "addon-token-expiration-seconds",
                addons.token.expiration_seconds,
            ),
        ] {
            match seconds {
                0 => {}
                600..=0x1_0000_0000_i64 => self.flag(flag, seconds),
                _ => self.ignored.push(format!("{field} (Kubernetes takes 600 to 2^32)")),
            }
        }
        if addons.auth_type == Some(Driver::Token) {
            self.flag("addon-kubeclient-registration-auth", "token");
        }
        if *claims != Default::default() && claims.max_custom_cluster_claims > 0 {
            self.flag("max-custom-cluster-claims", claims.max_custom_cluster_claims);
        }
        for suffix in &claims.reserved_cluster_claim_suffixes {
            self.flag("reserved-cluster-claim-suffixes", suffix);
        }
    }

    fn work(&mut self, spec: &KlusterletSpec) -> Result<(), String> {
        let work = &spec.work_configuration;
        for (field, flag, text, least) in [
            (
                "appliedManifestWorkEvictionGracePeriod",
                "appliedmanifestwork-eviction-grace-period",
                &work.applied_manifest_work_eviction_grace_period,
                0,
            ),
            ("statusSyncInterval", "status-sync-interval", &work.status_sync_interval, 1),
        ] {
            if !text.is_empty() {
                let period = duration::parse(text).ok_or(format!(
                    "workConfiguration.{field} is not a duration of under 292 years"
                ))?;
                self.flag(flag, format!("{}s", period.as_secs().max(least)));
            }
        }
        Ok(())
    }
}

/// One value of a `key=value,...` flag, which is read as CSV.
fn pair(key: &str, value: &str) -> String {
    match value.contains([',', '"', '=', '\n', '\r']) {
        true => format!("\"{key}={}\"", value.replace('"', "\"\"")),
        false => format!("{key}={value}"),
    }
}

fn gates(spec: &KlusterletSpec) -> Gates {
    let registration = Known {
        field: "registrationConfiguration",
        switchable: "ClusterProperty",
        always_on: "ClusterClaim AddonManagement MultipleHubs",
        never_on: "V1beta1CSRAPICompatibility NetworkPolicies",
    };
    let work = Known {
        field: "workConfiguration",
        switchable: "RawFeedbackJsonString",
        always_on: "ExecutorValidatingCaches",
        never_on: "",
    };
    Gates::sort([
        (registration, &spec.registration_configuration.feature_gates),
        (work, &spec.work_configuration.feature_gates),
    ])
}

fn ignored_fields(spec: &KlusterletSpec) -> Vec<String> {
    let (registration, work, unset) =
        (&spec.registration_configuration, &spec.work_configuration, AgentWork::default());
    let fields = [
        ("imagePullSpec", !spec.image_pull_spec.is_empty()),
        ("registrationImagePullSpec", !spec.registration_image_pull_spec.is_empty()),
        ("workImagePullSpec", !spec.work_image_pull_spec.is_empty()),
        (
            "externalServerURLs[].caBundle",
            spec.external_server_urls.iter().any(|url| !url.ca_bundle.is_empty()),
        ),
        (
            "registrationConfiguration.registrationDriver.awsIrsa",
            !registration.registration_driver.aws_irsa.0.is_empty(),
        ),
        (
            "registrationConfiguration.kubeAPIQPS and kubeAPIBurst",
            registration.rate != ClientRate::default(),
        ),
        ("workConfiguration.kubeAPIQPS and kubeAPIBurst", work.rate != ClientRate::default()),
        (
            "workConfiguration.hubKubeAPIQPS and hubKubeAPIBurst",
            (work.hub_qps, work.hub_burst) != (unset.hub_qps, unset.hub_burst),
        ),
    ];
    let set = fields.into_iter().filter(|(_, is_set)| *is_set).map(|(name, _)| name.to_owned());
    set.chain(pod::unused(&spec.resource_requirement)).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;

    fn plan(name: &str, spec: Value) -> Result<Plan, String> {
        Plan::of(&Klusterlet::new(name, serde_json::from_value(spec).unwrap()))
    }

    #[test]
    fn an_empty_spec_sets_nothing_but_the_agents_place() {
        let plan = plan("k", json!({})).unwrap();
        assert_eq!(
            plan.flags,
            [
                "--namespace=open-cluster-management-agent",
                "--sync-cluster-metadata",
                "--work-agent-id=klusterlet-k"
            ]
        );
        assert_eq!((plan.bootstrap_secrets, plan.ignored), (vec![BOOTSTRAP_SECRET.into()], vec![]));
    }

    #[test]
    fn what_would_crash_the_agent_is_left_out_and_named() {
        let registration = json!({
            "clusterAnnotations": {"agent.open-cluster-management.io.evil/a": "1", "agent.open-cluster-management.io/a b": "2"},
            "clusterLabels": {"zone": "a b"},
            "clientCertExpirationSeconds": 60,
            "bootstrapKubeConfigs": {"type": "LocalSecrets"},
        });
        let named = plan("k", json!({"registrationConfiguration": registration, "externalServerURLs": [{"url": "http://a"}]})).unwrap();
        assert_eq!(named.flags, plan("k", json!({})).unwrap().flags);
        assert_eq!(named.ignored.len(), 6, "{:?}", named.ignored);
    }

    #[test]
    fn an_agent_never_gets_someone_elses_namespace() {
        for (name, spec, cause) in [
            ("kube-system", json!({"deployOption": {"mode": "Hosted"}}), "namespace of its own"),
            ("k", json!({"namespace": "open-cluster-management-hub"}), "namespace of its own"),
            ("k", json!({"namespace": "production"}), "starts with"),
            ("k", json!({"deployOption": {"mode": "hosted"}}), "is not Default"),
            ("k", json!({"clusterName": "default"}), "reserved"),
        ] {
            assert!(plan(name, spec).err().unwrap().contains(cause), "{cause}");
        }
    }
}
