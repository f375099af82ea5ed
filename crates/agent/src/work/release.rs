//! Lets go of objects that a work no longer wants. One is deleted only if it is certainly ours
//! and nobody else wants it.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use futures::{StreamExt, stream};
use jiff::Timestamp;
use serde_json::{Value, json};
use tokio::time::Instant;
use towline_api::{
    Condition, Conditions,
    work::{ManifestWork, WORK_FINALIZER},
    work_status::{
        APPLIED_WORK_FINALIZER, AppliedManifestWork, AppliedResource, DELETING, STAMP_PREFIX,
    },
};
use towline_connect::RequestError;
use towline_control::{Failure, Key, Next, Objects, Step, json};
use towline_kinds::{Kind, Order};

use super::{
    Delivery, Trackers, WorkId,
    converge::with_remedy,
    desired::{MANAGED_LABEL, Owner},
    flight::Flight,
    live::Source,
    propagated,
    record::{self, Entries},
    target,
    tracker::Tracker,
    wanted::Claim,
};

const WIDTH: usize = 16;
const PRUNE_FAILED: &str = "towline.dev/PruneFailed";

#[derive(Debug, PartialEq)]
enum Release {
    Forget,
    /// Take our marks off, and leave the object.
    Disown,
    Delete,
    AwaitDeletion,
}

