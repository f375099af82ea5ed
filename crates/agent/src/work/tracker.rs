//! What the agent remembers of one object between passes: a write under way, a failure to back off
//! from, and how often someone has undone our work.

use std::time::Duration;

use tokio::time::Instant;
use towline_api::{Condition, work::ManifestWork};
use towline_control::{Backoff, install::FIELD_MANAGER, json};

use super::{
    apply::{Refused, Written},
    drift::Drift,
    flight::Flight,
    release::Hold,
};

/// Drift this soon after a repair looks like an answer to it.
const ANSWER_WINDOW: Duration = Duration::from_secs(5);
const FREE_ROUNDS: u32 = 10;
const LONGEST_TRUCE: Duration = Duration::from_secs(300);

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
    /// What that write undoes, if it is a repair.
    pub(super) drift: Option<Drift>,
    pub(super) removal: Option<Flight<Option<Hold>>>,
    pub(super) setback: Option<Setback>,
    pub(super) contest: Contest,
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
            Self { write: None, removal: None, setback: None, permit: None, verdicts: None, waiting_since: None, contest, drift: _ }
                if contest.last_repair.is_none()
        )
    }
}

#[derive(Default)]
pub(super) struct Contest {
    rounds: u32,
    last_repair: Option<Instant>,
    /// Drift has been seen and not yet repaired.
    is_open: bool,
    /// Who keeps changing what, once we know.
    pub(super) description: Option<String>,
}

impl Contest {
    /// On drift: how long to leave it. Zero means that it is repaired now.
    pub(super) fn hold_off(&mut self, now: Instant) -> Duration {
        if !std::mem::replace(&mut self.is_open, true) {
            self.settle(now);
            (self.rounds, self.is_open) = (self.rounds.saturating_add(1), true);
        }
        let doublings = self.rounds.checked_sub(FREE_ROUNDS + 1);
        let truce = doublings
            .map_or(Duration::ZERO, |n| Duration::from_secs(1 << n.min(16)).min(LONGEST_TRUCE));
        let left = self
            .last_repair
            .map_or(Duration::ZERO, |last| (last + truce).saturating_duration_since(now));
        if left.is_zero() {
            (self.last_repair, self.is_open) = (Some(now), false);
        }
        left
    }

    /// While there is no drift: forgets the contest once it is over, or says when it will be.
    pub(super) fn settle(&mut self, now: Instant) -> Option<Duration> {
        let left =
            self.last_repair.map(|last| (last + ANSWER_WINDOW).saturating_duration_since(now));
        let left = left.filter(|left| !left.is_zero());
        self.is_open = false;
        if left.is_none() {
            *self = Self::default();
        }
        left
    }

    pub(super) fn is_serious(&self) -> bool {
        self.rounds > FREE_ROUNDS
    }
}

/// Names the field, and the managers that wrote the object last.
pub(super) fn describe_contest(object: Option<&serde_json::Value>, field: Option<&str>) -> String {
    let entries =
        object.map(|object| json::items(&object["metadata"]["managedFields"])).unwrap_or_default();
    let others = || {
        entries
            .iter()
            .filter(|entry| entry["subresource"] != "status" && entry["manager"] != FIELD_MANAGER)
    };
    let latest = others().filter_map(|entry| entry["time"].as_str()).max();
    let managers: Vec<_> = others()
        .filter(|e| e["time"].as_str() == latest)
        .filter_map(|e| e["manager"].as_str())
        .collect();
    let who = if managers.is_empty() {
        "another controller or work".to_owned()
    } else {
        managers.join(" or ")
    };
    let what = match (object, field) {
        (None, _) => "deleting the object".to_owned(),
        (_, Some(field)) => format!("changing {field}"),
        (_, None) => "removing Towline's label, annotation or owner reference".to_owned(),
    };
    format!("{who} keeps {what}, so repairs are slowed down")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn repairs_slow_down_only_while_they_are_undone_at_once() {
        let (mut contest, mut now) = (Contest::default(), Instant::now());
        let mut round = |after: u64| {
            now += Duration::from_secs(after);
            let wait = contest.hold_off(now);
            if !wait.is_zero() {
                now += wait;
                assert_eq!(contest.hold_off(now), Duration::ZERO);
            }
            wait.as_secs()
        };
        let waits: Vec<_> = (0..15).map(|_| round(0)).collect();
        assert_eq!(waits, [0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1, 2, 4, 8, 16]);
        assert!((0..30).all(|_| round(6) == 0));
    }
}
