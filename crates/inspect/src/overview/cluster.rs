//! The state of one cluster.

use std::sync::Arc;

use jiff::Timestamp;
use kube::ResourceExt;
use serde::Serialize;
use towline_api::{
    Condition,
    cluster::{self, AgentFacts, ClusterPhase, ManagedCluster},
    maintenance::{HUB_RESTORED, PAUSED},
    signing,
    work_status::DELETING,
};
use towline_control::Key;

use super::{
    heartbeat::is_late,
    snapshot::Snapshot,
    tally::{Tally, tally},
    tone::Tone,
    work::{Work, WorkState},
};

/// What [`Cluster::via`] returns for an agent that uses no proxy.
pub(crate) const DIRECT_ROUTE: &str = "direct";
/// What [`Cluster::via`] returns if no agent has reported its route.
pub(crate) const UNKNOWN_ROUTE: &str = "unknown";
const MAX_NOTE_CHARS: usize = 400;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub enum ClusterState {
    /// The hub has marked it unreachable.
    Offline,
    /// Its heartbeat is overdue, and the hub has not marked it unreachable yet.
    Silent,
    /// Its agent sends heartbeats, and reports that the cluster's API server fails.
    Unhealthy,
    Pending,
    Joining,
    Leaving,
    Denied,
    Available,
}

impl ClusterState {
    pub(super) fn of(
        cluster: &ManagedCluster,
        heartbeat: Option<Timestamp>,
        now: Timestamp,
    ) -> Self {
        let is_late = heartbeat.is_some_and(|time| is_late(cluster, time, now));
        match cluster.phase() {
            ClusterPhase::Available | ClusterPhase::Unavailable if is_late => Self::Silent,
            ClusterPhase::Available => Self::Available,
            ClusterPhase::Unavailable => Self::Unhealthy,
            ClusterPhase::Unreachable => Self::Offline,
            ClusterPhase::Pending => Self::Pending,
            ClusterPhase::Joining => Self::Joining,
            ClusterPhase::Denied => Self::Denied,
            ClusterPhase::Leaving => Self::Leaving,
        }
    }

    /// The type of the condition that says since when, and why, a cluster is in this state.
    fn condition_type(self) -> Option<&'static str> {
        match self {
            Self::Available | Self::Unhealthy | Self::Offline => Some(cluster::AVAILABLE),
            Self::Joining | Self::Denied => Some(cluster::ACCEPTED),
            Self::Leaving => Some(DELETING),
            Self::Silent | Self::Pending => None,
        }
    }

    pub fn is_silent(self) -> bool {
        matches!(self, Self::Offline | Self::Silent)
    }

    pub fn is_heard(self) -> bool {
        matches!(self, Self::Available | Self::Unhealthy)
    }

    pub fn tone(self) -> Tone {
        match self {
            Self::Offline | Self::Silent | Self::Unhealthy => Tone::Bad,
            Self::Pending | Self::Joining | Self::Leaving => Tone::Busy,
            Self::Denied => Tone::Quiet,
            Self::Available => Tone::Good,
        }
    }
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Cluster {
    pub name: String,
    pub state: ClusterState,
    pub since: Option<Timestamp>,
    pub last_heartbeat: Option<Timestamp>,
    /// What is wrong with it. It is empty if nothing is.
    pub note: String,
    #[serde(skip)]
    pub noted_since: Option<Timestamp>,
    pub agent: Option<AgentFacts>,
    #[serde(rename = "works")]
    pub work_counts: Tally<WorkState>,
    #[serde(skip)]
    pub works: Vec<Work>,
    #[serde(skip)]
    pub object: Arc<ManagedCluster>,
}

