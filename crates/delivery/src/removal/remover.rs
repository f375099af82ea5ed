//! Deletes or disowns the objects that a work no longer wants, in the reverse of their order of
//! creation. `plan.rs` decides which of the two.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use futures::{StreamExt, stream};
use kube::ResourceExt;
use serde_json::{Value, json};
use tokio::time::Instant;
use towline_api::{
    application::{ON_DELETE_ANNOTATION, PURGE},
    work::{ManifestWork, ResourceIdentifier},
    work_status::{AppliedManifestWork, AppliedResource, STAMP_PREFIX},
};
use towline_application::object::Lifecycle;
use towline_connect::RequestError;
use towline_control::{Failure, Key, Next, Objects, json};
use towline_kinds::Kind;

use super::{
    blocker::{Blocker, Remaining},
    claims::{self, Claim},
    namespaces,
    plan::{self, Removal},
};
use crate::{
    applied_work::{self, Entries, Notes},
    cluster::watches::Subscription,
    context::Context,
    manifest::state::{ObjectState, ObjectStates},
    object::owner::Owner,
    pending_write::PendingWrite,
    work_id::WorkId,
};

const CONCURRENT_REMOVALS: usize = 16;
const SHORTEST_RECHECK: Duration = Duration::from_millis(100);
const LONGEST_RETRY: Duration = Duration::from_secs(10);

pub(crate) struct Remover<'a> {
    context: &'a Context,
    id: &'a WorkId,
    applied: &'a Arc<AppliedManifestWork>,
    /// It says which objects to orphan.
    work: Option<&'a ManifestWork>,
    has_waves: bool,
    /// CRDs, volume claims and Namespaces that others use stay.
    keeps_data: bool,
}

struct Blocked {
    entry: AppliedResource,
    blocker: Blocker,
    state: Box<ObjectState>,
}

impl<'a> Remover<'a> {
    pub(crate) fn new(
        context: &'a Context,
        id: &'a WorkId,
        applied: &'a Arc<AppliedManifestWork>,
        work: Option<&'a ManifestWork>,
    ) -> Self {
        Self {
            context,
            id,
            applied,
            work,
            has_waves: Notes::of(applied).has_waves(),
            keeps_data: false,
        }
    }

    /// For a work that goes as a whole. An application's data stays then, unless it is purged.
    pub(crate) fn for_whole_work(self) -> Self {
        let on_delete = self.work.and_then(|work| work.annotations().get(ON_DELETE_ANNOTATION));
        let is_purged = on_delete.is_some_and(|policy| policy == PURGE);
        Self { keeps_data: Notes::of(self.applied).keeps_data && !is_purged, ..self }
    }

    /// Removes all of the work's objects, and only then its AppliedManifestWork. Without that owner,
    /// the garbage collector would take the objects that were to be orphaned.
    pub(crate) async fn remove_everything(
        &self,
        states: &mut ObjectStates,
    ) -> Result<Remaining, Failure> {
        let remaining = self.remove(self.context.applied_works.entries(self.applied), states).await;
        let subscriptions = remaining.entries.values().map(Subscription::for_removal);
        self.context.object_watches.subscribe(self.id, subscriptions.collect());
        states.retain(|object, _| remaining.entries.contains_key(object));
        let applied_works = &self.context.applied_works;
        if remaining.entries.is_empty() {
            applied_works.delete(self.applied).await?;
        } else {
            let eviction = applied_work::eviction_start_time(self.applied);
            applied_works.write_entries(self.applied, remaining.entries.clone(), eviction).await?;
        }
        Ok(remaining)
    }

