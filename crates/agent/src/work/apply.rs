//! Brings one object to what its work wants.

use std::sync::{Arc, OnceLock};

use serde_json::{Value, json};
use towline_connect::RequestError;
use towline_control::{Key, Objects, json};

use super::{
    autoscalers::Autoscalers,
    decide::Write,
    desired::{Desired, MANAGED_LABEL, Strategy},
    drift::Repair,
    live::Watch,
    merge,
    propagated::FOREIGN,
};

const ATTEMPTS: usize = 6;
/// Each costs a dry run.
const MAX_SUSPECTS: usize = 64;

pub(super) struct Job {
    pub(super) watch: Arc<Watch>,
    pub(super) autoscalers: Arc<Autoscalers>,
    pub(super) desired: Desired,
    pub(super) key: Key,
    pub(super) live: Option<Value>,
    /// The object may exist although the watch doesn't have it.
    pub(super) read_first: bool,
    pub(super) baseline: Option<String>,
    /// The object has had this manifest before.
    pub(super) is_repair: bool,
    /// It has pods, and none of them runs, as when its image won't pull.
    pub(super) has_only_idle_pods: bool,
    /// Others' fields that had to make way.
    pub(super) removed: OnceLock<String>,
}

pub(super) struct Written {
    /// Nothing for a finished object that has gone in the meantime.
    pub(super) object: Option<Value>,
    pub(super) baseline: Option<String>,
    pub(super) repair: Option<Repair>,
    pub(super) removed: Option<String>,
}

/// With the object, if we know that it exists.
pub(super) struct Refused {
    pub(super) error: RequestError,
    pub(super) object: Option<Value>,
}

impl Job {
    pub(super) async fn run(mut self) -> Result<Written, Box<Refused>> {
        let outcome = self.converge().await;
        self.live.iter().for_each(|object| self.watch.absorb(object));
        match outcome {
            Ok(repair) => Ok(Written {
                object: self.live,
                baseline: self.baseline,
                repair,
                removed: self.removed.into_inner(),
            }),
            Err(error) => Err(Box::new(Refused { error, object: self.live })),
        }
    }

    async fn converge(&mut self) -> Result<Option<Repair>, RequestError> {
        let objects = self.watch.objects().clone().with_managers(self.is_repair);
        if self.read_first {
            self.read(&objects).await?;
        }
        let mut just_applied = false;
        let mut repair = None;
        for _ in 0..ATTEMPTS {
            if self.live.as_ref().is_some_and(|live| self.desired.may_rescale(live)) {
                self.desired.scaling = self.autoscalers.of(&self.desired.meta).await?;
            }
            let write = match &self.live {
                Some(live) if self.desired.must_leave(live) => {
                    return Err(RequestError::Other(FOREIGN.into()));
                }
                Some(live) if json::is_terminating(live) && self.desired.is_frozen => None,
                Some(live) if json::is_terminating(live) => {
                    return Err(RequestError::Other(
                        "the object is being deleted, and is made again once it is gone".into(),
                    ));
                }
                Some(live) if just_applied => self.desired.missing_marks(live),
                live => self.desired.next_write(live.as_ref(), self.baseline.as_deref()),
            };
            let Some(write) = write else { return Ok(repair) };
            match self.send(&objects, &write).await {
                Ok(object) => {
                    if self.is_repair && repair.is_none() {
                        repair = Repair::between(&self.desired, self.live.as_ref(), &object);
                    }
                    if !matches!(write, Write::Mark(_)) {
                        self.baseline = self.desired.baseline(&object);
                    }
                    self.live = Some(object);
                    // Our marks follow a server-side apply in a patch of their own, since works
                    // that share a field manager would take each other's off.
                    just_applied = matches!(write, Write::ServerSideApply { .. });
                    if !just_applied {
                        return Ok(repair);
                    }
                }
                Err(error) if error.status().is_none() => return Err(error),
                // Quotas and allocators can refuse a creation before the name's clash is noticed.
                Err(error) if self.live.is_none() || is_stale(&error) => {
                    let was_absent = self.live.is_none();
                    self.read(&objects).await?;
                    if was_absent && self.live.is_none() && !error.is_conflict() {
                        return Err(error);
                    }
                    just_applied = false;
                }
                Err(error) => return Err(error),
            }
        }
        Err(RequestError::Other("the object changes faster than it can be written".into()))
    }

    async fn read(&mut self, objects: &Objects) -> Result<(), RequestError> {
        let was_ours = self.live.as_ref().is_some_and(|live| self.desired.is_applied_to(live));
        self.live = objects.get(&self.key).await?;
        // Only the watch can tell whether it had finished first.
        if was_ours && self.live.is_none() && self.desired.kind.runs_once && !self.desired.is_frozen
        {
            return Err(RequestError::Other("the object has just been deleted".into()));
        }
        Ok(())
    }

    async fn send(&self, objects: &Objects, write: &Write) -> Result<Value, RequestError> {
        match (send(objects, &self.key, write).await, &self.live) {
            (Err(error), Some(live)) if error.code() == Some(422) => {
                self.send_otherwise(objects, live, write, error).await
            }
            (outcome, _) => outcome,
        }
    }

