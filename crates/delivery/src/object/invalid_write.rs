//! Other ways to reach the desired state when the server refuses an update as invalid: create the
//! object again, or remove other people's fields that rule out ours.

use serde_json::{Value, json};
use towline_api::work_status::MANAGED_LABEL;
use towline_connect::RequestError;
use towline_control::{Key, Objects, json};

use super::{
    desired::{Desired, Strategy},
    request::{Write, is_stale},
};
use crate::merge;

/// Each costs a dry run.
const MAX_SUSPECT_FIELDS: usize = 64;

pub(super) struct InvalidWrite<'a> {
    pub(super) objects: &'a Objects,
    pub(super) key: &'a Key,
    pub(super) desired: &'a Desired,
    pub(super) live: &'a Value,
    pub(super) has_only_idle_pods: bool,
    pub(super) may_delete: bool,
}

impl InvalidWrite<'_> {
    /// Fails with `error` if there is no other way. `removed_fields` is set as soon as fields are
    /// removed, even if a later request fails.
    pub(super) async fn work_around(
        &self,
        write: &Write,
        error: RequestError,
        removed_fields: &mut Option<String>,
    ) -> Result<Value, RequestError> {
        let desired = self.desired;
        match self.without_being_asked(write, error, removed_fields).await {
            // Kinds word this refusal in many ways. It is about the change if the new object is valid.
            Err(error) if desired.replaces && error.code() == Some(422) => {
                let creation = desired.next_write(None, false).ok_or(error)?;
                self.recreate(&desired.new_object(), &creation).await
            }
            outcome => outcome,
        }
    }

    /// The ways that need no annotation.
    async fn without_being_asked(
        &self,
        write: &Write,
        error: RequestError,
        removed_fields: &mut Option<String>,
    ) -> Result<Value, RequestError> {
        let Self { desired, live, .. } = *self;
        let is_immutable =
            error.status().is_some_and(|status| status.message.contains("immutable"));
        if is_immutable && desired.kind.runs_once && self.is_from_an_earlier_manifest() {
            let is_running =
                live["status"]["active"].as_i64() > Some(0) && !self.has_only_idle_pods;
            if is_running && !desired.replaces {
                let kind = &desired.meta.kind;
                return Err(RequestError::Other(format!(
                    "the {kind} is still running and its template cannot change, so it is replaced once it has ended"
                )));
            }
            let creation = desired.next_write(None, false).ok_or(error)?;
            return self.recreate(&desired.new_object(), &creation).await;
        }
        let wanted = desired.wanted(live, !desired.is_applied_to(live));
        match write {
            Write::Replace(tried) => match self.secret_to_recreate(tried, is_immutable) {
                Some(fresh) => self.recreate(&fresh, &Write::Create(fresh.clone())).await,
                None => self
                    .replace_without_obstacles(tried, &wanted, removed_fields)
                    .await?
                    .ok_or(error),
            },
            // An apply cannot remove another manager's field, so a replacement comes first.
            Write::ServerSideApply { object, manager, force: true } => {
                let merged = desired.merged_fields(live, &wanted);
                let cleared = self
                    .replace_without_obstacles(&merged, &wanted, removed_fields)
                    .await?
                    .ok_or(error)?;
                let mut object = object.clone();
                object["metadata"]["resourceVersion"] =
                    cleared["metadata"]["resourceVersion"].clone();
                self.objects.apply(&object, manager, true).await
            }
            _ => Err(error),
        }
    }

    /// The earlier manifest may be this work's, or that of a work that has handed the object on.
    /// OCM's agent leaves no label, and what it made may well be from the present manifest.
    fn is_from_an_earlier_manifest(&self) -> bool {
        let Self { desired, live, .. } = *self;
        if desired.last_applied(live).is_some() {
            return !desired.is_applied_to(live);
        }
        let is_labelled = json::label(live, MANAGED_LABEL).is_some();
        is_labelled && desired.owner.owns(live) && !desired.owner.shares(live)
    }

    /// Writes `tried` without other people's fields that rule out ours, as `rollingUpdate` rules out
    /// `Recreate`. Dry runs find the fewest that must go. Nothing if they are not the cause.
    async fn replace_without_obstacles(
        &self,
        tried: &Value,
        wanted: &Value,
        removed_fields: &mut Option<String>,
    ) -> Result<Option<Value>, RequestError> {
        let neighbours =
            merge::foreign_neighbours(&self.desired.schema.root, self.live, tried, wanted);
        let suspects: Vec<_> = neighbours
            .iter()
            .filter(|pointer| !self.desired.kind.is_assigned(pointer))
            .take(MAX_SUSPECT_FIELDS)
            .collect();
        if suspects.is_empty() || !self.is_valid_without(tried, &suspects).await? {
            return Ok(None);
        }
        let mut obstacles = suspects.clone();
        for suspect in suspects {
            let fewer: Vec<_> =
                obstacles.iter().copied().filter(|other| *other != suspect).collect();
            if self.is_valid_without(tried, &fewer).await? {
                obstacles = fewer;
            }
        }
        let replaced = self.objects.replace(&merge::without(tried, &obstacles)).await?;
        let pointers: Vec<_> = obstacles.iter().map(|pointer| pointer.as_str()).collect();
        removed_fields.get_or_insert(pointers.join(", "));
        Ok(Some(replaced))
    }

    async fn is_valid_without(
        &self,
        object: &Value,
        pointers: &[&String],
    ) -> Result<bool, RequestError> {
        match self.objects.dry_run_replace(&merge::without(object, pointers)).await {
            Err(error) if error.status().is_none() || is_stale(&error) => Err(error),
            outcome => Ok(outcome.is_ok()),
        }
    }

    /// The old object goes only if the server would accept the new one.
    async fn recreate(&self, fresh: &Value, creation: &Write) -> Result<Value, RequestError> {
        if !self.may_delete {
            let message = "it has to be deleted and created again, which waits for the hub";
            return Err(RequestError::Other(message.into()));
        }
        // A conflict over the name means that every other check has passed.
        if let Err(refusal) = self.objects.dry_run_create(fresh).await
            && !refusal.is_conflict()
        {
            return Err(refusal);
        }
        self.objects.delete(self.key, json!({ "uid": self.live["metadata"]["uid"] })).await?;
        creation.send(self.objects, self.key).await
    }

    /// A Secret's type, and an immutable one's data, can change in no other way.
    fn secret_to_recreate(&self, tried: &Value, is_immutable: bool) -> Option<Value> {
        let is_secret =
            self.desired.kind.name == "Secret" && matches!(self.desired.strategy, Strategy::Update);
        if !is_secret || !(is_immutable || tried["type"] != self.live["type"]) {
            return None;
        }
        let mut fresh = tried.clone();
        json::map_at(&mut fresh, &["metadata"]).retain(|field, _| {
            !["uid", "resourceVersion", "creationTimestamp"].contains(&&**field)
        });
        Some(fresh)
    }
}
