//! Clusters as a list, or as the table that kubectl asks for.

use http::{HeaderMap, header};
use jiff::Timestamp;
use serde_json::{Value, json};
use towline_api::words::short_duration;

use super::object::API_VERSION;

const COLUMNS: [&str; 5] = ["Name", "Version", "Mode", "Ready", "Age"];

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Format {
    Objects,
    /// Each row holds its whole Cluster, which kubectl needs for sorting and for labels.
    Table,
}

impl Format {
    pub(crate) fn asked_in(headers: &HeaderMap) -> Self {
        let accepted = headers.get(header::ACCEPT).and_then(|value| value.to_str().ok());
        let first = accepted.and_then(|list| list.split(',').next()).unwrap_or_default();
        let has = |wanted| first.split(';').any(|parameter| parameter.trim() == wanted);
        if has("as=Table") && has("v=v1") { Self::Table } else { Self::Objects }
    }

    pub(crate) fn one(self, cluster: Value, now: Timestamp) -> Value {
        match self {
            Self::Objects => cluster,
            Self::Table => {
                let metadata = json!({ "resourceVersion": cluster["metadata"]["resourceVersion"] });
                self.many(vec![cluster], metadata, now)
            }
        }
    }

    pub(crate) fn many(self, clusters: Vec<Value>, metadata: Value, now: Timestamp) -> Value {
        if self == Self::Objects {
            let mut list =
                json!({ "apiVersion": API_VERSION, "kind": "ClusterList", "metadata": metadata });
            list["items"] = clusters.into();
            return list;
        }
        let column = |name| {
            let format = if name == "Name" { "name" } else { "" };
            json!({ "name": name, "type": "string", "format": format, "description": "", "priority": 0 })
        };
        let mut table = json!({
            "apiVersion": "meta.k8s.io/v1",
            "kind": "Table",
            "metadata": metadata,
            "columnDefinitions": COLUMNS.map(column),
        });
        table["rows"] = clusters.into_iter().map(|cluster| row(cluster, now)).collect();
        table
    }
}

fn row(cluster: Value, now: Timestamp) -> Value {
    let created = cluster["metadata"]["creationTimestamp"].as_str().and_then(|it| it.parse().ok());
    let mut row = json!({ "cells": [
        cluster["metadata"]["name"],
        cluster["status"]["kubernetesVersion"],
        cluster["spec"]["syncMode"],
        cluster["status"]["conditions"][0]["status"],
        short_duration(now.duration_since(created.unwrap_or(now)).as_secs()),
    ] });
    row["object"] = cluster;
    row
}
