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

/// Reads YAML or JSON, in any number of documents or Lists. `-` is standard input. From a folder it
/// reads the files that end in .yaml, .yml or .json, as kubectl does.
pub(crate) fn read(path: &Path) -> Result<Vec<Value>> {
    Ok(read_path(path)?.into_iter().map(|object| object.value).collect())
}

/// Like [`read`], for objects that are to be applied. Each must have an API version, a kind and a
/// name.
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
    let files = list(path, false)?;
    let objects = files.iter().map(|file| read_file(file)).collect::<Result<Vec<_>>>()?;
    Ok(objects.into_iter().flatten().collect())
}

/// A folder stands for its files that end in .yaml, .yml or .json, as with kubectl.
pub(crate) fn list(path: &Path, is_recursive: bool) -> Result<Vec<std::path::PathBuf>> {
    let is_url = path
        .to_str()
        .is_some_and(|text| text.starts_with("http://") || text.starts_with("https://"));
    ensure!(!is_url, "-f reads no URL. Pipe it in: curl -fsSL URL | towline ... -f -");
    if !path.is_dir() {
        return Ok(vec![path.to_owned()]);
    }
    let entries = path.read_dir().and_then(Iterator::collect::<std::io::Result<Vec<_>>>);
    let mut entries = entries.with_context(|| format!("cannot read {}", path.display()))?;
    entries.sort_by_key(std::fs::DirEntry::file_name);
    let mut files = Vec::new();
    for entry in entries {
        let path = entry.path();
        // A link to a folder could lead in a circle, and `.git` and its like hold no manifests.
        let is_folder =
            entry.file_type()?.is_dir() && !entry.file_name().as_encoded_bytes().starts_with(b".");
        if is_folder && is_recursive {
            files.extend(list(&path, true)?);
        } else if !path.is_dir()
            && path
                .extension()
                .is_some_and(|ending| ["yaml", "yml", "json"].iter().any(|known| ending == *known))
        {
            files.push(path);
        }
    }
    Ok(files)
}

/// Stops one byte over the limit.
fn read_standard_input() -> std::io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    std::io::stdin().take(MAX_BYTES + 1).read_to_end(&mut bytes)?;
    Ok(bytes)
}

fn read_file(path: &Path) -> Result<Vec<Object>> {
    let bytes =
        if path == "-" { read_standard_input() } else { towline_connect::read_limited(path) };
    let bytes = bytes.with_context(|| format!("cannot read {}", path.display()))?;
    ensure!(
        bytes.len() as u64 <= MAX_BYTES,
        "the input is over the limit of {} MiB",
        MAX_BYTES >> 20
    );
    let file = if path == "-" { "standard input".into() } else { path.display().to_string() };
    let documents = towline_connect::from_yaml_with_lines(&bytes).map_err(|problem| {
        let has_bare_variable = bytes.windows(4).any(|it| it == b": {{" || it == b"- {{");
        let advice =
            if has_bare_variable { ". A value that starts with {{ needs quotes" } else { "" };
        anyhow!("{file} {problem}{advice}")
    })?;
    let mut objects = Vec::new();
    for (line, value) in documents.into_iter().filter(|(_, document)| !document.is_null()) {
        let place = format!("{file}, line {line}");
        if value["kind"] == "List" {
            for (item, number) in json::items(&value["items"]).iter().zip(1..) {
                let place = format!("{place}, item {number} of the List");
                objects.push(Object { value: item.clone(), place });
            }
        } else {
            objects.push(Object { value, place });
        }
    }
    Ok(objects)
}
