//! A cluster's parts as the hub has them, with how each object stands.

use std::sync::Arc;

use serde::Deserialize;
use serde_json::Value;
use towline_api::work::DeleteOption;
use towline_connect::RequestError;
use towline_control::{Key, json};
use towline_schedule::rollout::Report;

use super::object::{Kinds, Object};
use crate::{
    rollout::work::{RolloutNote, Work, is_cluster_scoped, replica_set_of},
    work::{
        report,
        writer::{Note, WorkMeta, WorkWriter},
    },
};

#[derive(Debug, Default)]
pub(in crate::rollout) struct StoredPart {
    pub(in crate::rollout) key: Key,
    pub(in crate::rollout) meta: WorkMeta,
    pub(super) note: RolloutNote,
    pub(in crate::rollout) objects: Vec<StoredObject>,
    pub(super) delete_option: Option<DeleteOption>,
    pub(super) cluster_scoped: Kinds,
}

#[derive(Debug)]
pub(in crate::rollout) struct StoredObject {
    pub(super) object: Object,
    pub(super) report: Report,
    pub(super) is_applied: bool,
}

impl StoredPart {
    pub(super) fn index(&self) -> usize {
        self.note.part.map_or(0, |part| part.index)
    }

    fn read(work: &Value) -> Result<Option<Self>, RequestError> {
        let Some(meta) = WorkMeta::read(work).filter(|meta| !meta.is_terminating) else {
            return Ok(None);
        };
        let cluster_scoped = cluster_scoped_kinds(work);
        let mut objects = Vec::new();
        for (ordinal, manifest) in
            json::items(&work["spec"]["workload"]["manifests"]).iter().enumerate()
        {
            let entry = report::manifest_entry(work, ordinal);
            objects.push(StoredObject {
                object: Object::stored(manifest, &cluster_scoped)?,
                report: report::manifest_report(work, entry),
                is_applied: report::is_manifest_applied(work, entry),
            });
        }
        let delete_option = DeleteOption::deserialize(&work["spec"]["deleteOption"]).ok();
        Ok(Some(Self {
            key: Key::of_json(work),
            meta,
            note: RolloutNote::of(work),
            objects,
            delete_option,
            cluster_scoped,
        }))
    }
}

/// The kinds among a work's manifests that its cluster has reported to have no namespace.
pub(in crate::rollout) fn cluster_scoped_kinds(work: &Value) -> Kinds {
    let entries = json::items(&work["status"]["resourceStatus"]["manifests"]).iter();
    let kind_of = |entry: &Value| {
        ["group", "kind"]
            .map(|field| entry["resourceMeta"][field].as_str().unwrap_or_default().to_owned())
            .into()
    };
    entries.filter(|entry| is_cluster_scoped(entry)).map(kind_of).collect()
}

/// The cache has no manifests, so this asks the server. The parts come in the order of their indexes.
pub(in crate::rollout) async fn read(
    writer: &WorkWriter<Work>,
    rollout: &Key,
    cluster: &str,
) -> Result<Vec<StoredPart>, RequestError> {
    let mut parts = Vec::new();
    for (key, _) in cached(writer, rollout, cluster) {
        if let Some(work) = writer.cache.objects().get(&key).await? {
            parts.extend(StoredPart::read(&work)?);
        }
    }
    parts.sort_by_key(StoredPart::index);
    Ok(parts)
}

pub(in crate::rollout) fn has_terminating(
    writer: &WorkWriter<Work>,
    rollout: &Key,
    cluster: &str,
) -> bool {
    cached(writer, rollout, cluster).iter().any(|(_, work)| work.meta.is_terminating)
}

fn cached(writer: &WorkWriter<Work>, rollout: &Key, cluster: &str) -> Vec<(Key, Arc<Work>)> {
    let mut works = writer.cache.in_namespace(cluster);
    works.retain(|(key, work)| replica_set_of(key, work) == *rollout);
    works
}
