//! One pass over a work that is wanted: record, apply, prune, report.

use std::{collections::BTreeSet, sync::Arc};

use futures::{StreamExt, stream};
use jiff::Timestamp;
use towline_api::{
    Condition,
    work::{ManifestWork, ResourceIdentifier, WORK_FINALIZER},
    work_status::{APPLIED, AppliedManifestWork, ManifestWorkStatus},
};
use towline_control::{Failure, Next, Step};
use towline_expression::Budget;

use super::{
    Delivery, Trackers, WorkId, advice,
    live::Source,
    record::{self, Entries, Notes},
    status::{self, Earlier},
    status_size,
    target::{Problem, Target},
    visit::{Pass, Visit},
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
        match self.apply_and_report(id, &work, record, trackers).await {
            Err(failure) if failure.cause.is_too_large() => self.report_unrecorded(&work).await,
            outcome => outcome,
        }
    }

    /// Ownership that cannot be recorded stays a failure until the work is edited.
    async fn report_unrecorded(&self, work: &Arc<ManifestWork>) -> Result<Next, Failure> {
        let message = "The list of its objects is over the size limit of the cluster's API server, so the agent cannot record them. Split the work.";
        let failed = Condition::new(APPLIED, false, "AppliedManifestWorkFailed", message);
        let mut status = work.status.clone().unwrap_or_default();
        status.conditions.set(failed.at_generation(work.metadata.generation), Timestamp::now());
        self.write_status(work, &status).await?;
        Ok(Next::Idle)
    }

    /// Writes as much of the status as the hub's API server stores.
    pub(super) async fn write_status(
        &self,
        work: &Arc<ManifestWork>,
        whole: &ManifestWorkStatus,
    ) -> Result<(), Failure> {
        let step = "update its status";
        for length in status_size::lengths(work, whole) {
            let status = status_size::shorten(work, whole, *length, Timestamp::now());
            match self.works.patch_status(work, work.status.as_ref(), &*status).await {
                Err(error) if error.is_too_large() => {}
                written => return written.map(drop).step(step),
            }
        }
        Err(Failure::new(step, "the work leaves no room for one on the hub; split the work"))
    }

    async fn apply_and_report(
        &self,
        id: &WorkId,
        work: &Arc<ManifestWork>,
        record: Option<Arc<AppliedManifestWork>>,
        trackers: &mut Trackers,
    ) -> Result<Next, Failure> {
        let targets = self.resolve(work).await;
        let sound = || targets.iter().filter(|target| target.problem.is_none());
        let intended =
            sound().filter(|target| !target.is_read_only()).map(|target| target.entry(""));
        let record = self.record_intent(id, work, record, intended.collect()).await?;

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
            work,
            targets: &targets,
            owner: &owner,
            recorded: &recorded,
            notes: &notes,
            earlier: Earlier::new(&old),
            budget: Budget::default(),
        };
        let visits = visit_all(&pass, trackers).await;
        // An object whose namesake cannot be made in another namespace may be the victim of a typo.
        let unmade: Vec<_> = visits
            .iter()
            .filter(|visit| visit.may_be_misplaced())
            .map(|visit| &visit.target.meta)
            .collect();
        let is_in_doubt = |object: &ResourceIdentifier| {
            unmade
                .iter()
                .any(|meta| (&meta.resource, &meta.name) == (&object.resource, &object.name))
        };
        let (mut doubted, dropped): (Entries, Entries) =
            dropped.into_iter().partition(|(object, _)| is_in_doubt(object));
        entries.append(&mut doubted);
        let advice =
            advice::unused_options(&work.spec, &targets, entries.keys().chain(dropped.keys()));
        let mut left = self.release_all(id, &owner, Some(work), dropped, trackers).await;
        trackers
            .retain(|object, _| left.entries.contains_key(object) || entries.contains_key(object));

        let (mut reports, mut next, mut is_early) = (Vec::new(), left.next(), false);
        let mut notes = notes.about(entries.keys());
        for visit in visits {
            let object = visit.target.id();
            (next, is_early) = (next.min(visit.next), is_early || visit.is_early);
            notes.baselines.extend(visit.baseline.map(|baseline| (Notes::key(&object), baseline)));
            notes.completions.extend(visit.completion.map(|digest| (Notes::key(&object), digest)));
            entries.extend(visit.entry.map(|entry| (object.clone(), entry)));
            trackers.extend(is_tracked(visit.target).then_some((object, visit.tracker)));
            reports.push(visit.report);
        }
        entries.append(&mut left.entries);
        let record = self.record_notes(&record, notes).await?;
        // The record comes first, so that a work that reads as applied is also recorded as such.
        self.record_entries(&record, entries, None).await?;
        // A write to a hub that is away would only hold up the next repair.
        if !is_early && self.works.live_since().is_some() {
            let mut status =
                status::build(&old, &reports, &advice, work.metadata.generation, Timestamp::now());
            left.report_failures(&old.conditions, &mut status.conditions, work.metadata.generation);
            self.write_status(work, &status).await?;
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

/// An invalid manifest may name the same object as a sound one, and needs no tracker.
fn is_tracked(target: &Target<'_>) -> bool {
    !matches!(target.problem, Some(Problem::Invalid(_)))
}

/// Rank by rank. The results are in the order of the spec, each with its object's tracker.
async fn visit_all<'a>(pass: &'a Pass<'a>, trackers: &mut Trackers) -> Vec<Visit<'a>> {
    let mut order: Vec<&Target<'_>> = pass.targets.iter().collect();
    order.sort_by_key(|target| target.kind.order);
    let mut all = Vec::new();
    for rank in order.chunk_by(|a, b| a.kind.order == b.kind.order) {
        let visits = stream::iter(rank).map(|&target| {
            let tracker = is_tracked(target).then(|| trackers.remove(&target.id())).flatten();
            Visit::make(pass, target, tracker.unwrap_or_default())
        });
        all.extend(visits.buffer_unordered(WIDTH).collect::<Vec<_>>().await);
    }
    all.sort_by_key(|visit| visit.target.meta.ordinal);
    all
}
