//! Lets go of objects that a work no longer wants. One is deleted only if it is certainly ours
//! and nobody else wants it.

use std::{sync::Arc, time::Duration};

use futures::{StreamExt, stream};
use jiff::Timestamp;
use serde_json::{Value, json};
use tokio::time::Instant;
use towline_api::{
    Condition, Conditions,
    work::{ManifestWork, UpdateStrategyType, WORK_FINALIZER},
    work_status::{
        APPLIED, APPLIED_WORK_FINALIZER, AppliedManifestWork, AppliedResource, DELETING,
    },
};
use towline_connect::RequestError;
use towline_control::{Failure, Key, Next, Objects, Step, json};

use super::{
    Delivery, Trackers, WorkId,
    desired::{MANAGED_LABEL, Owner},
    live::Source,
    record::{self, Entries},
    target,
    tracker::Tracker,
};

const WIDTH: usize = 16;
const PRUNE_FAILED: &str = "towline.dev/PruneFailed";

#[derive(Debug, PartialEq)]
enum Release {
    Forget,
    /// Take our marks off with this patch, and leave the object.
    Disown(Value),
    Delete,
    AwaitDeletion,
}

/// What keeps an object on the record.
enum Hold {
    Finalizers(String),
    /// A write of ours, or another work's first look at it. Neither takes long.
    Moment,
    Failure(RequestError),
}

/// The objects that could not be let go of yet.
#[derive(Default)]
pub(super) struct Left {
    pub(super) entries: Entries,
    holds: Vec<(String, Hold)>,
    retry: Option<Duration>,
}

impl Left {
    pub(super) fn next(&self) -> Next {
        self.retry.map_or(Next::Idle, Next::After)
    }

    fn describe(&self, is_wanted: impl Fn(&Hold) -> bool) -> Option<String> {
        let line = |(object, hold): &(String, Hold)| match hold {
            Hold::Finalizers(names) if names.is_empty() => format!("{object} is being deleted"),
            Hold::Finalizers(names) => format!("{object} waits for {names}"),
            Hold::Moment => format!("{object} is still being written"),
            Hold::Failure(error) => format!("{object} cannot be removed: {error}"),
        };
        let lines: Vec<_> =
            self.holds.iter().filter(|(_, hold)| is_wanted(hold)).take(5).map(line).collect();
        (!lines.is_empty()).then(|| lines.join("; "))
    }

    pub(super) fn report_failures(
        &self,
        earlier: &Conditions,
        conditions: &mut Conditions,
        generation: Option<i64>,
    ) {
        if let Some(message) = self.describe(|hold| matches!(hold, Hold::Failure(_))) {
            let since =
                earlier.get(PRUNE_FAILED).and_then(|old| old.last_transition_time.timestamp());
            let condition = Condition::new(PRUNE_FAILED, true, "DeleteFailed", message)
                .at_generation(generation);
            conditions.set(condition, since.unwrap_or_else(Timestamp::now));
        }
    }
}

