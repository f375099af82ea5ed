//! Finds rollouts and Placements that make no progress.

use std::collections::{BTreeMap, HashMap, HashSet};

use towline_api::replica_set::{CAUSES, FAILED_CLUSTERS, WRITE_FAILED};
use towline_control::Key;

use super::{
    cause::targets_by_cause,
    placement::Placement,
    rollout::Rollout,
    snapshot::Snapshot,
    summary::Overview,
    targets::{HubVerdicts, Target},
    tone::Tone,
    trouble::{MAX_NAMED_CLUSTERS, Subject, Trouble},
    work::WorkState,
};
use crate::{
    member::hint,
    words::{sentence, some_of},
};

/// Any further cause is a trouble of its own.
const MAX_CAUSES: usize = 3;

pub(super) struct HaltedRollout<'a> {
    pub(super) rollout: &'a Rollout,
    /// The clusters whose failures its causes describe.
    pub(super) failed_clusters: HashSet<&'a str>,
    /// The hub's causes, with one sentence for all clusters that fail alike.
    causes: Vec<String>,
}

pub(super) fn halted_rollouts<'a>(
    overview: &'a Overview,
    snapshot: &'a Snapshot,
) -> Vec<HaltedRollout<'a>> {
    let stored: BTreeMap<_, _> = snapshot.rollouts.iter().map(|it| (Key::of(&**it), it)).collect();
    let clusters: HashMap<_, _> = overview.clusters.iter().map(|it| (&it.name, it)).collect();
    let mut halted = Vec::new();
    for rollout in overview.rollouts.iter().filter(|rollout| !rollout.causes.is_empty()) {
        let Some(stored) = stored.get(&rollout.key()) else { continue };
        // A rollout whose writes keep failing is still in the phase Progressing.
        let has_failed_write =
            stored.current_condition(CAUSES).is_some_and(|it| it.reason == WRITE_FAILED);
        if !has_failed_write && rollout.tone() > Tone::Warning {
            continue;
        }
        let verdicts = HubVerdicts::of(stored);
        let described = stored.current_condition(FAILED_CLUSTERS);
        let described: Vec<_> = described.into_iter().flat_map(|it| it.message.lines()).collect();
        let failed = rollout.groups.iter().flat_map(|group| &group.clusters);
        let failed = failed.filter(|(name, state)| match state {
            WorkState::Stale => described.contains(&name.as_str()),
            _ => **state == WorkState::Failed,
        });
        let failed =
            failed.map(|(name, state)| verdicts.target(name, *state, clusters.get(name).copied()));
        let mut entry = HaltedRollout::new(rollout, failed);
        entry.failed_clusters.extend(described);
        halted.push(entry);
    }
    halted
}

impl<'a> HaltedRollout<'a> {
    fn new(rollout: &'a Rollout, failed: impl Iterator<Item = Target<'a>>) -> Self {
        let mut groups = targets_by_cause(failed.filter(|target| !target.reason.is_empty()));
        groups.truncate(MAX_CAUSES);
        let failed_clusters: HashSet<_> = groups.iter().flatten().map(|it| it.cluster).collect();
        // Each of the hub's lines about a cluster starts with that cluster's name.
        let is_replaced = |line: &&String| {
            line.split(' ').next().is_some_and(|cluster| failed_clusters.contains(cluster))
        };
        let place = rollout.causes.iter().take_while(|line| !is_replaced(line)).count();
        let mut causes: Vec<_> =
            rollout.causes.iter().filter(|line| !is_replaced(line)).cloned().collect();
        causes.splice(place..place, groups.iter().filter_map(|group| describe(group)));
        Self { rollout, failed_clusters, causes }
    }
}

fn describe(targets: &[Target<'_>]) -> Option<String> {
    let first = targets.first()?;
    let names: Vec<_> = targets.iter().map(|target| target.cluster).collect();
    let names = some_of(&names, MAX_NAMED_CLUSTERS);
    // Its cluster has a trouble of its own, and these words let its rollouts share one line.
    if first.state == WorkState::Stale {
        return Some(format!("{names} failed, and stopped reporting."));
    }
    Some(format!("{names} {}: {}", first.word().to_lowercase(), first.reason))
}

pub(super) fn find(
    overview: &Overview,
    snapshot: &Snapshot,
    halted: &[HaltedRollout<'_>],
) -> Vec<Trouble> {
    let mut all: Vec<_> = halted.iter().map(|halted| about_rollout(halted, overview)).collect();
    for placement in &overview.placements {
        if placement.tone <= Tone::Warning {
            all.push(about_placement(placement, snapshot));
        }
    }
    all
}

fn about_rollout(halted: &HaltedRollout<'_>, overview: &Overview) -> Trouble {
    let rollout = halted.rollout;
    let has_tunnel =
        |name: &&str| overview.clusters.iter().any(|it| it.name == *name && it.object.has_tunnel());
    let advice = match hint::clusters_with_failed_pod(rollout.causes.iter().map(String::as_str))
        .find(has_tunnel)
    {
        Some(cluster) => hint::logs_of_rollout(&rollout.key(), cluster),
        None => format!("towline rollout status {} -n {}", rollout.name, rollout.namespace),
    };
    Trouble {
        severity: rollout.tone().min(Tone::Warning),
        since: rollout.since,
        text: format!("Rollout {}: {}", rollout.key(), sentences(&halted.causes)),
        advice,
        subject: Subject::Rollout(rollout.key().to_string()),
    }
}

fn sentences(causes: &[String]) -> String {
    let Some((last, earlier)) = causes.split_last() else { return String::new() };
    earlier.iter().map(|cause| sentence(cause) + " ").collect::<String>() + last
}

fn about_placement(placement: &Placement, snapshot: &Snapshot) -> Trouble {
    let key = placement.key();
    let state = placement.state.to_lowercase();
    // `explain` reads the whole hub, which a team may not.
    let command = if snapshot.lacks_works { "kubectl describe" } else { "towline explain" };
    Trouble {
        severity: placement.tone,
        since: placement.since,
        text: format!("Placement {key} is {state}: {}", placement.note),
        advice: format!("{command} placement {} -n {}", key.name, key.namespace),
        subject: Subject::Placement(key.to_string()),
    }
}
