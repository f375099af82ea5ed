//! Which images an `imageOverrider` without a predicate changes, and which it leaves out.

use serde_json::Value;
use towline_api::overrides::{ALL_IMAGES_ANNOTATION, OverridePolicy, Overriders};
use towline_kinds::images::{self, Image};

use super::selection::specificity;
use crate::propagation::{claim::Subject, member::Member, workload};

/// Whether the policy asks for more images than Karmada would change.
pub fn is_for_all_images(policy: &OverridePolicy) -> bool {
    all_images_choice(policy) == Some(true)
}

/// Nothing unless the policy's author has said whether it is for all images.
pub fn all_images_choice(policy: &OverridePolicy) -> Option<bool> {
    policy.metadata.annotations.as_ref()?.get(ALL_IMAGES_ANNOTATION)?.parse().ok()
}

/// JSON Pointers to the images that the policy changes.
pub(super) fn covered(object: &Value, policy: &OverridePolicy) -> Vec<String> {
    let all = images::of(object).into_iter();
    all.filter(|image| is_for_all_images(policy) || karmada_changes(object, image))
        .map(|image| image.pointer)
        .collect()
}

/// The images that the policy passes over on any of these clusters, though it changes images there.
/// There are none if its author has chosen that.
pub fn images_left_out<'a>(
    object: &'a Value,
    policy: &OverridePolicy,
    members: &[&Member],
) -> Vec<&'a str> {
    let has_no_predicate =
        |rule: &Overriders| rule.image_overrider.iter().any(|change| change.predicate.is_none());
    if all_images_choice(policy).is_some()
        || !policy.spec.rules().any(|(_, rule)| has_no_predicate(rule))
        || !matches!(specificity(&Subject::of(object), policy), Ok(Some(_)))
    {
        return Vec::new();
    }
    let is_left_out = |image: &Image<'_>, member: &Member| {
        let rules = || policy.spec.rules().filter(|(target, _)| member.matches(target));
        rules().any(|(_, rule)| has_no_predicate(rule))
            && !rules().any(|(_, rule)| has_path(rule, &image.pointer))
    };
    images::of(object)
        .into_iter()
        .filter(|image| !karmada_changes(object, image))
        .filter(|image| members.iter().any(|member| is_left_out(image, member)))
        .map(|image| image.name)
        .collect()
}

/// A JSON Pointer to the containers that Karmada overrides: neither init containers nor a CronJob's.
pub(super) fn karmadas_containers(object: &Value) -> Option<String> {
    let kinds = ["Pod", "Deployment", "ReplicaSet", "StatefulSet", "DaemonSet", "Job"];
    if !kinds.contains(&workload::built_in(object)) {
        return None;
    }
    let pod = workload::pod_spec(object)?;
    Some(format!("{pod}/containers"))
}

fn karmada_changes(object: &Value, image: &Image<'_>) -> bool {
    karmadas_containers(object).is_some_and(|list| image.pointer.starts_with(&format!("{list}/")))
}

/// Whether the rule changes the value at this pointer by its own path.
fn has_path(rule: &Overriders, pointer: &str) -> bool {
    let predicates = rule.image_overrider.iter().filter_map(|change| change.predicate.as_ref());
    let paths = rule.plaintext.iter().map(|change| &change.path);
    predicates.map(|predicate| &predicate.path).chain(paths).any(|path| path == pointer)
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::{super::apply_policies, *};

    fn pod() -> Value {
        json!({"initContainers": [{"name": "setup", "image": "setup"}], "containers": [{"name": "main", "image": "web"}]})
    }

    /// The object's images, whether the policy counts as applied, and the images that it left out.
    fn mirrored(mut object: Value, all_images: &str, mut overriders: Value) -> Value {
        overriders["imageOverrider"] =
            json!([{"component": "Registry", "operator": "replace", "value": "m.example"}]);
        let metadata = json!({"annotations": {ALL_IMAGES_ANNOTATION: all_images}});
        let policy = from_value(json!({"metadata": metadata, "spec": {"overriders": overriders}}));
        let policy: OverridePolicy = policy.unwrap();
        let member = Member::default();
        let left_out = json!(images_left_out(&object, &policy, &[&member]));
        let is_applied = !apply_policies(&mut object, &[&policy], &member).unwrap().is_empty();
        let mut names: Vec<_> = images::of(&object).iter().map(|image| image.name).collect();
        names.sort_unstable();
        json!([names, is_applied, left_out])
    }

    #[test]
    fn only_the_annotation_reaches_beyond_karmadas_containers() {
        let spec = json!({"template": {"spec": pod()}});
        let deployment = json!({"apiVersion": "apps/v1", "kind": "Deployment", "spec": spec});
        let cron_job = json!({"apiVersion": "batch/v1", "kind": "CronJob", "spec": {"jobTemplate": {"spec": spec}}});
        let custom = json!({"apiVersion": "argoproj.io/v1alpha1", "kind": "Rollout", "spec": spec});
        let untouched = json!([["setup", "web"], false, ["web", "setup"]]);
        for (object, expected) in [
            (&deployment, json!([["m.example/web", "setup"], true, ["setup"]])),
            (&cron_job, untouched.clone()),
            (&custom, untouched),
        ] {
            assert_eq!(mirrored(object.clone(), "", json!({})), expected);
            let as_chosen = json!([expected[0], expected[1], []]);
            assert_eq!(mirrored(object.clone(), "false", json!({})), as_chosen);
            assert_eq!(
                mirrored(object.clone(), "true", json!({})),
                json!([["m.example/setup", "m.example/web"], true, []])
            );
        }
        let path = "/spec/template/spec/initContainers/0/image";
        let by_path = json!({"plaintext": [{"operator": "replace", "path": path, "value": "own"}]});
        assert_eq!(mirrored(deployment, "", by_path), json!([["m.example/web", "own"], true, []]));
    }
}
