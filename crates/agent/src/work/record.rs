//! The AppliedManifestWork: our record of a work's objects. An object is on it before it is
//! written, and leaves it only once it is gone.

use std::{collections::BTreeMap, sync::Arc};

use kube::ResourceExt;
use serde_json::json;
use towline_api::{
    work::{ManifestWork, ResourceIdentifier},
    work_status::{
        APPLIED_WORK_FINALIZER, AppliedManifestWork, AppliedManifestWorkSpec,
        AppliedManifestWorkStatus, AppliedResource,
    },
};
use towline_control::{Failure, Key, Step, json};

use super::{Delivery, WorkId, desired::Owner};

/// Stands in for the status until there is one, which a creation cannot carry.
const INTENT: &str = "towline.dev/intended-resources";
/// For each object that the server stores otherwise than we wrote it, a fingerprint of that.
const BASELINES: &str = "towline.dev/baselines";
/// For each object that runs to an end, a digest of its manifest and how far that has run.
const COMPLETIONS: &str = "towline.dev/completed";
/// The cluster name and the home of the agent that keeps the record. Two agents of one hub have
/// the same `agentID` unless they are told otherwise.
const KEEPER: &str = "towline.dev/kept-by";
/// Annotations are limited to 256 KiB in all.
const MAX_INTENT_BYTES: usize = 32 * 1024;
const MAX_NOTES: usize = 2000;
/// Further notes of runs lose a failure's reason, so that all of them fit.
const MAX_WHOLE_NOTES: usize = 30;
const SHORT_NOTE_CHARS: usize = 42;
const MAX_NAME_CHARS: usize = 253;

pub(super) type Entries = BTreeMap<ResourceIdentifier, AppliedResource>;

fn key(work: &WorkId) -> Key {
    let name = format!("{}-{}", work.hub_hash, work.name);
    if name.len() <= MAX_NAME_CHARS {
        return Key::global(&name);
    }
    let start: String = name.chars().take(MAX_NAME_CHARS - 16).collect();
    Key::global(&format!(
        "{start}{}",
        json::sha256_hex(&work.name).chars().take(16).collect::<String>()
    ))
}

pub(super) fn work_of(record: &AppliedManifestWork) -> WorkId {
    WorkId { hub_hash: record.spec.hub_hash.clone(), name: record.spec.manifest_work_name.clone() }
}

pub(super) fn owner(record: &AppliedManifestWork) -> Owner {
    Owner::new(&record.name_any(), &record.uid().unwrap_or_default())
}

pub(super) fn entries(record: &AppliedManifestWork) -> Entries {
    let list = match &record.status {
        Some(status) => status.applied_resources.clone(),
        None => annotation(record, INTENT),
    };
    list.into_iter().map(|entry| (entry.identifier(), entry)).collect()
}

fn annotation<T: serde::de::DeserializeOwned + Default>(
    record: &AppliedManifestWork,
    key: &str,
) -> T {
    record
        .annotations()
        .get(key)
        .and_then(|text| serde_json::from_str(text).ok())
        .unwrap_or_default()
}

/// What must outlive a restart but has no place in the record's schema, by [`Notes::key`].
#[derive(Default, PartialEq)]
pub(super) struct Notes {
    pub(super) baselines: BTreeMap<String, String>,
    pub(super) completions: BTreeMap<String, String>,
}

impl Notes {
    pub(super) fn of(record: &AppliedManifestWork) -> Self {
        Self {
            baselines: annotation(record, BASELINES),
            completions: annotation(record, COMPLETIONS),
        }
    }

    /// The notes on these objects alone.
    pub(super) fn about<'a>(&self, objects: impl Iterator<Item = &'a ResourceIdentifier>) -> Self {
        let keys: Vec<_> = objects.map(Self::key).collect();
        let pick = |map: &BTreeMap<String, String>| {
            keys.iter().filter_map(|key| Some((key.clone(), map.get(key)?.clone()))).collect()
        };
        Self { baselines: pick(&self.baselines), completions: pick(&self.completions) }
    }

    pub(super) fn key(object: &ResourceIdentifier) -> String {
        json::digest(&json!(object)).chars().take(12).collect()
    }
}

