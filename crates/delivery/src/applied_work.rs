//! The AppliedManifestWork: the agent's record of a work's objects, kept on the managed cluster. An
//! object is on it before it is written, and leaves it only once it is gone.

use std::{collections::BTreeMap, sync::Arc};

use kube::{Client, Resource, ResourceExt};
use serde_json::json;
use towline_api::{
    Time,
    work::{ManifestWork, ResourceIdentifier},
    work_status::{
        APPLIED_WORK_FINALIZER, AppliedManifestWork, AppliedManifestWorkSpec,
        AppliedManifestWorkStatus, AppliedResource, ResourceMeta,
    },
};
use towline_control::{Cache, Failure, Indexed, Key, Scope, Step, json};

pub(crate) use crate::record_pages::Entries;
use crate::{
    object::owner::{self, Owner},
    options::{AgentIdentity, WorkOptions},
    record_pages,
    work_id::{Delivered, SpecVersion, WorkId},
};

/// Lists the objects until there is a status, which a creation cannot carry.
const INTENT: &str = "towline.dev/intended-resources";
/// The version of the work that the agent last began to apply, as JSON.
const DELIVERED: &str = "towline.dev/delivered";
const BASELINES: &str = "towline.dev/baselines";
const COMPLETIONS: &str = "towline.dev/completed";
/// A version of the work's spec, and the highest wave that has been written for it.
const REACHED_WAVE: &str = "towline.dev/reached-wave";
/// The work's CRDs and volume claims stay when it goes.
const KEEPS_DATA: &str = "towline.dev/keeps-data";
/// On a further page of a long record: the UID of that record.
const CONTINUES: &str = "towline.dev/continues";
/// The cluster name and the identity Secret of the agent that keeps the record. Two agents of one
/// hub have the same `agentID` unless they are told otherwise.
const KEPT_BY: &str = "towline.dev/kept-by";
/// Annotations are limited to 256 KiB in all.
const MAX_INTENT_BYTES: usize = 32 * 1024;
const MAX_NOTES: usize = 2000;
/// Further completions lose the reason of a failure, so that all of them fit.
const MAX_WHOLE_COMPLETIONS: usize = 30;
const SHORT_COMPLETION_CHARS: usize = 42;
const MAX_NAME_CHARS: usize = 253;

pub(crate) struct AppliedWorks {
    by_stamp: Indexed<String, AppliedManifestWork>,
    /// By the UID of the record that they continue.
    pages: Indexed<String, AppliedManifestWork>,
    cluster_name: String,
    identity_secret: String,
    /// First what we write as `agentID`, and then what we may have written before.
    agent_ids: Vec<String>,
    /// Those of them that were given as [`WorkOptions::record_ids`].
    record_ids: Vec<String>,
}

/// What a pass is about to write.
pub(crate) struct Intent {
    pub(crate) entries: Vec<AppliedResource>,
    pub(crate) delivered: Delivered,
    pub(crate) keeps_data: bool,
}

impl AppliedWorks {
    pub(crate) fn new(local: &Client, identity: &AgentIdentity, options: &WorkOptions) -> Self {
        let cache = Cache::<AppliedManifestWork>::of(local, Scope::default());
        let mut agent_ids = options.record_ids.clone();
        agent_ids.extend(identity.agent_id.clone());
        agent_ids.push(identity.hub_hash.clone());
        agent_ids.extend(identity.former_hubs.clone());
        Self {
            pages: Indexed::under_each(cache.clone(), |_, page| {
                page.annotations().get(CONTINUES).cloned().into_iter().collect()
            }),
            by_stamp: Indexed::new(cache, |key, _| owner::stamp_key(&key.name)),
            cluster_name: identity.cluster.clone(),
            identity_secret: identity.secret.to_string(),
            agent_ids,
            record_ids: options.record_ids.clone(),
        }
    }

    pub(crate) fn cache(&self) -> &Cache<AppliedManifestWork> {
        &self.by_stamp.cache
    }

    /// Nothing for a record that another agent on this cluster keeps.
    pub(crate) fn get(&self, id: &WorkId) -> Option<Arc<AppliedManifestWork>> {
        match self.cache().get(&key(id)) {
            Some(applied) if !self.is_kept_by_another(&applied) => Some(applied),
            _ => self.cache().get(&self.second_key(id)).filter(|applied| work_id(applied) == *id),
        }
    }

    /// The ids that a work of this name has had under each hub that this agent has served.
    pub(crate) fn ids_under_each_hub(&self, name: &str) -> impl Iterator<Item = WorkId> {
        self.agent_ids.iter().map(move |hub_hash| WorkId::new(hub_hash, name))
    }