/// What keeps an object on the record.
pub(super) enum Hold {
    Finalizers(String),
    /// A write of ours, or another work's first look at it. Neither takes long.
    Moment,
    Failure(RequestError),
    /// Objects that were made after it have yet to go, and may need it for that.
    Turn,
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
            Hold::Moment => {
                format!("{object} waits for the server, or for another work to take it")
            }
            Hold::Failure(error) => format!("{object} cannot be removed: {}", with_remedy(error)),
            Hold::Turn => format!("{object} goes afterwards"),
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
        // A write to a hub that is away would only hold up a worker. Its return wakes us.
        if self.works.live_since().is_none() {
            return Ok(left.next());
        }
        match left.describe(|hold| !matches!(hold, Hold::Turn)) {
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
                self.write_status(work, &status).await?;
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
        let mut by_order = BTreeMap::<_, Vec<_>>::new();
        for entry in entries.into_values() {
            by_order
                .entry(Kind::of_resource(&entry.group, &entry.resource).order)
                .or_default()
                .push(entry);
        }
        let mut held = Vec::<(AppliedResource, Hold, Tracker)>::new();
        for (order, entries) in by_order.into_iter().rev() {
            let is_turn = !held.iter().any(|(entry, hold, _)| holds_up(entry, hold, order));
            let releases = stream::iter(entries).map(|entry| {
                let object = entry.identifier();
                let orphan = work.is_some_and(|work| target::options(&work.spec, &object).orphan);
                let mut tracker = trackers.remove(&object).unwrap_or_default();
                async move {
                    let hold = match is_turn || orphan {
                        true => self.release(id, owner, &entry, orphan, &mut tracker).await,
                        false => Ok(Some(Hold::Turn)),
                    };
                    hold.unwrap_or_else(|error| Some(Hold::Failure(error)))
                        .map(|hold| (entry, hold, tracker))
                }
            });
            held.extend(releases.buffered(WIDTH).collect::<Vec<_>>().await.into_iter().flatten());
        }
        let mut left = Left::default();
        for (entry, hold, mut tracker) in held {
            let since = *tracker.waiting_since.get_or_insert_with(Instant::now);
            trackers.insert(entry.identifier(), tracker);
            // A watch tells us when finalizers have finished, unless the object lacks our label.
            let longest = if matches!(hold, Hold::Finalizers(_) | Hold::Turn) {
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
        tracker: &mut Tracker,
    ) -> Result<Option<Hold>, RequestError> {
        if tracker.write.as_ref().is_some_and(|(write, _)| write.is_under_way()) {
            return Ok(Some(Hold::Moment));
        }
        tracker.write = None;
        let mut removal = match tracker.removal.take() {
            Some(removal) => removal,
            None => {
                let Some((objects, mut live)) = self.find(entry).await? else { return Ok(None) };
                self.drop_stale_stamps(owner, entry, &mut live);
                let claim = self.claim_on(id, entry, &live);
                let patch = match (decide(&live, entry, owner, orphan), claim) {
                    (Release::Forget, _) => return Ok(None),
                    (Release::AwaitDeletion, _) => return Ok(Some(held_by_finalizers(&live))),
                    (Release::Delete, Claim::Pending) => return Ok(Some(Hold::Moment)),
                    (Release::Delete, Claim::Heir(heir)) => {
                        Some(disown(&live, owner, heir.as_ref()))
                    }
                    (Release::Delete, Claim::None) => None,
                    (Release::Disown, _) => Some(disown(&live, owner, None)),
                };
                Flight::launch(let_go(objects, live, patch), &self.queue, id)
            }
        };
        let landed = removal.land().await;
        tracker.removal = landed.is_none().then_some(removal);
        Ok(landed.unwrap_or(Some(Hold::Moment)))
    }

    /// A stamp can outlive its work's claim, as when `kubectl rollout undo` brings old annotations back.
    fn drop_stale_stamps(&self, owner: &Owner, entry: &AppliedResource, live: &mut Value) {
        let lists_it = |(_, record): &(Key, Arc<AppliedManifestWork>)| {
            record::entries(record).contains_key(&entry.identifier())
        };
        json::map_at(live, &["metadata", "annotations"]).retain(|key, _| {
            !key.starts_with(STAMP_PREFIX)
                || *key == owner.stamp_key
                || self.records_by_stamp.of(key).iter().any(lists_it)
        });
    }

    async fn find(
        &self,
        entry: &AppliedResource,
    ) -> Result<Option<(Objects, Value)>, RequestError> {
        let read = async |version: &str| {
            let objects = Objects::new(self.local, &entry.group, version, &entry.resource);
            let live = objects.get(&Key::new(&entry.namespace, &entry.name)).await?;
            Ok::<_, RequestError>(live.map(|live| (objects, live)))
        };
        match read(&entry.version).await {
            // The recorded version may no longer be served, while the object lives on in another.
            Err(error) if error.is_not_found() => {
                match self.kinds.version_of(&entry.group, &entry.resource).await? {
                    Some(version) => read(&version).await,
                    None => Ok(None),
                }
            }
            found => found,
        }
    }
}

/// Whether an object that has yet to go keeps those of an earlier `order` from going. Its finalizer
/// may need a workload, and the agent needs its roles to see the end.
fn holds_up(entry: &AppliedResource, hold: &Hold, order: Order) -> bool {
    let Hold::Finalizers(names) = hold else { return true };
    let are_workloads_gone =
        Kind::of_resource(&entry.group, &entry.resource).order < Order::Workloads;
    // Kubernetes' own wait for the object's users, which may be among the earlier ones.
    let waits_for_users = names
        .split(", ")
        .all(|name| name.contains("kubernetes.io/") && name.ends_with("-protection"));
    let gives_rights = matches!(
        order,
        Order::ClusterRoles | Order::ClusterRoleBindings | Order::Roles | Order::RoleBindings
    );
    gives_rights || !(are_workloads_gone || waits_for_users)
}

/// Sends the patch, or with none, deletes the object.
async fn let_go(objects: Objects, live: Value, patch: Option<Value>) -> Option<Hold> {
    let (key, metadata) = (Key::of_json(&live), &live["metadata"]);
    // The version too, so that a work that has just adopted the object keeps it.
    let preconditions =
        json!({ "uid": metadata["uid"], "resourceVersion": metadata["resourceVersion"] });
    let outcome = match patch {
        Some(patch) => objects.merge(&key, &patch).await.map(|_| None),
        None => objects.delete(&key, preconditions).await,
    };
    outcome.map_or_else(
        |error| Some(Hold::Failure(error)),
        |held| held.as_ref().map(held_by_finalizers),
    )
}

fn held_by_finalizers(object: &Value) -> Hold {
    let names = json::items(&object["metadata"]["finalizers"]).iter().filter_map(Value::as_str);
    Hold::Finalizers(names.collect::<Vec<_>>().join(", "))
}

fn decide(live: &Value, entry: &AppliedResource, owner: &Owner, keep: bool) -> Release {
    let (is_shared, is_labelled) = (owner.shares(live), json::label(live, MANAGED_LABEL).is_some());
    let is_stamped = json::annotation(live, &owner.stamp_key).is_some();
    // Between a server-side apply and the patch that follows it, an object has only our label.
    // The label alone proves nothing: Endpoints copy it from their Service.
    let is_ours = |fields: &Value| {
        fields["manager"].as_str().is_some_and(|name| name.starts_with("work-agent"))
    };
    let was_applied = json::items(&live["metadata"]["managedFields"]).iter().any(is_ours);
    let is_half_marked = is_labelled && was_applied && !is_stamped && !is_shared;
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
    Release::Disown
}

/// The patch that takes our marks off, and makes `heir` an owner in our place.
fn disown(live: &Value, owner: &Owner, heir: Option<&Owner>) -> Value {
    let mut owners = owner.others(live);
    owners.extend(heir.map(|heir| heir.reference.clone()));
    let mut metadata = json!({
        "resourceVersion": live["metadata"]["resourceVersion"],
        "ownerReferences": owners,
        "annotations": { &owner.stamp_key: null },
    });
    if !owner.shares(live) && heir.is_none() {
        metadata["labels"] = json!({ MANAGED_LABEL: null });
        propagated::unmark(live, &mut metadata);
    }
    json!({ "metadata": metadata })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_finalizer_holds_up_only_what_it_or_the_agent_may_need() {
        for (resource, finalizer, order, expected) in [
            ("databases", "example.com/backup", Order::Workloads, true),
            (
                "volumeattributesclasses",
                "kubernetes.io/vac-protection",
                Order::Configuration,
                false,
            ),
            ("volumeattributesclasses", "kubernetes.io/vac-protection", Order::ClusterRoles, true),
            ("configmaps", "example.com/hold", Order::Policies, false),
        ] {
            let entry =
                serde_json::from_value(json!({"version": "v1", "resource": resource, "name": "n"}))
                    .unwrap();
            assert_eq!(
                holds_up(&entry, &Hold::Finalizers(finalizer.into()), order),
                expected,
                "{resource} {order:?}"
            );
        }
    }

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
        let labelled = json!({"labels": {MANAGED_LABEL: "true"}, "managedFields": [{"manager": "work-agent"}]});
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
            (json!({"labels": {MANAGED_LABEL: "true"}}), "", false, "Forget"),
            (labelled.clone(), "", false, "Delete"),
            (labelled, "before a repair", false, "Delete"),
        ] {
            assert_eq!(outcome(metadata.clone(), uid, keep), expected, "{metadata} {uid:?} {keep}");
        }
    }
}
