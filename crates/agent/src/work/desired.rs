//! What one work wants of one object, and the marks that show it is ours.

use std::sync::Arc;

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Map, Value, json};
use towline_api::work::{ServerSideApply, UpdateStrategyType};
pub(super) use towline_api::work_status::MANAGED_LABEL;
use towline_api::work_status::{ResourceMeta, STAMP_PREFIX};
use towline_control::json::{self, map_at};
use towline_expression::Budget;
use towline_kinds::Kind;

use super::{autoscalers::Scaling, ignore::Ignored, merge, schema::Schema, target::Target};

const SPEC_HASH: &str = "open-cluster-management.io/config-spec-hash";
pub(super) const OWNER_KIND: &str = "AppliedManifestWork";

/// The work that wants objects, as they are marked with it.
#[derive(Clone)]
pub(super) struct Owner {
    pub(super) stamp_key: String,
    /// To its AppliedManifestWork.
    pub(super) reference: Value,
}

impl Owner {
    pub(super) fn new(record_name: &str, record_uid: &str) -> Self {
        let reference = json!({
            "apiVersion": "work.open-cluster-management.io/v1",
            "kind": OWNER_KIND,
            "name": record_name,
            "uid": record_uid,
        });
        Self { stamp_key: stamp_key(record_name), reference }
    }

    pub(super) fn owns(&self, object: &Value) -> bool {
        owners(object).iter().any(|owner| owner["uid"] == self.reference["uid"])
    }

    /// The object's owners without this one, or an earlier record of its name.
    pub(super) fn others(&self, object: &Value) -> Vec<Value> {
        let is_us =
            |owner: &Value| owner["kind"] == OWNER_KIND && owner["name"] == self.reference["name"];
        owners(object).iter().filter(|owner| !is_us(owner)).cloned().collect()
    }

    /// Whether another work has stamped the object, or owns it.
    pub(super) fn shares(&self, object: &Value) -> bool {
        let annotations =
            object["metadata"]["annotations"].as_object().into_iter().flat_map(Map::keys);
        annotations.into_iter().any(|key| key.starts_with(STAMP_PREFIX) && *key != self.stamp_key)
            || self.others(object).iter().any(|owner| owner["kind"] == OWNER_KIND)
    }
}

pub(super) fn stamp_key(record_name: &str) -> String {
    format!("{STAMP_PREFIX}{}", json::sha256_hex(record_name).chars().take(12).collect::<String>())
}

fn owners(object: &Value) -> &[Value] {
    json::items(&object["metadata"]["ownerReferences"])
}

#[derive(Clone)]
pub(super) enum Strategy {
    Update,
    CreateOnly,
    ServerSide(ServerSideApply, Ignored),
}

#[derive(Clone)]
pub(super) struct Desired {
    pub(super) strategy: Strategy,
    pub(super) api_version: Value,
    pub(super) meta: ResourceMeta,
    pub(super) kind: &'static Kind,
    /// The fields that the work sets: the manifest without its type, its status, and the metadata
    /// that is the server's.
    pub(super) body: Value,
    /// Metadata that is sent but never compared.
    pub(super) uncompared: Map<String, Value>,
    /// Labels and annotations to remove, as (`labels` or `annotations`, key).
    pub(super) removals: Vec<(&'static str, String)>,
    /// Stands for the manifest's contents.
    pub(super) digest: String,
    pub(super) owner: Owner,
    pub(super) orphan: bool,
    pub(super) is_guarded: bool,
    /// The object has run to its end, and gets nothing but our marks.
    pub(super) is_frozen: bool,
    /// The record says how it ended, so the cluster may delete it.
    pub(super) is_result_recorded: bool,
    pub(super) schema: Arc<Schema>,
    /// Its autoscaler's, if it has one and that matters now.
    pub(super) scaling: Option<Scaling>,
}

pub(super) struct Invalid {
    pub(super) reason: &'static str,
    pub(super) message: String,
}

impl Desired {
    pub(super) fn new(
        target: &Target<'_>,
        owner: &Owner,
        budget: &Budget,
    ) -> Result<Self, Invalid> {
        let mut body = target.manifest.clone();
        let mut take = |field: &str| map_at(&mut body, &[]).remove(field).unwrap_or_default();
        let (api_version, given, _, _) =
            (take("apiVersion"), take("metadata"), take("kind"), take("status"));
        let mut removals = Vec::new();
        let mut metadata = json!({ "name": target.meta.name, "labels": { MANAGED_LABEL: "true" } });
        if !target.meta.namespace.is_empty() {
            metadata["namespace"] = target.meta.namespace.as_str().into();
        }
        for field in ["labels", "annotations"] {
            for (key, value) in given[field]
                .as_object()
                .into_iter()
                .flatten()
                .filter(|(key, _)| !is_the_clusters(key))
            {
                match key.strip_suffix('-') {
                    Some(key) if is_the_clusters(key) || given[field].get(key).is_some() => {}
                    Some(key) => removals.push((field, key.to_owned())),
                    None => {
                        drop(map_at(&mut metadata, &[field]).insert(key.clone(), value.clone()))
                    }
                }
            }
        }
        body["metadata"] = metadata;
        strip_empty_timestamps(&mut body);
        let mut as_written = None;
        match (target.meta.group.as_str(), target.meta.kind.as_str()) {
            ("", "Secret") => {
                let plain = body.get("stringData").cloned();
                fold_string_data(&mut body)?;
                as_written = plain.map(|plain| {
                    let mut both = body.clone();
                    both["stringData"] = plain;
                    both
                });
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
                let ignored = Ignored::find(
                    &config.ignore_fields,
                    as_written.as_ref().unwrap_or(&body),
                    budget,
                )
                .map_err(|message| Invalid {
                    reason: "AppliedManifestSSAIgnoreFieldError",
                    message,
                })?;
                Strategy::ServerSide(
                    config,
                    if as_written.is_some() { ignored.in_stored_secret() } else { ignored },
                )
            }
            UpdateStrategyType::Update => Strategy::Update,
            UpdateStrategyType::CreateOnly | UpdateStrategyType::ReadOnly => Strategy::CreateOnly,
        };
        let is_sent =
            |field: &&str| *field == "finalizers" || matches!(strategy, Strategy::ServerSide(..));
        let sent = ["finalizers", "ownerReferences"].into_iter().filter(is_sent);
        let uncompared: Map<_, _> =
            sent.filter_map(|field| Some((field.to_owned(), given.get(field)?.clone()))).collect();
        let digest = match &strategy {
            Strategy::Update => json::digest(&body),
            Strategy::CreateOnly => "created".into(),
            Strategy::ServerSide(config, ignored) => json::digest(&json!([
                ignored.without_spokes_own(&body),
                uncompared,
                config.field_manager
            ])),
        };
        Ok(Self {
            strategy,
            api_version,
            meta: target.meta.clone(),
            kind: target.kind,
            body,
            uncompared,
            removals,
            digest,
            owner: owner.clone(),
            orphan: target.options.orphan,
            is_guarded: target.options.is_guarded,
            is_frozen: false,
            is_result_recorded: false,
            schema: Arc::default(),
            scaling: None,
        })
    }