    /// Whether the work that stamps objects with this key still has the object on its record.
    pub(crate) fn is_recorded_under(&self, stamp_key: &str, object: &ResourceIdentifier) -> bool {
        let records = self.by_stamp.of(&stamp_key.to_owned());
        records.iter().any(|(_, applied)| self.has_entry(applied, object))
    }

    pub(crate) fn entries(&self, applied: &Arc<AppliedManifestWork>) -> Entries {
        self.pages_of(applied).iter().flat_map(|page| entries(page)).collect()
    }

    pub(crate) fn has_entry(
        &self,
        applied: &Arc<AppliedManifestWork>,
        object: &ResourceIdentifier,
    ) -> bool {
        let is_for =
            |entry: &AppliedResource| entry.name == object.name && entry.identifier() == *object;
        self.pages_of(applied).iter().any(|page| match &page.status {
            Some(status) => status.applied_resources.iter().any(is_for),
            None => entries(page).contains_key(object),
        })
    }

    /// One entry in exactly this version, without a copy of the others.
    pub(crate) fn find_entry(
        &self,
        applied: &Arc<AppliedManifestWork>,
        meta: &ResourceMeta,
    ) -> Option<AppliedResource> {
        self.pages_of(applied).iter().find_map(|page| find_entry(page, meta).cloned())
    }

    /// The record itself is the first.
    fn pages_of(&self, applied: &Arc<AppliedManifestWork>) -> Vec<Arc<AppliedManifestWork>> {
        let further =
            self.pages.of(&applied.uid().unwrap_or_default()).into_iter().map(|(_, page)| page);
        [applied.clone()].into_iter().chain(further).collect()
    }

    /// An agent with an id of its own cannot tell whose an unmarked record under the hub's hash is.
    pub(crate) fn may_evict(&self, applied: &AppliedManifestWork) -> bool {
        if applied.annotations().contains_key(KEPT_BY) || self.record_ids.is_empty() {
            self.agent_ids.contains(&applied.spec.agent_id)
        } else {
            self.record_ids.contains(&applied.spec.agent_id)
        }
    }

    /// Returns the work's record, with the intent on it.
    pub(crate) async fn record_intent(
        &self,
        id: &WorkId,
        work: &ManifestWork,
        applied: Option<Arc<AppliedManifestWork>>,
        intent: Intent,
    ) -> Result<Arc<AppliedManifestWork>, Failure> {
        let step = "record what it is about to apply";
        let cache = self.cache();
        let mut applied = match applied {
            Some(applied) => {
                cache.set_finalizer(&applied, APPLIED_WORK_FINALIZER, true).await.step(step)?
            }
            None => cache.create(&self.new_record(id, work, &intent)).await.step(step)?,
        };
        let kept_by = self.kept_by();
        let keeps_data = intent.keeps_data;
        if delivered(&applied).as_ref() != Some(&intent.delivered)
            || applied.spec.agent_id != self.agent_id()
            || applied.annotations().get(KEPT_BY) != Some(&kept_by)
            || applied.annotations().contains_key(KEEPS_DATA) != keeps_data
        {
            let annotations = json!({
                KEPT_BY: kept_by,
                KEEPS_DATA: keeps_data.then_some("true"),
                DELIVERED: json!(intent.delivered).to_string(),
            });
            let patch = json!({
                "metadata": { "annotations": annotations },
                "spec": { "agentID": self.agent_id() },
            });
            applied = cache.patch(&applied, patch).await.step(step)?;
        }
        let mut entries = self.entries(&applied);
        let known = entries.len();
        for entry in intent.entries {
            entries.entry(entry.identifier()).or_insert(entry);
        }
        if entries.len() == known {
            return Ok(applied);
        }
        self.write_entries(&applied, entries, None).await
    }

    /// Returns `applied` itself if nothing changes.
    pub(crate) async fn write_entries(
        &self,
        applied: &Arc<AppliedManifestWork>,
        entries: Entries,
        eviction_start_time: Option<Time>,
    ) -> Result<Arc<AppliedManifestWork>, Failure> {
        let step = "update its AppliedManifestWork";
        let cache = self.cache();
        let stored = self.pages_of(applied);
        let stored_entries: Vec<_> = stored.iter().map(|page| self::entries(page)).collect();
        let mut lists = record_pages::assign(&stored_entries, entries).into_iter();
        let status = AppliedManifestWorkStatus {
            applied_resources: lists.next().unwrap_or_default(),
            eviction_start_time,
        };
        for (applied_resources, number) in lists.zip(1..) {
            let page = match stored.get(number) {
                Some(page) => page.clone(),
                None => cache.create(&new_page(applied)).await.step(step)?,
            };
            let status = AppliedManifestWorkStatus { applied_resources, eviction_start_time: None };
            cache.patch_status(&page, page.status.as_ref(), &status).await.step(step)?;
        }
        cache.patch_status(applied, applied.status.as_ref(), &status).await.step(step)
    }

