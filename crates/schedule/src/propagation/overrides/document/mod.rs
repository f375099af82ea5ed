//! Changes a JSON or YAML document that one of an object's fields holds.
//!
//! Only the program that reads a document knows what `0644`, `no` or a number of 24 digits means.
//! So no value is interpreted here, and those that no patch touches keep their spelling.

mod json;
mod node;
mod read_yaml;
#[cfg(test)]
mod tests;
mod write_yaml;

use serde_json::Value;
use towline_api::overrides::FieldOverrider;

use self::node::Node;
use super::pointer;

const MAX_BYTES: usize = 4 << 20;

/// No error quotes the document, which may be secret. `parsed` counts the bytes that one object has cost.
pub(super) fn change(
    object: &mut Value,
    change: &FieldOverrider,
    parsed: &mut usize,
) -> Result<(), String> {
    let field_path = &change.field_path;
    let Some(Value::String(text)) = object.pointer_mut(field_path) else {
        return Err(format!("{field_path} holds no text"));
    };
    *parsed += text.len();
    if *parsed > MAX_BYTES {
        return Err(format!(
            "its fieldOverriders read over the limit of {} MiB; put a field's changes into one",
            MAX_BYTES >> 20
        ));
    }
    let patch = |root: &mut Node| {
        change.json.iter().chain(&change.yaml).try_for_each(|step| {
            pointer::patch(root, step.operator, &step.sub_path, &step.value)
                .map_err(|problem| format!("in {field_path}: {problem}"))
        })
    };
    let source = text.trim_start_matches('\u{feff}');
    *text = match (change.json.is_empty(), change.yaml.is_empty()) {
        (false, true) => {
            let mut root = json::read(source)
                .map_err(|error| format!("{field_path} is not JSON, from line {}", error.line()))?;
            patch(&mut root)?;
            json::write(&root)
        }
        (true, false) => {
            let of_field = |problem: Problem| format!("{field_path} {problem}");
            let mut file = read_yaml::read(source, parsed).map_err(of_field)?;
            patch(&mut file.root)?;
            write_yaml::write(&file).map_err(of_field)?
        }
        _ => return Err(format!("the fieldOverrider for {field_path} needs either json or yaml")),
    };
    Ok(())
}

/// Why a YAML document cannot be changed.
#[derive(Debug, thiserror::Error)]
enum Problem {
    #[error("is not YAML, from line {0}")]
    Syntax(usize),
    #[error("has a key that is a list or a map")]
    ComplexKey,
    #[error("is nested too deeply")]
    TooDeep,
    #[error("is over the limit of {} MiB once it is written out in full", MAX_BYTES >> 20)]
    TooLarge,
}
