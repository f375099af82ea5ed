//! Changes an object for one cluster.

mod coverage;
mod document;
mod image;
mod pointer;

use serde_json::{Map, Value};
use towline_api::overrides::{
    MapOverrider, Operator, OverridePolicy, Overriders, WordsOperator, WordsOverrider,
};

pub use self::coverage::{images_left_out, is_for_all_images};
use super::{
    Member,
    claim::{Specificity, Subject},
    member::check_affinity,
    workload,
};

/// Whether the policy could change the object for this cluster, whatever the object's labels.
pub fn may_apply(policy: &OverridePolicy, subject: &Subject<'_>, member: Option<&Member>) -> bool {
    let (metadata, selectors) = (&policy.metadata, &policy.spec.resource_selectors);
    let is_targeted = |(target, _)| {
        member.is_none_or(|member| member.matches(target)) || check_affinity(target).is_err()
    };
    subject.is_in_scope(metadata)
        && (selectors.is_empty()
            || selectors.iter().any(|selector| subject.is_in_reach(metadata, selector)))
        && policy.spec.rules().any(is_targeted)
}

/// Cluster-wide policies first, and of each sort the least specific first. Returns those that changed it.
pub fn apply<'a>(
    object: &mut Value,
    policies: &[&'a OverridePolicy],
    member: &Member,
) -> Result<Vec<&'a OverridePolicy>, String> {
    let (mut applied, mut parsed) = (Vec::new(), 0);
    for is_namespaced in [false, true] {
        let (subject, mut matching) = (Subject::of(object), Vec::new());
        for &policy in
            policies.iter().filter(|policy| policy.metadata.namespace.is_some() == is_namespaced)
        {
            let specificity = specificity(&subject, policy)
                .map_err(|problem| format!("{}: {problem}", title(policy)))?;
            matching.extend(specificity.map(|specificity| (specificity, policy)));
        }
        matching.sort_by_key(|&(specificity, policy)| (specificity, &policy.metadata.name));
        for (_, policy) in matching {
            let before = object.clone();
            for (index, (target, overriders)) in policy.spec.rules().enumerate() {
                let in_rule = |problem| format!("{}, rule {index}: {problem}", title(policy));
                check_affinity(target).map_err(in_rule)?;
                if member.matches(target) {
                    run(object, policy, overriders, &mut parsed).map_err(in_rule)?;
                }
            }
            applied.extend((*object != before).then_some(policy));
        }
    }
    Ok(applied)
}

pub fn title(policy: &OverridePolicy) -> String {
    let scope = if policy.metadata.namespace.is_some() { "" } else { "Cluster" };
    format!("{scope}OverridePolicy {}", policy.metadata.name.as_deref().unwrap_or_default())
}

fn specificity(
    subject: &Subject<'_>,
    policy: &OverridePolicy,
) -> Result<Option<Specificity>, String> {
    match &*policy.spec.resource_selectors {
        [] => Ok(subject.is_in_scope(&policy.metadata).then_some(Specificity::Kind)),
        selectors => subject.specificity(&policy.metadata, selectors),
    }
}

fn run(
    object: &mut Value,
    policy: &OverridePolicy,
    overriders: &Overriders,
    parsed: &mut usize,
) -> Result<(), String> {
    let identity = |object: &Value| {
        ["/apiVersion", "/kind", "/metadata/namespace", "/metadata/name"]
            .map(|field| object.pointer(field).cloned())
    };
    let before = identity(object);
    for change in &overriders.image_overrider {
        let paths = match &change.predicate {
            Some(at) => vec![at.path.clone()],
            None => coverage::covered(object, policy),
        };
        for path in paths {
            let name = object.pointer_mut(&path).ok_or(format!("the object has no {path}"))?;
            image::change(name, change)?;
        }
    }
    overriders.command_overrider.iter().for_each(|change| change_words(object, "command", change));
    overriders.args_overrider.iter().for_each(|change| change_words(object, "args", change));
    overriders.labels_overrider.iter().for_each(|change| change_map(object, "labels", change));
    overriders
        .annotations_overrider
        .iter()
        .for_each(|change| change_map(object, "annotations", change));
    overriders
        .field_overrider
        .iter()
        .try_for_each(|change| document::change(object, change, parsed))?;
    overriders.plaintext.iter().try_for_each(|change| {
        pointer::patch(object, change.operator, &change.path, &change.value)
    })?;
    // Whoever may write one namespace's policies could otherwise write anything on the clusters.
    if identity(object) == before {
        Ok(())
    } else {
        Err("an override may not change the object's apiVersion, kind, namespace or name".into())
    }
}

/// A JSON Pointer to the containers that Karmada overrides: neither init containers nor a CronJob's.
fn karmadas_containers(object: &Value) -> Option<String> {
    let kinds = ["Pod", "Deployment", "ReplicaSet", "StatefulSet", "DaemonSet", "Job"];
    let pod = workload::pod_spec(object).filter(|_| kinds.contains(&workload::built_in(object)))?;
    Some(format!("{pod}/containers"))
}

