//! The limit on nesting. The API server stores 10,000 levels, and our parser stops at 127.

use std::{borrow::Cow, fmt};

use serde::{
    Deserializer,
    de::{DeserializeSeed, IgnoredAny, MapAccess, SeqAccess, Visitor},
};
use serde_json::{Map, Value};
use towline_api::json_limits::check_key;

pub(crate) const MAX_LEVELS: usize = 127;

/// Looks no further than the limit, so that no value can use up the stack. The reserved key counts
/// as too deep, since it cannot be read back either.
pub(crate) fn is_too_deep(value: &Value) -> bool {
    exceeds(value, MAX_LEVELS)
}

fn exceeds(value: &Value, levels: usize) -> bool {
    match value {
        Value::Array(_) | Value::Object(_) if levels == 0 => true,
        Value::Array(items) => items.iter().any(|item| exceeds(item, levels - 1)),
        Value::Object(fields) => fields
            .iter()
            .any(|(name, field)| check_key(name).is_err() || exceeds(field, levels - 1)),
        _ => false,
    }
}

/// serde_json cannot even skip an object that begins with its reserved key, so one such object would
/// fail a whole list or watch. With another key before it, only that object is unreadable.
pub(crate) fn make_skippable(text: &str) -> Cow<'_, str> {
    // An API server writes no spaces, and within a string the quotes would be escaped.
    const OPENING: &str = r#"{"$serde_json::private::RawValue":"#;
    if text.contains(OPENING) {
        text.replace(OPENING, r#"{"":null,"$serde_json::private::RawValue":"#).into()
    } else {
        text.into()
    }
}

/// Parses JSON of any depth, with null in place of whatever lies below `levels`.
pub(crate) fn parse_to(levels: usize, text: &str) -> serde_json::Result<Value> {
    Levels(levels).deserialize(&mut serde_json::Deserializer::from_str(text))
}

#[derive(Clone, Copy)]
struct Levels(usize);

impl<'de> DeserializeSeed<'de> for Levels {
    type Value = Value;

    fn deserialize<D: Deserializer<'de>>(self, source: D) -> Result<Value, D::Error> {
        match self.0 {
            // The parser skips a value without recursion.
            0 => source.deserialize_ignored_any(IgnoredAny).map(|_| Value::Null),
            _ => source.deserialize_any(self),
        }
    }
}

impl<'de> Visitor<'de> for Levels {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("JSON")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut source: A) -> Result<Value, A::Error> {
        let mut items = Vec::new();
        while let Some(item) = source.next_element_seed(Self(self.0 - 1))? {
            items.push(item);
        }
        Ok(items.into())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut source: A) -> Result<Value, A::Error> {
        let mut fields = Map::new();
        while let Some(name) = source.next_key::<String>()? {
            let field = source.next_value_seed(Self(self.0 - 1))?;
            if check_key(&name).is_ok() {
                fields.insert(name, field);
            }
        }
        Ok(fields.into())
    }

    fn visit_str<E>(self, text: &str) -> Result<Value, E> {
        Ok(text.into())
    }

    fn visit_bool<E>(self, value: bool) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_i64<E>(self, number: i64) -> Result<Value, E> {
        Ok(number.into())
    }

    fn visit_u64<E>(self, number: u64) -> Result<Value, E> {
        Ok(number.into())
    }

    fn visit_f64<E>(self, number: f64) -> Result<Value, E> {
        Ok(number.into())
    }

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn too_deep_is_exactly_what_the_parser_refuses() {
        for levels in MAX_LEVELS - 2..MAX_LEVELS + 2 {
            let value = (0..levels).fold(json!(1), |inner, _| Value::Array(vec![inner]));
            let is_refused = serde_json::from_str::<Value>(&value.to_string()).is_err();
            assert_eq!(is_too_deep(&value), is_refused, "{levels}");
        }
    }

    #[test]
    fn only_what_is_below_the_limit_is_lost() {
        let deep = format!("{}{}", "[".repeat(10_000), "]".repeat(10_000));
        let text = format!(r#"{{"a":{deep},"b":[-1,2,0.5,"x",true,null]}}"#);
        let expected = json!({"a": [[null]], "b": [-1, 2, 0.5, "x", true, null]});
        assert_eq!(parse_to(3, &text).unwrap(), expected);
    }
}
