//! `${cluster.name}` and its kin: finding them in text, and replacing them.

use std::collections::BTreeMap;

use serde_json::Value;
use towline_api::{
    application::{DATA_FROM_ANNOTATION, DATA_VALUES_ANNOTATION},
    cluster::ManagedCluster,
};

use crate::limits::OverLimit;

/// Text without it has nothing to replace.
pub const START: &str = "${cluster.";
/// A label's key is the longest, at 317 characters. A default may make up the rest.
const MAX_PLACEHOLDER_BYTES: usize = 4096;

/// The keys that some text uses, such as `labels.region`, and whether any use lacks a default.
pub type Uses = BTreeMap<String, bool>;
/// One cluster's values, by those keys.
pub type Values = BTreeMap<String, String>;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum SubstitutionError {
    #[error("the cluster has no {entry}, which {START}{0}}} needs", entry = describe(.0))]
    Missing(String),
    #[error(transparent)]
    OverLimit(#[from] OverLimit),
}

fn describe(key: &str) -> String {
    match key.split_once("s.") {
        Some((source, entry)) => format!("{source} {entry}"),
        None => key.to_owned(),
    }
}

#[derive(Debug, PartialEq)]
enum Piece<'a> {
    Text(&'a str),
    Placeholder {
        key: &'a str,
        default: Option<&'a str>,
    },
    /// [`START`], followed by nothing that we know.
    Unknown,
}

fn pieces(text: &str) -> Vec<Piece<'_>> {
    let mut pieces = Vec::new();
    let mut rest = text;
    while let Some((before, after)) = rest.split_once(START) {
        rest = after;
        if let Some(before) = before.strip_suffix('$') {
            pieces.extend([Piece::Text(before), Piece::Text(START)]);
            continue;
        }
        pieces.push(Piece::Text(before));
        match placeholder(after) {
            Some((placeholder, after)) => {
                pieces.push(placeholder);
                rest = after;
            }
            None => pieces.push(Piece::Unknown),
        }
    }
    pieces.push(Piece::Text(rest));
    pieces
}

/// Reads what follows [`START`], and returns the text after it too.
fn placeholder(text: &str) -> Option<(Piece<'_>, &str)> {
    let (near, _) = text.split_at(text.floor_char_boundary(MAX_PLACEHOLDER_BYTES));
    let (inside, _) = near.split_once('}')?;
    let (key, default) = match inside.split_once(":-") {
        Some((key, default)) => (key, Some(default)),
        None => (inside, None),
    };
    let is_entry = |(source, entry): (&str, &str)| {
        let is_plain = |c: char| c.is_ascii_alphanumeric() || "._-/".contains(c);
        ["labels", "annotations", "claims"].contains(&source)
            && !entry.is_empty()
            && entry.chars().all(is_plain)
    };
    let is_known = key == "name" || key.split_once('.').is_some_and(is_entry);
    is_known.then_some((Piece::Placeholder { key, default }, text.get(inside.len() + 1..)?))
}

pub fn note_uses(text: &str, uses: &mut Uses) {
    for piece in pieces(text) {
        if let Piece::Placeholder { key, default } = piece {
            *uses.entry(key.to_owned()).or_default() |= default.is_none();
        }
    }
}

/// Text with the same uses, and nothing else of the original.
pub fn placeholders(uses: &Uses) -> String {
    let one = |(key, is_needed): (&String, &bool)| {
        format!("{START}{key}{}}}", if *is_needed { "" } else { ":-" })
    };
    uses.iter().map(one).collect()
}

/// Whether the text has something like `${cluster.nmae}`, which is left as it is.
pub fn has_unknown(text: &str) -> bool {
    pieces(text).contains(&Piece::Unknown)
}

/// `room` is how many bytes the values may still add.
pub fn substitute(
    text: &str,
    values: &Values,
    room: &mut usize,
) -> Result<String, SubstitutionError> {
    let mut result = String::new();
    for piece in pieces(text) {
        result += match piece {
            Piece::Text(text) => text,
            Piece::Unknown => START,
            Piece::Placeholder { key, default } => {
                let value = values.get(key).map(String::as_str).or(default);
                let value = value.ok_or_else(|| SubstitutionError::Missing(key.to_owned()))?;
                *room = room.checked_sub(value.len()).ok_or(OverLimit::ObjectBytes)?;
                value
            }
        };
    }
    Ok(result)
}

