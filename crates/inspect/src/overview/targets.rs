//! How a rollout stands on single clusters, and why.

use std::collections::{HashMap, HashSet};

use towline_api::{
    application::Progress,
    cluster_states::{ClusterStates, ClusterStep},
    replica_set::ManifestWorkReplicaSet,
};
use towline_control::Key;

use super::{
    cluster::{Cluster, ClusterState},
    work::WorkState,
};

/// One cluster of a rollout.
#[non_exhaustive]
pub struct Target<'a> {
    pub cluster: &'a str,
    pub state: WorkState,
    /// It has not become healthy by the rollout's deadline, and so counts as failed.
    pub is_timed_out: bool,
    pub reason: String,
}

/// What a rollout's own status says of single clusters.
pub struct HubVerdicts {
    key: Key,
    listed: HashMap<String, (ClusterStep, String)>,
    others: Option<ClusterStep>,
    /// The listed clusters that have not been sent the template for their reason.
    held: HashSet<String>,
}

impl HubVerdicts {
    pub fn of(rollout: &ManifestWorkReplicaSet) -> Self {
        let states = ClusterStates::of(rollout);
        let mut listed = HashMap::new();
        for entry in states.listed {
            let verdict = (entry.state, entry.reason);
            listed.extend(entry.clusters.into_iter().map(|name| (name, verdict.clone())));
        }
        let mut held = HashSet::new();
        for entry in rollout.status.as_ref().and_then(Progress::of).unwrap_or_default().held {
            let step = if entry.has_failed { ClusterStep::Failed } else { ClusterStep::Waiting };
            let verdict = (step, entry.reason);
            held.extend(entry.clusters.iter().cloned());
            listed.extend(entry.clusters.into_iter().map(|name| (name, verdict.clone())));
        }
        Self { key: Key::of(rollout), listed, others: states.others, held }
    }

    pub(super) fn cover_every_cluster(&self) -> bool {
        self.others.is_some()
    }

    fn step(&self, cluster: &str) -> Option<ClusterStep> {
        self.listed.get(cluster).map(|(step, _)| *step).or(self.others)
    }

    fn is_timed_out(&self, cluster: &str, state: WorkState) -> bool {
        state == WorkState::Failed && self.step(cluster) == Some(ClusterStep::TimedOut)
    }

    /// The same as that of its [`Target`], at less cost.
    pub(crate) fn word(&self, cluster: &str, state: WorkState) -> String {
        word(state, self.is_timed_out(cluster, state))
    }

    /// `of_work` is the state of the cluster's work, if that has the present template. Only the hub
    /// knows of a deadline that has passed, or of a work that it cannot write.
    pub(super) fn state(&self, cluster: &str, of_work: Option<WorkState>) -> WorkState {
        match (self.step(cluster), of_work) {
            (_, Some(WorkState::Stale))
            | (Some(ClusterStep::Offline), Some(WorkState::Progressing)) => WorkState::Stale,
            (Some(ClusterStep::TimedOut), _) | (Some(ClusterStep::Failed), None) => {
                WorkState::Failed
            }
            (Some(ClusterStep::Failed), _) if self.held.contains(cluster) => WorkState::Failed,
            (_, of_work) => of_work.unwrap_or(WorkState::Waiting),
        }
    }

    /// For a user who may read no work.
    pub(super) fn state_without_work(&self, cluster: &str, is_reporting: bool) -> WorkState {
        match self.step(cluster) {
            Some(ClusterStep::Waiting) | None => WorkState::Waiting,
            _ if !is_reporting => WorkState::Stale,
            Some(ClusterStep::Offline) => WorkState::Stale,
            Some(ClusterStep::Failed | ClusterStep::TimedOut) => WorkState::Failed,
            Some(ClusterStep::Progressing) => WorkState::Progressing,
            Some(ClusterStep::Succeeded) => WorkState::Healthy,
        }
    }

    /// `state` is the one that the cluster has in its group.
    pub fn target<'a>(
        &self,
        name: &'a str,
        state: WorkState,
        cluster: Option<&Cluster>,
    ) -> Target<'a> {
        let is_timed_out = self.is_timed_out(name, state);
        let stated = self.listed.get(name).map_or("", |(_, reason)| reason);
        let work = cluster.and_then(|it| it.works_of(&self.key).min_by_key(|work| work.state));
        let reason = match (state, work) {
            _ if self.held.contains(name) || (is_timed_out && !stated.is_empty()) => stated.into(),
            (WorkState::Waiting, _) => {
                format!("It has not been sent this template.{}", cluster.map_or("", why_waiting))
            }
            (WorkState::Stale, _) => why_stale(cluster).into(),
            (_, Some(work)) => work.reason(),
            (_, None) => stated.into(),
        };
        Target { cluster: name, state, is_timed_out, reason }
    }
}

fn why_stale(cluster: Option<&Cluster>) -> &str {
    match cluster {
        // The note of an available cluster is about something else, such as its clock.
        Some(it) if it.state != ClusterState::Available && !it.note.is_empty() => &it.note,
        _ => "It has not answered since it was sent this template.",
    }
}

fn why_waiting(cluster: &Cluster) -> &'static str {
    if cluster.object.pause().is_some() {
        " The cluster is paused."
    } else if cluster.state.is_silent() {
        " The cluster is offline."
    } else {
        ""
    }
}

impl Target<'_> {
    pub fn word(&self) -> String {
        word(self.state, self.is_timed_out)
    }
}

fn word(state: WorkState, is_timed_out: bool) -> String {
    if is_timed_out { "Timed out".into() } else { format!("{state:?}") }
}
