//! What the policies and bindings need of the hub, and what is wrong with each policy.

use std::collections::BTreeSet;

use kube::{Resource, ResourceExt};
use serde_json::{Value, json};
use towline_api::{
    abridge,
    binding::ResourceBinding,
    overrides::OverridePolicy,
    propagation::{Affinity, PROBLEM_ANNOTATION, PropagationPolicy, ResourceSelector},
};
use towline_control::Key;
use towline_schedule::propagation::{self, Member, Strategy, overrides};

use crate::propagation::{
    dependencies,
    id::{GroupKind, TemplateId},
    images,
    memory::{ImagesByPolicy, Memory},
    policy_labels, questions, settings,
};

const MAX_PROBLEMS: usize = 5;
const MAX_PROBLEM_CHARS: usize = 1024;
/// It may name several images.
const MAX_OVERRIDE_PROBLEM_CHARS: usize = 2048;
/// A policy keeps them when it is exported from Karmada, and nothing here would remove them.
const KARMADAS_FINALIZERS: [&str; 2] = [
    "karmada.io/propagation-policy-controller",
    "karmada.io/cluster-propagation-policy-controller",
];

#[derive(Default)]
pub(super) struct Needs {
    pub(super) kinds: BTreeSet<GroupKind>,
    pub(super) free_capacity: bool,
    images_left_out: ImagesByPolicy,
}

