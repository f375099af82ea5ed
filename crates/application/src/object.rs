//! What a manifest says of its object: which one it is, and when it is written.

use std::fmt;

use serde_json::Value;
use towline_api::application::{
    KEEP_ANNOTATION, REPLACE_ANNOTATION, RUN_ON_ANNOTATION, WAVE_ANNOTATION,
};
use towline_control::{Key, json};
use towline_kinds::Kind;

/// Names an object without a cluster's help, and so by its kind and not by its resource.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ObjectId {
    pub group: String,
    pub kind: String,
    pub key: Key,
}

impl ObjectId {
    pub fn of(manifest: &Value) -> Self {
        Self {
            group: json::group(manifest).to_owned(),
            kind: manifest["kind"].as_str().unwrap_or_default().to_owned(),
            key: Key::of_json(manifest),
        }
    }

    pub fn known_kind(&self) -> &'static Kind {
        Kind::find(&self.group, &self.kind)
    }

    pub fn is_namespace(&self) -> bool {
        self.group.is_empty() && self.kind == "Namespace"
    }

    pub fn is_secret(&self) -> bool {
        self.group.is_empty() && self.kind == "Secret"
    }

    pub fn is_crd(&self) -> bool {
        self.group == "apiextensions.k8s.io" && self.kind == "CustomResourceDefinition"
    }

    /// Whether deleting it can lose data that no manifest brings back.
    pub fn holds_data(&self) -> bool {
        self.known_kind().holds_data || self.is_namespace()
    }
}

impl fmt::Display for ObjectId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.kind, self.key)
    }
}

/// What a manifest's annotations ask for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Lifecycle {
    pub wave: i64,
    pub replaces: bool,
    pub is_kept: bool,
    pub run_on: Option<RunOn>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RunOn {
    /// Once on each cluster. An object that is no Job is created, and never changed.
    Install,
    /// For each revision but a cluster's first.
    Upgrade,
    Revision,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the annotation {key} must be {expected}, and is {value:?}")]
pub struct InvalidAnnotation {
    pub key: &'static str,
    pub expected: &'static str,
    pub value: String,
}

impl Lifecycle {
    pub fn of(manifest: &Value) -> Result<Self, InvalidAnnotation> {
        let flag = |key| annotation(manifest, key, "true or false", |text| text.parse().ok());
        let run_on =
            annotation(manifest, RUN_ON_ANNOTATION, "install, upgrade or revision", RunOn::named)?;
        Ok(Self {
            wave: integer(manifest, WAVE_ANNOTATION)?.unwrap_or(0),
            replaces: flag(REPLACE_ANNOTATION)?.unwrap_or(false),
            is_kept: flag(KEEP_ANNOTATION)?.unwrap_or(false),
            run_on,
        })
    }
}

impl RunOn {
    fn named(word: &str) -> Option<Self> {
        [Self::Install, Self::Upgrade, Self::Revision].into_iter().find(|own| own.word() == word)
    }

    pub fn word(self) -> &'static str {
        match self {
            Self::Install => "install",
            Self::Upgrade => "upgrade",
            Self::Revision => "revision",
        }
    }
}

pub(crate) fn integer(
    manifest: &Value,
    key: &'static str,
) -> Result<Option<i64>, InvalidAnnotation> {
    annotation(manifest, key, "an integer", |text| text.parse().ok())
}

fn annotation<T>(
    manifest: &Value,
    key: &'static str,
    expected: &'static str,
    parse: impl Fn(&str) -> Option<T>,
) -> Result<Option<T>, InvalidAnnotation> {
    let Some(text) = json::annotation(manifest, key) else { return Ok(None) };
    let invalid = || InvalidAnnotation { key, expected, value: text.to_owned() };
    parse(text.trim()).map(Some).ok_or_else(invalid)
}

/// A Job's pods cannot change, so this makes a new Job.
pub(crate) fn annotate_pods(job: &mut Value, key: &str, value: &str) {
    annotate(json::map_at(job, &["spec"]).entry("template").or_insert(Value::Null), key, value);
}

pub fn annotate(manifest: &mut Value, key: &str, value: &str) {
    json::map_at(manifest, &["metadata", "annotations"]).insert(key.into(), value.into());
}