impl Delivery<'_> {
    /// For a work that the hub is deleting.
    pub(super) async fn withdraw(
        &self,
        id: &WorkId,
        work: &Arc<ManifestWork>,
        record: Option<Arc<AppliedManifestWork>>,
        trackers: &mut Trackers,
    ) -> Result<Next, Failure> {
        let left = match record {
            Some(record) => self.discard(id, &record, Some(work), trackers).await?,
            None => Left::default(),
        };
        match left.describe(|_| true) {
            None => drop(
                self.works
                    .set_finalizer(work, WORK_FINALIZER, false)
                    .await
                    .step("remove its finalizer")?,
            ),
            Some(message) => {
                let mut status = work.status.clone().unwrap_or_default();
                let deleting = Condition::new(DELETING, true, "WorkDeleting", message)
                    .at_generation(work.metadata.generation);
                status.conditions.set(deleting, Timestamp::now());
                self.works
                    .patch_status(work, work.status.as_ref(), &status)
                    .await
                    .step("update its status")?;
            }
        }
        Ok(left.next())
    }

    /// Lets go of all of a record's objects, and only then of the record: without it, the garbage
    /// collector would take the objects that were to be orphaned.
    pub(super) async fn discard(
        &self,
        id: &WorkId,
        record: &Arc<AppliedManifestWork>,
        work: Option<&ManifestWork>,
        trackers: &mut Trackers,
    ) -> Result<Left, Failure> {
        let left = self
            .release_all(id, &record::owner(record), work, record::entries(record), trackers)
            .await;
        self.watches.follow(id, left.entries.values().map(|entry| Source::of(entry, false)));
        trackers.retain(|object, _| left.entries.contains_key(object));
        if left.entries.is_empty() {
            let step = "delete its AppliedManifestWork";
            if let Some(held) = self.records.delete(record).await.step(step)? {
                self.records
                    .set_finalizer(&held, APPLIED_WORK_FINALIZER, false)
                    .await
                    .step(step)?;
            }
        } else {
            let eviction =
                record.status.as_ref().and_then(|status| status.eviction_start_time.clone());
            self.record_entries(record, left.entries.clone(), eviction).await?;
        }
        Ok(left)
    }

    pub(super) async fn release_all(
        &self,
        id: &WorkId,
        owner: &Owner,
        work: Option<&ManifestWork>,
        entries: Entries,
        trackers: &mut Trackers,
    ) -> Left {
        let release = async |entry: AppliedResource| {
            let object = entry.identifier();
            let orphan = work.is_some_and(|work| target::options(&work.spec, &object).orphan);
            let hold = match trackers.get(&object).is_some_and(Tracker::is_writing) {
                true => Some(Hold::Moment),
                false => self
                    .release(id, owner, &entry, orphan)
                    .await
                    .unwrap_or_else(|error| Some(Hold::Failure(error))),
            };
            hold.map(|hold| (entry, hold))
        };
        let held: Vec<_> =
            stream::iter(entries.into_values()).map(release).buffered(WIDTH).collect().await;
        let mut left = Left::default();
        for (entry, hold) in held.into_iter().flatten() {
            let since = trackers
                .entry(entry.identifier())
                .or_default()
                .waiting_since
                .get_or_insert_with(Instant::now);
            // A watch tells us when finalizers have finished, unless the object lacks our label.
            let longest = if matches!(hold, Hold::Finalizers(_)) {
                self.options.resync
            } else {
                Duration::from_secs(10)
            };
            let wait = since.elapsed().max(Duration::from_millis(100)).min(longest);
            left.retry = Some(left.retry.map_or(wait, |other| other.min(wait)));
            left.holds.push((
                format!("{} {}", entry.resource, Key::new(&entry.namespace, &entry.name)),
                hold,
            ));
            left.entries.insert(entry.identifier(), entry);
        }
        left
    }

    async fn release(
        &self,
        id: &WorkId,
        owner: &Owner,
        entry: &AppliedResource,
        orphan: bool,
    ) -> Result<Option<Hold>, RequestError> {
        let key = Key::new(&entry.namespace, &entry.name);
        let mut objects = Objects::new(self.local, &entry.group, &entry.version, &entry.resource);
        let live = match objects.get(&key).await {
            // The recorded version may no longer be served, while the object lives on in another.
            Err(error) if error.is_not_found() => {
                let Some(version) = self.kinds.version_of(&entry.group, &entry.resource).await?
                else {
                    return Ok(None);
                };
                objects = Objects::new(self.local, &entry.group, &version, &entry.resource);
                objects.get(&key).await?
            }
            read => read?,
        };
        let Some(live) = live else { return Ok(None) };
        let (is_awaited, is_watched) = self.interest_in(id, entry, &live);
        let held = |object: &Value| {
            let names: Vec<_> = json::items(&object["metadata"]["finalizers"])
                .iter()
                .filter_map(Value::as_str)
                .collect();
            Hold::Finalizers(names.join(", "))
        };
        match decide(&live, entry, owner, orphan || is_watched) {
            Release::Forget => Ok(None),
            Release::AwaitDeletion => Ok(Some(held(&live))),
            Release::Disown(patch) => objects.merge(&key, &patch).await.map(|_| None),
            Release::Delete if is_awaited => Ok(Some(Hold::Moment)),
            Release::Delete => {
                // The version too, so that a work that has just adopted the object keeps it.
                let metadata = &live["metadata"];
                let preconditions = json!({ "uid": metadata["uid"], "resourceVersion": metadata["resourceVersion"] });
                Ok(objects.delete(&key, preconditions).await?.as_ref().map(held))
            }
        }
    }

    /// Whether another work lists the object and has yet to try to take it; and whether the
    /// object, being a former hub's, is one that the present hub lists in any way.
    fn interest_in(&self, id: &WorkId, entry: &AppliedResource, live: &Value) -> (bool, bool) {
        let listing = self
            .wanted
            .works_listing(live["kind"].as_str().unwrap_or_default(), &Key::of_json(live));
        let is_former_hub = id.hub_hash != self.hub_hash;
        let others = listing.iter().filter(|name| is_former_hub || **name != id.name);
        let others = others.filter_map(|name| self.works.get(&Key::new(self.cluster, name)));
        let others: Vec<_> =
            others.filter(|work| work.metadata.deletion_timestamp.is_none()).collect();
        let has_yet_to_try = |work: &Arc<ManifestWork>| {
            let is_final = |c: &Condition| {
                c.observed_generation == work.metadata.generation
                    && c.status != towline_api::ConditionStatus::Unknown
            };
            target::options(&work.spec, &entry.identifier()).strategy.type_
                != UpdateStrategyType::ReadOnly
                && !work.conditions().get(APPLIED).is_some_and(is_final)
        };
        (others.iter().any(has_yet_to_try), is_former_hub && !others.is_empty())
    }
}