    pub(crate) async fn remove(&self, entries: Entries, states: &mut ObjectStates) -> Remaining {
        let waves = self.waves_of(&entries, states).await;
        let mut by_order = BTreeMap::<_, Vec<_>>::new();
        for entry in entries.into_values() {
            let order = Kind::of_resource(&entry.group, &entry.resource).order;
            let wave = waves.get(&entry.identifier()).copied().unwrap_or(0);
            by_order.entry((wave, order)).or_default().push(entry);
        }
        let mut blocked = Vec::<Blocked>::new();
        for ((wave, order), entries) in by_order.into_iter().rev() {
            let has_dependents = blocked.iter().any(|one| {
                let is_of_higher_wave = one.state.wave > Some(wave);
                plan::holds_up(&one.entry, &one.blocker, order)
                    || (is_of_higher_wave && !plan::waits_for_users(&one.blocker))
            });
            let removals = stream::iter(entries).map(|entry| {
                let mut state = states.remove(&entry.identifier()).unwrap_or_default();
                state.wave = waves.get(&entry.identifier()).copied();
                self.remove_one(entry, state, has_dependents)
            });
            let results: Vec<_> = removals.buffered(CONCURRENT_REMOVALS).collect().await;
            blocked.extend(results.into_iter().flatten());
        }

        let mut remaining = Remaining::default();
        for Blocked { entry, blocker, mut state } in blocked {
            let since = *state.waiting_since.get_or_insert_with(Instant::now);
            states.insert(entry.identifier(), state);
            let longest = match blocker {
                // The watch tells us when finalizers have finished, unless the object lacks our label.
                Blocker::Finalizers(_) | Blocker::Dependents | Blocker::Held(_) => {
                    self.context.options.resync
                }
                Blocker::Busy | Blocker::Failure(_) => LONGEST_RETRY,
            };
            let wait = since.elapsed().max(SHORTEST_RECHECK).min(longest);
            remaining.next = remaining.next.min(Next::After(wait));
            let name = format!("{} {}", entry.resource, Key::new(&entry.namespace, &entry.name));
            remaining.blockers.push((name, blocker));
            remaining.entries.insert(entry.identifier(), entry);
        }
        remaining
    }

    /// The objects say which waves they are in, since their manifests may be gone. One that cannot be
    /// read counts as the highest, so that nothing that it may need goes first.
    async fn waves_of(
        &self,
        entries: &Entries,
        states: &ObjectStates,
    ) -> BTreeMap<ResourceIdentifier, i64> {
        if !self.has_waves {
            return BTreeMap::new();
        }
        let wave_of = async |(object, entry): (&ResourceIdentifier, &AppliedResource)| {
            let known =
                states.get(object).and_then(|state| state.wave).filter(|wave| *wave != i64::MAX);
            let wave = match known {
                Some(wave) => wave,
                None => match self.read(entry).await {
                    Ok(found) => found
                        .and_then(|(_, live)| Lifecycle::of(&live).ok())
                        .map_or(0, |it| it.wave),
                    Err(_) => i64::MAX,
                },
            };
            (object.clone(), wave)
        };
        stream::iter(entries).map(wave_of).buffered(CONCURRENT_REMOVALS).collect().await
    }

    async fn is_namespace_in_use(
        &self,
        entry: &AppliedResource,
        live: &Value,
    ) -> Result<bool, RequestError> {
        if !entry.group.is_empty() || entry.resource != "namespaces" {
            return Ok(false);
        }
        namespaces::is_in_use(&self.context.local, live, self.applied).await
    }

    /// Nothing once the object can leave the record.
    async fn remove_one(
        &self,
        entry: AppliedResource,
        mut state: Box<ObjectState>,
        has_dependents: bool,
    ) -> Option<Blocked> {
        let is_kept_data =
            self.keeps_data && Kind::of_resource(&entry.group, &entry.resource).holds_data;
        let orphan =
            is_kept_data || self.work.is_some_and(|work| work.spec.orphans(&entry.identifier()));
        let blocker = if let Some(reason) = self.context.why_not_to_remove(self.applied, orphan) {
            Blocker::Held(reason)
        } else if has_dependents && !orphan {
            // An object that is orphaned stays, so its dependents lose nothing.
            Blocker::Dependents
        } else {
            match self.try_to_remove(&entry, orphan, &mut state).await {
                Ok(blocker) => blocker?,
                Err(error) => Blocker::Failure(error),
            }
        };
        Some(Blocked { entry, blocker, state })
    }

