//! The labels and annotations by which templates and bindings name their policy, and what the hub
//! remembers on a binding.

use std::collections::BTreeMap;

use jiff::Timestamp;
use kube::{ResourceExt, api::ObjectMeta};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use towline_api::{
    binding::ResourceBinding,
    json_limits,
    propagation::{PropagationPolicy, REBALANCE_ANNOTATION},
};
use towline_control::{Key, json};
use towline_schedule::propagation::{moves::Move, workload};

use super::{
    id::{GroupKind, TemplateId},
    images::LeftOut,
};

pub(super) const FINALIZER: &str = "karmada.io/binding-controller";
pub(super) const APPLIED_PLACEMENT: &str = "policy.karmada.io/applied-placement";
pub(super) const DEPENDENCIES: &str = "resourcebinding.karmada.io/dependencies";
pub(super) const MEMORY: &str = "towline.dev/memory";
/// On a template of a lazy policy: the digest that an edit must change.
pub(super) const AWAITING_EDIT: &str = "towline.dev/awaiting-edit";

const NAMESPACE: &str = "propagationpolicy.karmada.io/namespace";
const NAMES: [&str; 2] =
    ["propagationpolicy.karmada.io/name", "clusterpropagationpolicy.karmada.io/name"];
const IDS: [&str; 2] = [
    "propagationpolicy.karmada.io/permanent-id",
    "clusterpropagationpolicy.karmada.io/permanent-id",
];

pub(super) fn id_label(policy: &PropagationPolicy) -> (&'static str, String) {
    let label = if policy.metadata.namespace.is_some() { IDS[0] } else { IDS[1] };
    (label, policy.labels().get(label).cloned().or(policy.uid()).unwrap_or_default())
}

/// The policy that an object in `namespace` says it has.
pub(super) fn holder(namespace: &str, annotation: impl Fn(&str) -> Option<String>) -> Option<Key> {
    annotation(NAMES[0])
        .map(|name| Key::new(namespace, &name))
        .or_else(|| Some(Key::global(&annotation(NAMES[1])?)))
}

/// Each mark as `labels` or `annotations`, its key, and its value under this policy.
pub(super) fn claim(
    policy: Option<&PropagationPolicy>,
) -> Vec<(&'static str, &'static str, Option<String>)> {
    let namespace = policy.and_then(|policy| policy.namespace());
    let mut all = vec![("annotations", NAMESPACE, namespace.clone())];
    for ((name, id), is_namespaced) in NAMES.into_iter().zip(IDS).zip([true, false]) {
        let policy = policy.filter(|_| namespace.is_some() == is_namespaced);
        all.extend([
            ("annotations", name, policy.map(|policy| policy.name_any())),
            ("labels", id, policy.map(|policy| id_label(policy).1)),
        ]);
    }
    all
}

pub(super) fn set(metadata: &mut ObjectMeta, field: &str, key: &str, value: Option<String>) {
    let map = if field == "labels" { &mut metadata.labels } else { &mut metadata.annotations };
    match value {
        Some(value) => map.get_or_insert_default().insert(key.to_owned(), value),
        None => map.as_mut().and_then(|map| map.remove(key)),
    };
    map.take_if(|map| map.is_empty());
}

/// What of a template goes to the clusters. A change of policy alone changes none of it.
pub(super) fn contents(template: &Value) -> Value {
    let mut contents = template.clone();
    workload::prune(&mut contents);
    let marks = claim(None);
    retain_keys(&mut contents, |key| {
        ![AWAITING_EDIT, REBALANCE_ANNOTATION].contains(&key)
            && marks.iter().all(|mark| mark.1 != key)
    });
    contents
}

/// Changes only when a person edits the template.
pub(super) fn edit_digest(contents: &Value) -> String {
    let mut contents = contents.clone();
    retain_keys(&mut contents, |key| !towline_api::binding::is_karmadas(key));
    json::digest(&contents)
}

fn retain_keys(object: &mut Value, keeps: impl Fn(&str) -> bool) {
    for field in ["labels", "annotations"] {
        json::map_at(object, &["metadata", field]).retain(|key, _| keeps(key));
        json::map_at(object, &["metadata"]).retain(|name, map| name != field || *map != json!({}));
    }
}

/// It is written with the binding's spec, so that the two never disagree.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Memory {
    /// The template's [`edit_digest`] when the policy's terms were last taken.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub(super) edit: String,
    /// The affinity term in use.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub(super) term: String,
    /// The requests for a fresh start that have been followed.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(super) rebalanced: Vec<String>,
    /// In milliseconds since the epoch, by cluster.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub(super) unhealthy_since: BTreeMap<String, i64>,
    /// The node ports that the hub's API server chose.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(super) allocated_ports: Vec<i64>,
    /// A divided Job's, by cluster.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub(super) completions: BTreeMap<String, u32>,
    /// The old replicas that stay, and the clusters that they wait for.
    #[serde(skip_serializing_if = "Move::is_idle")]
    pub(super) moving: Move,
    /// Of the clusters as the hub last saw them, so that it notices when someone else changes them.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub(super) shares_digest: String,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub(super) images_left_out: LeftOut,
    /// The clusters outside its spec that still have a copy, which needs its dependencies.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(super) leaving: Vec<String>,
    /// For each binding in `requiredBy`, the name of its works.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub(super) dependents: BTreeMap<String, String>,
}

impl Memory {
    pub(super) fn of(binding: &ResourceBinding) -> Self {
        binding
            .annotations()
            .get(MEMORY)
            .and_then(|text| serde_json::from_str(text).ok())
            .unwrap_or_default()
    }

    pub(super) fn unhealthy(&self) -> BTreeMap<String, Timestamp> {
        self.unhealthy_since
            .iter()
            .filter_map(|(cluster, since)| {
                Some((cluster.clone(), Timestamp::from_millisecond(*since).ok()?))
            })
            .collect()
    }
}

/// The objects that a binding's template needs. They are of the core group and of its namespace,
/// whatever the annotation says.
pub(super) fn dependencies(key: &Key, binding: &ResourceBinding) -> Vec<TemplateId> {
    let listed: Value = binding
        .annotations()
        .get(DEPENDENCIES)
        .and_then(|text| json_limits::parse(text).ok())
        .unwrap_or_default();
    let id = |entry: &Value| {
        Some(TemplateId::new(
            &GroupKind::new("v1", entry["kind"].as_str()?),
            &Key::new(&key.namespace, entry["name"].as_str()?),
        ))
    };
    json::items(&listed).iter().filter_map(id).filter(|_| !key.namespace.is_empty()).collect()
}

pub(super) fn list_dependencies<'a>(all: impl Iterator<Item = &'a TemplateId>) -> Option<String> {
    let entries: Vec<_> = all.map(|id| json!({ "apiVersion": "v1", "kind": id.kind.1, "namespace": id.namespace, "name": id.name })).collect();
    (!entries.is_empty()).then(|| json!(entries).to_string())
}
