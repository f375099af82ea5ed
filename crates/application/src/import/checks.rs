//! Checks one object of the input, and takes out what belongs to the cluster that it came from.

use serde_json::{Map, Value};
use towline_api::{
    application::{
        DATA_FROM_ANNOTATION, KEEP_ANNOTATION, REPLACE_ANNOTATION, RUN_ON_ANNOTATION,
        WAVE_ANNOTATION,
    },
    json_limits, names,
    names::LAST_APPLIED_ANNOTATION,
};
use towline_control::json;

use crate::{
    limits::OverLimit,
    needs::InvalidObject,
    object::{InvalidAnnotation, ObjectId},
    values,
};

const SERVERS_METADATA: [&str; 8] = [
    "creationTimestamp",
    "deletionGracePeriodSeconds",
    "deletionTimestamp",
    "generation",
    "managedFields",
    "resourceVersion",
    "selfLink",
    "uid",
];

const SECRET_FIELDS: [&str; 8] =
    ["apiVersion", "data", "immutable", "kind", "metadata", "status", "stringData", "type"];
const OWN_ANNOTATIONS: [&str; 5] =
    [DATA_FROM_ANNOTATION, KEEP_ANNOTATION, REPLACE_ANNOTATION, RUN_ON_ANNOTATION, WAVE_ANNOTATION];
const MAX_TYPO_EDITS: usize = 2;

