//! The state of each rollout, by decision group.

use std::collections::{BTreeMap, HashMap, HashSet};

use jiff::Timestamp;
use serde::Serialize;
use towline_api::{
    application::Progress,
    replica_set::{CAUSES, ManifestWorkReplicaSet, Phase, ROLLOUT},
};
use towline_control::Key;

use super::{
    cluster::Cluster,
    snapshot::Snapshot,
    tally::{Tally, tally},
    targets::HubVerdicts,
    tone::Tone,
    work::WorkState,
};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Rollout {
    pub namespace: String,
    pub name: String,
    /// It is `None` until the hub has seen the current spec.
    pub phase: Option<Phase>,
    pub since: Option<Timestamp>,
    /// The hub's reasons for a halt or a failure.
    pub causes: Vec<String>,
    pub clusters: Tally<WorkState>,
    pub groups: Vec<Group>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Group {
    pub placement: String,
    pub index: i32,
    pub name: String,
    pub clusters: BTreeMap<String, WorkState>,
}

impl Rollout {
    pub fn key(&self) -> Key {
        Key::new(&self.namespace, &self.name)
    }

    pub(crate) fn state_on(&self, cluster: &str) -> Option<WorkState> {
        self.groups.iter().find_map(|group| group.clusters.get(cluster).copied())
    }

    /// Whether the viewer may see how many clusters are in each state, but not which they are.
    pub(crate) fn has_only_counts(&self) -> bool {
        self.groups.is_empty() && !self.clusters.is_empty()
    }

    /// Whether this is a group whose failures, or else whose silence, keep it from going on.
    pub fn has_stopped_at(&self, group: &Group) -> bool {
        let worst = self.clusters.keys().next().filter(|state| **state <= WorkState::Stale);
        let has_worst = group.clusters.values().any(|state| Some(state) == worst);
        self.phase == Some(Phase::Stopped) && has_worst
    }

    /// Whether it is complete, but some of its clusters no longer report.
    pub fn is_stale(&self) -> bool {
        self.phase == Some(Phase::Complete) && self.clusters.contains_key(&WorkState::Stale)
    }

    pub fn word(&self) -> String {
        match self.phase {
            None => "Unseen".into(),
            _ if self.is_stale() => "Stale".into(),
            Some(phase) => format!("{phase:?}"),
        }
    }

    pub fn tone(&self) -> Tone {
        match self.phase {
            Some(Phase::Stopped | Phase::Invalid) => Tone::Bad,
            Some(Phase::Incomplete | Phase::Waiting) => Tone::Warning,
            Some(Phase::Paused) => Tone::Quiet,
            Some(Phase::Progressing) | None => Tone::Busy,
            _ if self.is_stale() => Tone::Warning,
            Some(Phase::Complete) => Tone::Good,
        }
    }
}

/// The state of one rollout's works, by the digest of their template and their cluster.
type WorkStates<'a> = HashMap<(&'a str, &'a str), WorkState>;

pub(super) fn rollouts(snapshot: &Snapshot, clusters: &[Cluster], now: Timestamp) -> Vec<Rollout> {
    let mut by_rollout = HashMap::<&Key, WorkStates<'_>>::new();
    for cluster in clusters {
        for work in cluster.works.iter().filter(|work| work.reported.state != WorkState::Deleting) {
            if let Some((rollout, template)) = &work.reported.rollout {
                // An application may be in several works, and the worst of them counts.
                let states = by_rollout.entry(rollout).or_default();
                let state = states.entry((template, &cluster.name)).or_insert(work.state);
                *state = work.state.min(*state);
            }
        }
    }
    let reporting = clusters.iter().filter(|cluster| cluster.is_reporting(now));
    let reporting: HashSet<_> = reporting.map(|cluster| &*cluster.name).collect();
    let mut rollouts = Vec::new();
    for replica_set in &snapshot.rollouts {
        let verdicts = HubVerdicts::of(replica_set);
        let is_known = !snapshot.lacks_works || verdicts.cover_every_cluster();
        rollouts.push(if snapshot.lacks_decisions || !is_known {
            Rollout { clusters: own_counts(replica_set), ..rollout(replica_set, Vec::new()) }
        } else if !snapshot.lacks_works {
            let states = by_rollout.remove(&Key::of(&**replica_set)).unwrap_or_default();
            let template = towline_hub::template_digest(replica_set);
            let state = |name: &str| verdicts.state(name, states.get(&(&template, name)).copied());
            rollout(replica_set, groups(replica_set, snapshot, state))
        } else {
            let state = |name: &str| verdicts.state_without_work(name, reporting.contains(name));
            rollout(replica_set, groups(replica_set, snapshot, state))
        });
    }
    rollouts.sort_by_key(Rollout::tone);
    rollouts
}

fn rollout(replica_set: &ManifestWorkReplicaSet, groups: Vec<Group>) -> Rollout {
    let Key { namespace, name } = Key::of(replica_set);
    let phase_condition = replica_set.current_condition(ROLLOUT);
    let phase = match &replica_set.status {
        Some(status) if phase_condition.is_some() => status.phase(),
        _ => None,
    };
    let mut causes = replica_set.current_condition(CAUSES);
    let is_halted = !matches!(phase, Some(Phase::Complete | Phase::Progressing | Phase::Paused));
    // A hub of release 0.1.0 states its causes only within the phase's message.
    if causes.is_none() && is_halted {
        causes = phase_condition;
    }
    Rollout {
        namespace,
        name,
        phase,
        since: phase_condition
            .and(replica_set.status.as_ref())
            .and_then(|it| it.conditions.phase_since()),
        causes: causes.iter().flat_map(|it| it.message.lines()).map(str::to_owned).collect(),
        clusters: tally(groups.iter().flat_map(|group| group.clusters.values().copied())),
        groups,
    }
}

/// What the rollout's status says of its clusters.
fn own_counts(replica_set: &ManifestWorkReplicaSet) -> Tally<WorkState> {
    let status = replica_set.status.clone().unwrap_or_default();
    let number = |count: i64| usize::try_from(count).unwrap_or(0);
    let summary = status.summary;
    let unhealthy = summary.degraded + summary.progressing;
    let mut counts = vec![
        (WorkState::Failed, number(summary.degraded)),
        (
            WorkState::Progressing,
            number(summary.total - summary.degraded - (summary.available - unhealthy).max(0)),
        ),
        (WorkState::Waiting, number(summary.desired_total - summary.total)),
        (WorkState::Healthy, number(summary.available - unhealthy)),
    ];
    if let Some(progress) = Progress::of(&status) {
        let state = |word: &str| match word {
            "succeeded" | "soaking" => WorkState::Healthy,
            "failed" | "timed out" => WorkState::Failed,
            "progressing" => WorkState::Progressing,
            _ => WorkState::Waiting,
        };
        counts = progress.clusters.iter().map(|(word, count)| (state(word), *count)).collect();
    }
    let mut tally = Tally::new();
    for (state, count) in counts.into_iter().filter(|(_, count)| *count > 0) {
        *tally.entry(state).or_default() += count;
    }
    tally
}

fn groups(
    replica_set: &ManifestWorkReplicaSet,
    snapshot: &Snapshot,
    state_of: impl Fn(&str) -> WorkState,
) -> Vec<Group> {
    let namespace = Key::of(replica_set).namespace;
    let mut groups = Vec::new();
    let mut seen = HashSet::new();
    for reference in &replica_set.spec.placement_refs {
        let placement = Key::new(&namespace, &reference.name);
        let mut by_group = BTreeMap::<_, BTreeMap<_, _>>::new();
        for decision in snapshot.decisions.get(&placement).into_iter().flatten() {
            let group = decision.group();
            for cluster in decision.clusters() {
                // A cluster that several Placements select belongs to the first.
                if !seen.insert(cluster) {
                    continue;
                }
                by_group.entry(group).or_default().insert(cluster.to_owned(), state_of(cluster));
            }
        }
        for ((index, name), clusters) in by_group {
            let placement = reference.name.clone();
            groups.push(Group { placement, index, name: name.to_owned(), clusters });
        }
    }
    groups
}
