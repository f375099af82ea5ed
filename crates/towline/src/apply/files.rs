//! The files that `-f` names.

use std::{
    fs::File,
    io::{self, Read},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use serde::de::IgnoredAny;
use towline_application::limits::MAX_OBJECTS;

/// An application's 64 MiB are counted as compact JSON. YAML with comments takes up to twice that.
const MAX_INPUT_MIB: u64 = 128;

/// A folder stands for its files that end in .yaml, .yml or .json, as with kubectl.
pub(super) fn list(path: &Path, is_recursive: bool) -> Result<Vec<PathBuf>> {
    let is_url = path
        .to_str()
        .is_some_and(|text| text.starts_with("http://") || text.starts_with("https://"));
    ensure!(!is_url, "-f reads no URL. Pipe it in: curl -fsSL URL | towline apply NAME -f -");
    if !path.is_dir() {
        return Ok(vec![path.to_owned()]);
    }
    let entries = path.read_dir().and_then(Iterator::collect::<io::Result<Vec<_>>>);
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

pub(super) fn title(path: &Path) -> String {
    if path == "-" { "standard input".into() } else { path.display().to_string() }
}

/// `-` is standard input.
pub(super) fn read(path: &Path) -> Result<Vec<u8>> {
    let bytes = if path == "-" {
        read_limited(io::stdin())
    } else {
        File::open(path).and_then(read_limited)
    };
    bytes.with_context(|| format!("cannot read {}", title(path)))
}

/// kubectl also reads JSON objects one after another, as jq prints them, and that is no YAML. Each
/// part comes with the number of lines before it. Any other file is one part.
pub(super) fn split_json_values(bytes: &[u8]) -> Vec<(u64, &[u8])> {
    let mut rest = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes);
    let mut parts = Vec::new();
    let mut lines = 0;
    while rest.trim_ascii_start().starts_with(b"{") && parts.len() <= MAX_OBJECTS {
        let mut values = serde_json::Deserializer::from_slice(rest).into_iter::<IgnoredAny>();
        let Some(Ok(_)) = values.next() else { break };
        let (part, after) = rest.split_at(values.byte_offset());
        parts.push((lines, part));
        lines += part.iter().filter(|byte| **byte == b'\n').count() as u64;
        rest = after;
    }
    if parts.len() < 2 {
        return vec![(0, bytes)];
    }
    parts.push((lines, rest));
    parts
}

pub(super) fn read_limited(reader: impl Read) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    reader.take((MAX_INPUT_MIB << 20) + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > MAX_INPUT_MIB << 20 {
        return Err(io::Error::other(format!(
            "it is over the limit of {MAX_INPUT_MIB} MiB of text"
        )));
    }
    Ok(bytes)
}
