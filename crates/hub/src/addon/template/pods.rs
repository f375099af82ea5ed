//! What is added to an add-on's pods: variables, credentials, and the settings of a deployment config.

use serde_json::{Value, json};
use towline_api::{
    addon,
    addon_template::{
        AddOnDeploymentConfigSpec, CredentialType, ImageMirror, ProxyConfig, RegistrationSpec,
    },
};
use towline_control::json;
use towline_kinds::Kind;

use super::images;

pub(super) const KUBECONFIG_PATH: &str = "/managed/hub-kubeconfig/kubeconfig";
pub(super) const CA_KEY: &str = "ca-bundle.crt";
/// The kubelet fills in the first. Without it, calls to the pod's own API server go to the proxy.
const NEVER_PROXIED: &str = "$(KUBERNETES_SERVICE_HOST),.svc,localhost";

pub(super) fn ca_config_map(addon: &str) -> String {
    format!("{addon}-proxy-ca")
}

pub(super) struct Additions<'a> {
    pub(super) addon: &'a str,
    /// The namespace that has the add-on's Secrets.
    pub(super) namespace: &'a str,
    pub(super) environment: Vec<(&'static str, &'a str)>,
    pub(super) registrations: &'a [RegistrationSpec],
    pub(super) config: Option<&'a AddOnDeploymentConfigSpec>,
    pub(super) mirrors: &'a [ImageMirror],
}

