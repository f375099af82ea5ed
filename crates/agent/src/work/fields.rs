//! Comparing and merging by the fields that a manifest sets, with no schema at hand.

use std::collections::HashMap;

use serde_json::{Map, Value, json};

/// Fields that tell the items of Kubernetes' lists apart.
const IDENTIFYING: [&str; 5] = ["name", "port", "containerPort", "mountPath", "devicePath"];
/// Annotations are limited to 256 KiB in all, and several works may share an object.
const MAX_SHAPE_BYTES: usize = 8192;

/// The path of the first field that `wanted` sets and `live` lacks or has otherwise.
pub(super) fn difference(live: &Value, wanted: &Value) -> Option<String> {
    match (wanted, live) {
        (Value::Object(fields), Value::Object(_)) => fields
            .iter()
            .find_map(|(key, field)| Some(format!(".{key}{}", difference(&live[key], field)?))),
        (Value::Array(wanted), Value::Array(live)) if wanted.len() == live.len() => {
            let pairs = live.iter().zip(wanted).enumerate();
            pairs.into_iter().find_map(|(index, (live, wanted))| {
                Some(format!("[{index}]{}", difference(live, wanted)?))
            })
        }
        (Value::Null, _) => None,
        _ => (live != wanted).then(String::new),
    }
}

/// The path of the first field that `wanted` sets and `live` lacks. Servers leave out zero values,
/// so those don't count.
pub(super) fn dropped(live: &Value, wanted: &Value) -> Option<String> {
    match (wanted, live) {
        (Value::Object(fields), Value::Object(_) | Value::Null) => fields
            .iter()
            .find_map(|(key, field)| Some(format!(".{key}{}", dropped(&live[key], field)?))),
        (Value::Array(wanted), Value::Array(live)) if wanted.len() == live.len() => {
            live.iter().zip(wanted).enumerate().find_map(|(index, (live, wanted))| {
                Some(format!("[{index}]{}", dropped(live, wanted)?))
            })
        }
        (_, Value::Null) => (![Value::Null, json!(false), json!(0), json!(""), json!([])]
            .contains(wanted))
        .then(String::new),
        _ => None,
    }
}

/// What `live` has in the places that `wanted` sets.
pub(super) fn projection(live: &Value, wanted: &Value) -> Value {
    match (wanted, live) {
        (Value::Object(fields), Value::Object(_)) => {
            fields.iter().map(|(key, field)| (key.clone(), projection(&live[key], field))).collect()
        }
        (Value::Array(wanted), Value::Array(live)) if wanted.len() == live.len() => {
            live.iter().zip(wanted).map(|(live, wanted)| projection(live, wanted)).collect()
        }
        (Value::Null, _) => Value::Null,
        _ => live.clone(),
    }
}

/// The keys of a value without its contents, so that a later merge knows what was ours. A 0
/// stands for a whole value. A large shape is cut off at the depth that fits.
pub(super) fn shape(wanted: &Value) -> Value {
    let fits = |shape: &Value| shape.to_string().len() <= MAX_SHAPE_BYTES;
    [64, 8, 4, 2, 1]
        .into_iter()
        .map(|depth| shape_to(wanted, depth))
        .find(fits)
        .unwrap_or(json!({}))
}

fn shape_to(value: &Value, depth: usize) -> Value {
    let Some(deeper) = depth.checked_sub(1) else { return json!(0) };
    match value {
        Value::Object(fields) => {
            let set = fields.iter().filter(|(_, field)| !field.is_null());
            set.map(|(key, field)| (key.clone(), shape_to(field, deeper))).collect()
        }
        Value::Array(list) => match item_keys(list) {
            Some(keys) => keys
                .into_iter()
                .zip(list)
                .map(|(key, item)| (key, shape_to(item, deeper)))
                .collect(),
            None => json!(0),
        },
        _ => json!(0),
    }
}

