//! Changes an object for one cluster.

mod budget;
mod coverage;
mod document;
mod image;
mod pointer;

use std::collections::HashSet;

use serde_json::{Map, Value};
use towline_api::overrides::{
    MapOverrider, Operator, OverridePolicy, Overriders, WordsOperator, WordsOverrider,
};

use self::budget::Budget;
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
    let mut applied = Vec::new();
    let mut budget = Budget::default();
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
            budget.visit(object).map_err(|problem| format!("{}: {problem}", title(policy)))?;
            let before = object.clone();
            for (index, (target, overriders)) in policy.spec.rules().enumerate() {
                let in_rule = |problem| format!("{}, rule {index}: {problem}", title(policy));
                check_affinity(target).map_err(in_rule)?;
                if member.matches(target) {
                    run(object, policy, overriders, &mut budget).map_err(in_rule)?;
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
    budget: &mut Budget,
) -> Result<(), String> {
    let identity = |object: &Value| {
        ["/apiVersion", "/kind", "/metadata/namespace", "/metadata/name"]
            .map(|field| object.pointer(field).cloned())
    };
    let before = identity(object);
    for change in &overriders.image_overrider {
        let paths = match &change.predicate {
            Some(at) => vec![at.path.clone()],
            None => {
                budget.visit(object)?;
                coverage::covered(object, policy)
            }
        };
        for path in paths {
            let name = object.pointer_mut(&path).ok_or(format!("the object has no {path}"))?;
            image::change(name, change)?;
            budget.write(name.as_str().unwrap_or_default())?;
        }
    }
    for change in &overriders.command_overrider {
        change_words(object, "command", change, budget)?;
    }
    for change in &overriders.args_overrider {
        change_words(object, "args", change, budget)?;
    }
    for change in &overriders.labels_overrider {
        change_map(object, "labels", change);
    }
    for change in &overriders.annotations_overrider {
        change_map(object, "annotations", change);
    }
    for change in &overriders.field_overrider {
        document::change(object, change, &mut budget.parsed)?;
    }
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

fn change_words(
    object: &mut Value,
    field: &str,
    change: &WordsOverrider,
    budget: &mut Budget,
) -> Result<(), String> {
    let given: HashSet<_> = change.value.iter().map(String::as_str).collect();
    for container in containers(object) {
        budget.spend(1)?;
        if container.get("name").is_none_or(|name| *name != *change.container_name) {
            continue;
        }
        let old = container.remove(field).unwrap_or_default();
        budget.visit(&old)?;
        let mut words = if let Value::Array(words) = old { words } else { Vec::new() };
        match change.operator {
            WordsOperator::Add => {
                change.value.iter().try_for_each(|word| budget.write(word))?;
                words.extend(change.value.iter().map(|word| word.as_str().into()));
            }
            WordsOperator::Remove => {
                words.retain(|word| word.as_str().is_none_or(|word| !given.contains(word)));
            }
        }
        container.extend((!words.is_empty()).then(|| (field.to_owned(), words.into())));
    }
    Ok(())
}

fn change_map(object: &mut Value, field: &str, change: &MapOverrider) {
    let Some(metadata) = object.get_mut("metadata").and_then(Value::as_object_mut) else { return };
    let old = metadata.remove(field);
    let was_there = old.is_some();
    let mut map = if let Some(Value::Object(map)) = old { map } else { Map::new() };
    for (key, value) in &change.value {
        match change.operator {
            Operator::Remove => map.remove(key),
            Operator::Replace if !map.contains_key(key) => None,
            Operator::Add | Operator::Replace => map.insert(key.clone(), value.as_str().into()),
        };
    }
    if was_there || !map.is_empty() {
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
    fn small_overriders_that_add_up_to_too_much_are_refused() {
        let nested = |levels| (0..levels).fold(json!(1), |inner, _| json!({"a": inner}));
        let put = |operator, path: &str, value| json!({"operator": operator, "path": path, "value": value});
        let twins = vec![json!({"name": "main", "image": "web"}); 5000];
        let multiply = json!({"plaintext": [put("replace", "/spec/containers", twins.into())]});
        let large = "x".repeat(100_000);
        let words = |name| json!({"containerName": name, "operator": "add", "value": [name]});
        for (second, problem) in [
            (
                json!({"plaintext": [put("add", "/a", nested(50)), put("replace", &"/a".repeat(40), nested(100))]}),
                "nested over the limit of 120 levels",
            ),
            (
                json!({"plaintext": [put("add", "/spec/$serde_json::private::RawValue", json!(1))]}),
                "reserved key",
            ),
            (
                json!({"imageOverrider": [{"component": "Repository", "operator": "add", "value": large}]}),
                "limit of 16 MiB",
            ),
            (
                json!({"argsOverrider": [{"containerName": "main", "operator": "add", "value": [large]}]}),
                "limit of 16 MiB",
            ),
            (json!({"argsOverrider": vec![words("absent"); 2100]}), "cost limit"),
        ] {
            let rules = json!([{"overriders": multiply}, {"overriders": second}]);
            let error = overridden(&[("p", json!({"overrideRules": rules}))]).unwrap_err();
            assert!(error.contains("rule 1") && error.contains(problem), "{error}");
        }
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
