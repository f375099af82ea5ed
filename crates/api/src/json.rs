//! Reading manifests as JSON, where a field may be missing or have any type.

use serde_json::Value;

/// The items of a list. Any other value has none.
pub fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

/// The core group is empty.
pub fn group_and_version(api_version: &str) -> (&str, &str) {
    api_version.split_once('/').unwrap_or(("", api_version))
}

/// An object's API group.
pub fn group(object: &Value) -> &str {
    group_and_version(object["apiVersion"].as_str().unwrap_or_default()).0
}

/// Turns a map's key into one segment of a JSON Pointer (RFC 6901).
pub fn escape_pointer_segment(key: &str) -> String {
    key.replace('~', "~0").replace('/', "~1")
}

/// Turns one segment of a JSON Pointer back into a map's key.
pub fn unescape_pointer_segment(segment: &str) -> String {
    segment.replace("~1", "/").replace("~0", "~")
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn an_escaped_key_finds_its_field_and_unescapes_to_itself() {
        for key in ["plain", "towline.dev/image", "~", "~1", "/~0/", ""] {
            let segment = escape_pointer_segment(key);
            assert_eq!(json!({key: 1}).pointer(&format!("/{segment}")), Some(&json!(1)), "{key}");
            assert_eq!(unescape_pointer_segment(&segment), key);
        }
    }
}