    /// The digest and the shape of the manifest that this work last applied to `live`.
    pub(super) fn last_applied<'a>(&self, live: &'a Value) -> Option<(&'a str, &'a str)> {
        json::annotation(live, &self.owner.stamp_key)
            .map(|stamp| stamp.split_once(' ').unwrap_or((stamp, "")))
    }

    pub(super) fn is_applied_to(&self, live: &Value) -> bool {
        self.last_applied(live).is_some_and(|(digest, _)| digest == self.digest)
    }

    /// Puts our label, stamp and owner reference on an object, and takes off the removals.
    pub(super) fn mark(&self, object: &mut Value) {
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
            let hash = matches!(&self.strategy, Strategy::ServerSide(config, _) if !config.ignore_fields.is_empty());
            let annotations = map_at(object, &["metadata", "annotations"]);
            annotations.insert(self.owner.stamp_key.clone(), stamp.into());
            annotations.extend(hash.then(|| (SPEC_HASH.to_owned(), self.digest.as_str().into())));
        }
        if self.owner.owns(object) == self.orphan {
            let mut owners = self.owner.others(object);
            owners.extend((!self.orphan).then(|| self.owner.reference.clone()));
            map_at(object, &["metadata"]).insert("ownerReferences".into(), owners.into());
        }
        for (field, key) in
            self.removals.iter().filter(|_| !matches!(self.strategy, Strategy::CreateOnly))
        {
            object["metadata"]
                .get_mut(field)
                .and_then(Value::as_object_mut)
                .map(|map| map.remove(key));
        }
    }

    /// `contents` as a whole object of our type.
    pub(super) fn typed(&self, mut contents: Value) -> Value {
        let fields = map_at(&mut contents, &[]);
        fields.insert("apiVersion".into(), self.api_version.clone());
        fields.insert("kind".into(), self.meta.kind.as_str().into());
        contents
    }
}

/// Keys that a manifest has only because it was exported from some cluster.
fn is_the_clusters(key: &str) -> bool {
    key.starts_with(STAMP_PREFIX)
        || [MANAGED_LABEL, SPEC_HASH, "deployment.kubernetes.io/revision"].contains(&key)
}

/// Go programs print `creationTimestamp: null` in every template, which would mean "remove".
fn strip_empty_timestamps(value: &mut Value) {
    match value {
        Value::Object(fields) => {
            fields.retain(|key, field| key != "creationTimestamp" || !field.is_null());
            fields.values_mut().for_each(strip_empty_timestamps);
        }
        Value::Array(list) => list.iter_mut().for_each(strip_empty_timestamps),
        _ => {}
    }
}

/// The server stores only `data`, so that is what can be compared.
fn fold_string_data(secret: &mut Value) -> Result<(), Invalid> {
    let Some(Value::Object(plain)) = map_at(secret, &[]).remove("stringData") else {
        return Ok(());
    };
    for (key, text) in plain {
        let invalid = |problem| Invalid {
            reason: super::status::FAILED,
            message: format!("stringData.{key} {problem}"),
        };
        let encoded = Value::from(
            BASE64_STANDARD.encode(text.as_str().ok_or_else(|| invalid("must be text"))?),
        );
        if map_at(secret, &["data"])
            .insert(key.clone(), encoded.clone())
            .is_some_and(|other| other != encoded)
        {
            return Err(invalid("is also in data, with another value"));
        }
    }
    Ok(())
}
