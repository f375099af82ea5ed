//! What the four kinds of pod in a control plane have in common.

use std::{cell::RefCell, collections::BTreeMap};

use k8s_openapi::api::{
    core::v1::{Container, PodSpec, PodTemplateSpec, Probe, Service, ServicePort, ServiceSpec},
    policy::v1::{PodDisruptionBudget, PodDisruptionBudgetSpec},
};
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use kube::api::ObjectMeta;
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};
use towline_api::karmada::{Flags, PodSettings};
use towline_control::{Key, Manifest, json};

use super::{
    plan::{Names, Plan},
    store::Store,
};
use crate::{
    pod::{self, Setting},
    secrets::Data,
    setup::MANAGED_BY,
};

const KUBERNETES_REGISTRY: &str = "registry.k8s.io/";
pub(super) const KUBERNETES_TAG: &str = "v1.36.2";
/// Where each pod finds its own Secret.
pub(super) const PKI: &str = "/etc/karmada/pki";

/// All that a control plane's objects are made from.
pub(super) struct Builder<'a> {
    pub(super) plan: &'a Plan<'a>,
    pub(super) store: &'a Store,
    pub(super) setting: &'a Setting,
    /// The fields that were met and do nothing.
    pub(super) ignored: RefCell<Vec<String>>,
}

/// One component's objects.
pub(super) struct Part {
    pub(super) workload: Manifest,
    /// Written first.
    pub(super) others: Vec<Manifest>,
}

pub(super) struct Component<'a> {
    /// In the spec.
    pub(super) field: &'static str,
    /// After the prefix, in its workload's name.
    pub(super) suffix: &'static str,
    /// Its `app.kubernetes.io/name`.
    pub(super) app: &'static str,
    pub(super) settings: &'a PodSettings,
}

impl Component<'_> {
    pub(super) fn selector(&self, names: &Names) -> BTreeMap<String, String> {
        [
            ("app.kubernetes.io/name".into(), self.app.into()),
            ("app.kubernetes.io/instance".into(), names.instance.clone()),
        ]
        .into()
    }

    pub(super) fn metadata(&self, names: &Names, key: &Key) -> ObjectMeta {
        let labels =
            self.selector(names).into_iter().chain([(MANAGED_BY.into(), "towline".into())]);
        ObjectMeta { labels: Some(labels.collect()), ..key.metadata() }
    }

    pub(super) fn service(
        &self,
        names: &Names,
        suffix: &str,
        ports: &[(&str, u16)],
        spec: ServiceSpec,
    ) -> Service {
        let port = |&(name, port): &(&str, u16)| ServicePort {
            name: Some(name.into()),
            port: port.into(),
            target_port: Some(IntOrString::Int(port.into())),
            ..ServicePort::default()
        };
        let spec = ServiceSpec {
            selector: Some(self.selector(names)),
            ports: Some(ports.iter().map(port).collect()),
            ..spec
        };
        Service {
            metadata: self.metadata(names, &names.key(suffix)),
            spec: Some(spec),
            status: None,
        }
    }
}

