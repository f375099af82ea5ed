//! Reading the conditions and the counts in any object's status.

use serde_json::Value;
use towline_api::json::items;

pub(crate) const UNOBSERVED: &str = "Its controller has not seen this version yet.";
pub(crate) const UPDATING: &str = "Its pods are being updated.";

pub(crate) fn count(object: &Value, field: &str) -> i64 {
    object["status"][field].as_i64().unwrap_or(0)
}

pub(crate) fn is_observed(object: &Value) -> bool {
    count(object, "observedGeneration") >= object["metadata"]["generation"].as_i64().unwrap_or(1)
}

/// The condition of this type, or null if the object has none.
pub(crate) fn condition<'a>(object: &'a Value, type_: &str) -> &'a Value {
    let conditions = items(&object["status"]["conditions"]);
    conditions.iter().find(|condition| condition["type"] == type_).unwrap_or(&Value::Null)
}

pub(crate) fn is_true(object: &Value, type_: &str) -> bool {
    condition(object, type_)["status"] == "True"
}

/// The `reason` and `message` of a condition or a container's state, or else `otherwise`.
pub(crate) fn reason_and_message(holder: &Value, otherwise: &str) -> String {
    let given =
        ["reason", "message"].map(|field| holder[field].as_str().unwrap_or_default().trim());
    match given {
        ["", ""] => otherwise.to_owned(),
        ["", only] | [only, ""] => only.to_owned(),
        [reason, message] => format!("{reason}: {message}"),
    }
}
