//! Two versions of an object as a unified diff, without a Secret's contents.

use std::time::Duration;

use serde_json::Value;
use similar::TextDiff;
use towline_api::names::LAST_APPLIED_ANNOTATION;
use towline_control::{Key, json};

/// After this time the diff is still correct, but may be longer than necessary.
const TIME_LIMIT: Duration = Duration::from_secs(2);

pub(super) fn title(object: &Value) -> String {
    format!("{} {}", object["kind"].as_str().unwrap_or_default(), Key::of_json(object))
}

/// An object that does not exist is null.
pub(crate) fn diff(before: &Value, after: &Value) -> String {
    let old = masked_yaml(before, after, "*** (before)");
    let new = masked_yaml(after, before, "*** (after)");
    TextDiff::configure()
        .timeout(TIME_LIMIT)
        .diff_lines(&old, &new)
        .unified_diff()
        .context_radius(3)
        .to_string()
}

/// A secret value is shown as `***` if `other` has the same, and as `changed_mask` if not.
fn masked_yaml(object: &Value, other: &Value, changed_mask: &str) -> String {
    let mask = |is_same: bool| Value::from(if is_same { "***" } else { changed_mask });
    if object.is_null() {
        return String::new();
    }
    let mut shown = object.clone();
    mask_secrets(&mut shown, other, &mask);
    for pointer in secret_override_values(object) {
        if let Some(value) = shown.pointer_mut(&pointer) {
            *value = mask(other.pointer(&pointer) == object.pointer(&pointer));
        }
    }
    // This writes block scalars, so a file in a ConfigMap is compared line by line.
    serde_saphyr::to_string(&shown).unwrap_or_default()
}

/// A Secret may also lie within another object, such as a work.
fn mask_secrets(shown: &mut Value, other: &Value, mask: &impl Fn(bool) -> Value) {
    // These annotations are bookkeeping, and kubectl's holds a copy of any secret.
    if let Some(Value::Object(annotations)) = shown.pointer_mut("/metadata/annotations") {
        annotations.retain(|key, _| {
            key != LAST_APPLIED_ANNOTATION
                && !key.starts_with("resourcetemplate.karmada.io/managed-")
        });
    }
    for field in ["data", "stringData"] {
        if shown["kind"] == "Secret" && shown.get(field).is_some() {
            for (key, value) in json::map_at(shown, &[field]) {
                *value = mask(other[field][key] == *value);
            }
        }
    }
    match shown {
        Value::Object(fields) => {
            fields.iter_mut().for_each(|(key, value)| mask_secrets(value, &other[key], mask));
        }
        Value::Array(items) => {
            let items = items.iter_mut().enumerate();
            items.for_each(|(index, item)| mask_secrets(item, &other[index], mask));
        }
        _ => {}
    }
}

/// Returns JSON Pointers to the values that an override policy may put into a Secret.
fn secret_override_values(policy: &Value) -> Vec<String> {
    let is_override = policy["kind"].as_str().is_some_and(|kind| kind.ends_with("OverridePolicy"));
    let selectors = json::items(&policy["spec"]["resourceSelectors"]);
    let selects_secrets =
        selectors.is_empty() || selectors.iter().any(|selector| selector["kind"] == "Secret");
    if !is_override || !selects_secrets {
        return Vec::new();
    }
    let items_at = |list: String| {
        let count = policy.pointer(&list).map_or(0, |items| json::items(items).len());
        (0..count).map(move |index| format!("{list}/{index}"))
    };
    let targets_data = |pointer: String| {
        let path = policy.pointer(&pointer).and_then(Value::as_str).unwrap_or_default();
        ["", "data", "stringData"].contains(&path.split('/').nth(1).unwrap_or_default())
    };
    let mut changes = Vec::new();
    for rule in items_at("/spec/overrideRules".into()).chain(["/spec".into()]) {
        for change in items_at(format!("{rule}/overriders/plaintext")) {
            if targets_data(format!("{change}/path")) {
                changes.push(change);
            }
        }
        for field in items_at(format!("{rule}/overriders/fieldOverrider")) {
            if targets_data(format!("{field}/fieldPath")) {
                changes.extend(items_at(format!("{field}/json")));
                changes.extend(items_at(format!("{field}/yaml")));
            }
        }
    }
    changes.into_iter().map(|change| change + "/value").collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn an_override_shows_no_value_that_may_go_into_a_secret() {
        let policy = |kind: &str, value: &str| {
            let overriders = json!({
                "plaintext": [{"path": "/data/key", "value": value}],
                "fieldOverrider": [{"fieldPath": "/stringData/file", "yaml": [{"value": value}]}],
            });
            json!({"kind": "OverridePolicy", "spec": {"resourceSelectors": [{"kind": kind}], "overrideRules": [{"overriders": overriders}]}})
        };
        let shown = |kind| diff(&policy(kind, "hunter1"), &policy(kind, "hunter2"));
        assert!(shown("Secret").contains("(after)") && !shown("Secret").contains("hunter"));
        assert!(shown("ConfigMap").contains("hunter2"));
    }

    #[test]
    fn a_secret_shows_which_keys_change_and_no_value() {
        let secret = |value: &str| {
            let annotations = json!({LAST_APPLIED_ANNOTATION: value});
            json!({"kind": "Secret", "metadata": {"annotations": annotations}, "data": {"same": "hunter0"}, "stringData": {"key": value}})
        };
        let shown = diff(&secret("hunter1"), &secret("hunter2"));
        assert!(
            shown.contains("(before)") && shown.contains("(after)") && !shown.contains("hunter"),
            "{shown}"
        );
        assert_eq!(diff(&secret("hunter1"), &secret("hunter1")), "");
        let holder = |value| json!({"kind": "Template", "spec": {"objects": [secret(value)]}});
        assert!(!diff(&holder("hunter1"), &holder("hunter2")).contains("hunter"));
    }
}
