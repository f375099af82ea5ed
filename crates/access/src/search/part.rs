//! One cluster's answer to a list, with the cluster's name written into each object.
//!
//! Objects stay text. A tree would take several times the memory, and a cluster chooses their size.

use std::{collections::BTreeMap, fmt};

use serde::{
    Deserialize, Deserializer,
    de::{Error, SeqAccess, Visitor},
};
use serde_json::value::{RawValue, to_raw_value};
use towline_api::access::FROM_CLUSTER_ANNOTATION;

use super::query::MAX_LIMIT;

/// etcd stores no larger object.
const MAX_OBJECT_BYTES: usize = 4 << 20;
const MAX_COLUMN_BYTES: usize = 256 << 10;
const MAX_TOKEN_BYTES: usize = 4096;
const CLUSTER_COLUMN: &str = r#"{"name":"Cluster","type":"string","format":"","description":"The cluster that has the object.","priority":0}"#;

type Fields<'a> = BTreeMap<String, &'a RawValue>;

pub(crate) struct Part {
    pub(crate) shape: Shape,
    pub(crate) count: usize,
    /// Its objects or rows, with commas between them.
    pub(crate) entries: String,
    /// The cluster's token for its next objects, if it has more.
    pub(crate) next: String,
}

/// The type of a list. Only parts of the same type fit into one page.
#[derive(Clone, Debug)]
pub(crate) struct Shape {
    pub(crate) api_version: String,
    pub(crate) kind: String,
    /// A table's column definitions as JSON, with `Cluster` first.
    pub(crate) columns: Option<String>,
    column_names: Vec<String>,
}

/// The descriptions of columns differ between versions of Kubernetes, and do not count.
impl PartialEq for Shape {
    fn eq(&self, other: &Self) -> bool {
        self.api_version == other.api_version
            && self.kind == other.kind
            && self.column_names == other.column_names
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Answer<'a> {
    api_version: String,
    kind: String,
    #[serde(default)]
    metadata: Metadata,
    #[serde(borrow)]
    items: Option<Entries<'a>>,
    #[serde(borrow)]
    rows: Option<Entries<'a>>,
    #[serde(borrow)]
    column_definitions: Option<&'a RawValue>,
}

#[derive(Default, Deserialize)]
struct Metadata {
    #[serde(default, rename = "continue")]
    next: String,
}

#[derive(Deserialize)]
struct Column {
    name: String,
}

impl Part {
    /// Returns `None` for an answer that is not a list.
    pub(crate) fn read(cluster: &str, json: &[u8]) -> Option<Self> {
        let answer: Answer<'_> = serde_json::from_slice(json).ok()?;
        let is_table = answer.kind == "Table";
        let is_list = is_table || answer.kind.ends_with("List");
        let texts = [&answer.api_version, &answer.kind, &answer.metadata.next];
        if !is_list || texts.iter().any(|text| text.len() > MAX_TOKEN_BYTES) {
            return None;
        }
        let mut shape = Shape {
            api_version: answer.api_version,
            kind: answer.kind,
            columns: None,
            column_names: Vec::new(),
        };
        let mut given = answer.items;
        if is_table {
            let columns =
                answer.column_definitions.filter(|it| it.get().len() <= MAX_COLUMN_BYTES)?.get();
            let names: Vec<Column> = serde_json::from_str(columns).ok()?;
            shape.column_names = names.into_iter().map(|column| column.name).collect();
            shape.columns = Some(prepend(CLUSTER_COLUMN, columns)?);
            given = answer.rows;
        }
        let given = given.map(|entries| entries.0).unwrap_or_default();
        let cluster = to_raw_value(cluster).ok()?;
        let mut entries = String::new();
        for entry in &given {
            let marked =
                if is_table { mark_row(entry, &cluster) } else { mark_object(entry, &cluster) };
            if !entries.is_empty() {
                entries.push(',');
            }
            entries += marked?.get();
        }
        Some(Self { shape, count: given.len(), entries, next: answer.metadata.next })
    }
}

/// It overwrites the annotation, so that no cluster can pass its objects off as another's.
fn mark_object(object: &RawValue, cluster: &RawValue) -> Option<Box<RawValue>> {
    let mut object = fields(Some(object))?;
    let mut metadata = fields(object.get("metadata").copied())?;
    let mut annotations = fields(metadata.get("annotations").copied())?;
    annotations.insert(FROM_CLUSTER_ANNOTATION.into(), cluster);
    let annotations = to_raw_value(&annotations).ok()?;
    metadata.insert("annotations".into(), &annotations);
    let metadata = to_raw_value(&metadata).ok()?;
    object.insert("metadata".into(), &metadata);
    to_raw_value(&object).ok()
}

fn mark_row(row: &RawValue, cluster: &RawValue) -> Option<Box<RawValue>> {
    let mut row = fields(Some(row))?;
    let cells = RawValue::from_string(prepend(cluster.get(), row.get("cells")?.get())?).ok()?;
    let object = match row.get("object").filter(|object| object.get() != "null") {
        Some(object) => Some(mark_object(object, cluster)?),
        None => None,
    };
    row.insert("cells".into(), &cells);
    row.extend(object.as_deref().map(|object| ("object".into(), object)));
    to_raw_value(&row).ok()
}

/// An absent or null object has no fields.
fn fields(object: Option<&RawValue>) -> Option<Fields<'_>> {
    let text = object.map_or("null", RawValue::get);
    if text.len() > MAX_OBJECT_BYTES {
        return None;
    }
    Some(serde_json::from_str::<Option<Fields<'_>>>(text).ok()?.unwrap_or_default())
}

/// Both are valid JSON. Returns `None` unless the second is an array.
fn prepend(first: &str, array: &str) -> Option<String> {
    let rest = array.strip_prefix('[')?.trim_start();
    let comma = if rest.starts_with(']') { "" } else { "," };
    Some(format!("[{first}{comma}{rest}"))
}

/// An array of limited length.
struct Entries<'a>(Vec<&'a RawValue>);