impl Builder<'_> {
    pub(super) fn ignore(&self, field: String) {
        self.ignored.borrow_mut().push(field);
    }

    /// Reads one of Kubernetes' own structures, and names the fields that it doesn't have.
    pub(super) fn typed<T: Serialize + DeserializeOwned>(
        &self,
        field: &str,
        given: &impl Serialize,
    ) -> Result<T, String> {
        let given = json!(given);
        let typed: T =
            serde_json::from_value(given.clone()).map_err(|error| format!("{field}: {error}"))?;
        lost_fields(&given, &json!(typed), field, &mut |path| {
            self.ignore(format!("{path} (no such field)"))
        });
        Ok(typed)
    }

    /// One of Kubernetes' programs, without probes. An image has to have it on its `PATH`.
    pub(super) fn upstream_pod(
        &self,
        settings: &PodSettings,
        (program, tag): (&str, &str),
        flags: BTreeMap<String, String>,
    ) -> PodSpec {
        let or = |given: &str, default: String| {
            if given.is_empty() { default } else { given.to_owned() }
        };
        let mut repository =
            or(&settings.image_repository, format!("{KUBERNETES_REGISTRY}{program}"));
        let registry = self
            .plan
            .spec
            .private_registry
            .as_ref()
            .map(|own| own.registry.trim_end_matches('/'))
            .filter(|own| !own.is_empty());
        if let Some((registry, path)) = registry.zip(repository.strip_prefix(KUBERNETES_REGISTRY)) {
            repository = format!("{registry}/{path}");
        }
        let container = Container {
            name: program.into(),
            image: Some(format!("{repository}:{}", or(&settings.image_tag, tag.into()))),
            command: Some(
                [program.into()]
                    .into_iter()
                    .chain(flags.iter().map(|(name, value)| format!("--{name}={value}")))
                    .collect(),
            ),
            resources: Some(pod::requests("50m", "128Mi")),
            ..pod::confined_container()
        };
        PodSpec { containers: vec![container], ..pod::confined_pod(self.setting) }
    }

    /// The user's settings on top of `pod`, and its Secret at [`PKI`].
    pub(super) fn template(
        &self,
        component: &Component<'_>,
        mut pod: PodSpec,
        secret: &Manifest,
    ) -> Result<PodTemplateSpec, String> {
        let (settings, selector) = (component.settings, component.selector(&self.plan.names));
        let set = |text: &String| Some(text.clone()).filter(|text| !text.is_empty());
        pod::mount_secret(&mut pod, "pki", &secret.key().name, PKI);
        pod.automount_service_account_token = Some(false);
        pod.priority_class_name = set(&settings.priority_class_name);
        pod.tolerations = pod::tolerations(&settings.tolerations);
        pod.affinity = Some(match &settings.affinity {
            Some(given) => self.typed(&format!("{}.affinity", component.field), given)?,
            None => pod::spread(&selector),
        });
        if let Some(main) = pod.containers.first_mut() {
            main.image_pull_policy =
                set(&settings.image_pull_policy).or(Some("IfNotPresent".into()));
            if settings.resources != Default::default() {
                main.resources = Some(pod::resources(&settings.resources));
            }
        }
        if !settings.resources.claims.is_empty() {
            self.ignore(format!("{}.resources.claims", component.field));
        }
        let mut template =
            pod::template(&settings.labels.clone().into_iter().chain(selector).collect(), pod);
        template.metadata.get_or_insert_default().annotations = Some(settings.annotations.clone());
        pod::roll_on(&mut template, json::digest(&secret.body["data"]));
        Ok(template)
    }

    pub(super) fn workload_metadata(&self, component: &Component<'_>) -> ObjectMeta {
        let mut metadata =
            component.metadata(&self.plan.names, &self.plan.names.key(component.suffix));
        metadata.labels = Some(
            component
                .settings
                .labels
                .clone()
                .into_iter()
                .chain(metadata.labels.into_iter().flatten())
                .collect(),
        );
        ObjectMeta { annotations: Some(component.settings.annotations.clone()), ..metadata }
    }

    pub(super) fn deployed(
        &self,
        component: &Component<'_>,
        template: PodTemplateSpec,
        secret: Manifest,
    ) -> Part {
        let (names, replicas) = (&self.plan.names, component.settings.replicas.unwrap_or(1));
        let mut deployment = pod::deployment(
            &names.key(component.suffix),
            &component.selector(names),
            replicas,
            PodSpec::default(),
        );
        (deployment.metadata, deployment.spec.get_or_insert_default().template) =
            (self.workload_metadata(component), template);
        Part {
            workload: Manifest::of(&deployment),
            others: [secret].into_iter().chain(self.budget(component)).collect(),
        }
    }

    pub(super) fn budget(&self, component: &Component<'_>) -> Option<Manifest> {
        let (names, given) =
            (&self.plan.names, component.settings.pod_disruption_budget_config.clone()?);
        let spec = PodDisruptionBudgetSpec {
            min_available: given.min_available,
            max_unavailable: given.max_unavailable,
            selector: Some(pod::label_selector(&component.selector(names))),
            unhealthy_pod_eviction_policy: None,
        };
        let metadata = component.metadata(names, &names.key(component.suffix));
        Some(Manifest::of(&PodDisruptionBudget { metadata, spec: Some(spec), status: None }))
    }

    pub(super) fn secret(&self, suffix: &str, data: Data) -> Manifest {
        data.into_secret(&self.plan.names.key(suffix))
    }
}

/// Ours, then the user's feature gates, then the user's own.
pub(super) fn flags(own: &[(&str, &str)], given: &Flags) -> BTreeMap<String, String> {
    let gates: Vec<_> =
        given.feature_gates.iter().map(|(name, is_on)| format!("{name}={is_on}")).collect();
    let gates = (!gates.is_empty()).then(|| ("feature-gates", gates.join(",")));
    let extra =
        given.extra_args.iter().map(|(name, value)| (name.trim_start_matches('-'), value.clone()));
    let all = own.iter().map(|&(name, value)| (name, value.to_owned())).chain(gates).chain(extra);
    all.map(|(name, value)| (pod::literal(name), pod::literal(&value))).collect()
}

pub(super) fn tls_probe(
    path: &str,
    port: u16,
    period_seconds: i32,
    failures: i32,
) -> Option<Probe> {
    let mut probe = pod::probe(path, port.into(), period_seconds, failures);
    probe.http_get.get_or_insert_default().scheme = Some("HTTPS".into());
    Some(probe)
}

fn lost_fields(given: &Value, kept: &Value, path: &str, lost: &mut impl FnMut(String)) {
    for (index, item) in json::items(given).iter().enumerate() {
        lost_fields(item, &kept[index], &format!("{path}[{index}]"), lost);
    }
    for (name, value) in
        given.as_object().into_iter().flatten().filter(|(_, value)| !value.is_null())
    {
        match kept.get(name) {
            Some(kept) => lost_fields(value, kept, &format!("{path}.{name}"), lost),
            None => lost(format!("{path}.{name}")),
        }
    }
}
