//! What the agent remembers of one object between passes: a write under way, a failure to back off
//! from, and how often someone has undone our work.

use tokio::time::Instant;
use towline_api::{Condition, work::ManifestWork};
use towline_control::Backoff;

use super::{
    apply::{Refused, Written},
    contest::Contest,
    flight::Flight,
    health::PodWatch,
    release::Hold,
};

/// One spec of one work. A work that is made again under its name starts at generation 1 too.
#[derive(Clone, PartialEq)]
pub(super) struct Revision(Option<String>, Option<i64>);

impl Revision {
    pub(super) fn of(work: &ManifestWork) -> Self {
        Self(work.metadata.uid.clone(), work.metadata.generation)
    }
}

/// A revision, and the version of the object.
type Circumstances = (Revision, String);
type Write = Flight<Result<Written, Box<Refused>>>;

#[derive(Default)]
pub(super) struct Tracker {
    pub(super) write: Option<(Write, Revision)>,
    pub(super) removal: Option<Flight<Option<Hold>>>,
    pub(super) setback: Option<Setback>,
    pub(super) contest: Contest,
    pub(super) pods: Option<PodWatch>,
    /// The executor's rights were found sufficient for this revision and these RBAC rules.
    pub(super) permit: Option<(Revision, u64)>,
    /// What the condition rules gave.
    pub(super) verdicts: Option<(Circumstances, Vec<Condition>)>,
    /// Since when the object has waited for its kind, or to be let go of.
    pub(super) waiting_since: Option<Instant>,
}

pub(super) struct Setback {
    /// A change of them is worth a new try.
    pub(super) circumstances: Circumstances,
    pub(super) code: Option<u16>,
    pub(super) message: String,
    pub(super) object: Option<serde_json::Value>,
    pub(super) retry_at: Instant,
    pub(super) backoff: Backoff,
}

impl Tracker {
    pub(super) fn is_idle(&self) -> bool {
        matches!(
            self,
            Self { write: None, removal: None, setback: None, permit: None, verdicts: None, waiting_since: None, pods: None, contest }
                if contest.is_idle()
        )
    }
}
