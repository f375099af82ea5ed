//! A config's `specHash`. Add-ons' own managers compute it too, so it must equal theirs.

use std::io;

use serde::Serialize;
use serde_json::{Serializer, Value, ser::Formatter};
use towline_control::json;

/// The SHA-256 of all but the object's type, metadata and status, as Go's `encoding/json` writes that.
pub(super) fn of(config: &Value) -> String {
    let mut contents = config.clone();
    let skipped = ["apiVersion", "kind", "metadata", "status"];
    json::map_at(&mut contents, &[]).retain(|field, _| !skipped.contains(&field.as_str()));
    contents.sort_all_objects();
    json::sha256_hex(as_go_writes(&contents))
}

fn as_go_writes(value: &Value) -> Vec<u8> {
    let mut text = Vec::new();
    // Neither a `Value` nor a write to memory can fail.
    let _ = value.serialize(&mut Serializer::with_formatter(&mut text, GoFormatter));
    text
}

struct GoFormatter;

impl Formatter for GoFormatter {
    fn write_string_fragment<W: io::Write + ?Sized>(
        &mut self,
        writer: &mut W,
        fragment: &str,
    ) -> io::Result<()> {
        fragment.chars().try_for_each(|character| match character {
            '<' | '>' | '&' | '\u{2028}' | '\u{2029}' => {
                write!(writer, "\\u{:04x}", u32::from(character))
            }
            _ => writer.write_all(character.encode_utf8(&mut [0; 4]).as_bytes()),
        })
    }

    fn write_f64<W: io::Write + ?Sized>(&mut self, writer: &mut W, value: f64) -> io::Result<()> {
        match value.abs() {
            1e21.. => writer.write_all(format!("{value:e}").replace('e', "e+").as_bytes()),
            size if size != 0.0 && size < 1e-6 => write!(writer, "{value:e}"),
            _ => write!(writer, "{value}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn json_is_written_as_go_writes_it() {
        let value = json!(["<a&b>\u{2028}é\n\u{1}\u{8}", 1.5, 2.0, 1e21, 1e-7, 0.000001, -3]);
        let expected = r#"["\u003ca\u0026b\u003e\u2028é\n\u0001\b",1.5,2,1e+21,1e-7,0.000001,-3]"#;
        assert_eq!(String::from_utf8(as_go_writes(&value)).unwrap(), expected);
    }

    #[test]
    fn only_the_contents_count() {
        let config = json!({ "kind": "K", "metadata": { "name": "a" }, "status": 1, "spec": { "b": 1, "a": "<" } });
        assert_eq!(of(&config), json::sha256_hex(r#"{"spec":{"a":"\u003c","b":1}}"#));
    }
}
