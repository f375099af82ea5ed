//! The objects in a file that `-f` names.

use std::{io::Read, path::Path};

use anyhow::{Context, Result, anyhow, ensure};
use serde_json::Value;
use towline_control::json;

const MAX_BYTES: u64 = 16 << 20;

struct Object {
    value: Value,
    /// The file and the line, for people.
    place: String,
}

/// YAML or JSON, in any number of documents or Lists. `-` is standard input. Of a folder, as in
/// kubectl, the files that are named as such.
pub(crate) fn read(path: &Path) -> Result<Vec<Value>> {
    Ok(read_path(path)?.into_iter().map(|object| object.value).collect())
}

/// The same, where each object must say what it is, as one that is to be applied must.
pub(crate) fn read_complete(path: &Path) -> Result<Vec<Value>> {
    let checked = |Object { value, place }: Object| {
        let fields = [
            ("apiVersion", &value["apiVersion"]),
            ("kind", &value["kind"]),
            ("metadata.name", &value["metadata"]["name"]),
        ];
        let missing: Vec<_> = fields
            .iter()
            .filter(|(_, field)| field.as_str().is_none_or(str::is_empty))
            .map(|(name, _)| *name)
            .collect();
        ensure!(missing.is_empty(), "{place}: the object needs {}, as text", missing.join(" and "));
        Ok(value)
    };
    read_path(path)?.into_iter().map(checked).collect()
}

fn read_path(path: &Path) -> Result<Vec<Object>> {
    if !path.is_dir() {
        return read_file(path);
    }
    let entries =
        path.read_dir().and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
    let mut files: Vec<std::path::PathBuf> =
        entries.with_context(|| format!("cannot read {}", path.display()))?;
    files.retain(|file| {
        file.extension()
            .is_some_and(|ending| ["yaml", "yml", "json"].iter().any(|known| ending == *known))
    });
    files.sort();
    let objects = files.iter().map(|file| read_file(file)).collect::<Result<Vec<_>>>()?;
    Ok(objects.into_iter().flatten().collect())
}

fn read_file(path: &Path) -> Result<Vec<Object>> {
    let mut bytes = Vec::new();
    match path == "-" {
        true => std::io::stdin().take(MAX_BYTES + 1).read_to_end(&mut bytes).map(drop),
        false => towline_connect::read_limited(path).map(|read| bytes = read),
    }
    .with_context(|| format!("cannot read {}", path.display()))?;
    ensure!(
        bytes.len() as u64 <= MAX_BYTES,
        "the input is over the limit of {} MiB",
        MAX_BYTES >> 20
    );
    let file = if path == "-" { "standard input".into() } else { path.display().to_string() };
    let documents = towline_connect::from_yaml_with_lines(&bytes)
        .map_err(|problem| anyhow!("{file} {problem}"))?;
    let mut objects = Vec::new();
    for (line, value) in documents.into_iter().filter(|(_, document)| !document.is_null()) {
        let place = format!("{file}, line {line}");
        if value["kind"] == "List" {
            objects.extend(json::items(&value["items"]).iter().zip(1..).map(|(item, number)| {
                Object { value: item.clone(), place: format!("{place}, item {number} of the List") }
            }));
        } else {
            objects.push(Object { value, place });
        }
    }
    Ok(objects)
}
