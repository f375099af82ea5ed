//! The clusters that a rollout counts apart, because a person has paused or cordoned them.

use towline_api::{cluster::ManagedCluster, maintenance::Pause};
use towline_schedule::rollout::{Attempt, Pace, Report, State};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum SetAside {
    Paused,
    Cordoned,
}

impl SetAside {
    /// For a cluster that lacks the present template. It takes its turn once it is let go, so a
    /// rollout that has stopped meanwhile never reaches it.
    pub(crate) fn without_work(cluster: &ManagedCluster, has_earlier_work: bool) -> Option<Self> {
        if cluster.pause().is_some() {
            Some(Self::Paused)
        } else {
            (cluster.is_cordoned() && !has_earlier_work).then_some(Self::Cordoned)
        }
    }

    /// For a cluster that has the template. A failure from before the pause still counts, or pausing
    /// a broken canary to repair it would send the template to the others.
    pub(crate) fn with_work(
        state: State,
        attempt: &Attempt<'_>,
        pace: &Pace,
        pause: Option<Pause>,
        is_held: bool,
    ) -> Option<Self> {
        if is_held {
            return Some(Self::Paused);
        }
        let paused_at = pause.filter(|_| state != State::Succeeded)?.since;
        let had_failed = match (attempt.report, paused_at) {
            (_, None) => state.is_failure(),
            (Report::Degraded { since, .. } | Report::NotApplied { since, .. }, _) => {
                *since <= paused_at
            }
            (_, Some(time)) => attempt.judge(pace, time).0.is_failure(),
        };
        (!had_failed).then_some(Self::Paused)
    }

    pub(crate) fn word(self) -> &'static str {
        match self {
            Self::Paused => "paused",
            Self::Cordoned => "cordoned",
        }
    }

    /// The words that follow the cluster's name.
    pub(crate) fn cause(self) -> &'static str {
        match self {
            Self::Paused => "is paused: it gets no update until `towline resume`.",
            Self::Cordoned => "is cordoned: it gets no first revision until `towline uncordon`.",
        }
    }
}

#[cfg(test)]
mod tests {
    use jiff::Timestamp;

    use super::*;

    #[test]
    fn only_a_failure_from_before_the_pause_counts() {
        let at = |second| Timestamp::from_second(second).ok();
        let mut pause = Pause::default();
        pause.since = at(100);
        let pace = Pace::read(&Default::default()).unwrap();
        for (report, expected) in [
            (Report::Degraded { since: at(50), why: String::new() }, None),
            (Report::Degraded { since: at(150), why: String::new() }, Some(SetAside::Paused)),
            (Report::Progressing { since: at(50) }, Some(SetAside::Paused)),
            (Report::Healthy { since: at(50) }, None),
        ] {
            let started = Timestamp::UNIX_EPOCH;
            let attempt =
                Attempt { started, healthy_since: None, report: &report, unreachable_since: None };
            let (state, _) = attempt.judge(&pace, at(200).unwrap());
            assert_eq!(
                SetAside::with_work(state, &attempt, &pace, Some(pause.clone()), false),
                expected,
                "{report:?}"
            );
        }
    }
}