    /// Returns `applied` itself if nothing changes.
    pub(crate) async fn write_notes(
        &self,
        applied: &Arc<AppliedManifestWork>,
        mut notes: Notes,
    ) -> Result<Arc<AppliedManifestWork>, Failure> {
        notes.shorten_to_fit();
        if notes == Notes::of(applied) {
            return Ok(applied.clone());
        }
        let text =
            |map: &BTreeMap<String, String>| (!map.is_empty()).then(|| json!(map).to_string());
        let annotations = json!({
            BASELINES: text(&notes.baselines),
            COMPLETIONS: text(&notes.completions),
            REACHED_WAVE: notes.reached_wave,
            KEEPS_DATA: notes.keeps_data.then_some("true"),
        });
        let patch = json!({ "metadata": { "annotations": annotations } });
        self.cache().patch(applied, patch).await.step("update its AppliedManifestWork")
    }

    /// A work whose deletion has begun must not be repaired from its saved copy.
    pub(crate) async fn forget_delivered(
        &self,
        applied: &Arc<AppliedManifestWork>,
    ) -> Result<Arc<AppliedManifestWork>, Failure> {
        if !applied.annotations().contains_key(DELIVERED) {
            return Ok(applied.clone());
        }
        let patch = json!({ "metadata": { "annotations": { DELIVERED: null } } });
        self.cache().patch(applied, patch).await.step("update its AppliedManifestWork")
    }

    pub(crate) async fn delete(&self, applied: &AppliedManifestWork) -> Result<(), Failure> {
        let step = "delete its AppliedManifestWork";
        if let Some(terminating) = self.cache().delete(applied).await.step(step)? {
            self.cache()
                .set_finalizer(&terminating, APPLIED_WORK_FINALIZER, false)
                .await
                .step(step)?;
        }
        Ok(())
    }

    fn new_record(
        &self,
        id: &WorkId,
        work: &ManifestWork,
        Intent { entries, delivered, keeps_data }: &Intent,
    ) -> AppliedManifestWork {
        let spec = AppliedManifestWorkSpec {
            hub_hash: id.hub_hash.clone(),
            manifest_work_name: id.name.clone(),
            agent_id: self.agent_id().to_owned(),
        };
        let is_taken = self.cache().get(&key(id)).is_some();
        let key = if is_taken { self.second_key(id) } else { key(id) };
        let mut applied = AppliedManifestWork::new(&key.name, spec);
        applied.metadata.labels.clone_from(&work.metadata.labels);
        applied.metadata.finalizers = Some(vec![APPLIED_WORK_FINALIZER.into()]);
        applied.annotations_mut().insert(KEPT_BY.into(), self.kept_by());
        applied.annotations_mut().extend(keeps_data.then(|| (KEEPS_DATA.into(), "true".into())));
        applied.annotations_mut().insert(DELIVERED.into(), json!(delivered).to_string());
        let intent = json!(entries).to_string();
        if intent.len() <= MAX_INTENT_BYTES {
            applied.annotations_mut().insert(INTENT.into(), intent);
        }
        applied
    }

    fn agent_id(&self) -> &str {
        self.agent_ids.first().map_or("", String::as_str)
    }

    fn kept_by(&self) -> String {
        format!("{} {}", self.cluster_name, self.identity_secret)
    }

    /// An agent that has moved keeps its cluster name, and one that is renamed keeps its Secret.
    fn is_kept_by_another(&self, applied: &AppliedManifestWork) -> bool {
        let kept_by = applied.annotations().get(KEPT_BY).and_then(|text| text.split_once(' '));
        kept_by.is_some_and(|(cluster, secret)| {
            cluster != self.cluster_name && secret != self.identity_secret
        })
    }

    /// The name to use when another agent's work of the same name has the usual one.
    fn second_key(&self, id: &WorkId) -> Key {
        let cluster: String = json::sha256_hex(&self.cluster_name).chars().take(8).collect();
        key(&WorkId::new(&id.hub_hash, &format!("{}-{cluster}", id.name)))
    }
}

fn key(work: &WorkId) -> Key {
    let name = format!("{}-{}", work.hub_hash, work.name);
    if name.len() <= MAX_NAME_CHARS {
        return Key::global(&name);
    }
    let start: String = name.chars().take(MAX_NAME_CHARS - 16).collect();
    let hash: String = json::sha256_hex(&work.name).chars().take(16).collect();
    Key::global(&format!("{start}{hash}"))
}

pub(crate) fn work_id(applied: &AppliedManifestWork) -> WorkId {
    WorkId::new(&applied.spec.hub_hash, &applied.spec.manifest_work_name)
}

