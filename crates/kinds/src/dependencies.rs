//! The objects that a workload needs beside it.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use towline_api::selector::LabelSelector;

use super::workload::{built_in, pod_spec};

/// Each kind, and where a pod's spec names one. `*` is every item of a list, or field of a map.
const OF_PODS: [(&str, &[&str]); 4] = [
    (
        "ConfigMap",
        &[
            "*.*.env.*.valueFrom.configMapKeyRef.name",
            "*.*.envFrom.*.configMapRef.name",
            "volumes.*.configMap.name",
            "volumes.*.projected.sources.*.configMap.name",
        ],
    ),
    (
        "Secret",
        &[
            "*.*.env.*.valueFrom.secretKeyRef.name",
            "*.*.envFrom.*.secretRef.name",
            "imagePullSecrets.*.name",
            "volumes.*.*.secretName",
            "volumes.*.*.secretRef.name",
            "volumes.*.csi.nodePublishSecretRef.name",
            "volumes.*.projected.sources.*.secret.name",
        ],
    ),
    ("PersistentVolumeClaim", &["volumes.*.persistentVolumeClaim.claimName"]),
    ("ServiceAccount", &["serviceAccountName"]),
];

/// An object that goes along with another, or all those of a kind that have some labels.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
#[non_exhaustive]
pub struct Dependency {
    pub api_version: String,
    pub kind: String,
    /// If it is empty, the dependent's is meant.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub namespace: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub name: String,
    /// It counts only if there is no name.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub label_selector: Option<LabelSelector>,
}

impl Dependency {
    pub fn named(api_version: &str, kind: &str, name: &str) -> Self {
        Self {
            api_version: api_version.into(),
            kind: kind.into(),
            name: name.into(),
            ..Self::default()
        }
    }

    pub(crate) fn mistake(&self) -> Option<String> {
        match &self.label_selector {
            _ if self.api_version.is_empty() || self.kind.is_empty() => {
                Some("without apiVersion or kind".into())
            }
            _ if !self.name.is_empty() => None,
            None => Some("with neither a name nor a labelSelector".into()),
            Some(selector) => {
                Some(format!("with a bad selector: {}", selector.to_matcher().err()?))
            }
        }
    }
}

/// The kind and name of each dependency. All are in the `v1` API and in the object's namespace.
pub fn of(object: &Value) -> BTreeSet<(&'static str, &str)> {
    let mut all = BTreeSet::new();
    if built_in(object) == "Ingress" {
        all.extend(names(object, "spec.tls.*.secretName").map(|name| ("Secret", name)));
    }
    if let Some(pod) = pod_spec(object).and_then(|pointer| object.pointer(pointer)) {
        all.extend(of_pod(pod));
    }
    // A StatefulSet makes these claims itself.
    for name in names(object, "spec.volumeClaimTemplates.*.metadata.name") {
        all.remove(&("PersistentVolumeClaim", name));
    }
    all
}

pub(crate) fn of_pod(spec: &Value) -> BTreeSet<(&'static str, &str)> {
    let mut all = BTreeSet::new();
    for (kind, paths) in OF_PODS {
        all.extend(paths.iter().flat_map(|path| names(spec, path)).map(|name| (kind, name)));
    }
    all.remove(&("ServiceAccount", "default"));
    all
}

pub(crate) fn names<'a>(root: &'a Value, path: &str) -> impl Iterator<Item = &'a str> + use<'a> {
    values(root, path).into_iter().filter_map(Value::as_str).filter(|name| !name.is_empty())
}

pub(crate) fn values<'a>(root: &'a Value, path: &str) -> Vec<&'a Value> {
    let step = |values: Vec<&'a Value>, part: &str| {
        let children = |value: &'a Value| match (part, value) {
            ("*", Value::Array(items)) => items.iter().collect(),
            ("*", Value::Object(fields)) => fields.values().collect(),
            _ => Vec::from_iter(value.get(part)),
        };
        values.into_iter().flat_map(children).collect()
    };
    path.split('.').fold(vec![root], step)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn every_reference_of_a_pod_counts_but_a_claim_templates() {
        let claim = |name| json!({"persistentVolumeClaim": {"claimName": name}});
        let pod = json!({
            "serviceAccountName": "default",
            "imagePullSecrets": [{"name": "pull"}],
            "initContainers": [{"envFrom": [{"configMapRef": {"name": "init"}}]}],
            "containers": [{"env": [{"valueFrom": {"secretKeyRef": {"name": "env"}}}]}],
            "volumes": [claim("own"), claim("shared"), {"secret": {"secretName": "file"}}, {"projected": {"sources": [{"configMap": {"name": "part"}}]}}],
        });
        let set = json!({"apiVersion": "apps/v1", "kind": "StatefulSet", "spec": {"template": {"spec": pod}, "volumeClaimTemplates": [{"metadata": {"name": "own"}}]}});
        assert_eq!(
            of(&set).into_iter().map(|(_, name)| name).collect::<Vec<_>>(),
            ["init", "part", "shared", "env", "file", "pull"]
        );
    }
}
