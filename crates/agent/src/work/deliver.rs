//! One pass over a work that is wanted: record, apply, prune, report.

use std::{collections::BTreeSet, sync::Arc};

use futures::{StreamExt, stream};
use jiff::Timestamp;
use towline_api::{
    work::{ManifestWork, WORK_FINALIZER},
    work_status::AppliedManifestWork,
};
use towline_control::{Failure, Next, Step};

use super::{
    Delivery, Trackers, WorkId,
    live::Source,
    object::{Pass, Settled},
    record::{self, Entries, Notes},
    status::{self, Earlier},
    target::{Problem, Target},
};

/// Objects of one rank that are written at a time.
const WIDTH: usize = 16;

impl Delivery<'_> {
    pub(super) async fn deliver(
        &self,
        id: &WorkId,
        work: &Arc<ManifestWork>,
        record: Option<Arc<AppliedManifestWork>>,
        trackers: &mut Trackers,
    ) -> Result<Next, Failure> {
        let work =
            self.works.set_finalizer(work, WORK_FINALIZER, true).await.step("add its finalizer")?;
        let targets = self.resolve(&work).await;
        let sound = || targets.iter().filter(|target| target.problem.is_none());
        let intended =
            sound().filter(|target| !target.is_read_only()).map(|target| target.entry(""));
        let record = self.record_intent(id, &work, record, intended.collect()).await?;

        let wanted: BTreeSet<_> = sound().map(Target::id).collect();
        let (recorded, unlisted): (Entries, Entries) =
            record::entries(&record).into_iter().partition(|(id, _)| wanted.contains(id));
        let doubtful: Vec<_> = targets.iter().filter(|target| target.problem.is_some()).collect();
        let (mut entries, dropped): (Entries, Entries) = unlisted
            .into_iter()
            .partition(|(_, entry)| doubtful.iter().any(|target| target.may_mean(entry)));
        let followed = sound().map(|target| Source::of(&target.entry(""), target.is_read_only()));
        self.watches
            .follow(id, followed.chain(dropped.values().map(|entry| Source::of(entry, false))));

        let (old, owner, notes) =
            (work.status.clone().unwrap_or_default(), record::owner(&record), Notes::of(&record));
        let pass = Pass {
            delivery: self,
            id,
            work: &work,
            targets: &targets,
            owner: &owner,
            recorded: &recorded,
            notes: &notes,
            earlier: Earlier::new(&old),
        };
        let settled = settle_all(&pass, trackers).await;
        let mut left = self.release_all(id, &owner, Some(&work), dropped, trackers).await;
        trackers.retain(|object, _| {
            left.entries.contains_key(object)
                || targets.iter().any(|target| target.meta.name == object.name)
        });

        let mut next = left.next();
        let (mut reports, mut notes, mut is_early) = (Vec::new(), Notes::default(), false);
        for (target, settled) in targets.iter().zip(settled) {
            next = next.min(settled.next);
            is_early |= settled.is_early;
            entries.extend(settled.entry.map(|entry| (target.id(), entry)));
            notes
                .baselines
                .extend(settled.baseline.map(|baseline| (Notes::key(&target.id()), baseline)));
            notes
                .completions
                .extend(settled.completion.map(|digest| (Notes::key(&target.id()), digest)));
            reports.push(settled.report);
        }
        entries.append(&mut left.entries);
        let record = self.record_notes(&record, notes).await?;
        // The record comes first, so that a work that reads as applied is also recorded as such.
        self.record_entries(&record, entries, None).await?;
        // A write to a hub that is away would only hold up the next repair.
        if !is_early && self.works.live_since().is_some() {
            let mut status =
                status::build(&old, &reports, work.metadata.generation, Timestamp::now());
            left.report_failures(&old.conditions, &mut status.conditions, work.metadata.generation);
            self.works.patch_status(&work, Some(&old), &status).await.step("update its status")?;
        }
        Ok(next)
    }

    async fn resolve<'a>(&self, work: &'a ManifestWork) -> Vec<Target<'a>> {
        let (mut targets, mut seen) = (Vec::new(), BTreeSet::new());
        for (ordinal, manifest) in (0..).zip(&work.spec.workload.manifests) {
            let mut target = Target::resolve(&self.kinds, &work.spec, ordinal, manifest).await;
            if target.problem.is_none() && !seen.insert(target.id()) {
                target.problem = Some(Problem::Invalid(
                    "an earlier manifest of this work is for the same object".into(),
                ));
            }
            targets.push(target);
        }
        targets
    }
}

/// Rank by rank. The results are in the order of the spec.
async fn settle_all(pass: &Pass<'_>, trackers: &mut Trackers) -> Vec<Settled> {
    let mut order: Vec<&Target<'_>> = pass.targets.iter().collect();
    order.sort_by_key(|target| target.rank());
    let mut all = Vec::new();
    for rank in order.chunk_by(|a, b| a.rank() == b.rank()) {
        // A manifest that is invalid may name the same object as a sound one, and needs no tracker.
        let is_tracked = |target: &Target<'_>| !matches!(target.problem, Some(Problem::Invalid(_)));
        let taken = rank.iter().map(|&t| {
            (t, is_tracked(t).then(|| trackers.remove(&t.id())).flatten().unwrap_or_default())
        });
        let settle = async |(target, mut tracker)| {
            (target, pass.settle(target, &mut tracker).await, tracker)
        };
        let done: Vec<_> = stream::iter(taken.collect::<Vec<_>>())
            .map(settle)
            .buffer_unordered(WIDTH)
            .collect()
            .await;
        for (target, settled, tracker) in done {
            trackers.extend(is_tracked(target).then(|| (target.id(), tracker)));
            all.push(settled);
        }
    }
    all.sort_by_key(|settled| settled.report.meta.ordinal);
    all
}