/// No message quotes a Secret's data.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Problem {
    #[error("this is no Kubernetes object, which is a mapping with apiVersion, kind and metadata")]
    NoObject,
    #[error("a kustomization is not applied itself; pass its folder with -k")]
    Kustomization,
    #[error("the object needs {0}, as text")]
    Missing(String),
    #[error("a chart is not applied with -f; pass its folder with --helm")]
    Chart,
    #[error("{found} looks like a typo for {meant}")]
    Typo { found: String, meant: String },
    #[error("a Secret has no field {0}; its data belongs under data or stringData")]
    UnknownSecretField(String),
    #[error("{field} {value:?} is not valid")]
    Malformed { field: &'static str, value: String },
    #[error("a cluster's values cannot be used in {0}")]
    ValueInIdentity(&'static str),
    #[error("{0} must be a mapping")]
    NoMapping(String),
    #[error("{0} must be text; put it in quotes")]
    NoText(String),
    #[error("data.{0} is not base64; plain text belongs under stringData")]
    NoBase64(String),
    #[error("it has data of its own beside the annotation towline.dev/data-from")]
    TwoSources,
    #[error("its data is over the limit of 1 MiB that Kubernetes sets for a Secret")]
    SecretTooLarge,
    #[error("it {0}")]
    Unreadable(#[from] json_limits::Unreadable),
    #[error(transparent)]
    Invalid(#[from] InvalidObject),
    #[error(transparent)]
    OverLimit(#[from] OverLimit),
    #[error(transparent)]
    Json(#[from] serde_json::Error),
}

impl From<InvalidAnnotation> for Problem {
    fn from(problem: InvalidAnnotation) -> Self {
        Self::Invalid(problem.into())
    }
}

pub(super) fn check_and_clean(object: &mut Value) -> Result<(), Problem> {
    if !object.is_object() {
        return Err(Problem::NoObject);
    }
    if object["apiVersion"]
        .as_str()
        .is_some_and(|version| version.starts_with("kustomize.config.k8s.io/"))
    {
        return Err(Problem::Kustomization);
    }
    if object["kind"].is_null() && object["name"].is_string() && !object["version"].is_null() {
        return Err(Problem::Chart);
    }
    name_argo_hook(object);
    check_identity(object)?;
    check_secret(object)?;
    check_annotation_names(object)?;
    json_limits::check_manifest(object)?;
    json::map_at(object, &[]).remove("status");
    let metadata = json::map_at(object, &["metadata"]);
    metadata.retain(|field, _| !SERVERS_METADATA.contains(&field.as_str()));
    for field in ["labels", "annotations"] {
        if let Some(pairs) = metadata.get_mut(field).and_then(Value::as_object_mut) {
            pairs.retain(|key, value| !value.is_null() && key != LAST_APPLIED_ANNOTATION);
        }
        check_texts(metadata.get(field), &format!("metadata.{field}"))?;
    }
    // Templates often leave these empty.
    metadata.retain(|_, value| {
        !value.is_null() && *value != "" && value.as_object().is_none_or(|map| !map.is_empty())
    });
    Ok(())
}

/// Data that is not recognised as a Secret's would be stored as ordinary content.
fn check_secret(object: &Value) -> Result<(), Problem> {
    let kind = object["kind"].as_str().unwrap_or_default();
    let id = ObjectId::of(object);
    if id.group.is_empty() && !id.is_secret() && is_near(kind, "Secret") {
        return Err(Problem::Typo { found: format!("kind {kind}"), meant: "Secret".into() });
    }
    let mut fields = object.as_object().into_iter().flatten().map(|(field, _)| field);
    match fields.find(|field| id.is_secret() && !SECRET_FIELDS.contains(&field.as_str())) {
        Some(field) => Err(Problem::UnknownSecretField(towline_api::abridge(field, 80))),
        None => Ok(()),
    }
}

/// A mistyped `keep` or `data-from` would lose data without a word.
fn check_annotation_names(object: &Value) -> Result<(), Problem> {
    for key in object["metadata"]["annotations"].as_object().into_iter().flat_map(Map::keys) {
        if let Some(meant) = OWN_ANNOTATIONS.iter().find(|own| key != *own && is_near(key, own)) {
            return Err(Problem::Typo {
                found: format!("the annotation {key}"),
                meant: (*meant).into(),
            });
        }
    }
    Ok(())
}

fn is_near(text: &str, known: &str) -> bool {
    text.len().abs_diff(known.len()) <= MAX_TYPO_EDITS
        && strsim::osa_distance(&text.to_lowercase(), &known.to_lowercase()) <= MAX_TYPO_EDITS
}

/// Argo CD's hooks usually ask for a new name each time. Ours are replaced under one name.
fn name_argo_hook(object: &mut Value) {
    let prefix = json::metadata(object, "generateName").trim_end_matches(['-', '.']).to_owned();
    let is_hook = json::annotation(object, "argocd.argoproj.io/hook").is_some();
    if is_hook && !prefix.is_empty() {
        let metadata = json::map_at(object, &["metadata"]);
        metadata.remove("generateName");
        metadata.entry("name").or_insert(prefix.into());
    }
}

fn check_identity(object: &Value) -> Result<(), Problem> {
    let metadata = &object["metadata"];
    let mut fields = vec![
        ("apiVersion", &object["apiVersion"]),
        ("kind", &object["kind"]),
        ("metadata.name", &metadata["name"]),
    ];
    if !metadata["namespace"].is_null() && metadata["namespace"] != "" {
        fields.push(("metadata.namespace", &metadata["namespace"]));
    }
    let missing = fields.iter().filter(|(_, value)| value.as_str().is_none_or(str::is_empty));
    let missing: Vec<_> = missing.map(|(field, _)| *field).collect();
    if !missing.is_empty() {
        return Err(Problem::Missing(missing.join(" and ")));
    }
    for (field, value) in fields {
        let value = value.as_str().unwrap_or_default();
        if value.contains(values::START) {
            return Err(Problem::ValueInIdentity(field));
        }
        let is_valid = match field {
            "apiVersion" => {
                value.split('/').count() <= 2 && value.split('/').all(names::is_dns_subdomain)
            }
            "kind" => value.chars().all(|c| c.is_ascii_alphanumeric() || c == '-'),
            "metadata.namespace" => names::is_dns_label(value),
            _ => value.len() <= 253 && !value.contains(['/', '%']) && ![".", ".."].contains(&value),
        };
        if !is_valid {
            return Err(Problem::Malformed { field, value: towline_api::abridge(value, 80) });
        }
    }
    Ok(())
}

/// Checks a field that, if it is set, maps keys to text.
pub(super) fn check_texts(pairs: Option<&Value>, field: &str) -> Result<(), Problem> {
    let Some(pairs) = pairs.filter(|pairs| !pairs.is_null()) else { return Ok(()) };
    let pairs = pairs.as_object().ok_or_else(|| Problem::NoMapping(field.into()))?;
    match pairs.iter().find(|(_, value)| !value.is_string() && !value.is_null()) {
        Some((key, _)) => Err(Problem::NoText(format!("{field}.{key}"))),
        None => Ok(()),
    }
}