    /// For a write that the server finds invalid.
    async fn send_otherwise(
        &self,
        objects: &Objects,
        live: &Value,
        write: &Write,
        error: RequestError,
    ) -> Result<Value, RequestError> {
        let is_immutable =
            error.status().is_some_and(|status| status.message.contains("immutable"));
        if is_immutable && self.desired.kind.runs_once && self.is_from_an_earlier_manifest(live) {
            if live["status"]["active"].as_i64() > Some(0) && !self.has_only_idle_pods {
                let kind = &self.desired.meta.kind;
                return Err(RequestError::Other(format!(
                    "the {kind} is still running and its template cannot change, so it is replaced once it has ended"
                )));
            }
            let creation = self.desired.next_write(None, None).ok_or(error)?;
            return self.recreate(objects, live, &self.desired.new_object(), &creation).await;
        }
        let wanted = self.desired.wanted(live, !self.desired.is_applied_to(live));
        match write {
            Write::Replace(tried)
                if let Some(fresh) = self.secret_to_recreate(live, tried, is_immutable) =>
            {
                self.recreate(objects, live, &fresh, &Write::Create(fresh.clone())).await
            }
            Write::Replace(tried) => {
                let valid = self.without_obstacles(objects, live, tried, &wanted).await?;
                objects.replace(&valid.ok_or(error)?).await
            }
            // An apply cannot remove another manager's field.
            Write::ServerSideApply { object, manager, force: true } => {
                let merged = self.desired.merged_fields(live, &wanted);
                let valid = self.without_obstacles(objects, live, &merged, &wanted).await?;
                let cleared = objects.replace(&valid.ok_or(error)?).await?;
                let mut object = object.clone();
                object["metadata"]["resourceVersion"] =
                    cleared["metadata"]["resourceVersion"].clone();
                objects.apply(&object, manager, true).await
            }
            _ => Err(error),
        }
    }

    /// Of this work, or of one that has handed the object on. OCM's agent leaves no label, and what
    /// it made may well be of this manifest.
    fn is_from_an_earlier_manifest(&self, live: &Value) -> bool {
        let owner = &self.desired.owner;
        match self.desired.last_applied(live) {
            Some(_) => !self.desired.is_applied_to(live),
            None => {
                owner.owns(live)
                    && !owner.shares(live)
                    && json::label(live, MANAGED_LABEL).is_some()
            }
        }
    }

    /// `tried` without those of others' fields that rule out ours, as `rollingUpdate` does
    /// `Recreate`. Nothing if they are not the cause. Dry runs find the fewest that must go.
    async fn without_obstacles(
        &self,
        objects: &Objects,
        live: &Value,
        tried: &Value,
        wanted: &Value,
    ) -> Result<Option<Value>, RequestError> {
        let is_valid = async |removed: Vec<&String>| match objects
            .dry_run_replace(&merge::without(tried, &removed))
            .await
        {
            Err(error) if error.status().is_none() || is_stale(&error) => Err(error),
            outcome => Ok(outcome.is_ok()),
        };
        let suspects = merge::foreign_neighbours(&self.desired.schema.root, live, tried, wanted);
        let suspects: Vec<_> = suspects
            .iter()
            .filter(|pointer| !self.desired.kind.is_assigned(pointer))
            .take(MAX_SUSPECTS)
            .collect();
        if suspects.is_empty() || !is_valid(suspects.clone()).await? {
            return Ok(None);
        }
        let mut removed = suspects.clone();
        for suspect in suspects {
            let fewer: Vec<_> = removed.iter().copied().filter(|other| *other != suspect).collect();
            if is_valid(fewer.clone()).await? {
                removed = fewer;
            }
        }
        self.removed.get_or_init(|| {
            removed.iter().map(|pointer| pointer.as_str()).collect::<Vec<_>>().join(", ")
        });
        Ok(Some(merge::without(tried, &removed)))
    }

    /// The old object goes only if the new one would be taken: 409 means that all else passed.
    async fn recreate(
        &self,
        objects: &Objects,
        live: &Value,
        fresh: &Value,
        creation: &Write,
    ) -> Result<Value, RequestError> {
        match objects.rehearse_create(fresh).await {
            Err(refusal) if !refusal.is_conflict() => return Err(refusal),
            _ => objects.delete(&self.key, json!({ "uid": live["metadata"]["uid"] })).await?,
        };
        send(objects, &self.key, creation).await
    }

    /// A Secret's type, and an immutable one's data, can change in no other way.
    fn secret_to_recreate(&self, live: &Value, tried: &Value, is_immutable: bool) -> Option<Value> {
        let is_secret =
            self.desired.kind.name == "Secret" && matches!(self.desired.strategy, Strategy::Update);
        if !is_secret || !(is_immutable || tried["type"] != live["type"]) {
            return None;
        }
        let mut fresh = tried.clone();
        json::map_at(&mut fresh, &["metadata"]).retain(|field, _| {
            !["uid", "resourceVersion", "creationTimestamp"].contains(&&**field)
        });
        Some(fresh)
    }
}

async fn send(objects: &Objects, key: &Key, write: &Write) -> Result<Value, RequestError> {
    match write {
        Write::Create(object) => objects.create(object).await,
        Write::Replace(object) => objects.replace(object).await,
        Write::ServerSideApply { object, manager, force } => {
            objects.apply(object, manager, *force).await
        }
        Write::Mark(patch) => objects.merge(key, patch).await,
    }
}

/// The object is not as we last saw it. A conflict between field managers is another matter.
fn is_stale(error: &RequestError) -> bool {
    let causes =
        error.status().and_then(|status| status.details.as_ref()).map(|details| &details.causes);
    let is_field_conflict =
        causes.into_iter().flatten().any(|cause| cause.reason == "FieldManagerConflict");
    error.is_not_found() || (error.is_conflict() && !is_field_conflict)
}