/// A volume, and where every container mounts it.
struct Mount {
    name: String,
    path: String,
    source: (&'static str, Value),
}

#[derive(Debug, thiserror::Error)]
#[error("has a pod spec in which {0} is no list of objects")]
pub(super) struct MalformedPod(&'static str);

impl Additions<'_> {
    /// Every kind with pods gets the mirrors. The rest is for Deployments, DaemonSets and hooks.
    pub(super) fn apply(&self, manifest: &mut Value, is_hook: bool) -> Result<(), MalformedPod> {
        let kind = Kind::of(manifest);
        let Some(pointer) = kind.pod_spec else { return Ok(()) };
        let name = json::metadata(manifest, "name").to_owned();
        // A pod cannot start while it mounts something that is in another namespace.
        let can_mount = json::metadata(manifest, "namespace") == self.namespace;
        let pod = manifest.pointer_mut(pointer).filter(|pod| pod["containers"].is_array());
        let pod = pod.ok_or(MalformedPod("containers"))?;

        let is_agent = is_hook || ["Deployment", "DaemonSet"].contains(&kind.name);
        let mounts = if is_agent && can_mount { self.mounts() } else { Vec::new() };
        for list in ["initContainers", "containers"] {
            for container in objects_in(pod, list)? {
                let image = container["image"].as_str().unwrap_or_default();
                if let Some(image) = images::mirrored(image, self.mirrors) {
                    container["image"] = image.into();
                }
                if is_agent {
                    self.add_to_container(container, &mounts)?;
                    self.set_resources(container, kind.plural, &name);
                }
            }
        }
        if is_agent {
            self.add_to_pod(pod, &mounts)?;
        }
        Ok(())
    }

    fn add_to_container(
        &self,
        container: &mut Value,
        mounts: &[Mount],
    ) -> Result<(), MalformedPod> {
        let own = self.environment.iter().map(|&(name, value)| (name, value.to_owned()));
        let has_ca = mounts.iter().any(|mount| mount.source.0 == "configMap");
        let ca = has_ca.then(|| ("CA_BUNDLE_FILE_PATH", format!("/managed/proxy-ca/{CA_KEY}")));
        let proxy = self.config.map(|config| proxy_variables(&config.proxy_config));
        for (name, value) in own.chain(proxy.into_iter().flatten()).chain(ca) {
            append(container, "env", json!({ "name": name, "value": value }))?;
        }
        for Mount { name, path, .. } in mounts {
            if json::items(&container["volumeMounts"]).iter().all(|it| it["mountPath"] != *path) {
                append(container, "volumeMounts", json!({ "name": name, "mountPath": path }))?;
            }
        }
        Ok(())
    }

    fn set_resources(&self, container: &mut Value, plural: &str, workload: &str) {
        let id = [plural, workload, container["name"].as_str().unwrap_or_default()];
        let matches = |pattern: &str| {
            pattern.splitn(3, ':').zip(id).all(|(wanted, part)| wanted == "*" || wanted == part)
        };
        let entries = self.config.iter().flat_map(|config| &config.resource_requirements);
        if let Some(entry) = entries.rev().find(|entry| matches(&entry.container_id)) {
            container["resources"] = json!(entry.resources);
        }
    }

    fn add_to_pod(&self, pod: &mut Value, mounts: &[Mount]) -> Result<(), MalformedPod> {
        for Mount { name, source: (type_, source), .. } in mounts {
            if json::items(&pod["volumes"]).iter().all(|it| it["name"] != *name) {
                append(pod, "volumes", json!({ "name": name, *type_: source }))?;
            }
        }
        let placement = self.config.and_then(|config| config.node_placement.as_ref());
        let Some(placement) = placement.filter(|it| **it != Default::default()) else {
            return Ok(());
        };
        let fields = json::map_at(pod, &[]);
        if !placement.node_selector.is_empty() {
            fields.insert("nodeSelector".into(), json!(placement.node_selector));
        }
        match &placement.tolerations[..] {
            [] => fields.remove("tolerations"),
            tolerations => fields.insert("tolerations".into(), json!(tolerations)),
        };
        Ok(())
    }

    fn mounts(&self) -> Vec<Mount> {
        let secret = |name: String| ("secret", json!({ "secretName": name }));
        let of_registration = |registration: &RegistrationSpec| match registration.type_ {
            CredentialType::KubeClient => Some(Mount {
                name: "hub-kubeconfig".into(),
                path: "/managed/hub-kubeconfig".into(),
                source: secret(addon::kubeconfig_secret(self.addon)),
            }),
            CredentialType::CustomSigner => {
                let signer = &registration.custom_signer.as_ref()?.signer_name;
                Some(Mount {
                    name: towline_control::shorten(
                        &format!("cert-{}", signer.replace(['/', '.'], "-")),
                        63,
                    ),
                    path: format!("/managed/{}", signer.replace('/', "-")),
                    source: secret(addon::certificate_secret(self.addon, signer)),
                })
            }
        };
        let mut mounts: Vec<_> = self.registrations.iter().filter_map(of_registration).collect();
        if let Some(proxy) = self.config.map(|config| &config.proxy_config)
            && !proxy.ca_bundle.is_empty()
            && !proxy_variables(proxy).is_empty()
        {
            mounts.push(Mount {
                name: "proxy-ca-bundle".into(),
                path: "/managed/proxy-ca".into(),
                source: ("configMap", json!({ "name": ca_config_map(self.addon) })),
            });
        }
        mounts
    }
}

fn proxy_variables(proxy: &ProxyConfig) -> Vec<(&'static str, String)> {
    if [&proxy.http_proxy, &proxy.https_proxy, &proxy.no_proxy].iter().all(|it| it.is_empty()) {
        return Vec::new();
    }
    // The kubelet would take a `$` in a password for the start of a reference.
    let literal = |url: &str| url.replace('$', "$$");
    let no_proxy = format!("{},{NEVER_PROXIED}", proxy.no_proxy);
    let variables = [
        (["HTTP_PROXY", "http_proxy"], literal(&proxy.http_proxy)),
        (["HTTPS_PROXY", "https_proxy"], literal(&proxy.https_proxy)),
        (["NO_PROXY", "no_proxy"], no_proxy.trim_start_matches(',').to_owned()),
    ];
    let set = variables.into_iter().filter(|(_, value)| !value.is_empty());
    set.flat_map(|(names, value)| names.map(|name| (name, value.clone()))).collect()
}

fn objects_in<'a>(
    parent: &'a mut Value,
    list: &'static str,
) -> Result<&'a mut [Value], MalformedPod> {
    match parent.get_mut(list) {
        None | Some(Value::Null) => Ok(&mut []),
        Some(Value::Array(items)) if items.iter().all(Value::is_object) => Ok(items),
        Some(_) => Err(MalformedPod(list)),
    }
}

fn append(parent: &mut Value, list: &'static str, item: Value) -> Result<(), MalformedPod> {
    match json::map_at(parent, &[]).entry(list).or_insert(Value::Null) {
        Value::Array(items) => items.push(item),
        absent @ Value::Null => *absent = json!([item]),
        _ => return Err(MalformedPod(list)),
    }
    Ok(())
}
