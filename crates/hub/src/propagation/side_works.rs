//! Works that a quota or a MultiClusterService owns. They bear a template's label and note, so that
//! they share its watch, and get their namespace made in the same way.

use std::{collections::BTreeMap, sync::Arc};

use futures::{StreamExt, stream};
use kube::Resource;
use serde_json::json;
use towline_api::work::ManifestWorkSpec;
use towline_control::{Failure, Key, Step, json};
use towline_schedule::propagation::find;

use super::{
    caches::Caches,
    id::{GroupKind, TemplateId},
    work::{Applied, PropagationNote, Work},
};
use crate::work::{
    names::PROPAGATED_LABEL,
    writer::{SpecPatch, WorkUpdate},
};

const CONCURRENT_WRITES: usize = 32;

pub(super) fn owner_id<K: Resource<DynamicType = ()>>(key: &Key) -> TemplateId {
    TemplateId::new(&GroupKind::new(&K::api_version(&()), &K::kind(&())), key)
}

/// The owner of a work, if that is a `K`.
pub(super) fn owner_of<K: Resource<DynamicType = ()>>(work: &Work) -> Option<Key> {
    let id = work.note.template.as_ref()?;
    (id.kind.kind() == K::kind(&()) && id.kind.group() == K::group(&())).then(|| id.key())
}

/// Why the work that a cluster should have is not in force there.
pub(super) fn trouble(work: Option<&Arc<Work>>) -> Option<String> {
    match work.map(|work| &work.applied) {
        Some(Applied::Yes) => None,
        Some(Applied::No(why)) => Some(why.clone()),
        Some(Applied::NotReported) | None => Some("it waits for the cluster's agent".into()),
    }
}

/// Gives each of these clusters its work, and deletes the owner's others.
pub(super) async fn sync(
    caches: &Caches,
    owner: &TemplateId,
    wanted: &BTreeMap<String, ManifestWorkSpec>,
) -> Result<(), Failure> {
    let name = owner.work_name();
    let stored = caches.works_named(&name);
    let members = caches.members.all();
    let labels = BTreeMap::from([(PROPAGATED_LABEL.into(), "true".into())]);
    let write = async |cluster: &String| {
        let key = Key::new(cluster, &name);
        let work = stored.get(cluster);
        let member = find(&members, cluster);
        // The removal of a cluster decides what becomes of its works.
        if work.is_some_and(|it| it.meta.is_terminating) || member.is_some_and(|it| it.is_leaving) {
            return Ok(());
        }
        let Some(spec) = wanted.get(cluster) else {
            let Some(work) = work else { return Ok(()) };
            return caches.works.delete(&key, &work.meta).await;
        };
        let input = json::digest(&json!(spec));
        let is_current = work.is_some_and(|work| work.note.input == input && !work.is_edited());
        if is_current || !member.is_some_and(|member| member.is_accepted()) {
            return Ok(());
        }
        let note = PropagationNote { template: Some(owner.clone()), input, ..Default::default() };
        let spec = SpecPatch::new(spec).step(format_args!("write ManifestWork {key}"))?;
        let update = WorkUpdate { labels: &labels, note: &note, spec: Some(&spec) };
        let written = caches.works.write(&key, work.map(|work| &work.meta), &update).await;
        written.map_err(|error| error.into_failure(&key))
    };
    let clusters = wanted.keys().chain(stored.keys().filter(|it| !wanted.contains_key(*it)));
    let results: Vec<_> =
        stream::iter(clusters).map(write).buffered(CONCURRENT_WRITES).collect().await;
    results.into_iter().collect()
}
