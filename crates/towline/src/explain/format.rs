//! The two forms in which an explanation is printed.

use clap::ValueEnum;
use serde_json::{Value, json};
use towline_control::Key;

use crate::output::{one_line, table};

#[derive(Clone, Copy, ValueEnum)]
pub(super) enum Format {
    #[value(alias = "text")]
    Table,
    Json,
}

/// The JSON output is always a list, even for one object.
pub(super) fn json_list(kind: &str, key: &Key, explanation: Value) -> Value {
    json!([{ "kind": kind, "namespace": key.namespace, "name": key.name, "explanation": explanation }])
}

/// Returns the lines, followed by a table if there are any rows.
pub(super) fn with_table(lines: &[String], header: &[&str], rows: Vec<Vec<String>>) -> String {
    let mut parts: Vec<_> = lines.iter().map(|line| one_line(line.trim_end())).collect();
    if !rows.is_empty() {
        parts.push(format!("\n{}", table(header, rows)));
    }
    parts.join("\n")
}
