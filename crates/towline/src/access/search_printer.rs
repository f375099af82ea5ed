//! Prints the pages of a search in the format that `-o` names.

use anyhow::Result;
use serde_json::Value;
use towline_api::access::FROM_CLUSTER_ANNOTATION;
use towline_control::{discovery::Served, json};

use crate::{
    get::{Format, print_as_list},
    output::{StreamingTable, one_line, say},
};

pub(super) struct Printer<'a> {
    kind: &'a Served,
    format: Format,
    shows_namespaces: bool,
    /// The table so far, with its header.
    table: Option<(Vec<String>, StreamingTable)>,
    /// JSON and YAML are one list, which is printed at the end.
    objects: Vec<Value>,
    count: usize,
}

impl<'a> Printer<'a> {
    pub(super) fn new(kind: &'a Served, format: Format, all_namespaces: bool) -> Self {
        let shows_namespaces = all_namespaces && kind.is_namespaced;
        Self { kind, format, shows_namespaces, table: None, objects: Vec::new(), count: 0 }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.count == 0
    }

    pub(super) fn add(&mut self, columns: &[Value], entries: Vec<Value>) -> Result<()> {
        self.count += entries.len();
        match self.format {
            Format::Json | Format::Yaml => {
                self.objects.extend(entries.into_iter().map(|it| self.kind.typed(it)))
            }
            Format::Name => entries.iter().try_for_each(|object| self.print_name(object))?,
            Format::Table | Format::Wide if entries.is_empty() => {}
            Format::Table | Format::Wide => self.print_rows(columns, &entries)?,
        }
        Ok(())
    }

    pub(super) fn finish(self) -> Result<()> {
        match self.format {
            Format::Json | Format::Yaml => print_as_list(self.format, self.objects),
            _ => Ok(()),
        }
    }

    /// The second word is what kubectl would print, so both can be passed to `towline kubectl`.
    fn print_name(&self, object: &Value) -> Result<()> {
        let Served { kind, group, .. } = self.kind;
        let qualified = format!("{}.{group}", kind.to_lowercase());
        let name = json::metadata(object, "name");
        say!(
            "{}",
            one_line(&format!("{} {}/{name}", cluster_of(object), qualified.trim_end_matches('.')))
        )
    }

    fn print_rows(&mut self, columns: &[Value], entries: &[Value]) -> Result<()> {
        let is_shown = |column: &Value| {
            self.format == Format::Wide || column["priority"].as_i64().unwrap_or(0) == 0
        };
        let shown: Vec<_> =
            columns.iter().enumerate().filter(|(_, column)| is_shown(column)).collect();
        let mut header: Vec<_> =
            shown.iter().map(|(_, column)| cell(&column["name"]).to_uppercase()).collect();
        // An API that knows no tables sends its objects.
        if header.is_empty() {
            header = vec!["CLUSTER".into(), "NAME".into()];
        }
        let row = |entry: &Value| {
            let object = entry.get("object").unwrap_or(entry);
            let mut cells: Vec<_> =
                shown.iter().map(|(index, _)| cell(&entry["cells"][index])).collect();
            if cells.is_empty() {
                cells = vec![cluster_of(object).into(), json::metadata(object, "name").into()];
            }
            self.with_namespace(cells, json::metadata(object, "namespace"))
        };
        let rows = entries.iter().map(row).collect();
        let header = self.with_namespace(header, "NAMESPACE");
        if self.table.take_if(|(last, _)| *last != header).is_some() {
            say!("")?;
        }
        let (_, table) =
            self.table.get_or_insert_with(|| (header.clone(), StreamingTable::new(header)));
        say!("{}", table.add(rows).join("\n"))
    }

    /// It goes after the cluster, which is always the first cell.
    fn with_namespace(&self, mut cells: Vec<String>, namespace: &str) -> Vec<String> {
        if self.shows_namespaces {
            cells.insert(1, namespace.to_owned());
        }
        cells
    }
}

fn cluster_of(object: &Value) -> &str {
    json::annotation(object, FROM_CLUSTER_ANNOTATION).unwrap_or_default()
}

fn cell(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        Value::Null => "<none>".into(),
        other => other.to_string(),
    }
}
