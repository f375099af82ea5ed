//! Writes one step of a cluster's parts.

use towline_api::work::Manifest;
use towline_connect::RequestError;
use towline_control::Key;

use super::{
    object::{Kinds, Object},
    plan,
    spec::{self, Options, Plurals},
    stored,
};
use crate::{
    rollout::{plan::Write, work::Work},
    work::{
        names,
        part_note::PartNote,
        writer::{SpecPatch, WorkUpdate, WorkWriter, WriteError},
    },
};

/// `manifests` are all that the cluster is to have in the end.
pub(in crate::rollout) async fn write_next_step(
    writer: &WorkWriter<Work>,
    rollout: &Key,
    manifests: &[Manifest],
    options: &Options<'_>,
    write: &Write,
) -> Result<(), WriteError> {
    let cluster = &write.key.namespace;
    // The agent is still deleting its objects, and its name may be needed again.
    if stored::has_terminating(writer, rollout, cluster) {
        return Ok(());
    }
    let stored = stored::read(writer, rollout, cluster).await?;
    let cluster_scoped: Kinds =
        stored.iter().flat_map(|part| part.cluster_scoped.clone()).collect();
    let wanted: Result<Vec<_>, _> =
        manifests.iter().map(|manifest| Object::wanted(manifest, &cluster_scoped)).collect();
    let wanted = wanted.map_err(RequestError::from)?;
    let plurals = Plurals::of(&wanted);
    let layout = plan::next_step(&wanted, &stored);
    let count = layout.parts.values().filter(|part| !part.objects.is_empty()).count();

    // The first part goes last, so that a step that is cut off is seen to be.
    for (&index, part) in layout.parts.iter().rev() {
        let old = stored.iter().find(|old| old.index() == index);
        let key = old.map_or_else(
            || Key::new(cluster, &names::of_part(rollout, index)),
            |old| old.key.clone(),
        );
        if let Some(old) = old.filter(|_| part.objects.is_empty()) {
            writer.delete(&key, &old.meta).await.map_err(|failure| failure.cause)?;
            continue;
        }
        let mut note = write.note.clone();
        note.part = Some(PartNote { index, count, reached: part.reached });
        let is_written = |old: &stored::StoredPart| {
            note.generation = old.meta.generation;
            old.note == note
                && old
                    .objects
                    .iter()
                    .map(|one| &one.object.digest)
                    .eq(part.objects.iter().map(|it| &it.digest))
        };
        if old.is_some_and(is_written) {
            continue;
        }
        let spec = SpecPatch::new(&spec::of_part(&part.objects, &plurals, options))
            .map_err(RequestError::from)?;
        let update = WorkUpdate { labels: &write.labels, note: &note, spec: Some(&spec) };
        writer.write(&key, old.map(|old| &old.meta), &update).await?;
    }
    Ok(())
}
