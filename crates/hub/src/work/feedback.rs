//! The values that an agent reports of a propagated copy, within limits that keep them harmless.

use serde_json::{Map, Value};
use towline_api::{
    abridge, json_limits,
    work_extension::{MAX_REFLECTED_BYTES, REFLECTION_FEEDBACK, Reflection},
};
use towline_control::json;

const MAX_ANSWER_CHARS: usize = 1024;
const MAX_ANSWERS: usize = 16;
/// An answer goes into the binding, which must stay readable.
const MAX_ANSWER_DEPTH: usize = 16;
const MAX_REFLECTED_DEPTH: usize = 32;

fn depth(value: &Value) -> usize {
    let children =
        json::items(value).iter().chain(value.as_object().into_iter().flat_map(Map::values));
    1 + children.map(depth).max().unwrap_or(0)
}

pub(crate) fn answers(manifest: &Value) -> Map<String, Value> {
    let answer = |entry: &Value| {
        let given = &entry["fieldValue"];
        let value = match given["jsonRaw"].as_str() {
            Some(text) => {
                json_limits::parse(text).ok().filter(|value| depth(value) <= MAX_ANSWER_DEPTH)?
            }
            None => {
                ["integer", "string", "boolean"].iter().find_map(|field| given.get(field))?.clone()
            }
        };
        let name = entry["name"].as_str().filter(|name| json_limits::check_key(name).is_ok())?;
        (value.as_str().is_none_or(|text| text.len() <= MAX_ANSWER_CHARS))
            .then_some((abridge(name, 63), value))
    };
    json::items(&manifest["statusFeedback"]["values"])
        .iter()
        .filter(|entry| entry["name"] != REFLECTION_FEEDBACK)
        .filter_map(answer)
        .take(MAX_ANSWERS)
        .collect()
}

pub(crate) fn reflection(manifest: &Value) -> Option<Reflection> {
    let values = json::items(&manifest["statusFeedback"]["values"]);
    let entry = values.iter().find(|entry| entry["name"] == REFLECTION_FEEDBACK)?;
    let text = entry["fieldValue"]["string"].as_str()?;
    let within_limits =
        Some(text).filter(|text| text.len() <= MAX_REFLECTED_BYTES + MAX_ANSWER_CHARS);
    let parsed = within_limits.and_then(|text| json_limits::parse(text).ok());
    Some(match parsed.filter(|parsed| depth(parsed) <= MAX_REFLECTED_DEPTH) {
        Some(parsed) => match parsed["error"].as_str() {
            Some(error) => Reflection::failed(abridge(error, MAX_ANSWER_CHARS)),
            None => Reflection::of(parsed["status"].clone()),
        },
        None => Reflection::failed("its status is too large or too deep to read"),
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn an_answer_that_would_make_the_binding_unreadable_is_left_out() {
        let nested = |levels| json!({"name": format!("{levels}"), "fieldValue": {"jsonRaw": format!("{}{}", "[".repeat(levels), "]".repeat(levels))}});
        let reserved = "$serde_json::private::RawValue";
        let named = json!({"name": reserved, "fieldValue": {"integer": 1}});
        let within = json!({"name": "within", "fieldValue": {"jsonRaw": json!({"!": 1, reserved: 1}).to_string()}});
        let values = [nested(2), nested(125), named, within];
        assert_eq!(
            Value::from(answers(&json!({"statusFeedback": {"values": values}}))),
            json!({"2": [[]]})
        );
    }
}
