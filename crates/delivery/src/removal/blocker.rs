//! Why objects that should go are still on a work's record.

use towline_connect::RequestError;
use towline_control::{Next, Outcome, Unfinished};

use crate::{applied_work::Entries, cluster::forbidden::with_remedy};

const MAX_NAMED: usize = 5;

pub(crate) enum Blocker {
    Finalizers(String),
    /// A write of ours is running, or another work has yet to take the object. Neither takes long.
    Busy,
    Failure(RequestError),
    /// The agent removes nothing for this reason, whose end queues the work again.
    Held(&'static str),
    /// Objects that were created after it have yet to go, and may need it for that.
    Dependents,
}

/// The objects that could not be removed yet.
pub(crate) struct Remaining {
    pub(crate) entries: Entries,
    /// Each with its object's name.
    pub(super) blockers: Vec<(String, Blocker)>,
    pub(crate) next: Next,
}

impl Default for Remaining {
    fn default() -> Self {
        Self { entries: Entries::new(), blockers: Vec::new(), next: Next::Idle }
    }
}

impl Remaining {
    /// Nothing if no object remains.
    pub(crate) fn describe(&self) -> Option<String> {
        self.list(|_| true)
    }

    pub(crate) fn describe_failures(&self) -> Option<String> {
        self.list(|blocker| matches!(blocker, Blocker::Failure(_)))
    }

    pub(crate) fn outcome(&self) -> Outcome {
        self.outcome_with(self.next)
    }

    pub(crate) fn outcome_with(&self, next: Next) -> Outcome {
        match self.describe() {
            Some(message) => Err(Unfinished::Waiting { reason: "RemovingObjects", message, next }),
            None => Ok(next),
        }
    }

    fn list(&self, is_wanted: impl Fn(&Blocker) -> bool) -> Option<String> {
        let mut lines = Vec::new();
        for (object, blocker) in self.blockers.iter().filter(|(_, blocker)| is_wanted(blocker)) {
            lines.push(match blocker {
                Blocker::Finalizers(names) if names.is_empty() => {
                    format!("{object} is being deleted")
                }
                Blocker::Finalizers(names) => format!("{object} waits for {names}"),
                Blocker::Held(reason) => format!("{object} stays while {reason}"),
                Blocker::Busy => {
                    format!("{object} waits for the server, or for another work to take it")
                }
                Blocker::Failure(error) => {
                    format!("{object} cannot be removed: {}", with_remedy(error))
                }
                // The object that it waits for is named instead.
                Blocker::Dependents => continue,
            });
            if lines.len() == MAX_NAMED {
                break;
            }
        }
        (!lines.is_empty()).then(|| lines.join("; "))
    }
}
