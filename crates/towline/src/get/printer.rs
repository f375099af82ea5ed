//! Prints objects in the format that `-o` names.

use anyhow::Result;
use clap::ValueEnum;
use kube::Client;
use serde_json::{Value, json};
use towline_control::json;

use super::{Kind, rows::Rows};
use crate::output::{StreamingTable, one_line, print_yaml, say};

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub(crate) enum Format {
    #[value(alias = "text")]
    Table,
    Wide,
    Json,
    Yaml,
    Name,
}

impl Format {
    pub(crate) fn is_table(self) -> bool {
        matches!(self, Self::Table | Self::Wide)
    }
}

/// An object that a watch has seen appear, change or go.
pub(super) struct Change {
    pub(super) object: Value,
    pub(super) is_deleted: bool,
}

pub(super) struct Printer<'a> {
    pub(super) format: Format,
    pub(super) rows: Rows<'a>,
    table: StreamingTable,
}

impl<'a> Printer<'a> {
    pub(super) async fn new(
        kind: &'a Kind,
        client: &Client,
        format: Format,
        all_namespaces: bool,
    ) -> Self {
        let rows = Rows::new(kind, client, format == Format::Wide, all_namespaces).await;
        let table = StreamingTable::new(rows.header());
        Self { format, rows, table }
    }

    pub(super) fn print_list(&self, items: Vec<Value>) -> Result<()> {
        match self.format {
            Format::Json | Format::Yaml => print_as_list(self.format, items),
            Format::Name => items.iter().try_for_each(|item| self.print_name(item)),
            Format::Table | Format::Wide => say!("{}", self.rows.table(&items)),
        }
    }

    pub(super) fn print_changes(&mut self, changes: Vec<Change>) -> Result<()> {
        let mut table_rows = Vec::new();
        for Change { object, is_deleted } in changes {
            match self.format {
                Format::Json => say!("{object:#}")?,
                Format::Yaml => print_yaml([object])?,
                Format::Name => self.print_name(&object)?,
                Format::Table | Format::Wide => {
                    let mut row = self.rows.of(&object);
                    if is_deleted {
                        row.push("(deleted)".into());
                    }
                    table_rows.push(row);
                }
            }
        }
        // The rows are printed together, so that their columns line up.
        if self.format.is_table() {
            for line in self.table.add(table_rows) {
                say!("{line}")?;
            }
        }
        Ok(())
    }

    fn print_name(&self, object: &Value) -> Result<()> {
        say!("{}", one_line(&self.rows.kind.qualified(json::metadata(object, "name"))))
    }
}

/// In YAML if `format` says so, and otherwise in JSON.
pub(crate) fn print_as_list(format: Format, items: Vec<Value>) -> Result<()> {
    let mut list = json!({ "apiVersion": "v1", "kind": "List", "metadata": {} });
    list["items"] = items.into();
    match format {
        Format::Yaml => say!("{}", towline_connect::to_yaml(&list)?.trim_end()),
        _ => say!("{list:#}"),
    }
}
