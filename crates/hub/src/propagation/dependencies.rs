//! The annotation in which a binding lists the objects that its template takes along.

use std::collections::BTreeSet;

use kube::ResourceExt;
use serde::Deserialize;
use serde_json::{Value, json};
use towline_api::{binding::ResourceBinding, json_limits};
use towline_control::{Key, json};
use towline_kinds::dependencies::Dependency;

use super::id::{GroupKind, TemplateId};

pub(super) const ANNOTATION: &str = "resourcebinding.karmada.io/dependencies";

/// They are of the binding's namespace, whatever the annotation says.
pub(super) fn listed(key: &Key, binding: &ResourceBinding) -> Vec<Dependency> {
    if key.namespace.is_empty() {
        return Vec::new();
    }
    let text = binding.annotations().get(ANNOTATION);
    let listed: Value = text.and_then(|text| json_limits::parse(text).ok()).unwrap_or_default();
    let read = |entry: &Value| {
        let mut dependency = Dependency::deserialize(entry).ok()?;
        dependency.namespace.clone_from(&key.namespace);
        Some(dependency)
    };
    json::items(&listed).iter().filter_map(read).collect()
}

/// One that selects by labels has no name.
pub(super) fn id_of(dependency: &Dependency) -> TemplateId {
    let kind = GroupKind::new(&dependency.api_version, &dependency.kind);
    TemplateId::new(&kind, &Key::new(&dependency.namespace, &dependency.name))
}

pub(super) fn of_binding(key: &Key, binding: &ResourceBinding) -> Vec<TemplateId> {
    listed(key, binding).iter().map(id_of).collect()
}

pub(super) fn takes_along(binding: &ResourceBinding, id: &TemplateId, template: &Value) -> bool {
    let selects = |dependency: &Dependency| {
        let labels = Deserialize::deserialize(&template["metadata"]["labels"]).unwrap_or_default();
        let matcher = dependency.label_selector.as_ref().and_then(|it| it.to_matcher().ok());
        matcher.is_some_and(|matcher| matcher.matches(&labels))
    };
    listed(&Key::of(binding), binding).iter().any(|dependency| {
        let listed = id_of(dependency);
        listed == *id || (listed == id.of_any_name() && selects(dependency))
    })
}

pub(super) fn to_annotation(all: &BTreeSet<Dependency>) -> Option<String> {
    (!all.is_empty()).then(|| json!(all).to_string())
}
