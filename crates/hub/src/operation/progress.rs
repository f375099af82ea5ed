//! How one cluster stands with an order that it has been given.

use jiff::Timestamp;
use towline_api::{
    cluster::ManagedCluster,
    operation::{Answer, OperationType, Order, OrderResult, OrderState},
};
use towline_schedule::rollout::{Attempt, Pace, Report, State};

use super::upgrade_work::{Finding, UpgradeWork};

/// A cluster's entry in the status.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Progress {
    pub(super) state: OrderState,
    pub(super) message: String,
    /// It has gone silent since it was given the order, which may be the cause.
    pub(super) is_suspect: bool,
}

impl Progress {
    pub(super) fn new(state: OrderState, message: &str) -> Self {
        Self { state, message: message.to_owned(), is_suspect: false }
    }

    /// Nothing for a cluster that takes no part.
    pub(super) fn in_rollout(&self) -> Option<State> {
        Some(match self.state {
            OrderState::Failed => State::Failed { is_overdue: true },
            OrderState::TimedOut => State::TimedOut,
            OrderState::Progressing => State::Progressing,
            OrderState::Soaking => State::Soaking,
            OrderState::Waiting => State::Waiting,
            OrderState::Paused | OrderState::Offline => {
                State::Offline { was_known: !self.is_suspect }
            }
            OrderState::Succeeded => State::Succeeded,
            OrderState::Skipped => return None,
        })
    }
}

/// What the cluster says of this order.
pub(super) fn finding(
    type_: OperationType,
    cluster: &ManagedCluster,
    order: &Order,
    work: Option<&UpgradeWork>,
) -> Finding {
    match type_ {
        OperationType::Upgrade => {
            let own = work.filter(|work| work.note.id == order.id && !work.meta.is_terminating);
            own.map_or(Finding::Nothing, |work| work.finding.clone())
        }
        _ => cluster
            .answer(type_)
            .filter(|it| it.id == order.id)
            .map_or(Finding::Nothing, Finding::Answered),
    }
}

pub(super) fn has_succeeded(finding: &Finding) -> bool {
    matches!(finding, Finding::Answered(Answer { result: OrderResult::Done, .. }))
}

/// Also returns the time at which it will change if nothing else does.
pub(super) fn judge(
    finding: &Finding,
    order: &Order,
    cluster: &ManagedCluster,
    pace: &Pace,
    now: Timestamp,
) -> (Progress, Option<Timestamp>) {
    let failed = |why: &str| (Report::Degraded { since: None, why: String::new() }, why.to_owned());
    let (report, message) = match finding {
        Finding::Nothing | Finding::ReadyForInstaller => (Report::Silent, String::new()),
        Finding::Starting => {
            (Report::Progressing { since: None }, "its installer has not started".into())
        }
        Finding::CannotStart(why) => failed(why),
        Finding::Answered(Answer { result, message, .. }) => match result {
            OrderResult::Running => (Report::Progressing { since: None }, message.clone()),
            OrderResult::Done => (Report::Healthy { since: None }, String::new()),
            OrderResult::Failed => failed(message),
            OrderResult::Skipped => return (Progress::new(OrderState::Skipped, message), None),
        },
    };
    let attempt = Attempt {
        started: order.started,
        healthy_since: order.healthy_since,
        unreachable_since: cluster.unreachable_since(),
        report: &report,
    };
    let (state, changes_at) = attempt.judge(pace, now);
    let progress = match state {
        State::Succeeded => Progress::new(OrderState::Succeeded, ""),
        State::Soaking => Progress::new(OrderState::Soaking, ""),
        State::Progressing | State::Waiting => Progress::new(OrderState::Progressing, &message),
        State::Failed { .. } => Progress::new(OrderState::Failed, &message),
        State::TimedOut if has_succeeded(finding) => {
            Progress::new(OrderState::TimedOut, "it went silent afterwards")
        }
        State::TimedOut => Progress::new(OrderState::TimedOut, &message),
        State::Offline { was_known } => Progress {
            is_suspect: !was_known,
            ..Progress::new(OrderState::Offline, "it has the order, and has not answered")
        },
    };
    (progress, changes_at)
}
