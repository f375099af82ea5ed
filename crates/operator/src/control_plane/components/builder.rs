//! What the pods of all four components have in common.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{Container, PodSpec, PodTemplateSpec, Probe};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};
use towline_api::karmada::{Flags, PodSettings};
use towline_control::{Manifest, json};

use super::component::Component;
use crate::{
    control_plane::{cert_store::CertStore, error::InvalidKarmada, plan::Plan},
    pod::{self, Setting, non_empty},
};

const KUBERNETES_REGISTRY: &str = "registry.k8s.io/";
pub(super) const KUBERNETES_TAG: &str = "v1.36.2";
/// Where each pod's own Secret is mounted.
pub(super) const PKI_MOUNT: &str = "/etc/karmada/pki";

/// Holds everything that a control plane's manifests are made from.
pub(super) struct Builder<'a> {
    pub(super) plan: &'a Plan<'a>,
    pub(super) store: &'a CertStore,
    pub(super) setting: &'a Setting,
    /// Collects the fields that are set and do nothing.
    pub(super) ignored: Vec<String>,
}

impl Builder<'_> {
    /// Reads one of Kubernetes' own structures, and names as ignored the fields that it doesn't have.
    pub(super) fn decode<T: Serialize + DeserializeOwned>(
        &mut self,
        field: &str,
        given: &impl Serialize,
    ) -> Result<T, InvalidKarmada> {
        let given = json!(given);
        let decoded: T = serde_json::from_value(given.clone())
            .map_err(|cause| InvalidKarmada::Malformed { field: field.to_owned(), cause })?;
        self.ignore_unknown_fields(&given, &json!(decoded), field);
        Ok(decoded)
    }

    fn ignore_unknown_fields(&mut self, given: &Value, decoded: &Value, path: &str) {
        for (index, item) in json::items(given).iter().enumerate() {
            self.ignore_unknown_fields(item, &decoded[index], &format!("{path}[{index}]"));
        }
        for (name, value) in given.as_object().into_iter().flatten() {
            if value.is_null() {
                continue;
            }
            match decoded.get(name) {
                Some(known) => self.ignore_unknown_fields(value, known, &format!("{path}.{name}")),
                None => self.ignored.push(format!("{path}.{name} (no such field)")),
            }
        }
    }

    /// A pod, without probes, for etcd or one of Kubernetes' programs. The image must have the
    /// program on its `PATH`.
    pub(super) fn upstream_pod(
        &self,
        settings: &PodSettings,
        program: &str,
        default_tag: &str,
        flags: &BTreeMap<String, String>,
    ) -> PodSpec {
        let mut command = vec![program.to_owned()];
        command.extend(flags.iter().map(|(name, value)| format!("--{name}={value}")));
        let container = Container {
            name: program.into(),
            image: Some(self.image(settings, program, default_tag)),
            command: Some(command),
            resources: Some(pod::requests("50m", "128Mi")),
            ..pod::restricted_container()
        };
        PodSpec { containers: vec![container], ..pod::restricted_pod(self.setting) }
    }

    /// A private registry replaces only Kubernetes' own.
    fn image(&self, settings: &PodSettings, program: &str, default_tag: &str) -> String {
        let tag = non_empty(&settings.image_tag).unwrap_or_else(|| default_tag.to_owned());
        let repository = non_empty(&settings.image_repository)
            .unwrap_or_else(|| format!("{KUBERNETES_REGISTRY}{program}"));
        if let Some(private) = &self.plan.spec.private_registry
            && let Some(registry) = non_empty(private.registry.trim_end_matches('/'))
            && let Some(path) = repository.strip_prefix(KUBERNETES_REGISTRY)
        {
            return format!("{registry}/{path}:{tag}");
        }
        format!("{repository}:{tag}")
    }

    /// Applies the user's settings to `pod`, and mounts its Secret. The pods restart when that changes.
    pub(super) fn template(
        &mut self,
        component: &Component<'_>,
        mut pod: PodSpec,
        secret: &Manifest,
    ) -> Result<PodTemplateSpec, InvalidKarmada> {
        let settings = component.settings;
        pod::mount_secret(&mut pod, "pki", &secret.key().name, PKI_MOUNT);
        pod.automount_service_account_token = Some(false);
        pod.priority_class_name = non_empty(&settings.priority_class_name);
        pod.tolerations = pod::tolerations(&settings.tolerations);
        pod.affinity = Some(match &settings.affinity {
            Some(given) => self.decode(&format!("{}.affinity", component.field), given)?,
            None => pod::spread_over_nodes(&component.selector()),
        });
        if let Some(main) = pod.containers.first_mut() {
            main.image_pull_policy =
                non_empty(&settings.image_pull_policy).or(Some("IfNotPresent".into()));
            if settings.resources != Default::default() {
                main.resources = Some(pod::resources(&settings.resources));
            }
        }
        if !settings.resources.claims.is_empty() {
            self.ignored.push(format!("{}.resources.claims", component.field));
        }
        let mut labels = settings.labels.clone();
        labels.extend(component.selector());
        let mut template = pod::template(&labels, pod);
        template.metadata.get_or_insert_default().annotations = Some(settings.annotations.clone());
        pod::restart_on_change(&mut template, json::digest(&secret.body["data"]));
        Ok(template)
    }
}

/// The path at which a pod finds this key of its own Secret.
pub(super) fn pki_path(file: &str) -> String {
    format!("{PKI_MOUNT}/{file}")
}

/// The user's feature gates win over our flags, and the user's extra arguments win over both.
pub(super) fn merge_flags(ours: &[(&str, &str)], given: &Flags) -> BTreeMap<String, String> {
    let mut flags = BTreeMap::new();
    let mut set = |name: &str, value: &str| {
        flags.insert(pod::escape_variables(name), pod::escape_variables(value));
    };
    for (name, value) in ours {
        set(name, value);
    }
    let gates: Vec<_> =
        given.feature_gates.iter().map(|(name, is_on)| format!("{name}={is_on}")).collect();
    if !gates.is_empty() {
        set("feature-gates", &gates.join(","));
    }
    for (name, value) in &given.extra_args {
        set(name.trim_start_matches('-'), value);
    }
    flags
}

pub(super) fn https_probe(path: &str, port: u16, period_seconds: i32, failures: i32) -> Probe {
    let mut probe = pod::probe(path, port.into(), period_seconds, failures);
    probe.http_get.get_or_insert_default().scheme = Some("HTTPS".into());
    probe
}
