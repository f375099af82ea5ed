//! The objects in a file that `-f` names.

use std::{io::Read, path::Path};

use anyhow::{Context, Result, anyhow, ensure};
use serde_json::Value;
use towline_control::json;

const MAX_BYTES: u64 = 16 << 20;

/// YAML or JSON, in any number of documents or Lists. `-` is standard input. Of a folder, as in
/// kubectl, the files that are named as such.
pub(crate) fn read(path: &Path) -> Result<Vec<Value>> {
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
    Ok(files.iter().map(|file| read_file(file)).collect::<Result<Vec<_>>>()?.concat())
}

fn read_file(path: &Path) -> Result<Vec<Value>> {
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
    let documents = towline_connect::from_yaml(&bytes)
        .map_err(|problem| anyhow!("{} {problem}", path.display()))?;
    let objects = |document: Value| {
        if document["kind"] == "List" {
            json::items(&document["items"]).to_vec()
        } else {
            vec![document]
        }
    };
    Ok(documents.into_iter().filter(|document| !document.is_null()).flat_map(objects).collect())
}
