//! The files that `-f` names.

use std::{
    fs::File,
    io::{self, Read},
    path::Path,
};

use anyhow::{Context, Result};
use serde::de::IgnoredAny;
use towline_application::limits::MAX_OBJECTS;

/// An application's 64 MiB are counted as compact JSON. YAML with comments takes up to twice that.
const MAX_INPUT_MIB: u64 = 128;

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
