//! What one work wants of one object, and the marks that show it is ours.

use std::sync::Arc;

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Map, Value, json};
use towline_api::{
    interpreter::Scripts,
    work::CONFIG_SPEC_HASH_ANNOTATION,
    work::{ServerSideApply, UpdateStrategyType},
    work_status::{MANAGED_LABEL, ResourceMeta, STAMP_PREFIX},
};
use towline_control::json::{self, map_at};
use towline_expression::Budget;
use towline_kinds::Kind;

use super::{
    ignore::{Ignored, InvalidSelector},
    owner::Owner,
};
use crate::{cluster::autoscalers::Autoscaling, merge, schema::Schema, target::Target};

/// The stamp of a work that only creates the object.
pub(crate) const CREATED_STAMP: &str = "created";

#[derive(Clone)]
pub(crate) enum Strategy {
    Update,
    CreateOnly,
    ServerSide(ServerSideApply, Ignored),
}

#[derive(Clone)]
pub(crate) struct Desired {
    pub(crate) strategy: Strategy,
    pub(crate) api_version: Value,
    pub(crate) meta: ResourceMeta,
    pub(crate) kind: &'static Kind,
    /// The fields that the work sets: the manifest without its type, its status, and the metadata
    /// that is the server's.
    pub(crate) body: Value,
    pub(crate) scripts: Scripts,
    /// What a `Retain` script has made of the body, for the object as it was last read.
    pub(crate) retained: Option<Value>,
    /// Metadata that is sent but never compared.
    pub(crate) uncompared: Map<String, Value>,
    /// Labels and annotations to remove, as (`labels` or `annotations`, key).
    pub(crate) removals: Vec<(&'static str, String)>,
    /// A digest of the manifest's contents.
    pub(crate) digest: String,
    pub(crate) owner: Owner,
    pub(crate) orphan: bool,
    pub(crate) is_guarded: bool,
    /// A change that cannot be made in place deletes the object and creates it again.
    pub(crate) replaces: bool,
    /// The object has run to its end, and gets nothing but our marks.
    pub(crate) has_finished: bool,
    /// The record says how it ended, so the cluster may delete it.
    pub(crate) is_result_recorded: bool,
    pub(crate) schema: Arc<Schema>,
    pub(crate) autoscaling: Autoscaling,
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum InvalidManifest {
    #[error(transparent)]
    IgnoreFields(#[from] InvalidSelector),
    #[error("stringData.{0} must be text")]
    StringDataNotText(String),
    #[error("stringData.{0} is also in data, with another value")]
    StringDataConflict(String),
}

impl Desired {
    pub(crate) fn new(
        target: &Target<'_>,
        owner: &Owner,
        budget: &Budget,
    ) -> Result<Self, InvalidManifest> {
        let mut body = target.manifest();
        let given = &body["metadata"].take();
        let (metadata, removals) = settable_metadata(given, &target.meta);
        map_at(&mut body, &[])
            .retain(|field, _| !["apiVersion", "kind", "status"].contains(&&**field));
        body["metadata"] = metadata;
        strip_empty_timestamps(&mut body);
        let mut string_data = None;
        match (target.meta.group.as_str(), target.meta.kind.as_str()) {
            ("", "Secret") => {
                string_data = body.get("stringData").cloned();
                fold_string_data(&mut body)?;
            }
            // A controller fills the rules in.
            ("rbac.authorization.k8s.io", "ClusterRole") if !body["aggregationRule"].is_null() => {
                map_at(&mut body, &[]).remove("rules");
            }
            _ => {}
        }

        let strategy = match target.options.strategy.type_ {
            UpdateStrategyType::ServerSideApply => {
                let config = target.options.strategy.server_side_apply.clone().unwrap_or_default();
                let ignored = match string_data {
                    // A selector may name either form of a Secret's key.
                    Some(string_data) => {
                        let mut both_forms = body.clone();
                        both_forms["stringData"] = string_data;
                        Ignored::find(&config.ignore_fields, &both_forms, budget)?
                            .in_stored_secret()
                    }
                    None => Ignored::find(&config.ignore_fields, &body, budget)?,
                };
                Strategy::ServerSide(config, ignored)
            }
            UpdateStrategyType::Update => Strategy::Update,
            UpdateStrategyType::CreateOnly | UpdateStrategyType::ReadOnly => Strategy::CreateOnly,
        };
        let sent: &[&str] = match strategy {
            Strategy::ServerSide(..) => &["finalizers", "ownerReferences"],
            _ => &["finalizers"],
        };
        let mut uncompared = Map::new();
        for &field in sent {
            if let Some(value) = given.get(field) {
                uncompared.insert(field.to_owned(), value.clone());
            }
        }
        let digest = match &strategy {
            Strategy::Update => json::digest(&body),
            Strategy::CreateOnly => CREATED_STAMP.into(),
            Strategy::ServerSide(config, ignored) => json::digest(&json!([
                ignored.without_spokes_own(&body),
                uncompared,
                config.field_manager
            ])),
        };
        Ok(Self {
            strategy,
            api_version: target.api_version().into(),
            meta: target.meta.clone(),
            kind: target.kind,
            body,
            scripts: target.interpretation().unwrap_or_default().scripts,
            retained: None,
            uncompared,
            removals,
            digest,
            owner: owner.clone(),
            orphan: target.options.orphan,
            is_guarded: target.options.is_guarded,
            replaces: target.lifecycle.replaces,
            has_finished: false,
            is_result_recorded: false,
            schema: Arc::default(),
            autoscaling: Autoscaling::NotLookedUp,
        })
    }

    /// The digest and the shape of the manifest that this work last applied to `live`.
    pub(crate) fn last_applied<'a>(&self, live: &'a Value) -> Option<(&'a str, &'a str)> {
        json::annotation(live, &self.owner.stamp_key)
            .map(|stamp| stamp.split_once(' ').unwrap_or((stamp, "")))
    }

    pub(crate) fn is_applied_to(&self, live: &Value) -> bool {
        self.last_applied(live).is_some_and(|(digest, _)| digest == self.digest)
    }

    /// Puts our label, stamp and owner reference on an object, and takes off the removals.
    pub(crate) fn mark(&self, object: &mut Value) {
        map_at(object, &["metadata", "labels"]).insert(MANAGED_LABEL.into(), "true".into());
        if !self.is_applied_to(object) {
            let mut contents = self.body.clone();
            map_at(&mut contents, &[]).remove("metadata");
            let stamp = match self.strategy {
                Strategy::CreateOnly => self.digest.clone(),
                _ => format!(
                    "{} {}",
                    self.digest,
                    merge::shape(self.kind, &self.schema.root, &contents)
                ),
            };
            let annotations = map_at(object, &["metadata", "annotations"]);
            annotations.insert(self.owner.stamp_key.clone(), stamp.into());
            if let Strategy::ServerSide(config, _) = &self.strategy
                && !config.ignore_fields.is_empty()
            {
                annotations
                    .insert(CONFIG_SPEC_HASH_ANNOTATION.to_owned(), self.digest.as_str().into());
            }
        }
        let should_own = !self.orphan;
        if self.owner.owns(object) != should_own {
            let mut owners = self.owner.others(object);
            if should_own {
                owners.push(self.owner.reference.clone());
            }
            map_at(object, &["metadata"]).insert("ownerReferences".into(), owners.into());
        }
        if matches!(self.strategy, Strategy::CreateOnly) {
            return;
        }
        for (field, key) in &self.removals {
            if let Some(Value::Object(pairs)) = object["metadata"].get_mut(field) {
                pairs.remove(key);
            }
        }
    }

    /// `contents` as a whole object of our type.
    pub(crate) fn typed(&self, mut contents: Value) -> Value {
        let fields = map_at(&mut contents, &[]);
        fields.insert("apiVersion".into(), self.api_version.clone());
        fields.insert("kind".into(), self.meta.kind.as_str().into());
        contents
    }
}

/// The metadata that a manifest sets, and the labels and annotations that it removes with `key-`.
fn settable_metadata(given: &Value, meta: &ResourceMeta) -> (Value, Vec<(&'static str, String)>) {
    let mut metadata = json!({ "name": meta.name, "labels": { MANAGED_LABEL: "true" } });
    if !meta.namespace.is_empty() {
        metadata["namespace"] = meta.namespace.as_str().into();
    }
    let mut removals = Vec::new();
    for field in ["labels", "annotations"] {
        let Some(pairs) = given[field].as_object() else { continue };
        for (key, value) in pairs.iter().filter(|(key, _)| !is_the_clusters(key)) {
            match key.strip_suffix('-') {
                Some(key) if is_the_clusters(key) || pairs.contains_key(key) => {}
                Some(key) => removals.push((field, key.to_owned())),
                None => {
                    map_at(&mut metadata, &[field]).insert(key.clone(), value.clone());
                }
            }
        }
    }
    (metadata, removals)
}

/// Keys that a manifest has only because it was exported from some cluster.
fn is_the_clusters(key: &str) -> bool {
    key.starts_with(STAMP_PREFIX)
        || [MANAGED_LABEL, CONFIG_SPEC_HASH_ANNOTATION, "deployment.kubernetes.io/revision"]
            .contains(&key)
}

/// Go programs print `creationTimestamp: null` in every template, which would mean "remove".
fn strip_empty_timestamps(value: &mut Value) {
    match value {
        Value::Object(fields) => {
            fields.retain(|key, field| key != "creationTimestamp" || !field.is_null());
            for field in fields.values_mut() {
                strip_empty_timestamps(field);
            }
        }
        Value::Array(list) => {
            for item in list {
                strip_empty_timestamps(item);
            }
        }
        _ => {}
    }
}

/// The server stores only `data`, so that is what can be compared.
fn fold_string_data(secret: &mut Value) -> Result<(), InvalidManifest> {
    let Some(Value::Object(plain)) = map_at(secret, &[]).remove("stringData") else {
        return Ok(());
    };
    for (key, text) in plain {
        let Some(text) = text.as_str() else { return Err(InvalidManifest::StringDataNotText(key)) };
        let encoded = Value::from(BASE64_STANDARD.encode(text));
        let other = map_at(secret, &["data"]).insert(key.clone(), encoded.clone());
        if other.is_some_and(|other| other != encoded) {
            return Err(InvalidManifest::StringDataConflict(key));
        }
    }
    Ok(())
}
