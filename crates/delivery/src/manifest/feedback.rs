//! Values from a live object, for the work's status.

use serde_json::Value;
use towline_api::{
    Condition,
    work::{FeedbackPath, FeedbackRule, FeedbackType},
    work_status::{FeedbackValue, FieldValue, ResourceMeta, ValueType},
};
use towline_expression::{Budget, jsonpath};
use towline_kinds::status::WHOLE;

use crate::status;

/// The most that the CRD lets `jsonRaw` hold.
const MAX_RAW_BYTES: usize = 1024;
/// A work must go on fitting into the hub's store with all of its values.
const MAX_TEXT_BYTES: usize = 32 * 1024;

#[derive(Debug, thiserror::Error)]
enum ValueError {
    #[error("the path is for version {path}, and the object is {object}")]
    Version { path: String, object: String },
    #[error(transparent)]
    Path(#[from] towline_expression::Error),
    #[error("the value is over the limit of {MAX_RAW_BYTES} bytes of JSON")]
    RawTooLong,
    #[error("the text is over the limit of {MAX_TEXT_BYTES} bytes")]
    TextTooLong,
    #[error("the value is not an integer, text or boolean, and RawFeedbackJsonString is off")]
    NotScalar,
}

/// The values that could be read, and a condition that names those that could not. A status that is
/// reported in a reflection is not reported a second time.
pub(crate) fn read(
    rules: &[FeedbackRule],
    meta: &ResourceMeta,
    object: &Value,
    raw_json: bool,
    is_status_reflected: bool,
    budget: &Budget,
) -> (Vec<FeedbackValue>, Condition) {
    let mut values = Vec::<FeedbackValue>::new();
    let mut problems = Vec::new();
    for rule in rules {
        let paths = match rule.type_ {
            FeedbackType::JsonPaths => rule.json_paths.clone(),
            FeedbackType::WellKnownStatus => well_known(meta).unwrap_or_else(|| {
                problems.push(format!("{} has no well-known status; use JSONPaths", meta.kind));
                Vec::new()
            }),
        };
        for path in paths.into_iter().filter(|it| !(is_status_reflected && it.name == WHOLE)) {
            match value(&path, meta, object, raw_json, budget) {
                // The hub refuses a status with one name twice.
                Ok(Some(_)) if values.iter().any(|value| value.name == path.name) => {
                    problems.push(format!("{}: the name is used twice", path.name))
                }
                Ok(Some(field_value)) => {
                    values.push(FeedbackValue { name: path.name, field_value })
                }
                Ok(None) => {}
                Err(problem) => problems.push(format!("{}: {problem}", path.name)),
            }
        }
    }
    let condition = if rules.is_empty() {
        status::feedback_not_requested()
    } else if problems.is_empty() {
        status::feedback_synced()
    } else {
        status::feedback_failed(&problems.join("; "))
    };
    (values, condition)
}

fn value(
    path: &FeedbackPath,
    meta: &ResourceMeta,
    object: &Value,
    raw_json: bool,
    budget: &Budget,
) -> Result<Option<FieldValue>, ValueError> {
    if !path.version.is_empty() && path.version != meta.version {
        return Err(ValueError::Version {
            path: path.version.clone(),
            object: meta.version.clone(),
        });
    }
    let found = jsonpath::select(&path.path, object, budget)?;
    let values: Vec<&Value> = found.iter().map(|found| found.value).collect();
    Ok(Some(match values.as_slice() {
        [_, _, ..] if raw_json => raw(&values)?,
        [] | [Value::Null, ..] => return Ok(None),
        [Value::Bool(boolean), ..] => {
            FieldValue { boolean: Some(*boolean), ..empty(ValueType::Boolean) }
        }
        [Value::String(text), ..] if text.len() > MAX_TEXT_BYTES => {
            return Err(ValueError::TextTooLong);
        }
        [Value::String(text), ..] => {
            FieldValue { string: Some(text.clone()), ..empty(ValueType::String) }
        }
        [number, ..] if number.is_i64() => {
            FieldValue { integer: number.as_i64(), ..empty(ValueType::Integer) }
        }
        _ if raw_json => raw(&values)?,
        _ => return Err(ValueError::NotScalar),
    }))
}

/// One value as JSON, or several as a list. It stops at the limit, however many there are.
fn raw(values: &[&Value]) -> Result<FieldValue, ValueError> {
    let is_list = values.len() > 1;
    let room = if is_list { MAX_RAW_BYTES - "[]".len() } else { MAX_RAW_BYTES };
    let mut text = String::new();
    for value in values {
        if !text.is_empty() {
            text.push(',');
        }
        text += &value.to_string();
        if text.len() > room {
            return Err(ValueError::RawTooLong);
        }
    }
    let json = if is_list { format!("[{text}]") } else { text };
    Ok(FieldValue { json_raw: Some(json), ..empty(ValueType::JsonRaw) })
}

pub(super) fn text(name: &str, text: String) -> FeedbackValue {
    let field_value = FieldValue { string: Some(text), ..empty(ValueType::String) };
    FeedbackValue { name: name.into(), field_value }
}

pub(super) fn integer(name: &str, integer: i64) -> FeedbackValue {
    let field_value = FieldValue { integer: Some(integer), ..empty(ValueType::Integer) };
    FeedbackValue { name: name.into(), field_value }
}

fn empty(type_: ValueType) -> FieldValue {
    FieldValue { type_, integer: None, string: None, boolean: None, json_raw: None }
}

fn well_known(meta: &ResourceMeta) -> Option<Vec<FeedbackPath>> {
    let fields: &[(&str, &str)] = match (&*meta.group, &*meta.version, &*meta.kind) {
        ("apps", "v1", "Deployment") => &[
            ("ReadyReplicas", "readyReplicas"),
            ("Replicas", "replicas"),
            ("AvailableReplicas", "availableReplicas"),
        ],
        ("apps", "v1", "DaemonSet") => &[
            ("NumberReady", "numberReady"),
            ("DesiredNumberScheduled", "desiredNumberScheduled"),
            ("NumberAvailable", "numberAvailable"),
        ],
        ("batch", "v1", "Job") => &[
            ("JobComplete", "conditions[?(@.type=='Complete')].status"),
            ("JobSucceeded", "succeeded"),
        ],
        ("", "v1", "Pod") => {
            &[("PodReady", "conditions[?(@.type=='Ready')].status"), ("PodPhase", "phase")]
        }
        _ => return None,
    };
    let path = |&(name, field): &(&str, &str)| FeedbackPath {
        name: name.into(),
        path: format!(".status.{field}"),
        version: String::new(),
    };
    Some(fields.iter().map(path).collect())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn each_value_has_its_type_and_a_bad_one_spoils_no_other() {
        let object =
            json!({"n": 1, "f": 0.5, "list": ["a", "b"], "none": null, "big": ["x".repeat(1024)]});
        let paths = [".n", ".f", ".list[*]", ".none", ".missing", ".big"]
            .map(|path| json!({"name": path, "path": path}));
        let rule =
            serde_json::from_value(json!({"type": "JSONPaths", "jsonPaths": paths})).unwrap();
        let read = |raw_json| {
            let (values, condition) = read(
                std::slice::from_ref(&rule),
                &ResourceMeta::default(),
                &object,
                raw_json,
                false,
                &Budget::default(),
            );
            (
                values.iter().map(|value| json!(value.field_value)).collect::<Value>(),
                condition.message,
            )
        };
        let integer = json!({"type": "Integer", "integer": 1});
        let raw = |text: &str| json!({"type": "JsonRaw", "jsonRaw": text});
        let limit = ".big: the value is over the limit of 1024 bytes of JSON".to_owned();
        assert_eq!(read(true), (json!([integer, raw("0.5"), raw(r#"["a","b"]"#)]), limit));
        assert_eq!(read(false).0, json!([integer, {"type": "String", "string": "a"}]));
    }
}