fn decide(live: &Value, entry: &AppliedResource, owner: &Owner, keep: bool) -> Release {
    let (is_shared, is_labelled) = (owner.shares(live), json::label(live, MANAGED_LABEL).is_some());
    let is_stamped = json::annotation(live, &owner.stamp_key).is_some();
    // Between a server-side apply and the patch that follows it, an object has only our label.
    let is_half_marked = entry.uid.is_empty() && is_labelled && !is_stamped && !is_shared;
    // An object that we made again has a new UID before the record does, and it has our stamp.
    let is_the_recorded_one =
        is_stamped || entry.uid.is_empty() || entry.uid == json::metadata(live, "uid");
    if is_half_marked || (owner.owns(live) && is_the_recorded_one) {
        match (keep || is_shared, json::is_terminating(live)) {
            (false, true) => return Release::AwaitDeletion,
            (false, false) => return Release::Delete,
            (true, _) => {}
        }
    } else if !is_stamped && !owner.owns(live) {
        return Release::Forget;
    }
    let mut metadata = json!({
        "resourceVersion": live["metadata"]["resourceVersion"],
        "ownerReferences": owner.others(live),
        "annotations": { &owner.stamp_key: null },
    });
    if !is_shared {
        metadata["labels"] = json!({ MANAGED_LABEL: null });
    }
    Release::Disown(json!({ "metadata": metadata }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_is_ours_alone_is_deleted() {
        let (us, them) = (Owner::new("us", "1"), Owner::new("them", "2"));
        let outcome = |metadata: Value, recorded_uid: &str, keep| {
            let mut live = json!({"metadata": metadata});
            live["metadata"]["uid"] = json!("uid");
            let entry = serde_json::from_value(
                json!({"version": "v1", "resource": "r", "name": "n", "uid": recorded_uid}),
            )
            .unwrap();
            format!("{:?}", decide(&live, &entry, &us, keep))
                .chars()
                .take_while(char::is_ascii_alphabetic)
                .collect::<String>()
        };
        let owned = json!({"ownerReferences": [us.reference]});
        let labelled = json!({"labels": {MANAGED_LABEL: "true"}});
        for (metadata, uid, keep, expected) in [
            (owned.clone(), "uid", false, "Delete"),
            (owned.clone(), "", false, "Delete"),
            (owned.clone(), "uid", true, "Disown"),
            (owned, "other", false, "Disown"),
            (
                json!({"ownerReferences": [us.reference], "annotations": {&us.stamp_key: ""}}),
                "other",
                false,
                "Delete",
            ),
            (
                json!({"ownerReferences": [us.reference, {"kind": "Deployment"}]}),
                "uid",
                false,
                "Delete",
            ),
            (json!({"ownerReferences": [us.reference, them.reference]}), "uid", false, "Disown"),
            (
                json!({"ownerReferences": [us.reference], "annotations": {&them.stamp_key: ""}}),
                "uid",
                false,
                "Disown",
            ),
            (
                json!({"ownerReferences": [us.reference], "deletionTimestamp": "now"}),
                "uid",
                false,
                "AwaitDeletion",
            ),
            (json!({"ownerReferences": [them.reference]}), "uid", false, "Forget"),
            (json!({"annotations": {&us.stamp_key: ""}}), "uid", false, "Disown"),
            (json!({}), "", false, "Forget"),
            (labelled.clone(), "", false, "Delete"),
            (labelled, "uid", false, "Forget"),
        ] {
            assert_eq!(outcome(metadata.clone(), uid, keep), expected, "{metadata} {uid:?} {keep}");
        }
    }
}
