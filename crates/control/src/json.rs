//! Reading and comparing objects as JSON.

use serde_json::{Map, Value};
use sha2::{Digest, Sha256};
pub use towline_api::json::{group, group_and_version, items};

/// A text field of `metadata`, or "".
pub fn metadata<'a>(object: &'a Value, field: &str) -> &'a str {
    object["metadata"][field].as_str().unwrap_or_default()
}

pub fn annotation<'a>(object: &'a Value, key: &str) -> Option<&'a str> {
    object["metadata"]["annotations"][key].as_str()
}

pub fn label<'a>(object: &'a Value, key: &str) -> Option<&'a str> {
    object["metadata"]["labels"][key].as_str()
}

pub fn is_terminating(object: &Value) -> bool {
    !metadata(object, "deletionTimestamp").is_empty()
}

/// The map at `path`, made where it is missing or is something else.
pub fn map_at<'a>(mut value: &'a mut Value, path: &[&str]) -> &'a mut Map<String, Value> {
    for key in path {
        value = map_at(value, &[]).entry(*key).or_insert(Value::Null);
    }
    match value {
        Value::Object(map) => map,
        other => {
            *other = Map::new().into();
            map_at(other, &[])
        }
    }
}

/// As a server stores it: a field with no value is no field.
pub fn without_nulls(value: Value) -> Value {
    match value {
        Value::Object(fields) => fields
            .into_iter()
            .filter(|(_, field)| !field.is_null())
            .map(|(name, field)| (name, without_nulls(field)))
            .collect(),
        Value::Array(items) => items.into_iter().map(without_nulls).collect(),
        other => other,
    }
}

/// Whether `live` has every field that `wanted` sets, with the same value. A list must match item
/// by item. Servers drop nulls and empty collections, so those match their absence.
pub fn covers(live: &Value, wanted: &Value) -> bool {
    match (wanted, live) {
        (Value::Null, _) => true,
        (Value::Object(fields), Value::Object(_) | Value::Null) => {
            fields.iter().all(|(key, field)| covers(&live[key], field))
        }
        (Value::Array(wanted), Value::Array(_) | Value::Null) => {
            let live = items(live);
            live.len() == wanted.len() && live.iter().zip(wanted).all(|(l, w)| covers(l, w))
        }
        _ => live == wanted,
    }
}

/// The JSON merge patch (RFC 7386) that turns `old` into `new`.
pub fn merge_patch(old: &Value, new: &Value) -> Value {
    let (Value::Object(old), Value::Object(new)) = (old, new) else {
        return new.clone();
    };
    let removed =
        old.keys().filter(|key| !new.contains_key(*key)).map(|key| (key.clone(), Value::Null));
    let changed = new.iter().filter(|(key, value)| old.get(*key) != Some(value));
    let changed = changed
        .map(|(k, value)| (k.clone(), merge_patch(old.get(k).unwrap_or(&Value::Null), value)));
    removed.chain(changed).collect()
}

/// What it takes to create a cluster-scoped object again.
pub fn without_server_fields(mut object: Value) -> Value {
    map_at(&mut object, &["metadata"])
        .retain(|field, _| ["name", "labels", "annotations"].contains(&&**field));
    map_at(&mut object, &[]).remove("status");
    object
}

pub fn sha256_hex(bytes: impl AsRef<[u8]>) -> String {
    hex::encode(Sha256::digest(bytes))
}

/// 128 bits that stand for a value, whatever the order of its keys.
pub fn digest(value: &Value) -> String {
    let mut sorted = value.clone();
    // A no-op unless a dependency turns on serde_json's `preserve_order`. Digests are stored.
    sorted.sort_all_objects();
    let mut hex = sha256_hex(sorted.to_string());
    hex.truncate(32);
    hex
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn covering_allows_extra_fields_but_no_extra_items() {
        let live = json!({"a": 1, "list": [{"x": 1, "default": 2}]});
        assert!(covers(&live, &json!({"list": [{"x": 1}], "none": null, "map": {}, "empty": []})));
        for wanted in [json!({"a": 2}), json!({"list": []}), json!({"b": false}), json!({"a": {}})]
        {
            assert!(!covers(&live, &wanted), "{wanted}");
        }
    }

    #[test]
    fn a_merge_patch_holds_only_the_difference() {
        let old = json!({"same": 1, "gone": 1, "map": {"same": 1, "gone": 1}, "list": [1]});
        let new = json!({"same": 1, "new": {"a": 1}, "map": {"same": 1}, "list": [1, 2]});
        let patch = json!({"gone": null, "new": {"a": 1}, "map": {"gone": null}, "list": [1, 2]});
        assert_eq!(merge_patch(&old, &new), patch);
    }

    #[test]
    fn a_digest_never_changes() {
        assert_eq!(digest(&json!({"b": 1, "a": 2})), sha256_hex(r#"{"a":2,"b":1}"#).split_at(32).0);
    }
}
