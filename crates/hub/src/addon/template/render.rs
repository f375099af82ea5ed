//! The manifests of one add-on on one cluster.

use std::{
    collections::{BTreeSet, HashSet},
    fmt::Display,
    sync::Arc,
};

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};
use towline_api::{
    abridge,
    addon_template::AddOnTemplateSpec,
    names::{ADDON_NAMESPACE, is_dns_label, is_label_value},
};
use towline_control::{Key, json};
use towline_kinds::{Kind, scope, workload::built_in};

use super::{
    RenderError, images,
    pods::{self, Additions, KUBECONFIG_PATH},
    registration,
    variables::Variables,
};
use crate::addon::{
    config::{Config, DeploymentConfig},
    work::manifest_id,
};

/// As a label or an annotation, it marks a Job or a Pod that runs before the add-on is removed.
const HOOK_MARKS: [&str; 2] = [
    "addon.open-cluster-management.io/addon-pre-delete",
    "open-cluster-management.io/addon-pre-delete",
];
/// A work with one such manifest, and its status, still fits into the hub's API server.
const MAX_MANIFEST_BYTES: usize = 1 << 20;
const MAX_SUBSTITUTED_BYTES: usize = 4 << 20;
const MAX_TITLE_CHARS: usize = 200;

/// The first template and the first deployment config among a cluster's references.
pub(in crate::addon) struct Configs {
    pub(in crate::addon) template: Arc<Config>,
    pub(in crate::addon) deployment: Option<Arc<Config>>,
    /// They have exactly the hashes that the references name.
    pub(in crate::addon) is_exact: bool,
}

impl Configs {
    pub(in crate::addon) fn for_cluster<'a>(&'a self, addon: &'a Key) -> Option<Template<'a>> {
        let config = self.deployment.as_ref().and_then(|config| config.deployment());
        Some(Template { addon, spec: self.template.template()?, config })
    }
}

/// A template, with all that decides what becomes of it on one cluster.
#[derive(Clone, Copy)]
pub(in crate::addon) struct Template<'a> {
    /// Its namespace is the cluster's name.
    pub(in crate::addon) addon: &'a Key,
    pub(in crate::addon) spec: &'a AddOnTemplateSpec,
    pub(in crate::addon) config: Option<&'a DeploymentConfig>,
}

#[derive(Debug, Default, PartialEq)]
pub(in crate::addon) struct Rendered {
    pub(in crate::addon) manifests: Vec<Value>,
    pub(in crate::addon) hooks: Vec<Value>,
    pub(in crate::addon) unknown_variables: BTreeSet<String>,
}

/// Renders a template with no deployment config. Returns the variables that such a config must set.
pub fn check(addon: &str, spec: &AddOnTemplateSpec) -> Result<BTreeSet<String>, RenderError> {
    let template = Template { addon: &Key::new("any-cluster", addon), spec, config: None };
    Ok(template.render("")?.unknown_variables)
}

impl<'a> Template<'a> {
    /// `registries` is the value of the cluster's annotation for image mirrors.
    pub(in crate::addon) fn render(&self, registries: &str) -> Result<Rendered, RenderError> {
        if !is_label_value(&self.addon.name) {
            return Err(RenderError::Name);
        }
        registration::check(&self.spec.registration)?;
        let namespace = self.install_namespace();
        let config = self.config.map(|config| &config.spec);
        let mirrors = match config.filter(|config| !config.registries.is_empty()) {
            Some(config) => config.registries.clone(),
            None => images::of_cluster(registries)?,
        };
        let additions = Additions {
            addon: &self.addon.name,
            namespace: &namespace,
            environment: self.environment(&namespace),
            registrations: &self.spec.registration,
            config,
            mirrors: &mirrors,
        };
        let mut variables = self.variables(&namespace);
        let mut rendered = Rendered::default();
        let mut ids = HashSet::new();
        for (index, stored) in self.spec.agent_spec.workload.manifests.iter().enumerate() {
            let mut manifest = stored.parse().map_err(|error| {
                in_manifest(index, &Value::Null, &format_args!("cannot be read: {error}"))
            })?;
            let title =
                json!({ "kind": manifest["kind"], "metadata": Key::of_json(&manifest).metadata() });
            let failed = |problem: &dyn Display| in_manifest(index, &title, problem);
            variables.substitute(&mut manifest).map_err(|error| failed(&error))?;
            self.move_to_stated_namespace(&mut manifest);
            fill_in_namespace(&mut manifest, &namespace);
            check_manifest(&manifest).map_err(|error| failed(&error))?;
            let is_hook = is_hook(&manifest);
            additions.apply(&mut manifest, is_hook).map_err(|error| failed(&error))?;
            if !ids.insert(manifest_id(&manifest)) {
                return Err(failed(&"is the same object as an earlier one"));
            }
            if is_hook { &mut rendered.hooks } else { &mut rendered.manifests }.push(manifest);
        }
        if rendered.manifests.is_empty() {
            return Err(RenderError::Empty);
        }
        let ca = self.proxy_ca(&namespace)?;
        rendered.manifests.extend(ca.filter(|ca| !ids.contains(&manifest_id(ca))));
        Ok(Rendered { unknown_variables: variables.unknown, ..rendered })
    }

