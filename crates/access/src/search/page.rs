//! One page of a search.

use bytes::Bytes;
use serde_json::json;

use super::{
    part::{Part, Shape},
    query::Cursor,
};

pub(crate) const MAX_BYTES: usize = 32 << 20;
pub(crate) const MAX_CLUSTERS_AT_ONCE: usize = 32;
const FIRST_CLUSTERS_AT_ONCE: usize = 4;

pub(crate) struct Page {
    limit: usize,
    shape: Option<Shape>,
    parts: Vec<String>,
    count: usize,
    bytes: usize,
    /// How many clusters have had their turn, with or without objects.
    clusters: usize,
}

impl Page {
    pub(crate) fn new(limit: usize) -> Self {
        Self { limit, shape: None, parts: Vec::new(), count: 0, bytes: 0, clusters: 0 }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.count == 0
    }

    /// How many more objects it takes.
    pub(crate) fn room(&self) -> usize {
        self.limit.saturating_sub(self.count)
    }

    pub(crate) fn room_in_bytes(&self) -> usize {
        MAX_BYTES.saturating_sub(self.bytes)
    }

    /// How many clusters to ask at once. An answer that does not fit has crossed a slow link for
    /// nothing, so this follows how many clusters the page is likely to take.
    pub(crate) fn clusters_at_once(&self) -> usize {
        let likely = (self.room() * self.clusters).checked_div(self.count).unwrap_or(usize::MAX);
        let growing = FIRST_CLUSTERS_AT_ONCE * (self.clusters + 1);
        likely.saturating_add(1).min(growing).min(MAX_CLUSTERS_AT_ONCE)
    }

    pub(crate) fn count_cluster(&mut self) {
        self.clusters += 1;
    }

    /// A table with other columns starts a new page, for which kubectl prints a new header.
    pub(crate) fn takes_shape_of(&self, part: &Part) -> bool {
        self.is_empty() || part.count == 0 || self.shape.as_ref() == Some(&part.shape)
    }

    pub(crate) fn add(&mut self, part: Part) {
        if self.shape.is_none() || (self.is_empty() && part.count > 0) {
            self.shape = Some(part.shape);
        }
        if part.count > 0 {
            self.count += part.count;
            self.bytes += part.entries.len();
            self.parts.push(part.entries);
        }
    }

    /// The page's JSON in pieces. It has no `resourceVersion`, since each cluster has its own.
    pub(crate) fn into_chunks(self, next: Option<&Cursor>) -> Vec<Bytes> {
        let metadata = next.map_or(json!({}), |next| json!({ "continue": next.encode() }));
        let (api_version, kind) = match &self.shape {
            Some(shape) => (json!(shape.api_version), json!(shape.kind)),
            None => (json!("v1"), json!("List")),
        };
        let list = match self.shape.and_then(|shape| shape.columns) {
            Some(columns) => format!(r#""columnDefinitions":{columns},"rows""#),
            None => r#""items""#.to_owned(),
        };
        let start =
            format!(r#"{{"apiVersion":{api_version},"kind":{kind},"metadata":{metadata},{list}:["#);
        let mut chunks = vec![Bytes::from(start)];
        for (index, part) in self.parts.into_iter().enumerate() {
            if index > 0 {
                chunks.push(",".into());
            }
            chunks.push(part.into());
        }
        chunks.push("]}\n".into());
        chunks
    }
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;

    fn table(cluster: &str, column: &str, rows: usize) -> Part {
        let columns = json!([{ "name": column, "description": cluster }]);
        let rows = vec![json!({ "cells": ["x"] }); rows];
        let table = json!({ "apiVersion": "v1", "kind": "Table", "columnDefinitions": columns, "rows": rows });
        Part::read(cluster, table.to_string().as_bytes()).unwrap()
    }

    #[test]
    fn rows_share_a_page_only_under_the_same_columns() {
        let mut page = Page::new(10);
        for part in [
            table("a", "Old", 0),
            table("b", "Name", 1),
            table("c", "Old", 0),
            table("d", "Name", 1),
        ] {
            assert!(page.takes_shape_of(&part));
            page.add(part);
        }
        assert!(!page.takes_shape_of(&table("e", "Old", 1)));
        let json: Value = serde_json::from_slice(&page.into_chunks(None).concat()).unwrap();
        assert_eq!(json["rows"], json!([{ "cells": ["b", "x"] }, { "cells": ["d", "x"] }]));
        assert_eq!([0, 1].map(|at| &json["columnDefinitions"][at]["name"]), ["Cluster", "Name"]);
    }

    #[test]
    fn few_clusters_are_asked_at_once_where_each_has_many_objects() {
        for (clusters, rows_each, expected) in
            [(0, 0, 4), (1, 0, 8), (50, 0, 32), (50, 1, 32), (1, 200, 2), (2, 200, 1)]
        {
            let mut page = Page::new(500);
            for _ in 0..clusters {
                page.count_cluster();
                page.add(table("a", "Name", rows_each));
            }
            assert_eq!(page.clusters_at_once(), expected, "{clusters} with {rows_each}");
        }
    }
}
