//! Which object a template is, the names that follow from that, and what is never one.

use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use towline_api::binding::ResourceBinding;
use towline_control::{Key, discovery::Served, json, shorten};

use crate::work::names;

const MAX_NAME_CHARS: usize = 253;
const MAX_STEM_CHARS: usize = 100;

/// An API group and a kind, whatever the version. Works store it as a pair.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(super) struct GroupKind(String, String);

impl GroupKind {
    pub(super) fn new(api_version: &str, kind: &str) -> Self {
        Self(json::group_and_version(api_version).0.to_owned(), kind.to_owned())
    }

    pub(super) fn group(&self) -> &str {
        &self.0
    }

    pub(super) fn kind(&self) -> &str {
        &self.1
    }

    /// This kind among those that its group serves, if it can be watched.
    pub(super) fn find_in<'a>(
        &self,
        group: impl IntoIterator<Item = &'a Served>,
    ) -> Option<&'a Served> {
        group.into_iter().find(|served| served.kind == self.kind() && served.can_be_watched)
    }

    /// The fleet's own kinds would steer the agents, and the others mean nothing on another cluster.
    pub(super) fn is_reserved(&self) -> bool {
        let is_within = |domain: &&str| {
            self.0.strip_suffix(*domain).is_some_and(|rest| rest.is_empty() || rest.ends_with('.'))
        };
        [
            "karmada.io",
            "open-cluster-management.io",
            "towline.dev",
            "coordination.k8s.io",
            "events.k8s.io",
        ]
        .iter()
        .any(is_within)
            || (self.0.is_empty() && self.1 == "Event")
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(super) struct TemplateId {
    pub(super) kind: GroupKind,
    pub(super) namespace: String,
    pub(super) name: String,
}

impl fmt::Display for TemplateId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.kind.kind(), self.key())
    }
}

impl TemplateId {
    pub(super) fn new(kind: &GroupKind, key: &Key) -> Self {
        Self { kind: kind.clone(), namespace: key.namespace.clone(), name: key.name.clone() }
    }

    pub(super) fn of_object(object: &Value) -> Self {
        let text = |field: &str| object[field].as_str().unwrap_or_default();
        Self::new(&GroupKind::new(text("apiVersion"), text("kind")), &Key::of_json(object))
    }

    /// Always in the binding's own namespace, whatever it says.
    pub(super) fn of_binding(key: &Key, binding: &ResourceBinding) -> Self {
        let resource = &binding.spec.resource;
        Self::new(
            &GroupKind::new(&resource.api_version, &resource.kind),
            &Key::new(&key.namespace, &resource.name),
        )
    }

    pub(super) fn key(&self) -> Key {
        Key::new(&self.namespace, &self.name)
    }

    /// Stands for all objects of its kind in its namespace.
    pub(super) fn of_any_name(&self) -> Self {
        Self::new(&self.kind, &Key::new(&self.namespace, ""))
    }

    /// Karmada's, unless that is too long, invalid or another template's.
    pub(super) fn binding_key(&self, is_free: impl Fn(&Key) -> bool) -> Key {
        let plain = format!("{}-{}", self.name, self.kind.kind()).to_lowercase().replace(':', ".");
        let is_valid = plain.len() <= MAX_NAME_CHARS && plain == as_subdomain(&plain);
        let usual = Some(Key::new(&self.namespace, &plain)).filter(|key| is_valid && is_free(key));
        usual.unwrap_or_else(|| Key::new(&self.namespace, &self.unique(&plain)))
    }

    pub(super) fn work_name(&self) -> String {
        self.unique(&format!("{}.{}-{}", self.namespace, self.name, self.kind.kind()))
    }

    fn unique(&self, stem: &str) -> String {
        let stem = shorten(&as_subdomain(stem), MAX_STEM_CHARS);
        names::of_template(&stem, self.kind.group(), self.kind.kind(), &self.key())
    }

    /// It is a cluster's own, or the fleet's.
    pub(super) fn is_reserved(&self) -> bool {
        let is_core = |kind| self.kind.group().is_empty() && self.kind.kind() == kind;
        let namespace = if is_core("Namespace") { &self.name } else { &self.namespace };
        ["kube-", "karmada-es-", "open-cluster-management"]
            .iter()
            .any(|prefix| namespace.starts_with(prefix))
            || ["karmada-system", "karmada-cluster"].contains(&&**namespace)
            || (is_core("ConfigMap") && self.name == "kube-root-ca.crt")
    }
}

/// As a DNS subdomain, but for its length.
fn as_subdomain(name: &str) -> String {
    let name = name.to_lowercase().replace(|c: char| !c.is_ascii_alphanumeric() && c != '.', "-");
    name.split('.')
        .map(|part| part.trim_matches('-'))
        .filter(|part| !part.is_empty())
        .collect::<Vec<_>>()
        .join(".")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_template_gets_valid_names_of_its_own() {
        let id = |group: &str, name: &str| {
            TemplateId::new(&GroupKind(group.into(), "Role".into()), &Key::new("n", name))
        };
        assert_eq!(id("a", "system:Web").binding_key(|_| true).name, "system.web-role");
        assert_ne!(id("a", "web").binding_key(|_| false), id("b", "web").binding_key(|_| false));
        assert_ne!(id("a", "web").work_name(), id("a", "Web").work_name());
        for name in ["x".repeat(253), "a b:-é:".into(), ":".into()] {
            for made in [id("a", &name).binding_key(|_| true).name, id("a", &name).work_name()] {
                assert!(made.len() <= MAX_NAME_CHARS && made == as_subdomain(&made), "{made}");
            }
        }
    }
}