    async fn try_to_remove(
        &self,
        entry: &AppliedResource,
        orphan: bool,
        state: &mut ObjectState,
    ) -> Result<Option<Blocker>, RequestError> {
        if state.write.as_ref().is_some_and(|write| write.pending.is_running()) {
            return Ok(Some(Blocker::Busy));
        }
        state.write = None;
        let mut removal = match state.removal.take() {
            Some(removal) => removal,
            None => {
                let Some((objects, mut live)) = self.read(entry).await? else { return Ok(None) };
                let orphan = orphan
                    || Lifecycle::of(&live).is_ok_and(|lifecycle| lifecycle.is_kept)
                    || (self.keeps_data && self.is_namespace_in_use(entry, &live).await?);
                let owner = applied_work::owner(self.applied);
                self.drop_stale_stamps(&owner, entry, &mut live);
                let patch = match plan::decide(&live, entry, &owner, orphan) {
                    Removal::Forget => return Ok(None),
                    Removal::AwaitDeletion => return Ok(Some(finalizers_of(&live))),
                    Removal::Disown => Some(plan::disown(&live, &owner, None)),
                    Removal::Delete => {
                        match claims::find(self.context, self.id, &entry.identifier(), &live).await
                        {
                            Claim::Pending => return Ok(Some(Blocker::Busy)),
                            Claim::HandOver { new_owner } => {
                                Some(plan::disown(&live, &owner, new_owner.as_ref()))
                            }
                            Claim::None => None,
                        }
                    }
                };
                PendingWrite::start(
                    patch_or_delete(objects, live, patch),
                    &self.context.triggers,
                    self.id,
                )
            }
        };
        let Some(blocker) = removal.wait_briefly().await else {
            state.removal = Some(removal);
            return Ok(Some(Blocker::Busy));
        };
        Ok(blocker)
    }

    /// A stamp can outlive its work's claim, as when `kubectl rollout undo` brings old annotations back.
    fn drop_stale_stamps(&self, owner: &Owner, entry: &AppliedResource, live: &mut Value) {
        let object = entry.identifier();
        json::map_at(live, &["metadata", "annotations"]).retain(|key, _| {
            let is_anothers_stamp = key.starts_with(STAMP_PREFIX) && *key != owner.stamp_key;
            !is_anothers_stamp || self.context.applied_works.is_recorded_under(key, &object)
        });
    }

    async fn read(
        &self,
        entry: &AppliedResource,
    ) -> Result<Option<(Objects, Value)>, RequestError> {
        let read = async |version: &str| {
            let objects = Objects::new(&self.context.local, &entry.group, version, &entry.resource);
            let live = objects.get(&Key::new(&entry.namespace, &entry.name)).await?;
            Ok::<_, RequestError>(live.map(|live| (objects, live)))
        };
        match read(&entry.version).await {
            // The recorded version may no longer be served, while the object lives on in another.
            Err(error) if error.is_not_found() => {
                match self.context.discovery.version_of(&entry.group, &entry.resource).await? {
                    Some(version) => read(&version).await,
                    None => Ok(None),
                }
            }
            found => found,
        }
    }
}

/// Sends the patch, or with none, deletes the object.
async fn patch_or_delete(objects: Objects, live: Value, patch: Option<Value>) -> Option<Blocker> {
    let key = Key::of_json(&live);
    if let Some(patch) = patch {
        return objects.merge(&key, &patch).await.err().map(Blocker::Failure);
    }
    // The version is a precondition too, so that a work that has just adopted the object keeps it.
    let metadata = &live["metadata"];
    let preconditions =
        json!({ "uid": metadata["uid"], "resourceVersion": metadata["resourceVersion"] });
    match objects.delete(&key, preconditions).await {
        Ok(terminating) => terminating.as_ref().map(finalizers_of),
        Err(error) => Some(Blocker::Failure(error)),
    }
}

fn finalizers_of(object: &Value) -> Blocker {
    let names = json::items(&object["metadata"]["finalizers"]).iter().filter_map(Value::as_str);
    Blocker::Finalizers(names.collect::<Vec<_>>().join(", "))
}