/// A key for each item, if the items have identifying fields and no two are alike.
pub(super) fn item_keys(list: &[Value]) -> Option<Vec<String>> {
    let key = |item: &Value| {
        let parts: Vec<_> =
            IDENTIFYING.iter().filter_map(|field| item.get(field)).map(plain).collect();
        (!parts.is_empty()).then(|| parts.join(":"))
    };
    let keys: Vec<String> = list.iter().map(key).collect::<Option<_>>()?;
    (keys.iter().collect::<std::collections::HashSet<_>>().len() == keys.len()).then_some(keys)
}

fn plain(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}

#[derive(Clone, Copy)]
pub(super) struct Merge {
    /// Below this depth the manifest's values replace the live ones whole.
    pub(super) depth: usize,
    /// Admission adds items to a Pod's lists, and the server refuses their removal.
    pub(super) keep_added_items: bool,
}

impl Merge {
    /// `live`, with what `wanted` sets, and without what `before` (a shape) set and it no longer does.
    pub(super) fn apply(self, live: &Value, wanted: &Value, before: &Value) -> Value {
        let deeper = Self { depth: self.depth.saturating_sub(1), ..self };
        let was_set_whole = before.is_number();
        match (wanted, live) {
            (Value::Null, _) => live.clone(),
            (Value::Array(list), Value::Array(live_list))
                if self.keep_added_items
                    && item_keys(list).is_none()
                    && has_all(live_list, list) =>
            {
                live.clone()
            }
            _ if self.depth == 0 || was_set_whole => wanted.clone(),
            (Value::Object(fields), Value::Object(live)) => {
                let mut merged: Map<String, Value> = live.clone();
                for (key, shape) in before.as_object().into_iter().flatten() {
                    if fields.get(key).is_none_or(Value::is_null) {
                        remove(&mut merged, key, shape);
                    }
                }
                for (key, field) in fields.iter().filter(|(_, field)| !field.is_null()) {
                    merged.insert(
                        key.clone(),
                        deeper.apply(live.get(key).unwrap_or(&Value::Null), field, &before[key]),
                    );
                }
                merged.into()
            }
            (Value::Array(list), Value::Array(live_list)) => {
                match (item_keys(list), item_keys(live_list)) {
                    (Some(keys), Some(live_keys)) => {
                        let live: HashMap<_, _> = live_keys.iter().zip(live_list).collect();
                        let merge = |(key, item): (&String, _)| {
                            deeper.apply(live.get(key).unwrap_or(&&Value::Null), item, &before[key])
                        };
                        let mut merged: Vec<_> = keys.iter().zip(list).map(merge).collect();
                        let is_added = |key: &String| {
                            self.keep_added_items && !keys.contains(key) && before[key].is_null()
                        };
                        for (index, (_, item)) in live_keys
                            .iter()
                            .zip(live_list)
                            .enumerate()
                            .filter(|(_, (key, _))| is_added(key))
                        {
                            merged.insert(index.min(merged.len()), item.clone());
                        }
                        merged.into()
                    }
                    _ if before.is_null() && difference(live, wanted).is_none() => live.clone(),
                    _ => wanted.clone(),
                }
            }
            _ => wanted.clone(),
        }
    }
}

/// Only for lists of maps: nothing adds to a list of arguments.
fn has_all(live: &[Value], wanted: &[Value]) -> bool {
    wanted
        .iter()
        .all(|item| item.is_object() && live.iter().any(|live| difference(live, item).is_none()))
}

