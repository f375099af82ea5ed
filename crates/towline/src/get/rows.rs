//! Objects as rows. Applications, clusters and works have columns of their own, and other kinds have their CRD's.

use std::collections::BTreeMap;

use jiff::Timestamp;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceColumnDefinition as Column;
use kube::Client;
use serde_json::Value;
use towline_control::{Key, Partial};
use towline_expression::{Budget, jsonpath};
use towline_inspect::{
    overview::{self, ClusterState},
    words,
};

use super::{Kind, app_row, cells::shortened, cluster_row, work_row};
use crate::output::table;

pub(super) struct Rows<'a> {
    pub(super) kind: &'a Kind,
    is_wide: bool,
    has_namespace_column: bool,
    /// The state of each cluster. It is `None` if the kind needs none, or we may not read them.
    pub(super) states: Option<BTreeMap<String, ClusterState>>,
}

impl<'a> Rows<'a> {
    pub(super) async fn new(
        kind: &'a Kind,
        client: &Client,
        is_wide: bool,
        all_namespaces: bool,
    ) -> Self {
        let states = match &*kind.word {
            // Works are listed even for someone who may not see the clusters.
            "clusters" | "works" => overview::states(client).await.ok(),
            _ => None,
        };
        Self { kind, is_wide, has_namespace_column: all_namespaces && kind.is_namespaced, states }
    }

    pub(super) fn table(&self, items: &[Value]) -> String {
        let header = self.header();
        let header: Vec<_> = header.iter().map(String::as_str).collect();
        table(&header, items.iter().map(|item| self.of(item)))
    }

    pub(super) fn header(&self) -> Vec<String> {
        match &*self.kind.word {
            "clusters" => cluster_row::header().into_cells(self.is_wide),
            "apps" => app_row::header(self.has_namespace_column).into_cells(self.is_wide),
            "works" => work_row::header().into_cells(self.is_wide),
            _ => self.crd_row("NAMESPACE", "NAME", |column| {
                column.name.to_uppercase().replace(' ', "-")
            }),
        }
    }

    pub(super) fn of(&self, item: &Value) -> Vec<String> {
        let now = Timestamp::now();
        let key = Key::of_json(item);
        let states = self.states.as_ref();
        match &*self.kind.word {
            "clusters" => {
                let state = states.and_then(|states| states.get(&key.name));
                let is_silent = state == Some(&ClusterState::Silent);
                cluster_row::row(&read(item), is_silent, now).into_cells(self.is_wide)
            }
            "apps" => {
                app_row::row(&read(item), self.has_namespace_column, now).into_cells(self.is_wide)
            }
            "works" => {
                let why_stale =
                    states.and_then(|states| work_row::why_stale(states.get(&key.namespace)));
                work_row::row(&read(item), item, why_stale, now).into_cells(self.is_wide)
            }
            _ => self.crd_row(&key.namespace, &key.name, |column| cell(column, item, now)),
        }
    }

    /// A row or a header with the columns that the kind's CRD declares.
    fn crd_row(
        &self,
        namespace: &str,
        name: &str,
        cell: impl Fn(&Column) -> String,
    ) -> Vec<String> {
        let mut cells = Vec::new();
        if self.has_namespace_column {
            cells.push(namespace.to_owned());
        }
        cells.push(name.to_owned());
        for column in &self.kind.columns {
            if self.is_wide || column.priority.unwrap_or(0) == 0 {
                cells.push(cell(column));
            }
        }
        cells
    }
}

/// An object that cannot be read still gets its row.
fn read<K: kube::Resource + Default + serde::de::DeserializeOwned>(item: &Value) -> K {
    Partial::decode(item).map(|partial| partial.object).unwrap_or_else(|_| {
        let mut bare = K::default();
        *bare.meta_mut() = Key::of_json(item).metadata();
        bare
    })
}

fn cell(column: &Column, item: &Value, now: Timestamp) -> String {
    let found = jsonpath::select(&column.json_path, item, &Budget::default()).unwrap_or_default();
    match found.first().map(|found| found.value) {
        Some(Value::String(time)) if column.type_ == "date" => words::age(time.parse().ok(), now),
        Some(Value::String(text)) if !text.is_empty() => shortened(text),
        None | Some(Value::Null | Value::String(_)) => "-".into(),
        Some(other) => shortened(&other.to_string()),
    }
}
