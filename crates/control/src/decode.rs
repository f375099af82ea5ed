//! Reading a server's objects so that whoever can write one cannot make it unreadable to us. The
//! server stores any depth of nesting, and our parser stops at 127 levels.

use std::collections::BTreeMap;

use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Result, Value, json, value::RawValue};

use crate::{Key, json::map_at};

/// Marks an object that has been reduced to its metadata.
pub(crate) const OUTLINE: &str = "towline.dev/too-deep";

type Fields<'a> = BTreeMap<String, &'a RawValue>;

/// Without `managedFields` if that is what it takes: any client can write anything there.
pub(crate) fn object(text: &str) -> Result<Value> {
    serde_json::from_str(text).or_else(|_| without_managers(text))
}

/// `managedFields` are often half of an object, and cost more than that to make a tree of.
fn without_managers(text: &str) -> Result<Value> {
    let fields: Fields<'_> = serde_json::from_str(text)?;
    let mut object = parse(fields.iter().filter(|(name, _)| *name != "metadata"))?;
    object["metadata"] = metadata(&fields)?;
    Ok(object)
}

/// An object that is too deep is reduced to its metadata, so that it fails alone.
pub(crate) fn object_or_outline(text: &str, with_managers: bool) -> Result<Value> {
    let whole = if with_managers { object(text) } else { without_managers(text) };
    whole.or_else(|_| {
        Ok(json!({ "metadata": metadata(&serde_json::from_str(text)?)?, OUTLINE: true }))
    })
}

/// An object's place and version, without the cost of the rest.
pub(crate) fn heading(text: &str) -> Result<(Key, String)> {
    #[derive(Deserialize)]
    struct Object {
        metadata: Metadata,
    }
    #[derive(Default, Deserialize)]
    #[serde(default, rename_all = "camelCase")]
    struct Metadata {
        namespace: String,
        name: String,
        resource_version: String,
    }
    let Metadata { namespace, name, resource_version } =
        serde_json::from_str::<Object>(text)?.metadata;
    Ok((Key { namespace, name }, resource_version))
}

/// `managedFields` can also hold times that our types refuse.
pub(crate) fn typed<K: DeserializeOwned>(mut object: Value) -> Result<K> {
    map_at(&mut object, &["metadata"]).remove("managedFields");
    serde_json::from_value(object)
}

fn metadata(object: &Fields<'_>) -> Result<Value> {
    let fields: Fields<'_> =
        serde_json::from_str(object.get("metadata").map_or("{}", |raw| raw.get()))?;
    parse(fields.iter().filter(|(name, _)| *name != "managedFields"))
}

fn parse<'a>(fields: impl Iterator<Item = (&'a String, &'a &'a RawValue)>) -> Result<Value> {
    fields
        .map(|(name, raw)| Ok((name.clone(), serde_json::from_str::<Value>(raw.get())?)))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn depth_hides_only_the_part_that_has_it() {
        let deep = format!("{}{}", "[".repeat(500), "]".repeat(500));
        let in_metadata =
            format!(r#"{{"metadata":{{"name":"a","managedFields":{deep}}},"spec":1}}"#);
        assert_eq!(object(&in_metadata).unwrap(), json!({"metadata": {"name": "a"}, "spec": 1}));
        let in_spec = format!(r#"{{"metadata":{{"name":"a"}},"spec":{deep}}}"#);
        assert!(object(&in_spec).is_err());
        assert_eq!(
            object_or_outline(&in_spec, true).unwrap(),
            json!({"metadata": {"name": "a"}, OUTLINE: true})
        );
    }
}