impl<'de: 'a, 'a> Deserialize<'de> for Entries<'a> {
    fn deserialize<D: Deserializer<'de>>(source: D) -> Result<Self, D::Error> {
        source.deserialize_seq(Entries(Vec::new()))
    }
}

impl<'de: 'a, 'a> Visitor<'de> for Entries<'a> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a list")
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut source: A) -> Result<Self, A::Error> {
        while let Some(entry) = source.next_element()? {
            if self.0.len() == MAX_LIMIT {
                return Err(A::Error::custom("too many objects"));
            }
            self.0.push(entry);
        }
        Ok(self)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn entries(answer: &Value) -> Option<Value> {
        let part = Part::read("edge", format!("{answer:#}").as_bytes())?;
        Some(serde_json::from_str(&format!("[{}]", part.entries)).unwrap())
    }

    #[test]
    fn each_object_and_row_says_where_it_is_from() {
        let marked = json!({ "metadata": { "annotations": { FROM_CLUSTER_ANNOTATION: "edge" } } });
        let forged = json!({ "metadata": { "annotations": { FROM_CLUSTER_ANNOTATION: "prod" } } });
        let list = json!({ "apiVersion": "v1", "kind": "PodList", "items": [{}, forged] });
        assert_eq!(entries(&list), Some(json!([marked, marked])));
        let rows =
            json!([{ "cells": ["web", 1], "object": forged }, { "cells": [], "object": null }]);
        let table = json!({ "apiVersion": "meta.k8s.io/v1", "kind": "Table", "columnDefinitions": [], "rows": rows });
        let expected = json!([{ "cells": ["edge", "web", 1], "object": marked }, { "cells": ["edge"], "object": null }]);
        assert_eq!(entries(&table), Some(expected));
    }

    #[test]
    fn nonsense_is_no_part() {
        for answer in [
            json!("<html>"),
            json!({ "apiVersion": "v1", "kind": "Status" }),
            json!({ "apiVersion": "v1", "kind": "PodList", "items": [7] }),
            json!({ "apiVersion": "v1", "kind": "PodList", "items": [{ "metadata": [] }] }),
            json!({ "apiVersion": "v1", "kind": "PodList", "items": vec![json!({}); MAX_LIMIT + 1] }),
            json!({ "apiVersion": "v1", "kind": "Table", "rows": [] }),
            json!({ "apiVersion": "v1", "kind": "Table", "columnDefinitions": [], "rows": [{ "cells": "x" }] }),
        ] {
            assert_eq!(entries(&answer), None);
        }
    }
}
