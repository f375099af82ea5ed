//! How one cluster stands in a rollout.

use jiff::{SignedDuration, Timestamp};

use super::Pace;

/// An apply can fail for a moment, while a namespace or a CRD is on its way.
const APPLY_GRACE: SignedDuration = SignedDuration::from_secs(5);

/// What an agent says of its work's present generation. The times are of its clock.
#[derive(Clone, Debug, PartialEq)]
pub enum Report {
    Silent,
    Progressing { since: Option<Timestamp> },
    NotApplied { since: Option<Timestamp>, why: String },
    Degraded { since: Option<Timestamp>, why: String },
    Healthy { since: Option<Timestamp> },
}

/// A work that has the present template. The times are of the hub's clock.
#[derive(Clone, Copy, Debug)]
pub struct Attempt<'a> {
    pub started: Timestamp,
    pub healthy_since: Option<Timestamp>,
    pub report: &'a Report,
    /// If the cluster has joined and no longer reports.
    pub unreachable_since: Option<Timestamp>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum State {
    Succeeded,
    Soaking,
    Progressing,
    /// It keeps its place among the concurrent ones until the deadline.
    Failed {
        is_overdue: bool,
    },
    TimedOut,
    /// It has not taken the work, which says nothing of the work unless it went offline since.
    Offline {
        was_known: bool,
    },
    Waiting,
}

impl State {
    pub fn is_failure(self) -> bool {
        matches!(self, Self::Failed { .. } | Self::TimedOut)
    }

    pub(super) fn is_under_way(self) -> bool {
        matches!(self, Self::Soaking | Self::Progressing)
    }

    pub fn word(self) -> &'static str {
        match self {
            Self::Succeeded => "succeeded",
            Self::Soaking => "soaking",
            Self::Progressing => "progressing",
            Self::Failed { .. } => "failed",
            Self::TimedOut => "timed out",
            Self::Offline { .. } => "offline",
            Self::Waiting => "waiting",
        }
    }
}

impl Attempt<'_> {
    /// The state, and when it changes if nothing else does.
    pub fn judge(&self, pace: &Pace, now: Timestamp) -> (State, Option<Timestamp>) {
        // A condition's time may be from an earlier generation, or from a clock that runs ahead.
        let from = |since: &Option<Timestamp>| {
            since
                .filter(|since| *since <= now)
                .map_or(self.started, |since| since.max(self.started))
        };
        let until = |start: Timestamp, span: Option<SignedDuration>, during, after| match span
            .and_then(|span| start.checked_add(span).ok())
        {
            Some(end) if end <= now => (after, None),
            end => (during, end),
        };
        let failed = |since| {
            until(
                from(since),
                pace.deadline,
                State::Failed { is_overdue: false },
                State::Failed { is_overdue: true },
            )
        };
        let offline = State::Offline {
            was_known: self.unreachable_since.is_some_and(|since| since <= self.started),
        };
        let is_cut_off = self.unreachable_since.is_some() && pace.deadline.is_none();
        match self.report {
            Report::Silent if is_cut_off => (offline, None),
            Report::Silent => until(self.started, pace.deadline, State::Progressing, offline),
            Report::Progressing { .. } if is_cut_off => (State::TimedOut, None),
            Report::Progressing { since } => {
                until(from(since), pace.deadline, State::Progressing, State::TimedOut)
            }
            Report::NotApplied { since, .. } => {
                match until(from(since), Some(APPLY_GRACE), State::Progressing, State::Waiting) {
                    (State::Waiting, _) => failed(since),
                    early => early,
                }
            }
            Report::Degraded { since, .. } => failed(since),
            Report::Healthy { .. } if !pace.soaks() => (State::Succeeded, None),
            Report::Healthy { since } => {
                let start = from(since).max(self.healthy_since.unwrap_or(now));
                // It went offline on the new template, before it had proved itself.
                match self
                    .unreachable_since
                    .is_some_and(|lost| lost.duration_since(start) < pace.soak)
                {
                    true => (State::TimedOut, None),
                    false => until(start, Some(pace.soak), State::Soaking, State::Succeeded),
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    fn at(second: i64) -> Timestamp {
        Timestamp::from_second(1_800_000_000 + second).unwrap()
    }

    fn state(
        report: Report,
        healthy: Option<i64>,
        lost: Option<i64>,
        deadline: &str,
        now: i64,
    ) -> (State, Option<Timestamp>) {
        let strategy = json!({"type": "Progressive", "progressive": {"minSuccessTime": "30s", "progressDeadline": deadline}});
        let attempt = Attempt {
            started: at(0),
            healthy_since: healthy.map(at),
            report: &report,
            unreachable_since: lost.map(at),
        };
        attempt.judge(&Pace::new(&from_value(strategy).unwrap()).unwrap(), at(now))
    }

    #[test]
    fn only_the_time_on_this_generation_counts() {
        let (healthy, long_ago) = (|since| Report::Healthy { since }, Some(at(-9999)));
        assert_eq!(
            state(healthy(long_ago), None, None, "1m", 100),
            (State::Soaking, Some(at(130)))
        );
        assert_eq!(state(healthy(long_ago), Some(100), None, "1m", 130), (State::Succeeded, None));
        assert_eq!(
            state(healthy(Some(at(120))), Some(100), None, "1m", 130),
            (State::Soaking, Some(at(150)))
        );
        assert_eq!(
            state(Report::Progressing { since: long_ago }, None, None, "1m", 59),
            (State::Progressing, Some(at(60)))
        );
        assert_eq!(
            state(Report::Progressing { since: Some(at(9999)) }, None, None, "1m", 60),
            (State::TimedOut, None)
        );
        let refused = || Report::NotApplied { since: long_ago, why: String::new() };
        assert_eq!(state(refused(), None, None, "1m", 1), (State::Progressing, Some(at(5))));
        assert_eq!(
            state(refused(), None, None, "1m", 5),
            (State::Failed { is_overdue: false }, Some(at(60)))
        );
    }

    #[test]
    fn a_cluster_that_never_answers_is_offline_and_one_that_falls_silent_has_failed() {
        assert_eq!(
            state(Report::Silent, None, None, "1m", 60).0,
            State::Offline { was_known: false }
        );
        assert_eq!(state(Report::Silent, None, None, "None", 9999).0, State::Progressing);
        assert_eq!(
            state(Report::Silent, None, Some(-5), "None", 0).0,
            State::Offline { was_known: true }
        );
        assert_eq!(
            state(Report::Healthy { since: None }, Some(0), Some(29), "None", 99).0,
            State::TimedOut
        );
        assert_eq!(
            state(Report::Healthy { since: None }, Some(0), Some(30), "None", 99).0,
            State::Succeeded
        );
    }
}
