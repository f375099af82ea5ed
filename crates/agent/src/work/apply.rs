//! Brings one object to what its work wants.

use std::sync::Arc;

use serde_json::{Value, json};
use towline_connect::RequestError;
use towline_control::{Key, Objects, json};

use super::{
    decide::Write,
    desired::{Desired, Strategy},
    live::Watch,
    propagated::FOREIGN,
};

const ATTEMPTS: usize = 6;
/// Keeps `spec.replicas` and the like, and replaces `spec.strategy` and the like.
const SHALLOW_MERGE_DEPTH: usize = 2;

pub(super) struct Job {
    pub(super) watch: Arc<Watch>,
    pub(super) desired: Desired,
    pub(super) key: Key,
    pub(super) live: Option<Value>,
    /// The object may exist although the watch doesn't have it.
    pub(super) read_first: bool,
    pub(super) baseline: Option<String>,
}

pub(super) struct Written {
    /// Nothing for a finished object that has gone in the meantime.
    pub(super) object: Option<Value>,
    pub(super) baseline: Option<String>,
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
            Ok(()) => Ok(Written { object: self.live, baseline: self.baseline }),
            Err(error) => Err(Box::new(Refused { error, object: self.live })),
        }
    }

    async fn converge(&mut self) -> Result<(), RequestError> {
        let objects = self.watch.objects().clone();
        if self.read_first {
            self.live = objects.get(&self.key).await?;
        }
        let mut just_applied = false;
        for _ in 0..ATTEMPTS {
            let write = match &self.live {
                Some(live) if self.desired.must_leave(live) => {
                    return Err(RequestError::Other(FOREIGN.into()));
                }
                Some(live) if json::is_terminating(live) => {
                    return Err(RequestError::Other(
                        "the object is being deleted, and is made again once it is gone".into(),
                    ));
                }
                Some(live) if just_applied => self.desired.missing_marks(live),
                live => self.desired.next_write(live.as_ref(), self.baseline.as_deref()),
            };
            let Some(write) = write else { return Ok(()) };
            match self.send(&objects, &write).await {
                Ok(object) => {
                    if !matches!(write, Write::Mark(_)) {
                        self.baseline = self.desired.baseline(&object);
                    }
                    self.live = Some(object);
                    // Our marks follow a server-side apply in a patch of their own, since works
                    // that share a field manager would take each other's off.
                    just_applied = matches!(write, Write::ServerSideApply { .. });
                    if !just_applied {
                        return Ok(());
                    }
                }
                Err(error) if error.status().is_none() => return Err(error),
                // Quotas and allocators can refuse a creation before the name's clash is noticed.
                Err(error) if self.live.is_none() || is_stale(&error) => {
                    let was_absent = self.live.is_none();
                    self.live = objects.get(&self.key).await?;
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

    async fn send(&self, objects: &Objects, write: &Write) -> Result<Value, RequestError> {
        match write {
            Write::Create(object) => objects.create(object).await,
            Write::Mark(patch) => objects.merge(&self.key, patch).await,
            Write::ServerSideApply { object, manager, force } => {
                objects.apply(object, manager, *force).await
            }
            Write::Replace(object) => match (objects.replace(object).await, &self.live) {
                (Err(error), Some(live)) if error.code() == Some(422) => {
                    self.replace_otherwise(objects, live, object, error).await
                }
                (outcome, _) => outcome,
            },
        }
    }

    async fn replace_otherwise(
        &self,
        objects: &Objects,
        live: &Value,
        tried: &Value,
        error: RequestError,
    ) -> Result<Value, RequestError> {
        if let Some(fresh) = self.secret_to_recreate(live, tried, &error) {
            // The old one goes only if the new one would be taken: 409 means that all else passed.
            match objects.rehearse_create(&fresh).await {
                Err(refusal) if !refusal.is_conflict() => return Err(refusal),
                _ => objects.delete(&self.key, json!({ "uid": live["metadata"]["uid"] })).await?,
            };
            return objects.create(&fresh).await;
        }
        // A field that we kept may rule out one that we set, as `rollingUpdate` does `Recreate`.
        let shallow = self.desired.merged(live, SHALLOW_MERGE_DEPTH);
        if shallow == *tried {
            return Err(error);
        }
        objects
            .replace(&shallow)
            .await
            .map_err(|second| if is_stale(&second) { second } else { error })
    }

    /// A Secret's type, and an immutable one's data, can change in no other way.
    fn secret_to_recreate(
        &self,
        live: &Value,
        tried: &Value,
        error: &RequestError,
    ) -> Option<Value> {
        let is_secret = self.desired.api_version == "v1" && self.desired.kind == "Secret";
        let is_immutable =
            error.status().is_some_and(|status| status.message.contains("immutable"));
        if !(is_secret
            && matches!(self.desired.strategy, Strategy::Update)
            && (is_immutable || tried["type"] != live["type"]))
        {
            return None;
        }
        let mut fresh = tried.clone();
        json::map_at(&mut fresh, &["metadata"]).retain(|field, _| {
            !["uid", "resourceVersion", "creationTimestamp"].contains(&&**field)
        });
        Some(fresh)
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