    /// Where the add-on's credentials go: the config's namespace, else that of its first Deployment,
    /// else that of its first DaemonSet.
    pub(in crate::addon) fn install_namespace(&self) -> String {
        if let Some(stated) = self.stated_namespace() {
            return stated.to_owned();
        }
        let of_first = |kind: &str| {
            let first = self.manifests_with(kind).find(|manifest| built_in(manifest) == kind)?;
            let namespace =
                self.variables(ADDON_NAMESPACE).in_text(json::metadata(&first, "namespace"));
            namespace.ok().filter(|namespace| is_dns_label(namespace))
        };
        of_first("Deployment").or_else(|| of_first("DaemonSet")).unwrap_or(ADDON_NAMESPACE.into())
    }

    pub(in crate::addon) fn has_hooks(&self) -> bool {
        self.manifests_with("addon-pre-delete").any(|manifest| is_hook(&manifest))
    }

    pub(in crate::addon) fn stated_namespace(&self) -> Option<&'a str> {
        self.config?.stated_namespace()
    }

    /// Parses only the manifests that may hold this text.
    fn manifests_with(&self, text: &str) -> impl Iterator<Item = Value> {
        let manifests = self.spec.agent_spec.workload.manifests.iter();
        manifests
            .filter(move |it| it.may_contain(text))
            .filter_map(|manifest| manifest.parse().ok())
    }

    fn custom_variables(&self) -> impl Iterator<Item = (&'a str, &'a str)> {
        let variables =
            self.config.into_iter().flat_map(|config| &config.spec.customized_variables);
        variables.map(|variable| (variable.name.as_str(), variable.value.as_str()))
    }

    fn variables<'b>(&'b self, namespace: &'b str) -> Variables<'b> {
        let own = self.environment(namespace).into_iter().chain([("INSTALL_NAMESPACE", namespace)]);
        let mut values: std::collections::BTreeMap<&str, &str> = self.custom_variables().collect();
        values.extend(own);
        Variables { values, unknown: BTreeSet::new(), room: MAX_SUBSTITUTED_BYTES }
    }

    /// The variables that every container gets.
    fn environment<'b>(&'b self, namespace: &'b str) -> Vec<(&'static str, &'b str)> {
        let custom = self.custom_variables().find(|(name, _)| *name == "HUB_KUBECONFIG");
        let kubeconfig = custom.map_or(KUBECONFIG_PATH, |(_, path)| path);
        let has_namespace =
            self.config.is_some_and(|it| !it.spec.agent_install_namespace.is_empty());
        let all = [
            (!self.spec.registration.is_empty()).then_some(("HUB_KUBECONFIG", kubeconfig)),
            Some(("CLUSTER_NAME", self.addon.namespace.as_str())),
            has_namespace.then_some(("INSTALL_NAMESPACE", namespace)),
        ];
        all.into_iter().flatten().collect()
    }

    fn move_to_stated_namespace(&self, manifest: &mut Value) {
        let Some(namespace) = self.stated_namespace() else { return };
        let replace = |field: Option<&mut Value>| {
            if let Some(field) =
                field.filter(|field| field.as_str().is_some_and(|it| !it.is_empty()))
            {
                *field = namespace.into();
            }
        };
        replace(manifest.pointer_mut("/metadata/namespace"));
        match (manifest["apiVersion"].as_str(), manifest["kind"].as_str()) {
            (Some("v1"), Some("Namespace")) => replace(manifest.pointer_mut("/metadata/name")),
            (_, Some("RoleBinding" | "ClusterRoleBinding")) => {
                let subjects = manifest.get_mut("subjects").and_then(Value::as_array_mut);
                for subject in subjects.into_iter().flatten() {
                    if subject["kind"] == "ServiceAccount" {
                        subject["namespace"] = namespace.into();
                    }
                }
            }
            _ => {}
        }
    }

    fn proxy_ca(&self, namespace: &str) -> Result<Option<Value>, RenderError> {
        let encoded = self.config.map_or("", |config| &config.spec.proxy_config.ca_bundle);
        if encoded.is_empty() {
            return Ok(None);
        }
        let bytes = BASE64_STANDARD.decode(encoded.replace(['\r', '\n'], "")).ok();
        let text =
            bytes.and_then(|bytes| String::from_utf8(bytes).ok()).ok_or(RenderError::CaBundle)?;
        let metadata = Key::new(namespace, &pods::ca_config_map(&self.addon.name)).metadata();
        let data = json!({ pods::CA_KEY: text });
        Ok(Some(
            json!({ "apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data }),
        ))
    }
}

fn in_manifest(index: usize, manifest: &Value, problem: &dyn Display) -> RenderError {
    let kind = manifest["kind"].as_str().unwrap_or("no kind");
    let title = abridge(format!("{kind} {}", Key::of_json(manifest)).trim_end(), MAX_TITLE_CHARS);
    RenderError::Manifest { number: index + 1, title, problem: problem.to_string() }
}

/// An object of one of Kubernetes' own kinds would otherwise land apart from the add-on's Secrets.
fn fill_in_namespace(manifest: &mut Value, namespace: &str) {
    let kind = Kind::of(manifest);
    let is_namespaced = !kind.name.is_empty() && !scope::is_cluster_scoped(kind.group, kind.name);
    if is_namespaced && json::metadata(manifest, "namespace").is_empty() {
        json::map_at(manifest, &["metadata"]).insert("namespace".into(), namespace.into());
    }
}

fn is_hook(manifest: &Value) -> bool {
    let has_mark =
        |mark: &&str| json::annotation(manifest, mark).or(json::label(manifest, mark)).is_some();
    ["Job", "Pod"].contains(&built_in(manifest)) && HOOK_MARKS.iter().any(has_mark)
}

#[derive(Debug, thiserror::Error)]
enum InvalidManifest {
    #[error("has no {0}")]
    Lacks(&'static str),
    #[error("gets the {0} {1:?}, which is not valid")]
    Invalid(&'static str, String),
    #[error("is over the limit of 1 MiB")]
    TooLarge,
}

/// A variable that has no value leaves a gap, as in `-agent`. Such an object would replace the right one.
fn check_manifest(manifest: &Value) -> Result<(), InvalidManifest> {
    let Key { namespace, name } = Key::of_json(manifest);
    let text = |field: &str| manifest[field].as_str().unwrap_or_default();
    for (field, value) in
        [("apiVersion", text("apiVersion")), ("kind", text("kind")), ("name", &name)]
    {
        if value.is_empty() {
            return Err(InvalidManifest::Lacks(field));
        }
    }
    let is_misplaced = |c: char| c.is_whitespace() || "/%{}\"".contains(c);
    if name.contains(is_misplaced) || name.starts_with(['-', '.']) || name.ends_with('-') {
        return Err(InvalidManifest::Invalid("name", abridge(&name, MAX_TITLE_CHARS)));
    }
    if !namespace.is_empty() && !is_dns_label(&namespace) {
        return Err(InvalidManifest::Invalid("namespace", abridge(&namespace, MAX_TITLE_CHARS)));
    }
    if manifest.to_string().len() > MAX_MANIFEST_BYTES {
        return Err(InvalidManifest::TooLarge);
    }
    Ok(())
}
