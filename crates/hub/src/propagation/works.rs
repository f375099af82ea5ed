//! The works that carry templates. A cluster's agent can edit its own, so nothing in one is trusted
//! for more than that cluster's report.

use std::{collections::BTreeMap, sync::Arc};

use kube::{Client, Resource};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use towline_api::{
    abridge,
    work::{ManifestWork, UpdateStrategy},
    work_status::{APPLIED, AVAILABLE, GUARDED},
};
use towline_connect::RequestError;
use towline_control::{Cache, Indexed, Key, Objects, Quiet, Scope, json};
use towline_kinds::health::Health;

use super::{id::TemplateId, render::TEMPLATE_UID};
use crate::work::{
    feedback::answers,
    ownership::{self, Creation, WriteError},
    report::object_health,
};

pub(crate) const LABEL: &str = "towline.dev/propagated";
const NOTE: &str = "towline.dev/propagation";
const MAX_CAUSE_CHARS: usize = 400;
const UNGUARDED: &str = "The cluster's agent is not Towline's, and cannot promise to leave an existing object alone, so it only reads. \
    Set conflictResolution to Overwrite, or switch the agent.";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Note {
    pub(super) template: Option<TemplateId>,
    /// The digest of what its manifest was made from.
    pub(super) input: String,
    pub(super) replicas: i32,
    pub(super) is_suspended: bool,
    /// The one that our write made. A later one is someone's edit.
    pub(super) generation: i64,
}

#[derive(Debug, PartialEq)]
pub(super) struct Work {
    pub(super) note: Note,
    pub(super) is_terminating: bool,
    pub(super) orphans: bool,
    /// Whether its present generation is applied, once the agent has said.
    pub(super) verdict: Option<Result<(), String>>,
    /// The values of its feedback. Null unless its object exists.
    pub(super) answers: Value,
    /// Nothing for an object that has no health to speak of.
    pub(super) health: Option<Health>,
    /// A template that is made again under its name has another, and this work says nothing of it.
    pub(super) template_uid: String,
    generation: i64,
    /// So that a write names what it was decided on.
    version: Quiet<(Value, Value)>,
}

impl Work {
    pub(super) fn read(mut work: Value) -> Option<Self> {
        let mut note: Note = json::annotation(&work, NOTE)
            .and_then(|note| serde_json::from_str(note).ok())
            .unwrap_or_default();
        note.template.take_if(|id| id.work_name() != json::metadata(&work, "name"));
        let (generation, manifest) = (
            work["metadata"]["generation"].as_i64()?,
            &work["status"]["resourceStatus"]["manifests"][0],
        );
        let strategy = serde_json::from_value::<UpdateStrategy>(
            work["spec"]["manifestConfigs"][0]["updateStrategy"].clone(),
        );
        let applied = condition(&work["status"], APPLIED);
        let is_reported = applied["observedGeneration"] == generation;
        let is_unguarded = is_reported
            && strategy.is_ok_and(|strategy| strategy.is_guarded())
            && manifest["resourceMeta"]["resource"].as_str().is_some_and(|name| !name.is_empty())
            && condition(manifest, GUARDED).is_null();
        let verdict = match applied["status"].as_str().filter(|_| is_reported) {
            _ if is_unguarded => Some(Err(UNGUARDED.into())),
            Some("True") => Some(Ok(())),
            Some(_) => {
                // A status that was too large has no entry for the manifest.
                let cause = if manifest.is_null() { applied } else { condition(manifest, APPLIED) };
                Some(Err(abridge(cause["message"].as_str().unwrap_or_default(), MAX_CAUSE_CHARS)))
            }
            None => None,
        };
        let exists = condition(manifest, AVAILABLE)["status"] == "True" && !is_unguarded;
        let copy = &work["spec"]["workload"]["manifests"][0];
        Some(Self {
            template_uid: json::annotation(copy, TEMPLATE_UID).unwrap_or_default().to_owned(),
            health: object_health(&work, manifest),
            answers: if exists { answers(manifest).into() } else { Value::Null },
            is_terminating: json::is_terminating(&work),
            orphans: work["spec"]["deleteOption"]["propagationPolicy"] == "Orphan",
            version: Quiet((
                work["metadata"]["uid"].take(),
                work["metadata"]["resourceVersion"].take(),
            )),
            note,
            verdict,
            generation,
        })
    }