impl Delivery<'_> {
    /// Nothing for a record that another agent on this cluster keeps.
    pub(super) fn record_of(&self, id: &WorkId) -> Option<Arc<AppliedManifestWork>> {
        let usual = self.records.get(&key(id)).filter(|record| !self.is_kept_by_another(record));
        usual.or_else(|| {
            self.records.get(&self.second_key(id)).filter(|record| work_of(record) == *id)
        })
    }

    /// For when another agent's work of the same name has the usual one.
    fn second_key(&self, id: &WorkId) -> Key {
        let cluster: String = json::sha256_hex(self.cluster).chars().take(8).collect();
        key(&WorkId { hub_hash: id.hub_hash.clone(), name: format!("{}-{cluster}", id.name) })
    }

    /// An agent that has moved keeps its cluster name, and one that is renamed keeps its home.
    fn is_kept_by_another(&self, record: &AppliedManifestWork) -> bool {
        let keeper = record.annotations().get(KEEPER).and_then(|keeper| keeper.split_once(' '));
        keeper
            .is_some_and(|(cluster, home)| cluster != self.cluster && home != self.home.to_string())
    }

    /// An agent with an id of its own cannot tell whose an unmarked record under the hub's hash is.
    pub(super) fn may_evict(&self, record: &AppliedManifestWork) -> bool {
        let own_ids = &self.options.record_ids;
        match record.annotations().contains_key(KEEPER) || own_ids.is_empty() {
            true => self.agent_ids.contains(&record.spec.agent_id),
            false => own_ids.contains(&record.spec.agent_id),
        }
    }

    /// The work's record, with every object in `intended` on it.
    pub(super) async fn record_intent(
        &self,
        id: &WorkId,
        work: &ManifestWork,
        record: Option<Arc<AppliedManifestWork>>,
        intended: Vec<AppliedResource>,
    ) -> Result<Arc<AppliedManifestWork>, Failure> {
        let step = "record what it is about to apply";
        let agent_id = self.agent_ids.first().cloned().unwrap_or_default();
        let keeper = format!("{} {}", self.cluster, self.home);
        let mut record = match record {
            Some(record) => self
                .records
                .set_finalizer(&record, APPLIED_WORK_FINALIZER, true)
                .await
                .step(step)?,
            None => {
                let spec = AppliedManifestWorkSpec {
                    hub_hash: id.hub_hash.clone(),
                    manifest_work_name: id.name.clone(),
                    agent_id: agent_id.clone(),
                };
                let is_taken = self.records.get(&key(id)).is_some();
                let name = if is_taken { self.second_key(id).name } else { key(id).name };
                let mut record = AppliedManifestWork::new(&name, spec);
                let intent = Some(json!(intended).to_string())
                    .filter(|intent| intent.len() <= MAX_INTENT_BYTES);
                record.annotations_mut().insert(KEEPER.into(), keeper.clone());
                record.annotations_mut().extend(intent.map(|intent| (INTENT.to_owned(), intent)));
                record.metadata.labels.clone_from(&work.metadata.labels);
                record.metadata.finalizers = Some(vec![APPLIED_WORK_FINALIZER.into()]);
                self.records.create(&record).await.step(step)?
            }
        };
        if record.spec.agent_id != agent_id || record.annotations().get(KEEPER) != Some(&keeper) {
            let patch = json!({ "metadata": { "annotations": { KEEPER: keeper } }, "spec": { "agentID": agent_id } });
            record = self.records.patch(&record, patch).await.step(step)?;
        }
        let mut entries = entries(&record);
        let known = entries.len();
        for entry in intended {
            entries.entry(entry.identifier()).or_insert(entry);
        }
        if entries.len() == known {
            Ok(record)
        } else {
            self.record_entries(&record, entries, None).await
        }
    }

    pub(super) async fn record_entries(
        &self,
        record: &Arc<AppliedManifestWork>,
        entries: Entries,
        eviction_start_time: Option<towline_api::Time>,
    ) -> Result<Arc<AppliedManifestWork>, Failure> {
        let mut applied_resources: Vec<_> = entries.into_values().collect();
        applied_resources.sort();
        let status = AppliedManifestWorkStatus { applied_resources, eviction_start_time };
        self.records
            .patch_status(record, record.status.as_ref(), &status)
            .await
            .step("update its AppliedManifestWork")
    }

    pub(super) async fn record_notes(
        &self,
        record: &Arc<AppliedManifestWork>,
        mut notes: Notes,
    ) -> Result<Arc<AppliedManifestWork>, Failure> {
        for map in [&mut notes.baselines, &mut notes.completions] {
            *map = std::mem::take(map).into_iter().take(MAX_NOTES).collect();
        }
        for note in notes.completions.values_mut().skip(MAX_WHOLE_NOTES) {
            *note = note.chars().take(SHORT_NOTE_CHARS).collect();
        }
        if notes == Notes::of(record) {
            return Ok(record.clone());
        }
        let text =
            |map: &BTreeMap<String, String>| (!map.is_empty()).then(|| json!(map).to_string());
        let patch = json!({ "metadata": { "annotations": { BASELINES: text(&notes.baselines), COMPLETIONS: text(&notes.completions) } } });
        self.records.patch(record, patch).await.step("update its AppliedManifestWork")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn long_names_stay_valid_and_apart() {
        let name = |end| {
            key(&WorkId { hub_hash: "a".repeat(64), name: format!("{}{end}", "b".repeat(250)) })
                .name
        };
        assert_eq!(name('1').len(), MAX_NAME_CHARS);
        assert_ne!(name('1'), name('2'));
    }
}
