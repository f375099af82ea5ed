//! How one cluster stands, and how old that knowledge is.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use kube::ResourceExt;
use serde::Serialize;
use towline_api::{
    Condition,
    cluster::{self, AgentFacts, ClusterPhase, ManagedCluster},
    signing,
    work_status::DELETING,
};

use super::{Facts, Tally, Tone, Work, WorkState, tally};

/// An agent renews within a lease's duration and a quarter. The rest is for clocks that differ.
const LATE_AFTER_LEASES: u32 = 2;
const LEAST_PATIENCE: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub enum ClusterState {
    /// The hub has marked it unreachable.
    Offline,
    /// Its heartbeat is overdue, and the hub has yet to say so.
    Silent,
    /// Its agent is heard, and says that the cluster's API server fails.
    Unhealthy,
    Pending,
    Joining,
    Leaving,
    Denied,
    Available,
}

impl ClusterState {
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
    /// What is amiss, if anything is.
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

pub(crate) fn is_late(cluster: &ManagedCluster, heartbeat: Timestamp, now: Timestamp) -> bool {
    let patience = (cluster.lease_duration() * LATE_AFTER_LEASES).max(LEAST_PATIENCE);
    heartbeat.checked_add(patience).is_ok_and(|due| due < now)
}

impl Cluster {
    pub(super) fn of(object: &Arc<ManagedCluster>, facts: &Facts, now: Timestamp) -> Self {
        let (name, conditions) = (object.name_any(), object.conditions());
        // Until the cluster joins, the lease bears the time at which the hub made it.
        let last_heartbeat =
            facts.heartbeats.get(&name).copied().filter(|_| conditions.is_true(cluster::JOINED));
        let is_late = last_heartbeat.is_some_and(|time| is_late(object, time, now));
        let (state, telling) = match object.phase() {
            ClusterPhase::Available | ClusterPhase::Unavailable if is_late => {
                (ClusterState::Silent, "")
            }
            ClusterPhase::Available => (ClusterState::Available, cluster::AVAILABLE),
            ClusterPhase::Unavailable => (ClusterState::Unhealthy, cluster::AVAILABLE),
            ClusterPhase::Unreachable => (ClusterState::Offline, cluster::AVAILABLE),
            ClusterPhase::Pending => (ClusterState::Pending, ""),
            ClusterPhase::Joining => (ClusterState::Joining, cluster::ACCEPTED),
            ClusterPhase::Denied => (ClusterState::Denied, cluster::ACCEPTED),
            ClusterPhase::Leaving => (ClusterState::Leaving, DELETING),
        };
        let telling = conditions.get(telling);
        let is_amiss = |condition: &&Condition| match &*condition.type_ {
            cluster::ACCEPTED | cluster::CERTIFICATE_ROTATED | cluster::CLOCK_SYNCED => {
                condition.status == false.into()
            }
            // Towline's own are there only while something is.
            other => other.starts_with("towline.dev/"),
        };
        let cause = match state {
            ClusterState::Available | ClusterState::Joining => conditions.iter().find(is_amiss),
            _ => telling,
        };
        let is_unsigned = facts.is_unsigned(&name, now);
        let note = match (cause, state) {
            (None, ClusterState::Joining) if is_unsigned => {
                format!("Its certificate request is {}.", signing::UNSIGNED)
            }
            (Some(condition), _) => towline_api::abridge(&condition.message, 400),
            (None, ClusterState::Silent) => "Its heartbeat is overdue.".into(),
            (None, ClusterState::Pending) => "It waits to be accepted.".into(),
            (None, ClusterState::Joining) => {
                "It is accepted, and its agent has yet to report.".into()
            }
            (None, _) => String::new(),
        };
        let changed = telling.and_then(|condition| condition.last_transition_time.timestamp());
        let is_known =
            state == ClusterState::Available || (state == ClusterState::Leaving && !is_late);
        let mut works: Vec<_> = (facts.works.get(&name).into_iter().flatten())
            .map(|work| Work::of(work, is_known))
            .collect();
        works.sort_by_key(|work| work.state);
        Self {
            since: last_heartbeat
                .filter(|_| state.is_silent())
                .or(changed)
                .or(object.creation_timestamp().map(|time| time.0)),
            noted_since: cause.and_then(|condition| condition.last_transition_time.timestamp()),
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

    pub fn proxy(&self) -> Option<&str> {
        self.agent.as_ref()?.proxy.as_deref()
    }

    pub fn via(&self) -> &str {
        self.proxy().unwrap_or(if self.agent.is_some() { "direct" } else { "unknown" })
    }

    /// With its warnings and its works taken in.
    pub fn tone(&self) -> Tone {
        let has_trouble =
            !self.note.is_empty() || self.work_counts.contains_key(&WorkState::Failed);
        match self.state {
            ClusterState::Available if has_trouble => Tone::Warning,
            state => state.tone(),
        }
    }
}
