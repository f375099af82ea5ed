//! `explain` for autoscalers, quotas and the other kinds that steer propagation.

use anyhow::Result;
use serde_json::{Map, Value, json};
use towline_control::Key;
use towline_hub::Account;

use super::format::{Format, json_list, with_table};
use crate::output::say;

pub(super) fn print(kind: &str, key: &Key, account: &Account, format: Format) -> Result<()> {
    let Account { notes, columns, rows, .. } = account;
    match format {
        Format::Json => {
            let row = |row: &Vec<String>| {
                let cells =
                    columns.iter().zip(row).map(|(name, cell)| ((*name).to_owned(), json!(cell)));
                Value::from(cells.collect::<Map<_, _>>())
            };
            let rows: Value = rows.iter().map(row).collect();
            let mut explanation = json!({ "notes": notes, "rows": rows });
            // The first release explained a policy as an object that is not propagated, with these fields.
            if kind.ends_with("PropagationPolicy") || kind.ends_with("OverridePolicy") {
                explanation["policy"] = Value::Null;
                explanation["binding"] = Value::Null;
                explanation["clusters"] = json!([]);
            }
            say!("{:#}", json_list(kind, key, explanation))
        }
        Format::Table => {
            let header: Vec<_> = columns.iter().map(|name| name.to_uppercase()).collect();
            let header: Vec<_> = header.iter().map(String::as_str).collect();
            let cell = |text: &String| if text.is_empty() { "-".into() } else { text.clone() };
            let rows = rows.iter().map(|row| row.iter().map(cell).collect()).collect();
            say!("{kind} {key}: {}", with_table(notes, &header, rows))
        }
    }
}