impl Cluster {
    pub(super) fn of(object: &Arc<ManagedCluster>, snapshot: &Snapshot, now: Timestamp) -> Self {
        let name = object.name_any();
        let conditions = object.conditions();
        let last_heartbeat = last_heartbeat(object, snapshot.heartbeats.get(&name));
        let state = ClusterState::of(object, last_heartbeat, now);
        let state_condition = state.condition_type().and_then(|type_| conditions.get(type_));

        let cause = match state {
            ClusterState::Available | ClusterState::Joining => {
                conditions.iter().find(|condition| is_problem(condition))
            }
            _ => state_condition,
        };
        let note = match cause.filter(|condition| !condition.message.is_empty()) {
            Some(condition) => towline_api::abridge(&condition.message, MAX_NOTE_CHARS),
            None => default_note(state, snapshot.is_signing_overdue(&name, now)),
        };

        let is_reporting = is_reporting(object, state, last_heartbeat, now);
        let reported = snapshot.works.get(&name).into_iter().flatten();
        let mut works: Vec<_> = reported.map(|work| Work::of(work, is_reporting)).collect();
        works.sort_by_key(|work| work.state);

        let silent_since = if state.is_silent() { last_heartbeat } else { None };
        let created = object.creation_timestamp().map(|time| time.0);
        Self {
            since: silent_since.or(state_condition.and_then(transition_time)).or(created),
            noted_since: cause.and_then(transition_time),
            work_counts: tally(works.iter().map(|work| work.state)),
            agent: object.agent(),
            object: object.clone(),
            name,
            state,
            last_heartbeat,
            note,
            works,
        }
    }

    /// Whether what its agent last said of its works can be taken as current.
    pub(crate) fn is_reporting(&self, now: Timestamp) -> bool {
        is_reporting(&self.object, self.state, self.last_heartbeat, now)
    }

    /// An application may be in several works.
    pub(crate) fn works_of(&self, rollout: &Key) -> impl Iterator<Item = &Work> {
        let is_its = move |work: &&Work| work.reported.rollout.iter().any(|it| it.0 == *rollout);
        self.works.iter().filter(is_its)
    }

    pub(crate) fn credential_expiry(&self) -> Option<Timestamp> {
        self.agent.as_ref()?.certificate_expiry
    }

    pub fn proxy(&self) -> Option<&str> {
        self.agent.as_ref()?.proxy.as_deref()
    }

    pub fn via(&self) -> &str {
        self.proxy().unwrap_or(if self.agent.is_some() { DIRECT_ROUTE } else { UNKNOWN_ROUTE })
    }

    /// Unlike the tone of its state, this takes account of its note and its failed works.
    pub fn tone(&self) -> Tone {
        let has_trouble =
            !self.note.is_empty() || self.work_counts.contains_key(&WorkState::Failed);
        match self.state {
            ClusterState::Available if has_trouble => Tone::Warning,
            state => state.tone(),
        }
    }
}

fn is_reporting(
    cluster: &ManagedCluster,
    state: ClusterState,
    last_heartbeat: Option<Timestamp>,
    now: Timestamp,
) -> bool {
    match state {
        ClusterState::Available => true,
        ClusterState::Leaving => last_heartbeat.is_none_or(|time| !is_late(cluster, time, now)),
        _ => false,
    }
}

/// Until a cluster joins, its Lease only shows when the hub created it, which is no heartbeat.
pub(super) fn last_heartbeat(
    cluster: &ManagedCluster,
    renewal: Option<&Timestamp>,
) -> Option<Timestamp> {
    if cluster.conditions().is_true(cluster::JOINED) { renewal.copied() } else { None }
}

fn is_problem(condition: &Condition) -> bool {
    match &*condition.type_ {
        cluster::ACCEPTED | cluster::CERTIFICATE_ROTATED | cluster::CLOCK_SYNCED => {
            condition.status == false.into()
        }
        // These two are troubles of their own.
        PAUSED | HUB_RESTORED => false,
        _ => condition.is_own_warning(),
    }
}

/// The note for a state that no condition explains.
fn default_note(state: ClusterState, is_signing_overdue: bool) -> String {
    match state {
        ClusterState::Silent => "Its heartbeat is overdue.".into(),
        ClusterState::Unhealthy => "Its agent reports that its API server fails.".into(),
        ClusterState::Pending => "It waits to be accepted.".into(),
        ClusterState::Joining if is_signing_overdue => {
            format!("Its certificate request is {}.", signing::UNSIGNED)
        }
        ClusterState::Joining => "It is accepted, and its agent has yet to report.".into(),
        _ => String::new(),
    }
}

fn transition_time(condition: &Condition) -> Option<Timestamp> {
    condition.last_transition_time.timestamp()
}