fn remove(fields: &mut Map<String, Value>, key: &str, shape: &Value) {
    // Others add keys to these maps, such as kubectl's restart annotation.
    if matches!(key, "metadata" | "labels" | "annotations")
        && let (Some(Value::Object(inner)), Value::Object(shape)) = (fields.get_mut(key), shape)
    {
        return shape.iter().for_each(|(key, shape)| remove(inner, key, shape));
    }
    fields.remove(key);
    // The server copies the one to the other, in both directions.
    if key == "serviceAccountName" {
        fields.remove("serviceAccount");
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const DEEP: Merge = Merge { depth: usize::MAX, keep_added_items: false };

    #[test]
    fn only_the_fields_that_are_set_can_differ() {
        let live = json!({"spec": {"replicas": 2, "list": [{"a": 1, "default": 2}]}, "status": {}});
        let differs = |wanted| difference(&live, &wanted);
        assert_eq!(differs(json!({"spec": {"list": [{"a": 1}], "other": null}})), None);
        assert_eq!(
            differs(json!({"spec": {"list": [{"a": 2}]}})).as_deref(),
            Some(".spec.list[0].a")
        );
        assert_eq!(differs(json!({"spec": {"list": []}})).as_deref(), Some(".spec.list"));
        assert_eq!(differs(json!({"spec": {"emptyDir": {}}})).as_deref(), Some(".spec.emptyDir"));
    }

    #[test]
    fn a_merge_removes_what_was_ours_and_keeps_what_the_server_assigned() {
        let old = json!({"spec": {"affinity": "a", "ports": [{"port": 80, "appProtocol": "h"}, {"port": 81}]}});
        let new = json!({"spec": {"ports": [{"port": 80}, {"port": 82}]}});
        let live = json!({"spec": {"affinity": "a", "clusterIP": "x", "ports": [
            {"port": 80, "appProtocol": "h", "nodePort": 1}, {"port": 81, "targetPort": 81},
        ]}});
        let expected = json!({"spec": {"clusterIP": "x", "ports": [{"port": 80, "nodePort": 1}, {"port": 82}]}});
        assert_eq!(DEEP.apply(&live, &new, &shape(&old)), expected);
    }

    #[test]
    fn a_pod_keeps_what_admission_added() {
        let pod = |image: &str, extra: &[Value]| {
            let mounts = [&[json!({"name": "a", "mountPath": "/a"})], extra].concat();
            json!({"containers": [{"name": "c", "image": image, "volumeMounts": mounts}], "tolerations": mounts})
        };
        let token = [json!({"name": "token", "mountPath": "/t"})];
        let merge = Merge { keep_added_items: true, ..DEEP };
        assert_eq!(
            merge.apply(&pod("old", &token), &pod("new", &[]), &shape(&pod("old", &[]))),
            pod("new", &token)
        );
    }

    #[test]
    fn a_pod_still_loses_what_left_its_manifest() {
        let old = json!({"args": ["a", "b"], "env": [{"name": "a"}, {"name": "b"}]});
        let new = json!({"args": ["a"], "env": [{"name": "a"}]});
        assert_eq!(Merge { keep_added_items: true, ..DEEP }.apply(&old, &new, &shape(&old)), new);
    }

    #[test]
    fn a_huge_manifest_has_a_small_shape() {
        let data: Value = (0..5000).map(|n| (format!("key-{n}"), 1)).collect();
        assert_eq!(shape(&json!({"data": data})), json!({"data": 0}));
    }

    fn value() -> impl Strategy<Value = Value> {
        (0..3).prop_map(Value::from).prop_recursive(4, 32, 3, |inner| {
            let map = prop::collection::btree_map("a|b|name", inner.clone(), 0..3)
                .prop_map(Value::from_iter);
            prop_oneof![map, prop::collection::vec(inner, 0..3).prop_map(Value::from)]
        })
    }

    proptest! {
        #[test]
        fn a_merge_leaves_no_difference(live in value(), old in value(), new in value()) {
            prop_assert_eq!(difference(&DEEP.apply(&live, &new, &shape(&old)), &new), None);
            prop_assert_eq!(difference(&DEEP.apply(&live, &new, &Value::Null), &new), None);
        }

        #[test]
        fn an_untouched_object_becomes_exactly_the_new_manifest(old in value(), new in value()) {
            prop_assert_eq!(DEEP.apply(&old, &new, &shape(&old)), new);
        }
    }
}