    pub(super) fn is_edited(&self) -> bool {
        self.generation != self.note.generation
    }
}

/// One that has only lost its label still has its note.
pub(super) fn is_ours(work: &Value) -> bool {
    json::label(work, LABEL).is_some() || json::annotation(work, NOTE).is_some()
}

fn condition<'a>(holder: &'a Value, type_: &str) -> &'a Value {
    json::items(&holder["conditions"])
        .iter()
        .find(|condition| condition["type"] == type_)
        .unwrap_or(&Value::Null)
}

pub(super) struct Works(pub(super) Indexed<String, Work>);

impl Works {
    pub(super) fn watch(client: &Client) -> Self {
        Self(Indexed::new(
            // One that is too deep to read in full must still be replaced or deleted.
            Cache::start_partial(
                Objects::of::<ManifestWork>(client),
                Scope::labels(LABEL),
                Work::read,
            ),
            |key, _| key.name.clone(),
        ))
    }

    /// By cluster.
    pub(super) fn named(&self, name: String) -> BTreeMap<String, Arc<Work>> {
        self.0.of(&name).into_iter().map(|(key, work)| (key.namespace, work)).collect()
    }

    /// `spec` is a merge patch, which also serves to create the work.
    pub(super) async fn write(
        &self,
        key: &Key,
        held: Option<&Work>,
        note: Note,
        spec: Value,
    ) -> Result<(), WriteError> {
        let (cache, expected) = (&self.0.cache, held.map_or(1, |held| held.generation + 1));
        let noted =
            |generation| json!({ NOTE: json!(Note { generation, ..note.clone() }).to_string() });
        let metadata = json!({ "namespace": key.namespace, "name": key.name, "labels": { LABEL: "true" }, "annotations": noted(expected) });
        let mut work = json!({ "apiVersion": ManifestWork::api_version(&()), "kind": "ManifestWork", "metadata": metadata, "spec": spec });
        let mut written = match held {
            Some(Work { version: Quiet((uid, version)), .. }) => {
                (work["metadata"]["uid"], work["metadata"]["resourceVersion"]) =
                    (uid.clone(), version.clone());
                cache.objects().merge(key, &work).await?
            }
            None => match ownership::create(cache.objects(), &work).await? {
                Creation::Created(created) => created,
                Creation::Exists(existing) if is_ours(&existing) => {
                    for field in ["uid", "resourceVersion"] {
                        work["metadata"][field] = existing["metadata"][field].clone();
                    }
                    cache.objects().merge(key, &work).await?
                }
                Creation::Exists(_) => return Err(WriteError::NameTaken(format!("{LABEL}=true"))),
            },
        };
        // A write that leaves the spec as it was makes no new generation.
        if let Some(generation) =
            written["metadata"]["generation"].as_i64().filter(|made| *made != expected)
        {
            let metadata = json!({ "resourceVersion": written["metadata"]["resourceVersion"], "annotations": noted(generation) });
            written = cache.objects().merge(key, &json!({ "metadata": metadata })).await?;
        }
        cache.absorb(written);
        Ok(())
    }

    /// With `preserves`, a work that has yet to say so says it first.
    pub(super) async fn delete(
        &self,
        key: &Key,
        held: &Work,
        preserves: bool,
    ) -> Result<(), RequestError> {
        let (cache, uid) = (&self.0.cache, &held.version.0.0);
        if preserves && !held.orphans {
            cache.objects().merge(key, &json!({ "metadata": { "uid": uid }, "spec": { "deleteOption": { "propagationPolicy": "Orphan" } } })).await?;
        }
        cache
            .objects()
            .delete(key, json!({ "uid": uid }))
            .await?
            .into_iter()
            .for_each(|work| drop(cache.absorb(work)));
        Ok(())
    }
}