/// How the hub's API server serves a kind.
pub(super) enum Serving {
    Served {
        api_version: String,
        is_namespaced: bool,
        watch_error: Option<String>,
    },
    NotServed,
    /// With the reason why it could not be looked up.
    Unknown(String),
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub(super) enum Problem {
    #[error("{0}")]
    Invalid(propagation::InvalidPolicy),
    #[error("{0} is never propagated")]
    ReservedKind(String),
    #[error("the hub has no objects of kind {kind} in {api_version}")]
    NotServed { kind: String, api_version: String },
    #[error("the hub cannot look up {api_version}: {cause}")]
    LookUpFailed { api_version: String, cause: String },
    #[error("{kind} is propagated as {preferred}, so a selector for {api_version} matches nothing")]
    OtherVersion { kind: String, preferred: String, api_version: String },
    #[error("{kind} has no namespace, so it needs a Cluster{policy_kind}")]
    NeedsClusterPolicy { kind: String, policy_kind: String },
    #[error("{0}")]
    InvalidOverride(String),
    #[error("it {0}")]
    ImagesLeftOut(String),
    #[error("the hub cannot watch {kind}: {cause}")]
    WatchFailed { kind: String, cause: String },
    #[error("there is no cluster {0}")]
    UnknownCluster(String),
    #[error("{0} is not acted on: {1}")]
    IgnoredSetting(&'static str, String),
}

impl Needs {
    pub(super) fn add_policy(&mut self, policy: &PropagationPolicy) {
        for selector in &policy.spec.resource_selectors {
            self.add_kind(GroupKind::new(&selector.api_version, &selector.kind));
        }
        self.free_capacity |= Strategy::of(&policy.spec.placement).needs_room();
    }

    pub(super) fn add_binding(&mut self, key: &Key, binding: &ResourceBinding) {
        let id = TemplateId::of_binding(key, binding);
        for dependency in dependencies::of_binding(key, binding) {
            self.add_kind(dependency.kind);
        }
        self.free_capacity |= questions::needs_room(&binding.spec);
        for (policy, images) in Memory::of(binding).images_left_out {
            // A binding has no say on another namespace's policy.
            if policy.split_once('/').is_none_or(|(namespace, _)| namespace == key.namespace) {
                let images = images.iter().map(|image| format!("{image} of {id}"));
                self.images_left_out.entry(policy).or_default().extend(images);
            }
        }
        self.add_kind(id.kind);
    }

    pub(super) fn problems_of_override(
        &self,
        policy: &OverridePolicy,
        members: &[Member],
        serving: impl Fn(&GroupKind) -> Option<Serving>,
    ) -> Vec<Problem> {
        let mut problems =
            Vec::from_iter(overrides::first_mistake(policy).map(Problem::InvalidOverride));
        for selector in &policy.spec.resource_selectors {
            problems.extend(selector_problem(policy, selector, &serving));
        }
        problems.extend(unknown_clusters(policy.spec.rules().map(|(target, _)| target), members));
        let images = self.images_left_out.get(&Key::of(policy).to_string());
        problems.extend(images.map(images::describe).map(Problem::ImagesLeftOut));
        problems.truncate(MAX_PROBLEMS);
        problems
    }

    pub(super) fn add_kind(&mut self, kind: GroupKind) {
        if !kind.is_reserved() {
            self.kinds.insert(kind);
        }
    }
}

pub(super) fn problems(
    policy: &PropagationPolicy,
    members: &[Member],
    serving: impl Fn(&GroupKind) -> Option<Serving>,
    has_class: impl Fn(&str) -> bool,
) -> Vec<Problem> {
    let spec = &policy.spec;
    let mut problems = Vec::from_iter(propagation::validate(policy).err().map(Problem::Invalid));
    for selector in &spec.resource_selectors {
        problems.extend(selector_problem(policy, selector, &serving));
    }
    let terms = spec.placement.cluster_affinities.iter().map(|term| &term.own.affinity);
    problems.extend(unknown_clusters(terms.chain(&spec.placement.cluster_affinity), members));
    let ignored = settings::not_acted_on(policy, has_class).into_iter();
    problems.extend(ignored.map(|(setting, why)| Problem::IgnoredSetting(setting, why)));
    problems.truncate(MAX_PROBLEMS);
    problems
}

fn unknown_clusters<'a>(
    affinities: impl Iterator<Item = &'a Affinity>,
    members: &[Member],
) -> impl Iterator<Item = Problem> {
    let names = affinities.flat_map(|affinity| &affinity.cluster_names);
    let unknown = names.filter(|name| propagation::find(members, name).is_none());
    unknown.cloned().map(Problem::UnknownCluster)
}

fn selector_problem<K: Resource<DynamicType = ()>>(
    policy: &K,
    selector: &ResourceSelector,
    serving: impl Fn(&GroupKind) -> Option<Serving>,
) -> Option<Problem> {
    let group_kind = GroupKind::new(&selector.api_version, &selector.kind);
    let kind = selector.kind.clone();
    let api_version = selector.api_version.clone();
    if group_kind.is_reserved() {
        return Some(Problem::ReservedKind(kind));
    }
    Some(match serving(&group_kind)? {
        Serving::NotServed => Problem::NotServed { kind, api_version },
        Serving::Unknown(cause) => Problem::LookUpFailed { api_version, cause },
        Serving::Served { api_version: preferred, .. } if preferred != api_version => {
            Problem::OtherVersion { kind, preferred, api_version }
        }
        Serving::Served { is_namespaced: false, .. } if policy.meta().namespace.is_some() => {
            Problem::NeedsClusterPolicy { kind, policy_kind: K::kind(&()).into() }
        }
        Serving::Served { watch_error, .. } => Problem::WatchFailed { kind, cause: watch_error? },
    })
}

fn describe(problems: &[Problem], most_chars: usize) -> Option<String> {
    let sentences: Vec<_> = problems.iter().map(Problem::to_string).collect();
    (!problems.is_empty()).then(|| abridge(&sentences.join("; "), most_chars))
}

/// The merge patch that gives an override policy its problems, if it lacks them.
pub(super) fn override_patch(policy: &OverridePolicy, problems: &[Problem]) -> Option<Value> {
    let problem = describe(problems, MAX_OVERRIDE_PROBLEM_CHARS);
    let is_right = policy.annotations().get(PROBLEM_ANNOTATION) == problem.as_ref();
    (!is_right).then(|| json!({ "metadata": { "annotations": { PROBLEM_ANNOTATION: problem } } }))
}

/// The merge patch that gives a policy its ID label and its problems, if it lacks either.
pub(super) fn policy_patch(policy: &PropagationPolicy, problems: &[Problem]) -> Option<Value> {
    let problem = describe(problems, MAX_PROBLEM_CHARS);
    let (label, id) = policy_labels::id_label(policy);
    let mut finalizers = policy.finalizers().to_vec();
    finalizers.retain(|name| !KARMADAS_FINALIZERS.contains(&name.as_str()));
    let is_right = policy.labels().contains_key(label)
        && policy.annotations().get(PROBLEM_ANNOTATION) == problem.as_ref()
        && finalizers == policy.finalizers();
    let metadata = json!({
        "labels": { label: id },
        "annotations": { PROBLEM_ANNOTATION: problem },
        "finalizers": finalizers,
    });
    (!is_right).then(|| json!({ "metadata": metadata }))
}

#[cfg(test)]
mod tests {
    use serde_json::from_value;

