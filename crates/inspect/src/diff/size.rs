//! Checks two size limits that a dry run misses: that of the annotation in which `kubectl apply`
//! keeps a copy of the object, and etcd's.

use serde_json::Value;
use towline_api::names::LAST_APPLIED_ANNOTATION;
use towline_control::json;

use super::text::title;

/// The limit on the keys and values of all of an object's annotations. It is not configurable.
const MAX_ANNOTATION_BYTES: usize = 256 * 1024;
const ETCD_DEFAULT_BYTES: usize = 1536 * 1024;

/// Why `kubectl apply` would be refused, if it would. `proposed` is what the server makes of `given`.
pub(super) fn refusal(given: &Value, proposed: &Value) -> Option<String> {
    let annotations = proposed["metadata"]["annotations"].as_object().into_iter().flatten();
    let others: usize = annotations
        .filter(|(key, _)| *key != LAST_APPLIED_ANNOTATION)
        .map(|(key, value)| key.len() + value.as_str().map_or(0, str::len))
        .sum();
    let total = others + LAST_APPLIED_ANNOTATION.len() + copy_bytes(given);
    (total > MAX_ANNOTATION_BYTES).then(|| {
        format!(
            "{} is too large for kubectl apply, whose copy of it would bring its annotations to {total} bytes, \
             over the limit of {MAX_ANNOTATION_BYTES}. Split it, or pass --server-side to kubectl apply and to this command.",
            title(given)
        )
    })
}

/// This is only a note, since the hub's etcd may be configured with a higher limit.
pub(super) fn etcd_note(given: &Value) -> Option<String> {
    (copy_bytes(given) > ETCD_DEFAULT_BYTES).then(|| {
        format!(
            "{} is over 1.5 MiB, which etcd refuses by default, however it is applied.",
            title(given)
        )
    })
}

/// The copy is a line of JSON from Go, which writes some characters as escapes such as `\u003c`.
fn copy_bytes(given: &Value) -> usize {
    let mut copy = given.clone();
    json::map_at(&mut copy, &["metadata", "annotations"]).remove(LAST_APPLIED_ANNOTATION);
    let bytes = |character: char| match character {
        '<' | '>' | '&' | '\u{2028}' | '\u{2029}' => r"\u003c".len(),
        other => other.len_utf8(),
    };
    format!("{copy}\n").chars().map(bytes).sum()
}
