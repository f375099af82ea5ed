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

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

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
