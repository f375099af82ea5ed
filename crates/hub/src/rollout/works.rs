//! A replica set's works. Each bears a note of the template that it was given and when, which is
//! all the state that a rollout has.

use std::collections::BTreeMap;

use jiff::Timestamp;
use kube::{Client, Resource};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use towline_api::{
    replica_set::REPLICA_SET_LABEL,
    work::ManifestWork,
    work_status::{APPLIED, AVAILABLE},
};
use towline_connect::RequestError;
use towline_control::{Cache, Indexed, Key, Objects, Quiet, Scope, json};
use towline_schedule::rollout::Report;

use super::health::{DEGRADED, PROGRESSING};
use crate::work::{
    ownership::{self, Creation, WriteError},
    report::{ignored, work_report, work_waits_for},
};

const NOTE: &str = "towline.dev/rollout";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Note {
    pub(super) template: String,
    /// The one that our write made. A later one is someone's edit.
    pub(super) generation: i64,
    /// In milliseconds since the epoch, like the next.
    started: i64,
    #[serde(skip_serializing_if = "Option::is_none")]
    healthy_since: Option<i64>,
}

impl Note {
    fn of(work: &Value) -> Self {
        json::annotation(work, NOTE)
            .and_then(|note| serde_json::from_str(note).ok())
            .unwrap_or_default()
    }

    pub(super) fn new(template: &str, now: Timestamp) -> Self {
        Self {
            template: template.to_owned(),
            generation: 1,
            started: now.as_millisecond(),
            healthy_since: None,
        }
    }

    pub(super) fn started(&self) -> Timestamp {
        Timestamp::from_millisecond(self.started).unwrap_or_default()
    }

    /// To compare with a condition's time, which has no fraction.
    pub(super) fn started_second(&self) -> Timestamp {
        Timestamp::from_second(self.started / 1000).unwrap_or_default()
    }

    pub(super) fn healthy_since(&self) -> Option<Timestamp> {
        Timestamp::from_millisecond(self.healthy_since?).ok()
    }

    pub(super) fn healthy(&self, since: Option<Timestamp>) -> Self {
        Self { healthy_since: since.map(Timestamp::as_millisecond), ..self.clone() }
    }
}

#[derive(Debug, PartialEq)]
pub(super) struct Work {
    pub(super) labels: BTreeMap<String, String>,
    pub(super) note: Note,
    pub(super) generation: i64,
    pub(super) is_terminating: bool,
    pub(super) report: Report,
    /// What keeps it from being healthy, if its agent says.
    pub(super) waits_for: Option<String>,
    /// The parts of it that have no effect, such as misspelt fields.
    pub(super) ignored: String,
    /// Whether Applied, Available, Progressing and Degraded are true.
    pub(super) flags: [bool; 4],
    /// So that a write names what it was decided on.
    version: Quiet<(Value, Value)>,
}

impl Work {
    fn read(mut work: Value) -> Option<Self> {
        let conditions = json::items(&work["status"]["conditions"]);
        let is_true =
            |type_| conditions.iter().any(|c| c["type"] == type_ && c["status"] == "True");
        Some(Self {
            flags: [APPLIED, AVAILABLE, PROGRESSING, DEGRADED].map(is_true),
            report: work_report(&work),
            waits_for: work_waits_for(&work).map(|health| health.reason),
            ignored: ignored(&work).to_owned(),
            note: Note::of(&work),
            generation: work["metadata"]["generation"].as_i64()?,
            is_terminating: json::is_terminating(&work),
            labels: serde_json::from_value(work["metadata"]["labels"].take()).ok()?,
            version: Quiet((
                work["metadata"]["uid"].take(),
                work["metadata"]["resourceVersion"].take(),
            )),
        })
    }
}

/// The digest of the template that it was given.
pub fn template_of_work(work: &Value) -> String {
    Note::of(work).template
}

pub(super) fn replica_set_of(_: &Key, work: &Work) -> Key {
    let (namespace, name) = work
        .labels
        .get(REPLICA_SET_LABEL)
        .and_then(|label| label.split_once('.'))
        .unwrap_or_default();
    Key::new(namespace, name)
}

/// One that has only lost its label still has its note.
fn belongs_to(work: &Value, owner: &str) -> bool {
    match json::label(work, REPLICA_SET_LABEL) {
        Some(label) => label == owner,
        None => json::annotation(work, NOTE).is_some(),
    }
}

pub(super) struct Works(pub(super) Indexed<Key, Work>);

impl Works {
    pub(super) fn watch(client: &Client) -> Self {
        Self(Indexed::new(
            // One that is too deep to read in full must still be replaced or deleted.
            Cache::start_partial(
                Objects::of::<ManifestWork>(client),
                Scope::labels(REPLICA_SET_LABEL),
                Work::read,
            ),
            replica_set_of,
        ))
    }

    /// Creates the work, or changes its labels and its note. With `spec`, a merge patch, that too.
    pub(super) async fn write(
        &self,
        key: &Key,
        held: Option<&Work>,
        labels: &BTreeMap<String, String>,
        note: &Note,
        spec: Option<&Value>,
    ) -> Result<(), WriteError> {
        let cache = &self.0.cache;
        let after = |generation: i64| {
            let note = match spec {
                Some(_) => &Note { generation: generation + 1, ..note.clone() },
                None => note,
            };
            let metadata = json!({ "namespace": key.namespace, "name": key.name, "labels": labels, "annotations": { NOTE: json!(note).to_string() } });
            let mut work = json!({ "apiVersion": ManifestWork::api_version(&()), "kind": "ManifestWork", "metadata": metadata });
            json::map_at(&mut work, &[]).extend(spec.map(|spec| ("spec".into(), spec.clone())));
            work
        };
        let patch = async |mut patch: Value, uid: &Value, version: &Value| {
            patch["metadata"]["uid"] = uid.clone();
            patch["metadata"]["resourceVersion"] = version.clone();
            cache.objects().merge(key, &patch).await
        };
        let written = match held {
            Some(Work { version: Quiet((uid, version)), generation, .. }) => {
                patch(after(*generation), uid, version).await?
            }
            None => match ownership::create(cache.objects(), &after(0)).await? {
                Creation::Created(created) => created,
                Creation::Exists(existing) => {
                    let owner = labels.get(REPLICA_SET_LABEL).map_or("", String::as_str);
                    if !belongs_to(&existing, owner) {
                        return Err(WriteError::NameTaken(format!("{REPLICA_SET_LABEL}={owner}")));
                    }
                    let metadata = &existing["metadata"];
                    let work = after(metadata["generation"].as_i64().unwrap_or(0));
                    patch(work, &metadata["uid"], &metadata["resourceVersion"]).await?
                }
            },
        };
        cache.absorb(written);
        Ok(())
    }

    pub(super) async fn delete(&self, key: &Key, held: &Work) -> Result<(), RequestError> {
        let terminating =
            self.0.cache.objects().delete(key, json!({ "uid": held.version.0.0 })).await?;
        terminating.into_iter().for_each(|work| drop(self.0.cache.absorb(work)));
        Ok(())
    }
}
