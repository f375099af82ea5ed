//! The manifest as it is to be now, with the cluster's own value wherever the cluster decides.

use serde_json::Value;
use towline_control::json::map_at;

use super::desired::Desired;
use crate::{cluster::autoscalers::Autoscaling, merge};

/// A Job has this TTL, a year, until its result is on the record. With its own it could finish and
/// be deleted while the agent is away, and nothing would tell whether it had run.
const HELD_TTL_SECONDS: i64 = 365 * 24 * 3600;
const TTL: &str = "/spec/ttlSecondsAfterFinished";

impl Desired {
    /// The contents of an object that is yet to be created.
    pub(crate) fn new_contents(&self) -> Value {
        let mut body = self.body.clone();
        self.hold_ttl(&mut body);
        body
    }

    /// `before` is the shape of an earlier manifest, if this one is a change from that.
    pub(crate) fn contents_for(&self, live: &Value, before: &Value) -> Value {
        let mut body = self.retained.as_ref().unwrap_or(&self.body).clone();
        // A Job that has its own TTL already is left so, since a change would look like a repair.
        let has_own_ttl = self.is_applied_to(live) && live.pointer(TTL) == body.pointer(TTL);
        if !self.is_result_recorded && !has_own_ttl {
            self.hold_ttl(&mut body);
        }
        merge::keep_filled_in(self.kind, &self.schema.root, live, &mut body, before);
        self.retain_for_copy(live, &mut body);
        self.keep_autoscaled_replicas(live, &mut body);
        body
    }

    fn hold_ttl(&self, body: &mut Value) {
        if self.kind.runs_once
            && let Some(ttl) = body.pointer_mut(TTL)
            && ttl.as_i64().is_some_and(|seconds| (0..HELD_TTL_SECONDS).contains(&seconds))
        {
            *ttl = HELD_TTL_SECONDS.into();
        }
    }

    /// The manifest's TTL, once it is safe to give it to `live`.
    pub(crate) fn ttl_to_release(&self, live: &Value) -> Option<&Value> {
        let is_held =
            self.kind.runs_once && live.pointer(TTL).is_some_and(|ttl| *ttl == HELD_TTL_SECONDS);
        if !is_held || !self.is_result_recorded {
            return None;
        }
        self.body.pointer(TTL).filter(|own| **own != HELD_TTL_SECONDS)
    }

    pub(crate) fn replicas_pointer(&self) -> Option<&str> {
        let built_in = if self.kind.runs_once { None } else { self.kind.replicas };
        self.schema.replicas.as_deref().or(built_in)
    }

    pub(crate) fn needs_autoscaler_lookup(&self, live: &Value) -> bool {
        self.autoscaling == Autoscaling::NotLookedUp && self.may_rescale(live)
    }

    /// Whether a write could change the replicas of `live`, so that its autoscaler matters.
    fn may_rescale(&self, live: &Value) -> bool {
        let Some(pointer) = self.replicas_pointer() else { return false };
        match (live.pointer(pointer), self.body.pointer(pointer)) {
            (None, _) => false,
            (Some(theirs), Some(ours)) => theirs != ours,
            (Some(_), None) => !self.is_applied_to(live),
        }
    }

    fn keep_autoscaled_replicas(&self, live: &Value, body: &mut Value) {
        let Autoscaling::On { goes_to_zero } = self.autoscaling else { return };
        let Some(pointer) = self.replicas_pointer() else { return };
        let Some(theirs) = live.pointer(pointer) else { return };
        // Zero switches such an autoscaler off, so only a person can have chosen it.
        let has_zero = *theirs == 0 || body.pointer(pointer).is_some_and(|ours| *ours == 0);
        if has_zero && !goes_to_zero {
            return;
        }
        let steps: Vec<_> = pointer.split('/').skip(1).collect();
        if let Some((field, parents)) = steps.split_last() {
            map_at(body, parents).insert((*field).to_owned(), theirs.clone());
        }
    }
}
