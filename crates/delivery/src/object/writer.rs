//! Writes one object until it is as its work wants it, reading it again after each conflict.

use std::sync::Arc;

use serde_json::Value;
use towline_connect::RequestError;
use towline_control::{Key, Objects, json};

use super::{
    desired::Desired,
    drift::Repair,
    invalid_write::InvalidWrite,
    propagated::NOT_PROPAGATED,
    request::{Write, is_stale},
};
use crate::cluster::{autoscalers::Autoscalers, watches::Watch};

const ATTEMPTS: usize = 6;

/// It owns all that it needs, because it may outlast the reconcile that started it.
pub(crate) struct ObjectWriter {
    pub(crate) watch: Arc<Watch>,
    pub(crate) autoscalers: Arc<Autoscalers>,
    pub(crate) desired: Desired,
    pub(crate) key: Key,
    pub(crate) live: Option<Value>,
    pub(crate) baseline: Option<String>,
    /// The object may exist although the watch doesn't have it.
    pub(crate) reads_first: bool,
    /// The object has had this manifest before.
    pub(crate) is_repair: bool,
    /// It has pods, and none of them runs, as when its image won't pull.
    pub(crate) has_only_idle_pods: bool,
    /// It may be deleted and created again where it cannot be changed in place.
    pub(crate) may_delete: bool,
}

pub(crate) struct Written {
    /// Nothing for a finished object that has gone in the meantime.
    pub(crate) object: Option<Value>,
    pub(crate) baseline: Option<String>,
    pub(crate) undone: Undone,
}

/// What the writes have undone of other people's changes.
#[derive(Default)]
pub(crate) struct Undone {
    pub(crate) repair: Option<Repair>,
    /// Their fields that ruled out the manifest's.
    pub(crate) removed_fields: Option<String>,
    /// The object existed, and no work had written it.
    pub(crate) was_unmanaged: bool,
}

pub(crate) struct WriteError {
    pub(crate) error: RequestError,
    /// The object, if we know that it exists.
    pub(crate) object: Option<Value>,
}

impl ObjectWriter {
    pub(crate) async fn run(mut self) -> Result<Written, Box<WriteError>> {
        let outcome = self.write_until_current().await;
        if let Some(object) = &self.live {
            self.watch.absorb(object);
        }
        match outcome {
            Ok(undone) => Ok(Written { object: self.live, baseline: self.baseline, undone }),
            Err(error) => Err(Box::new(WriteError { error, object: self.live })),
        }
    }

    async fn write_until_current(&mut self) -> Result<Undone, RequestError> {
        let objects = self.watch.objects().clone().with_managers(self.is_repair);
        if self.reads_first {
            self.read(&objects).await?;
        }
        let mut undone = Undone::default();
        let mut needs_only_marks = false;
        for _ in 0..ATTEMPTS {
            let Some(write) = self.next_write(needs_only_marks)? else { return Ok(undone) };
            match self.send(&objects, &write, &mut undone).await {
                Ok(object) => {
                    undone.was_unmanaged |= !needs_only_marks && self.is_unmanaged();
                    if self.is_repair && undone.repair.is_none() {
                        undone.repair = Repair::between(&self.desired, self.live.as_ref(), &object);
                    }
                    if !matches!(write, Write::Mark(_)) {
                        self.baseline = self.desired.compare(&object).into_baseline();
                    }
                    self.live = Some(object);
                    // Our marks follow a server-side apply in a patch of their own, since works
                    // that share a field manager would take each other's off.
                    needs_only_marks = matches!(write, Write::ServerSideApply { .. });
                    if !needs_only_marks {
                        return Ok(undone);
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
                    needs_only_marks = false;
                }
                Err(error) => return Err(error),
            }
        }
        Err(RequestError::Other("the object changes faster than it can be written".into()))
    }

    fn is_unmanaged(&self) -> bool {
        let desired = &self.desired;
        let has_no_stamp =
            |live| desired.last_applied(live).is_none() && !desired.owner.shares(live);
        !self.is_repair && self.live.as_ref().is_some_and(has_no_stamp)
    }

    fn next_write(&self, needs_only_marks: bool) -> Result<Option<Write>, RequestError> {
        let desired = &self.desired;
        let Some(live) = &self.live else { return Ok(desired.next_write(None, false)) };
        if desired.must_leave_alone(live) {
            return Err(RequestError::Other(NOT_PROPAGATED.into()));
        }
        if json::is_terminating(live) {
            if desired.has_finished {
                return Ok(None);
            }
            let message = "the object is being deleted, and is made again once it is gone";
            return Err(RequestError::Other(message.into()));
        }
        if needs_only_marks {
            return Ok(desired.missing_marks(live));
        }
        let has_drifted = desired.is_applied_to(live)
            && desired.compare(live).has_drifted(self.baseline.as_deref());
        Ok(desired.next_write(Some(live), has_drifted))
    }

    async fn read(&mut self, objects: &Objects) -> Result<(), RequestError> {
        let desired = &mut self.desired;
        let had_manifest = self.live.as_ref().is_some_and(|live| desired.is_applied_to(live));
        self.live = objects.get(&self.key).await?;
        if let Some(live) = &self.live {
            desired.retain_from(live).map_err(|why| RequestError::Other(why.to_string()))?;
        }
        match &self.live {
            // Only the watch can tell whether it had finished first.
            None if had_manifest && desired.kind.runs_once && !desired.has_finished => {
                return Err(RequestError::Other("the object has just been deleted".into()));
            }
            // The reconcile may have seen other replicas, or no object at all.
            Some(live) if desired.needs_autoscaler_lookup(live) => {
                desired.autoscaling = self.autoscalers.of(&desired.meta).await?;
            }
            _ => {}
        }
        Ok(())
    }

    async fn send(
        &self,
        objects: &Objects,
        write: &Write,
        undone: &mut Undone,
    ) -> Result<Value, RequestError> {
        match (write.send(objects, &self.key).await, &self.live) {
            (Err(error), Some(live)) if error.code() == Some(422) => {
                let invalid = InvalidWrite {
                    objects,
                    key: &self.key,
                    desired: &self.desired,
                    live,
                    has_only_idle_pods: self.has_only_idle_pods,
                    may_delete: self.may_delete,
                };
                invalid.work_around(write, error, &mut undone.removed_fields).await
            }
            (outcome, _) => outcome,
        }
    }
}