fn containers(object: &mut Value) -> impl Iterator<Item = &mut Map<String, Value>> {
    let list = karmadas_containers(object)
        .and_then(|pointer| object.pointer_mut(&pointer)?.as_array_mut());
    list.into_iter().flatten().filter_map(Value::as_object_mut)
}

fn change_words(object: &mut Value, field: &str, change: &WordsOverrider) {
    for container in containers(object).filter(|container| {
        container.get("name").is_some_and(|name| *name == *change.container_name)
    }) {
        let mut words = container.get(field).and_then(Value::as_array).cloned().unwrap_or_default();
        match change.operator {
            WordsOperator::Add => {
                words.extend(change.value.iter().map(|word| word.as_str().into()))
            }
            WordsOperator::Remove => {
                words.retain(|word| change.value.iter().all(|unwanted| word != unwanted))
            }
        }
        container.remove(field);
        container.extend((!words.is_empty()).then(|| (field.to_owned(), words.into())));
    }
}

fn change_map(object: &mut Value, field: &str, change: &MapOverrider) {
    let Some(metadata) = object.get_mut("metadata").and_then(Value::as_object_mut) else { return };
    let mut map = metadata.get(field).and_then(Value::as_object).cloned().unwrap_or_default();
    for (key, value) in &change.value {
        match change.operator {
            Operator::Remove => map.remove(key),
            Operator::Replace if !map.contains_key(key) => None,
            Operator::Add | Operator::Replace => map.insert(key.clone(), value.as_str().into()),
        };
    }
    if !map.is_empty() || metadata.contains_key(field) {
        metadata.insert(field.into(), map.into());
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    fn overridden(policies: &[(&str, Value)]) -> Result<Value, String> {
        let policy = |(name, spec): &(&str, Value)| {
            from_value(json!({"metadata": {"name": name, "namespace": (!name.starts_with('c')).then_some("n")}, "spec": spec})).unwrap()
        };
        let policies: Vec<OverridePolicy> = policies.iter().map(policy).collect();
        let container = json!({"name": "main", "image": "web:1", "args": ["-v", "-q", "-v"]});
        let mut pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"namespace": "n", "name": "p"}, "spec": {"containers": [container]}});
        apply(&mut pod, &policies.iter().collect::<Vec<_>>(), &Member::default()).map(|_| pod)
    }

    #[test]
    fn later_policies_win_and_namespaced_ones_see_what_cluster_wide_ones_did() {
        let appending = |text: &str, mut selector: Value| {
            (selector["apiVersion"], selector["kind"]) = ("v1".into(), "Pod".into());
            let overriders = json!({"imageOverrider": [{"component": "Tag", "operator": "add", "value": text}], "labelsOverrider": [{"operator": "add", "value": {"by": text}}]});
            json!({"resourceSelectors": [selector], "overriders": overriders})
        };
        let pod = overridden(&[
            ("a-name", appending("N", json!({"name": "p"}))),
            ("b-labels", appending("L", json!({"labelSelector": {"matchLabels": {"by": "C"}}}))),
            ("z", appending("Z", json!({}))),
            ("y", appending("Y", json!({}))),
            ("cluster", appending("C", json!({"name": "p"}))),
        ]);
        assert_eq!(pod.unwrap()["spec"]["containers"][0]["image"], "web:1CYZLN");
    }

    #[test]
    fn a_rules_overriders_run_in_their_order_and_a_mistake_is_named() {
        let run = |overriders: Value| {
            overridden(&[("p", json!({"overrideRules": [{"overriders": overriders}]}))])
        };
        let words = |operator, word| json!([{"containerName": "main", "operator": operator, "value": [word]}]);
        let pod = run(json!({
            "plaintext": [{"operator": "add", "path": "/spec/containers/0/command/-", "value": "last"}],
            "commandOverrider": words("add", "first"),
            "argsOverrider": words("remove", "-v"),
            "annotationsOverrider": [{"operator": "replace", "value": {"absent": "x"}}],
        }))
        .unwrap();
        assert_eq!(
            pod["spec"]["containers"][0],
            json!({"name": "main", "image": "web:1", "command": ["first", "last"], "args": ["-q"]})
        );
        assert_eq!(pod["metadata"]["annotations"], Value::Null);
        for (overriders, problem) in [
            (
                json!({"plaintext": [{"operator": "replace", "path": "/spec/absent", "value": 1}]}),
                "rule 0: cannot replace /spec/absent",
            ),
            (
                json!({"plaintext": [{"operator": "replace", "path": "/metadata/namespace", "value": "kube-system"}]}),
                "may not change",
            ),
            (
                json!({"imageOverrider": [{"component": "Tag", "operator": "remove", "predicate": {"path": "/spec/containers/7/image"}}]}),
                "has no /spec/containers/7",
            ),
        ] {
            let error = run(overriders).unwrap_err();
            assert!(error.contains(problem), "{error}");
        }
    }
}
