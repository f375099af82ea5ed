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
use towline_control::{Cache, Failure, Health, Next, Outcome, Step, Unfinished, lock};

use super::remover::Remover;
use crate::{
    applied_work::{self, Entries},
    context::Context,
    manifest::state::ObjectStates,
    work_id::WorkId,
};

/// From this grace period on, nothing is ever evicted.
const NEVER: Duration = Duration::from_secs(876_000 * 3600);
const SHORTEST_RECHECK: Duration = Duration::from_millis(100);
const SHORTEST_RECHECK_WHILE_CUT_OFF: Duration = Duration::from_secs(5);

pub(crate) struct Evictions {
    clock: Mutex<ReachableClock>,
    /// The clock's reading when each work was first missed. A restart begins the count again.
    missed_at: Mutex<HashMap<WorkId, Duration>>,
    vanished: Arc<Mutex<HashMap<String, Vanished>>>,
}

/// The last version of a work that disappeared before we removed its objects.
#[derive(Clone)]
struct Vanished {
    /// It may ask for objects to be orphaned, which we have not yet done.
    work: ManifestWork,
    /// Someone certainly deleted it, so there is no grace period.
    was_deleted: bool,
}

/// The API server decides whether finalizers hold an object before it deletes it, so a deletion
/// that crosses our new finalizer takes the work at once. Nothing else removes a young work that
/// still has the finalizer.
fn was_deleted_past_our_finalizer(work: &ManifestWork, now: Timestamp) -> bool {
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
    pub(crate) fn new(works: &Cache<ManifestWork>) -> Self {
        let vanished = Arc::<Mutex<HashMap<_, _>>>::default();
        let noted = vanished.clone();
        let health = works.health();
        works.on_change(move |key, old, new| {
            let (Some(work), None) = (old, new) else { return };
            // Absence from a list after an outage proves no deletion: the hub may be restored.
            let was_watched = matches!(*health.borrow(), Health::Live { .. });
            let was_deleted = was_watched && was_deleted_past_our_finalizer(work, Timestamp::now());
            if was_deleted || work.spec.delete_option.is_some() {
                lock(&noted).insert(key.name.clone(), Vanished { work: work.clone(), was_deleted });
            }
        });
        Self { clock: Mutex::default(), missed_at: Mutex::default(), vanished }
    }

    pub(crate) fn set_hub_reachable(&self, is_reachable: bool) {
        let mut clock = lock(&self.clock);
        *clock = ReachableClock {
            earlier: clock.reading(),
            running_since: is_reachable.then(Instant::now),
        };
    }

    pub(crate) fn cancel(&self, work: &WorkId) {
        lock(&self.missed_at).remove(work);
        lock(&self.vanished).remove(&work.name);
    }

    fn missed_for(&self, work: &WorkId) -> Duration {
        let now = lock(&self.clock).reading();
        now.saturating_sub(*lock(&self.missed_at).entry(work.clone()).or_insert(now))
    }

    /// Removes the objects of a work that the hub lacks, once its grace period is over.
    pub(crate) async fn evict(
        &self,
        context: &Context,
        id: &WorkId,
        applied: &Arc<AppliedManifestWork>,
        states: &mut ObjectStates,
    ) -> Outcome {
        let grace = context.options.eviction_grace;
        let vanished = if context.is_from_current_hub(id) {
            lock(&self.vanished).get(&id.name).cloned()
        } else {
            None
        };
        let grace_left = match &vanished {
            Some(vanished) if vanished.was_deleted => Duration::ZERO,
            _ => grace.saturating_sub(self.missed_for(id)),
        };
        let last_version = vanished.map(|vanished| vanished.work);
        let remover = Remover::new(context, id, applied, last_version.as_ref()).for_whole_work();
        let is_reachable = context.is_hub_reachable();
        let is_due = grace_left.is_zero() && is_reachable;
        if applied.metadata.deletion_timestamp.is_some()
            || (is_due && is_surely_gone(context, id).await?)
        {
            return remover.remove_everything(states).await?.outcome();
        }

        // Objects are orphaned at once, since a restart would forget that the work asked for it.
        context.object_watches.subscribe(id, Vec::new());
        let (orphans, mut entries): (Entries, Entries) =
            context.applied_works.entries(applied).into_iter().partition(|(object, _)| {
                last_version.as_ref().is_some_and(|work| work.spec.orphans(object))
            });
        let remaining = remover.remove(orphans, states).await;
        entries.extend(remaining.entries.clone());
        if grace >= NEVER {
            context.applied_works.write_entries(applied, entries, None).await?;
            return remaining.outcome();
        }

        let message = format!(
            "the hub no longer knows this work; its objects go after {} s in reach of the hub",
            grace.as_secs()
        );
        let started = applied_work::eviction_start_time(applied).unwrap_or_else(|| {
            tracing::warn!(work = id.name, "{message}");
            Timestamp::now().into()
        });
        context.applied_works.write_entries(applied, entries, Some(started)).await?;
        let shortest = if is_reachable { SHORTEST_RECHECK } else { SHORTEST_RECHECK_WHILE_CUT_OFF };
        let next = remaining.next.min(Next::After(grace_left.max(shortest)));
        Err(Unfinished::Waiting { reason: "EvictionGracePeriod", message, next })
    }
}

/// Asks the hub itself, since a watch outlives the right to it.
async fn is_surely_gone(context: &Context, id: &WorkId) -> Result<bool, Failure> {
    let found = context
        .works
        .objects()
        .get(&context.work_key(id))
        .await
        .step("confirm that the hub lacks it")?;
    Ok(found.is_none() || !context.is_from_current_hub(id))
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
            was_deleted_past_our_finalizer(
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