pub fn look_up<'a>(cluster: &'a ManagedCluster, key: &str) -> Option<&'a str> {
    let metadata = &cluster.metadata;
    let found = match key.split_once('.') {
        None => metadata.name.as_ref(),
        Some(("labels", entry)) => metadata.labels.as_ref()?.get(entry),
        Some(("annotations", entry)) => metadata.annotations.as_ref()?.get(entry),
        Some((_, entry)) => return cluster.claim(entry),
    };
    found.map(String::as_str)
}

pub fn of_cluster(cluster: &ManagedCluster, uses: &Uses) -> Result<Values, SubstitutionError> {
    let mut values = Values::new();
    for (key, is_needed) in uses {
        match look_up(cluster, key) {
            Some(value) => _ = values.insert(key.clone(), value.to_owned()),
            None if *is_needed => return Err(SubstitutionError::Missing(key.clone())),
            None => {}
        }
    }
    Ok(values)
}

/// The string values of a manifest in which something may be replaced. What says which object it is,
/// and where a Secret's data comes from, is never among them.
pub fn texts_of(manifest: &mut Value) -> Vec<&mut String> {
    let mut texts = Vec::new();
    for (field, value) in fields_except(manifest, &["apiVersion", "kind"]) {
        if field != "metadata" {
            collect_texts(value, &mut texts);
            continue;
        }
        for (field, value) in fields_except(value, &["name", "namespace"]) {
            if field != "annotations" {
                collect_texts(value, &mut texts);
                continue;
            }
            for (_, value) in fields_except(value, &[DATA_FROM_ANNOTATION, DATA_VALUES_ANNOTATION])
            {
                collect_texts(value, &mut texts);
            }
        }
    }
    texts
}

fn fields_except<'a>(
    value: &'a mut Value,
    names: &[&str],
) -> impl Iterator<Item = (&'a String, &'a mut Value)> {
    value.as_object_mut().into_iter().flatten().filter(|(name, _)| !names.contains(&name.as_str()))
}

/// Adds the strings that have [`START`] in them.
pub fn collect_texts<'a>(value: &'a mut Value, texts: &mut Vec<&'a mut String>) {
    match value {
        Value::String(text) if text.contains(START) => texts.push(text),
        Value::Array(items) => items.iter_mut().for_each(|item| collect_texts(item, texts)),
        Value::Object(fields) => fields.values_mut().for_each(|field| collect_texts(field, texts)),
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    fn replaced(text: &str, value: &str) -> String {
        let values =
            Values::from([("name".into(), "edge1".into()), ("labels.a.io/b".into(), value.into())]);
        substitute(text, &values, &mut 1000).unwrap_or_else(|error| error.to_string())
    }

    #[test]
    fn only_a_clusters_entries_are_replaced() {
        for (text, expected) in [
            ("${cluster.name}.${cluster.labels.a.io/b}", "edge1.x"),
            (
                "${cluster.labels.a.io/b:-y} ${cluster.claims.c:-y:-z} ${cluster.annotations.c:-}.",
                "x y:-z .",
            ),
            ("$${cluster.name} $$${cluster.name}", "${cluster.name} $${cluster.name}"),
            (
                "${HOME} $${HOME} ${cluster} ${cluster.id} ${cluster.labels.} ${cluster.name",
                "${HOME} $${HOME} ${cluster} ${cluster.id} ${cluster.labels.} ${cluster.name",
            ),
            ("${cluster.x ${cluster.name}}", "${cluster.x edge1}"),
            (
                "${cluster.labels.zone}",
                "the cluster has no label zone, which ${cluster.labels.zone} needs",
            ),
        ] {
            assert_eq!(replaced(text, "x"), expected);
        }
        assert!(replaced(&"${cluster.name}".repeat(201), "").contains("over the limit"));
    }

    #[test]
    fn one_use_without_a_default_makes_an_entry_needed() {
        let mut uses = Uses::new();
        note_uses(
            "${cluster.labels.a:-1}${cluster.labels.a}${cluster.claims.b:-2}$${cluster.name}",
            &mut uses,
        );
        assert_eq!(placeholders(&uses), "${cluster.claims.b:-}${cluster.labels.a}");
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn a_value_arrives_as_it_is_and_any_text_can_be_escaped(parts in prop::collection::vec(prop::sample::select(&["${cluster.", "name}", "$", "\"", "\n", "é", "}"][..]), 0..9)) {
            let text = parts.concat();
            prop_assert_eq!(replaced("<${cluster.labels.a.io/b}>", &text), format!("<{text}>"));
            prop_assert_eq!(replaced(&text.replace(START, "$${cluster."), ""), text);
        }
    }
}