    use super::*;

    fn serving(kind: &GroupKind) -> Option<Serving> {
        Some(match kind.kind() {
            "Gadget" => Serving::NotServed,
            kind => Serving::Served {
                api_version: "v1".into(),
                is_namespaced: kind != "Namespace",
                watch_error: (kind == "Secret").then(|| "forbidden".into()),
            },
        })
    }

    #[test]
    fn an_override_policy_is_told_of_its_mistakes_too() {
        let lower_case =
            json!({"matchExpressions": [{"key": "a", "operator": "in", "values": ["b"]}]});
        for (selector, target, expected) in [
            (json!({"kind": "Pod"}), json!({}), None),
            (json!({"kind": "Gadget"}), json!({}), Some("the hub has no objects of kind Gadget")),
            (json!({"kind": "Namespace"}), json!({}), Some("needs a ClusterOverridePolicy")),
            (
                json!({"kind": "Pod", "labelSelector": lower_case}),
                json!({}),
                Some("resourceSelectors[0]: "),
            ),
            (json!({"kind": "Pod"}), json!({"labelSelector": lower_case}), Some("rule 0: ")),
            (
                json!({"kind": "Pod"}),
                json!({"clusterNames": ["atlantis"]}),
                Some("no cluster atlantis"),
            ),
        ] {
            let rules = json!([{"targetCluster": target, "overriders": {}}]);
            let mut spec = json!({"resourceSelectors": [selector], "overrideRules": rules});
            spec["resourceSelectors"][0]["apiVersion"] = "v1".into();
            let policy = json!({"metadata": {"namespace": "apps", "name": "p"}, "spec": spec});
            let policy = from_value(policy).unwrap();
            let problems = Needs::default().problems_of_override(&policy, &[], serving);
            let patch = override_patch(&policy, &problems).map(|patch| patch.to_string());
            assert_eq!(patch.is_some(), expected.is_some(), "{patch:?}");
            assert!(
                patch.zip(expected).is_none_or(|(said, words)| said.contains(words)),
                "{problems:?}"
            );
        }
    }

    #[test]
    fn a_policy_is_told_what_keeps_it_from_working() {
        let on_atlantis = json!({ "clusterAffinity": { "clusterNames": ["atlantis"] } });
        for (api_version, kind, placement, expected) in [
            ("v1", "ConfigMap", json!({}), ""),
            ("v1", "ConfigMap", on_atlantis, "there is no cluster atlantis"),
            ("v1", "Event", json!({}), "Event is never propagated"),
            ("v1", "Gadget", json!({}), "the hub has no objects of kind Gadget in v1"),
            ("v1", "Secret", json!({}), "the hub cannot watch Secret: forbidden"),
            (
                "v2",
                "Pod",
                json!({}),
                "Pod is propagated as v1, so a selector for v2 matches nothing",
            ),
            (
                "v1",
                "Namespace",
                json!({}),
                "Namespace has no namespace, so it needs a ClusterPropagationPolicy",
            ),
        ] {
            let selectors = json!([{ "apiVersion": api_version, "kind": kind }]);
            let policy = from_value(json!({
                "metadata": { "namespace": "apps", "name": "p" },
                "spec": { "resourceSelectors": selectors, "placement": placement },
            }))
            .unwrap();
            let patch = policy_patch(&policy, &problems(&policy, &[], serving, |_| true)).unwrap();
            let said = patch["metadata"]["annotations"][PROBLEM_ANNOTATION].as_str();
            assert_eq!(said.unwrap_or_default(), expected);
        }
    }
}
