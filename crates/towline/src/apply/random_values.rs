//! Finds the values that differ between two runs of the same chart, such as generated passwords.

use std::{collections::BTreeMap, ops::ControlFlow};

use serde_json::Value;
use towline_application::object::ObjectId;
use towline_inspect::words::some_of;

const MAX_NAMED: usize = 12;

/// It names fields, and never their values.
pub(super) fn warning(first: &[u8], second: &[u8]) -> Option<String> {
    if first == second {
        return None;
    }
    let [first, second] = [first, second].map(objects);
    let mut fields = Vec::new();
    for (id, object) in &first {
        match second.get(id) {
            Some(other) => differences(object, other, &format!("{id} "), &mut fields),
            None => fields.push(format!("the name of {id}")),
        }
    }
    (!fields.is_empty()).then(|| {
        format!(
            "The chart makes new values on each run: {}. Every apply will change them on the clusters, unless you set them with --set or --values.",
            some_of(&fields, MAX_NAMED)
        )
    })
}

fn objects(output: &[u8]) -> BTreeMap<ObjectId, Value> {
    let mut objects = BTreeMap::new();
    // The first run has been read without an error, and the second only adds to a warning.
    let _ = towline_connect::yaml_documents(output, true, |_, object| {
        objects.insert(ObjectId::of(&object), object);
        ControlFlow::Continue(())
    });
    objects
}

fn differences(one: &Value, other: &Value, path: &str, fields: &mut Vec<String>) {
    match (one, other) {
        _ if one == other => {}
        (Value::Object(entries), Value::Object(_)) => {
            for (key, value) in entries {
                differences(value, &other[key], &format!("{path}.{key}"), fields);
            }
        }
        (Value::Array(items), Value::Array(_)) => {
            for (index, item) in items.iter().enumerate() {
                differences(item, &other[index], &format!("{path}[{index}]"), fields);
            }
        }
        _ => fields.push(path.to_owned()),
    }
}