pub(crate) fn owner(applied: &AppliedManifestWork) -> Owner {
    Owner::new(&applied.name_any(), &applied.uid().unwrap_or_default())
}

/// The garbage collector deletes it with its record.
fn new_page(applied: &AppliedManifestWork) -> AppliedManifestWork {
    let uid = applied.uid().unwrap_or_default();
    let mut page = AppliedManifestWork { spec: applied.spec.clone(), ..Default::default() };
    page.metadata.generate_name = Some(format!("{uid}-"));
    page.metadata.annotations = Some([(CONTINUES.into(), uid)].into());
    page.metadata.owner_references = Some(applied.owner_ref(&()).into_iter().collect());
    page
}

/// Those of this page alone.
fn entries(applied: &AppliedManifestWork) -> Entries {
    let list = match &applied.status {
        Some(status) => status.applied_resources.clone(),
        None => annotation(applied, INTENT),
    };
    list.into_iter().map(|entry| (entry.identifier(), entry)).collect()
}

fn find_entry<'a>(
    applied: &'a AppliedManifestWork,
    meta: &ResourceMeta,
) -> Option<&'a AppliedResource> {
    applied.status.as_ref()?.applied_resources.iter().find(|entry| {
        entry.name == meta.name
            && entry.namespace == meta.namespace
            && entry.resource == meta.resource
            && entry.group == meta.group
            && entry.version == meta.version
    })
}

/// Nothing for a record that an earlier release or OCM's agent wrote.
pub(crate) fn delivered(applied: &AppliedManifestWork) -> Option<Delivered> {
    annotation(applied, DELIVERED)
}

pub(crate) fn eviction_start_time(applied: &AppliedManifestWork) -> Option<Time> {
    applied.status.as_ref()?.eviction_start_time.clone()
}

fn annotation<T: serde::de::DeserializeOwned + Default>(
    applied: &AppliedManifestWork,
    key: &str,
) -> T {
    let text = applied.annotations().get(key);
    text.and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default()
}

/// What must outlive a restart but has no place in the record's schema. Annotations hold it.
#[derive(Default, PartialEq)]
pub(crate) struct Notes {
    baselines: BTreeMap<String, String>,
    completions: BTreeMap<String, String>,
    reached_wave: Option<String>,
    pub(crate) keeps_data: bool,
}

#[derive(Clone, Default, PartialEq)]
pub(crate) struct ObjectNotes {
    /// If the server stores the object otherwise than we wrote it, a fingerprint of how.
    pub(crate) baseline: Option<String>,
    /// If the object runs to an end, a digest of its manifest and how far that has run.
    pub(crate) completion: Option<String>,
}

impl Notes {
    pub(crate) fn of(applied: &AppliedManifestWork) -> Self {
        Self {
            baselines: annotation(applied, BASELINES),
            completions: annotation(applied, COMPLETIONS),
            reached_wave: applied.annotations().get(REACHED_WAVE).cloned(),
            keeps_data: applied.annotations().contains_key(KEEPS_DATA),
        }
    }

    pub(crate) fn has_waves(&self) -> bool {
        self.reached_wave.is_some()
    }

    pub(crate) fn reached_wave(&self, work: &ManifestWork) -> Option<i64> {
        let (spec, wave) = self.reached_wave.as_ref()?.split_once(' ')?;
        if spec == SpecVersion::of(work).to_string() { wave.parse().ok() } else { None }
    }

    pub(crate) fn set_reached_wave(&mut self, work: &ManifestWork, wave: Option<i64>) {
        self.reached_wave = wave.map(|wave| format!("{} {wave}", SpecVersion::of(work)));
    }

    pub(crate) fn get(&self, object: &ResourceIdentifier) -> ObjectNotes {
        if self.baselines.is_empty() && self.completions.is_empty() {
            return ObjectNotes::default();
        }
        let key = Self::key(object);
        ObjectNotes {
            baseline: self.baselines.get(&key).cloned(),
            completion: self.completions.get(&key).cloned(),
        }
    }

    pub(crate) fn insert(&mut self, object: &ResourceIdentifier, notes: ObjectNotes) {
        if let Some(baseline) = notes.baseline {
            self.baselines.insert(Self::key(object), baseline);
        }
        if let Some(completion) = notes.completion {
            self.completions.insert(Self::key(object), completion);
        }
    }

    fn shorten_to_fit(&mut self) {
        for map in [&mut self.baselines, &mut self.completions] {
            while map.len() > MAX_NOTES {
                map.pop_last();
            }
        }
        for completion in self.completions.values_mut().skip(MAX_WHOLE_COMPLETIONS) {
            *completion = completion.chars().take(SHORT_COMPLETION_CHARS).collect();
        }
    }

    fn key(object: &ResourceIdentifier) -> String {
        json::digest(&json!(object)).chars().take(12).collect()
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
