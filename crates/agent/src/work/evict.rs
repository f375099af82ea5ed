//! Work that the hub no longer knows. It goes only after the hub has been reachable, and without
//! it, for the whole grace period.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
    time::Duration,
};

use jiff::Timestamp;
use kube::ResourceExt;
use tokio::time::Instant;
use towline_api::{
    work::{ManifestWork, WORK_FINALIZER},
    work_status::{APPLIED, AppliedManifestWork},
};
use towline_control::{Cache, Failure, Health, Key, Next, Step, lock};

use super::{
    Delivery, Trackers, WorkId,
    record::{self, Entries},
    target,
};

/// From this grace period on, nothing is ever evicted.
const NEVER: Duration = Duration::from_secs(876_000 * 3600);
const WHILE_CUT_OFF: Duration = Duration::from_secs(5);

pub(super) struct Evictions {
    clock: Mutex<ReachableClock>,
    /// The clock's reading when each work was first missed. A restart begins the count again.
    missed_at: Mutex<HashMap<WorkId, Duration>>,
    vanished: Arc<Mutex<HashMap<String, Vanished>>>,
}

/// A work that went without our release, where there is more to know than that it is gone.
#[derive(Clone)]
struct Vanished {
    /// It may ask for objects to be orphaned, which we have not yet done.
    work: ManifestWork,
    was_deleted: bool,
}

/// The API server decides whether finalizers hold an object before it deletes it, so a deletion
/// that crosses our new finalizer takes the work at once. Nothing else removes a young work that
/// still has the finalizer.
fn lost_to_a_deletion(work: &ManifestWork, now: Timestamp) -> bool {
    let applied = work.conditions().get(APPLIED).and_then(|c| c.last_transition_time.timestamp());
    work.finalizers().iter().any(|finalizer| finalizer == WORK_FINALIZER)
        && work.metadata.deletion_timestamp.is_none()
        && applied.is_none_or(|since| now.duration_since(since).as_secs() < 10)
}

/// Runs only while the hub is reachable.
#[derive(Default)]
struct ReachableClock {
    earlier: Duration,
    running_since: Option<Instant>,
}

impl ReachableClock {
    fn reading(&self) -> Duration {
        self.earlier + self.running_since.map_or(Duration::ZERO, |since| since.elapsed())
    }
}

impl Evictions {
    pub(super) fn new(works: &Cache<ManifestWork>) -> Self {
        let vanished = Arc::<Mutex<HashMap<_, _>>>::default();
        let (noted, health) = (vanished.clone(), works.health());
        works.on_change(move |key, old, new| {
            let (Some(work), None) = (old, new) else { return };
            // Absence from a list after an outage proves no deletion: the hub may be restored.
            let was_watched = matches!(*health.borrow(), Health::Live { .. });
            let was_deleted = was_watched && lost_to_a_deletion(work, Timestamp::now());
            if was_deleted || work.spec.delete_option.is_some() {
                lock(&noted).insert(key.name.clone(), Vanished { work: work.clone(), was_deleted });
            }
        });
        Self { clock: Mutex::default(), missed_at: Mutex::default(), vanished }
    }

    /// Says whether the hub has just come back.
    pub(super) fn note_reachable(&self, is_reachable: bool) -> bool {
        let mut clock = lock(&self.clock);
        let was_reachable = clock.running_since.is_some();
        *clock = ReachableClock {
            earlier: clock.reading(),
            running_since: is_reachable.then(Instant::now),
        };
        is_reachable && !was_reachable
    }

    pub(super) fn cancel(&self, work: &WorkId) {
        lock(&self.missed_at).remove(work);
        lock(&self.vanished).remove(&work.name);
    }

    fn missed_for(&self, work: &WorkId) -> Duration {
        let now = lock(&self.clock).reading();
        now.saturating_sub(*lock(&self.missed_at).entry(work.clone()).or_insert(now))
    }
}

impl Delivery<'_> {
    pub(super) async fn evict(
        &self,
        id: &WorkId,
        record: &Arc<AppliedManifestWork>,
        trackers: &mut Trackers,
    ) -> Result<Next, Failure> {
        let vanished = lock(&self.evictions.vanished)
            .get(&id.name)
            .filter(|_| id.hub_hash == self.hub_hash)
            .cloned();
        let left_of_grace = match &vanished {
            Some(vanished) if vanished.was_deleted => Duration::ZERO,
            _ => self.options.eviction_grace.saturating_sub(self.evictions.missed_for(id)),
        };
        let last_wish = vanished.map(|vanished| vanished.work);
        let is_reachable = self.works.live_since().is_some();
        if record.metadata.deletion_timestamp.is_some()
            || (left_of_grace.is_zero() && is_reachable && self.is_surely_gone(id).await?)
        {
            return self
                .discard(id, record, last_wish.as_ref(), trackers)
                .await
                .map(|left| left.next());
        }
        self.watches.follow(id, []);
        let is_orphaned = |object| {
            last_wish.as_ref().is_some_and(|work| target::options(&work.spec, &object).orphan)
        };
        let (orphans, mut entries): (Entries, Entries) = record::entries(record)
            .into_iter()
            .partition(|(object, _)| is_orphaned(object.clone()));
        let mut left = self
            .release_all(id, &record::owner(record), last_wish.as_ref(), orphans, trackers)
            .await;
        entries.append(&mut left.entries);

        let evicts = self.options.eviction_grace < NEVER;
        let started = record.status.as_ref().and_then(|status| status.eviction_start_time.clone());
        if evicts && started.is_none() {
            let seconds = self.options.eviction_grace.as_secs();
            tracing::warn!(
                work = id.name,
                "the hub no longer knows this work; its objects go after {seconds} s in reach of the hub"
            );
        }
        self.record_entries(
            record,
            entries,
            evicts.then(|| started.unwrap_or_else(|| Timestamp::now().into())),
        )
        .await?;
        let wait = if is_reachable {
            left_of_grace.max(Duration::from_millis(100))
        } else {
            left_of_grace.max(WHILE_CUT_OFF)
        };
        Ok(left.next().min(if evicts { Next::After(wait) } else { Next::Idle }))
    }

    /// Asks the hub itself, since a watch outlives the right to it.
    async fn is_surely_gone(&self, id: &WorkId) -> Result<bool, Failure> {
        let found = self
            .works
            .objects()
            .get(&Key::new(self.cluster, &id.name))
            .await
            .step("confirm that the hub lacks it")?;
        Ok(found.is_none() || id.hub_hash != self.hub_hash)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_a_young_work_with_our_finalizer_counts_as_deleted() {
        let is_lost = |finalizers: &[&str], applied_at: &[&str]| {
            let applied = |at| json!({"type": "Applied", "status": "True", "reason": "", "message": "", "lastTransitionTime": at});
            let conditions: Vec<_> = applied_at.iter().map(applied).collect();
            let work = json!({"metadata": {"finalizers": finalizers}, "spec": {}, "status": {"conditions": conditions}});
            lost_to_a_deletion(
                &serde_json::from_value(work).unwrap(),
                Timestamp::from_second(60).unwrap(),
            )
        };
        assert!(
            is_lost(&[WORK_FINALIZER], &[])
                && is_lost(&[WORK_FINALIZER], &["1970-01-01T00:00:59Z"])
        );
        assert!(!is_lost(&[], &[]) && !is_lost(&[WORK_FINALIZER], &["1970-01-01T00:00:00Z"]));
    }
}
