//! Replaces `{{NAME}}` in a manifest. It works on the parsed strings, so a value stays text.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

pub(super) struct Variables<'a> {
    pub(super) values: BTreeMap<&'a str, &'a str>,
    /// The names that were used and have no value. Each became empty.
    pub(super) unknown: BTreeSet<String>,
    /// How many bytes the values may still add.
    pub(super) room: usize,
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub(super) enum SubstitutionError {
    #[error("has two keys that both become {0:?}")]
    SameKey(String),
    #[error("grows too large when its variables are replaced")]
    TooLarge,
}

impl Variables<'_> {
    pub(super) fn substitute(&mut self, value: &mut Value) -> Result<(), SubstitutionError> {
        match value {
            Value::String(text) if text.contains("{{") => *text = self.in_text(text)?,
            Value::Array(items) => items.iter_mut().try_for_each(|item| self.substitute(item))?,
            Value::Object(fields) => {
                fields.values_mut().try_for_each(|field| self.substitute(field))?;
                if fields.keys().any(|key| key.contains("{{")) {
                    for (key, field) in std::mem::take(fields) {
                        let key = self.in_text(&key)?;
                        if fields.insert(key.clone(), field).is_some() {
                            return Err(SubstitutionError::SameKey(key));
                        }
                    }
                }
            }
            _ => {}
        }
        Ok(())
    }

    /// Braces around anything but a name are another program's, as in an alert's `{{ $value }}`.
    pub(super) fn in_text(&mut self, text: &str) -> Result<String, SubstitutionError> {
        let mut result = String::new();
        let mut rest = text;
        while let Some(start) = rest.find("{{") {
            let (before, braces) = rest.split_at(start);
            result += before;
            let inside = braces.get(2..).unwrap_or_default();
            let length = inside.find(|c: char| !c.is_ascii_alphanumeric() && c != '_');
            let (name, after) = inside.split_at(length.unwrap_or(inside.len()));
            let is_name = name.starts_with(|c: char| !c.is_ascii_digit());
            let Some(after) = after.strip_prefix("}}").filter(|_| is_name) else {
                result.push('{');
                rest = braces.get(1..).unwrap_or_default();
                continue;
            };
            match self.values.get(name) {
                Some(value) => {
                    self.room =
                        self.room.checked_sub(value.len()).ok_or(SubstitutionError::TooLarge)?;
                    result += value;
                }
                None => drop(self.unknown.insert(name.to_owned())),
            }
            rest = after;
        }
        Ok(result + rest)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;

    fn with(value: &str) -> Variables<'_> {
        Variables { values: [("A", value)].into(), unknown: BTreeSet::new(), room: 1 << 20 }
    }

    #[test]
    fn only_names_are_replaced() {
        for (text, expected) in [
            ("x{{A}}y{{A}}", "x1y1"),
            ("{{B}}", ""),
            ("{{{A}}}", "{1}"),
            ("{{ $value }} {{.Name}} {{}} {{1}} {{A", "{{ $value }} {{.Name}} {{}} {{1}} {{A"),
        ] {
            assert_eq!(with("1").in_text(text).unwrap(), expected);
        }
    }

    #[test]
    fn keys_that_collide_and_endless_growth_are_refused() {
        let collision = with("k").substitute(&mut json!({ "k": 1, "{{A}}": 2 }));
        assert_eq!(collision, Err(SubstitutionError::SameKey("k".into())));
        let growth = with(&"x".repeat(1024)).in_text(&"{{A}}".repeat(2000));
        assert_eq!(growth, Err(SubstitutionError::TooLarge));
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: proptest::test_runner::RngSeed::Fixed(1),
            failure_persistence: None,
            ..Default::default()
        })]

        #[test]
        fn a_value_stays_text(value in r#"([{}"\\,:A\n é]|\{\{A\}\}){0,12}"#) {
            let mut manifest = json!({ "{{A}}": ["<{{A}}>"] });
            with(&value).substitute(&mut manifest).unwrap();
            prop_assert_eq!(manifest, json!({ &value: [format!("<{value}>")] }));
        }
    }
}
