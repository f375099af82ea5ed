//! What the agent remembers of one object between reconciles. Most objects need nothing.

use std::collections::BTreeMap;

use serde_json::Value;
use tokio::time::Instant;
use towline_api::{Condition, work::ResourceIdentifier};
use towline_control::Backoff;
use towline_kinds::health::pods::LastProgress;

use super::contest::Contest;
use crate::{
    cluster::pods::PodWatch,
    object::writer::{WriteError, Written},
    pending_write::PendingWrite,
    removal::blocker::Blocker,
    work_id::SpecVersion,
};

/// The values are boxed, because a map makes room for eleven at a time.
pub(crate) type ObjectStates = BTreeMap<ResourceIdentifier, Box<ObjectState>>;

#[derive(Default)]
pub(crate) struct ObjectState {
    pub(crate) write: Option<RunningWrite>,
    pub(crate) removal: Option<PendingWrite<Option<Blocker>>>,
    /// Since when the object has waited for its kind to be served, or to be removed.
    pub(crate) waiting_since: Option<Instant>,
    /// The wave of an object that is being removed.
    pub(crate) wave: Option<i64>,
    pub(super) failed_write: Option<FailedWrite>,
    pub(super) contest: Contest,
    pub(super) pods: Option<PodWatch>,
    pub(super) last_progress: LastProgress,
    /// The executor's rights were found sufficient for this spec and this epoch of RBAC.
    pub(super) authorized_for: Option<(SpecVersion, u64)>,
    /// What the condition rules gave. It is kept because CEL is costly.
    pub(super) rule_results: Option<(Versions, Vec<Condition>)>,
}

pub(crate) struct RunningWrite {
    pub(crate) pending: PendingWrite<Result<Written, Box<WriteError>>>,
    pub(super) spec: SpecVersion,
}

/// The versions of a work's spec and of one of its objects.
#[derive(PartialEq)]
pub(super) struct Versions {
    pub(super) spec: SpecVersion,
    /// Empty for an object that does not exist.
    pub(super) object: String,
}

pub(super) struct FailedWrite {
    /// A change of either is worth a new try at once.
    pub(super) versions: Versions,
    pub(super) code: Option<u16>,
    pub(super) message: String,
    /// The object as the writer read it. The watch lacks it if it has no label of ours.
    pub(super) object: Option<Value>,
    pub(super) retry_at: Instant,
    pub(super) backoff: Backoff,
}

impl ObjectState {
    pub(crate) fn is_empty(&self) -> bool {
        self.write.is_none()
            && self.removal.is_none()
            && self.waiting_since.is_none()
            && self.failed_write.is_none()
            && self.contest.is_empty()
            && self.pods.is_none()
            && self.last_progress.is_empty()
            && self.authorized_for.is_none()
            && self.rule_results.is_none()
    }
}
