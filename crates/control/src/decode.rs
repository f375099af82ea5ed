//! Reading a server's objects so that whoever can write one cannot make it unreadable to us. The
//! server stores any depth of nesting, and our parser stops at 127 levels.

use std::collections::BTreeMap;

use serde::de::DeserializeOwned;
use serde_json::{Result, Value, json, value::RawValue};

use crate::json::map_at;

/// Marks an object that has been reduced to its metadata.
pub(crate) const OUTLINE: &str = "towline.dev/too-deep";

type Fields<'a> = BTreeMap<String, &'a RawValue>;

/// Without `managedFields` if that is what it takes: any client can write anything there.
pub(crate) fn object(text: &str) -> Result<Value> {
    serde_json::from_str(text).or_else(|_| {
        let fields: Fields<'_> = serde_json::from_str(text)?;
        let mut object = parse(fields.iter().filter(|(name, _)| *name != "metadata"))?;
        object["metadata"] = metadata(&fields)?;
        Ok(object)
    })
}

/// An object that is too deep is reduced to its metadata, so that it fails alone.
pub(crate) fn object_or_outline(text: &str) -> Result<Value> {
    object(text).or_else(|_| {
        Ok(json!({ "metadata": metadata(&serde_json::from_str(text)?)?, OUTLINE: true }))
    })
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
            object_or_outline(&in_spec).unwrap(),
            json!({"metadata": {"name": "a"}, OUTLINE: true})
        );
    }
}
