//! Label selectors, which are checked before they are used.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{is_default, names};

/// Selects objects whose labels meet every term. With no terms, it selects all.
#[derive(
    Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(default, rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-map-type" = "atomic"))]
pub struct LabelSelector {
    #[serde(skip_serializing_if = "is_default")]
    pub match_labels: BTreeMap<String, String>,
    #[serde(skip_serializing_if = "is_default")]
    pub match_expressions: Vec<Requirement>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub struct Requirement {
    pub key: String,
    /// `In`, `NotIn`, `Exists` or `DoesNotExist`.
    pub operator: String,
    #[serde(default, skip_serializing_if = "is_default")]
    pub values: Vec<String>,
}

/// A selector that has been checked, so that a mistake in it cannot pass for "no match".
#[derive(Clone, Copy, Debug)]
pub struct Matcher<'a>(&'a LabelSelector);

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum SelectorError {
    #[error("{0:?} is not a label key")]
    Key(String),
    #[error("{0:?} is not a label value")]
    Value(String),
    #[error("{operator} on {key:?} needs values")]
    NeedsValues { operator: String, key: String },
    #[error("{operator} on {key:?} takes no values")]
    TakesNoValues { operator: String, key: String },
    #[error("{0:?} is not In, NotIn, Exists or DoesNotExist")]
    Operator(String),
    #[error("{0:?} is not a term such as env=prod, env!=test, env in (a,b), env or !env")]
    Syntax(String),
}

impl LabelSelector {
    /// Use this only for a selector that [`Self::to_matcher`] has accepted, or where a wrong answer
    /// does no harm.
    pub fn matches_unchecked(&self, labels: &BTreeMap<String, String>) -> bool {
        self.match_labels.iter().all(|(key, value)| labels.get(key) == Some(value))
            && self
                .match_expressions
                .iter()
                .all(|term| term.is_met_by(labels.get(&term.key).map(String::as_str)))
    }

    pub fn to_matcher(&self) -> Result<Matcher<'_>, SelectorError> {
        self.match_expressions.iter().try_for_each(Requirement::validate)?;
        let terms = || self.match_expressions.iter();
        let mut keys = self.match_labels.keys().chain(terms().map(|term| &term.key));
        let mut values = self.match_labels.values().chain(terms().flat_map(|term| &term.values));
        if let Some(key) = keys.find(|key| !names::is_qualified_name(key)) {
            return Err(SelectorError::Key(key.clone()));
        }
        match values.find(|value| !names::is_label_value(value)) {
            Some(value) => Err(SelectorError::Value(value.clone())),
            None => Ok(Matcher(self)),
        }
    }
}

impl Matcher<'_> {
    pub fn matches(self, labels: &BTreeMap<String, String>) -> bool {
        self.0.matches_unchecked(labels)
    }
}

impl Requirement {
    pub fn validate(&self) -> Result<(), SelectorError> {
        let Self { key, operator, values } = self;
        match (operator.as_str(), values.is_empty()) {
            ("In" | "NotIn", false) | ("Exists" | "DoesNotExist", true) => Ok(()),
            ("In" | "NotIn", true) => {
                Err(SelectorError::NeedsValues { operator: operator.clone(), key: key.clone() })
            }
            ("Exists" | "DoesNotExist", false) => {
                Err(SelectorError::TakesNoValues { operator: operator.clone(), key: key.clone() })
            }
            _ => Err(SelectorError::Operator(operator.clone())),
        }
    }

    pub fn is_met_by(&self, value: Option<&str>) -> bool {
        let is_listed = |value| self.values.iter().any(|listed| listed == value);
        match self.operator.as_str() {
            "In" => value.is_some_and(is_listed),
            "NotIn" => !value.is_some_and(is_listed),
            "Exists" => value.is_some(),
            _ => value.is_none(),
        }
    }
}

/// Splits a selector at the commas that are not within a list of values.
pub fn split_terms(text: &str) -> impl Iterator<Item = &str> {
    let mut is_in_list = false;
    text.split(move |character| {
        is_in_list = (is_in_list || character == '(') && character != ')';
        character == ',' && !is_in_list
    })
}

