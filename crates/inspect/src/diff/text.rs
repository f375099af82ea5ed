//! Two versions of an object as a unified diff, without a Secret's contents.

use std::time::Duration;

use serde_json::Value;
use similar::TextDiff;
use towline_control::{Key, json};

pub(super) const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";
/// Past it the diff is still right, and may be longer than it need be.
const TIME_LIMIT: Duration = Duration::from_secs(2);

pub(super) fn title(object: &Value) -> String {
    format!("{} {}", object["kind"].as_str().unwrap_or_default(), Key::of_json(object))
}

pub(super) fn diff(before: &Value, after: &Value) -> String {
    let [old, new] = [(before, after, "*** (before)"), (after, before, "*** (after)")].map(
        |(own, other, mask)| {
            let mut shown = own.clone();
            if let Some(annotations) =
                shown.pointer_mut("/metadata/annotations").and_then(Value::as_object_mut)
            {
                annotations.retain(|key, _| {
                    key != LAST_APPLIED && !key.starts_with("resourcetemplate.karmada.io/managed-")
                });
            }
            for field in ["data", "stringData"]
                .into_iter()
                .filter(|field| own["kind"] == "Secret" && own.get(field).is_some())
            {
                for (key, value) in json::map_at(&mut shown, &[field]) {
                    *value = if other[field][key] == *value { "***" } else { mask }.into();
                }
            }
            for pointer in overriding_secrets(own) {
                let is_same = other.pointer(&pointer) == own.pointer(&pointer);
                shown
                    .pointer_mut(&pointer)
                    .into_iter()
                    .for_each(|value| *value = if is_same { "***" } else { mask }.into());
            }
            // With block scalars, so that a file in a ConfigMap is compared line by line.
            serde_saphyr::to_string(&shown).unwrap_or_default()
        },
    );
    TextDiff::configure()
        .timeout(TIME_LIMIT)
        .diff_lines(&old, &new)
        .unified_diff()
        .context_radius(3)
        .to_string()
}

/// Where an override policy holds values that it may put into a Secret.
fn overriding_secrets(policy: &Value) -> Vec<String> {
    let selectors = json::items(&policy["spec"]["resourceSelectors"]);
    if !policy["kind"].as_str().is_some_and(|kind| kind.ends_with("OverridePolicy"))
        || !(selectors.is_empty() || selectors.iter().any(|selector| selector["kind"] == "Secret"))
    {
        return Vec::new();
    }
    let each = |list: String| {
        let count = policy.pointer(&list).map_or(0, |items| json::items(items).len());
        (0..count).map(move |index| format!("{list}/{index}"))
    };
    let is_data = |pointer: String| {
        let path = policy.pointer(&pointer).and_then(Value::as_str).unwrap_or_default();
        ["", "data", "stringData"].contains(&path.split('/').nth(1).unwrap_or_default())
    };
    let mut changes = Vec::new();
    for rule in each("/spec/overrideRules".into()).chain(["/spec".into()]) {
        changes.extend(
            each(format!("{rule}/overriders/plaintext"))
                .filter(|change| is_data(format!("{change}/path"))),
        );
        for field in each(format!("{rule}/overriders/fieldOverrider"))
            .filter(|field| is_data(format!("{field}/fieldPath")))
        {
            changes.extend(each(format!("{field}/json")).chain(each(format!("{field}/yaml"))));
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
            let annotations = json!({LAST_APPLIED: value});
            json!({"kind": "Secret", "metadata": {"annotations": annotations}, "data": {"same": "hunter0"}, "stringData": {"key": value}})
        };
        let shown = diff(&secret("hunter1"), &secret("hunter2"));
        assert!(
            shown.contains("(before)") && shown.contains("(after)") && !shown.contains("hunter"),
            "{shown}"
        );
        assert_eq!(diff(&secret("hunter1"), &secret("hunter1")), "");
    }
}
