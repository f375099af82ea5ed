//! Changes by JSON Pointer, to an object or to a document that one of its fields holds.

use json_patch::{
    AddOperation, PatchOperation, RemoveOperation, ReplaceOperation, jsonptr::PointerBuf,
};
use serde_json::Value;
use towline_api::overrides::{FieldOverrider, Operator};

/// With a value's own 127 levels, this bounds the depth of what patches can build.
const MAX_PATH_STEPS: usize = 64;
const MAX_PARSED_BYTES: usize = 4 << 20;

pub(super) fn patch(
    target: &mut Value,
    operator: Operator,
    at: &str,
    value: &Value,
) -> Result<(), String> {
    let verb = format!("{operator:?}").to_lowercase();
    let path = PointerBuf::parse(at)
        .map_err(|_| format!("{at:?} is not a JSON Pointer such as /spec/replicas"))?;
    if path.count() > MAX_PATH_STEPS {
        return Err(format!("a path is over the limit of {MAX_PATH_STEPS} steps"));
    }
    let operation = match operator {
        Operator::Remove => PatchOperation::Remove(RemoveOperation { path }),
        _ if value.is_null() => return Err(format!("cannot {verb} {at} without a value")),
        Operator::Add => PatchOperation::Add(AddOperation { path, value: value.clone() }),
        Operator::Replace => {
            PatchOperation::Replace(ReplaceOperation { path, value: value.clone() })
        }
    };
    let missing = if operator == Operator::Add { "its parent" } else { "it" };
    json_patch::patch_unsafe(target, &[operation])
        .map_err(|_| format!("cannot {verb} {at}: {missing} is not there"))
}

/// No error quotes the document, which may be secret. `parsed` counts the bytes that one object has cost.
pub(super) fn change(
    object: &mut Value,
    change: &FieldOverrider,
    parsed: &mut usize,
) -> Result<(), String> {
    let FieldOverrider { field_path, json, yaml } = change;
    let Some(Value::String(text)) = object.pointer_mut(field_path) else {
        return Err(format!("{field_path} holds no text"));
    };
    *parsed += text.len();
    if *parsed > MAX_PARSED_BYTES {
        return Err(format!(
            "its fieldOverriders read over the limit of {} MiB; put a field's changes into one",
            MAX_PARSED_BYTES >> 20
        ));
    }
    let mut document: Value = match (json.is_empty(), yaml.is_empty()) {
        (false, true) => serde_json::from_str(text.trim_start_matches('\u{feff}'))
            .map_err(|error| format!("{field_path} is not JSON, from line {}", error.line()))?,
        (true, false) => serde_saphyr::from_str(text)
            .map_err(|_| format!("{field_path} is not one YAML document"))?,
        _ => return Err(format!("the fieldOverrider for {field_path} needs either json or yaml")),
    };
    for step in json.iter().chain(yaml) {
        patch(&mut document, step.operator, &step.sub_path, &step.value)
            .map_err(|problem| format!("in {field_path}: {problem}"))?;
    }
    *text = match yaml.is_empty() {
        true => document.to_string(),
        false => serde_saphyr::to_string(&document)
            .map_err(|_| format!("{field_path} cannot be written as YAML"))?,
    };
    Ok(())
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn a_document_changes_however_it_was_saved() {
        let changed = |format: &str, text: &str| {
            let mut object = json!({"data": {"file": text}});
            let overrider = json!({"fieldPath": "/data/file", format: [{"operator": "replace", "subPath": "/db/port", "value": 2}]});
            change(&mut object, &from_value(overrider).unwrap(), &mut 0)
                .map(|()| object["data"]["file"].take())
        };
        assert_eq!(
            changed("json", "\u{feff}{\"db\": {\"port\": 1}}\r\n"),
            Ok(r#"{"db":{"port":2}}"#.into())
        );
        assert_eq!(
            changed("yaml", "\u{feff}---\r\ndb:\r\n  port: 1\r\n"),
            Ok("db:\n  port: 2\n".into())
        );
        assert_eq!(
            changed("yaml", "db: {port: 1}\n---\nsecret: x\n"),
            Err("/data/file is not one YAML document".into())
        );
    }
}