/// Reads kubectl's syntax, as in `env=prod,zone in (a,b),!legacy`. It needs at least one term.
impl std::str::FromStr for LabelSelector {
    type Err = SelectorError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let mut selector = Self::default();
        for term in split_terms(text) {
            let term = Requirement::parse(term.trim())?;
            let is_equality =
                term.operator == "In" && !selector.match_labels.contains_key(&term.key);
            match &term.values[..] {
                [value] if is_equality => _ = selector.match_labels.insert(term.key, value.clone()),
                _ => selector.match_expressions.push(term),
            }
        }
        selector.to_matcher()?;
        Ok(selector)
    }
}

impl Requirement {
    fn parse(term: &str) -> Result<Self, SelectorError> {
        let new = |key: &str, operator: &str, values: &[&str]| Self {
            key: key.trim().into(),
            operator: operator.into(),
            values: values.iter().map(|value| value.trim().into()).collect(),
        };
        let syntax = || SelectorError::Syntax(term.into());
        if let Some((start, list)) = term.split_once('(') {
            let values: Vec<_> = list.strip_suffix(')').ok_or_else(syntax)?.split(',').collect();
            return match start.split_whitespace().collect::<Vec<_>>()[..] {
                [key, "in"] => Ok(new(key, "In", &values)),
                [key, "notin"] => Ok(new(key, "NotIn", &values)),
                _ => Err(syntax()),
            };
        }
        if let Some((key, value)) = term.split_once("!=") {
            return Ok(new(key, "NotIn", &[value]));
        }
        if let Some((key, value)) = term.split_once("==").or(term.split_once('=')) {
            return Ok(new(key, "In", &[value]));
        }
        match term.strip_prefix('!') {
            Some(key) => Ok(new(key, "DoesNotExist", &[])),
            None if term.is_empty() || term.contains(char::is_whitespace) => Err(syntax()),
            None => Ok(new(term, "Exists", &[])),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn kubectls_syntax_is_read() {
        let selector: LabelSelector =
            "a=1, b==2,c!=3,d in (4, 5),e notin (6),f,!g,a=7".parse().unwrap();
        let term = |key, operator, values: &[&str]| serde_json::json!({ "key": key, "operator": operator, "values": values });
        let expected = serde_json::json!({
            "matchLabels": { "a": "1", "b": "2" },
            "matchExpressions": [
                term("c", "NotIn", &["3"]), term("d", "In", &["4", "5"]), term("e", "NotIn", &["6"]),
                term("f", "Exists", &[]), term("g", "DoesNotExist", &[]), term("a", "In", &["7"]),
            ],
        });
        assert_eq!(selector, serde_json::from_value(expected).unwrap());
        for mistake in ["", "a=1,", "a b", "a in (1", "a is (1)", "=1", "a=b=c", "a: b"] {
            assert!(mistake.parse::<LabelSelector>().is_err(), "{mistake:?}");
        }
    }

    #[test]
    fn a_selector_matches_misses_or_is_refused() {
        let labels = BTreeMap::from([("env".to_owned(), "prod".to_owned())]);
        let term = |key, operator, values: &[&str]| json!({"matchExpressions": [{"key": key, "operator": operator, "values": values}]});
        for (selector, expected) in [
            (json!({}), Some(true)),
            (json!({"matchLabels": {"env": "prod"}}), Some(true)),
            (json!({"matchLabels": {"env": "dev"}}), Some(false)),
            (term("env", "In", &["dev", "prod"]), Some(true)),
            (term("env", "NotIn", &["prod"]), Some(false)),
            (term("zone", "NotIn", &["a"]), Some(true)),
            (term("zone", "Exists", &[]), Some(false)),
            (term("zone", "DoesNotExist", &[]), Some(true)),
            (term("env", "in", &["prod"]), None),
            (term("env", "In", &[]), None),
            (json!({"matchLabels": {"a b": "c"}}), None),
        ] {
            let parsed: LabelSelector = serde_json::from_value(selector.clone()).unwrap();
            assert_eq!(
                parsed.to_matcher().ok().map(|m| m.matches(&labels)),
                expected,
                "{selector}"
            );
        }
    }
}
