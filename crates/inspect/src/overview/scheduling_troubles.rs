//! Finds rollouts and Placements that make no progress.

use std::collections::{BTreeMap, HashSet};

use towline_api::replica_set::{CAUSES, FAILED_CLUSTERS, WRITE_FAILED};
use towline_control::Key;

use super::{
    placement::Placement,
    rollout::Rollout,
    snapshot::Snapshot,
    summary::Overview,
    tone::Tone,
    trouble::{Subject, Trouble},
};
use crate::member::hint;

pub(super) struct HaltedRollout<'a> {
    pub(super) rollout: &'a Rollout,
    /// The clusters whose failures its causes describe.
    pub(super) failed_clusters: HashSet<&'a str>,
}

pub(super) fn halted_rollouts<'a>(
    overview: &'a Overview,
    snapshot: &'a Snapshot,
) -> Vec<HaltedRollout<'a>> {
    let stored: BTreeMap<_, _> = snapshot.rollouts.iter().map(|it| (Key::of(&**it), it)).collect();
    let mut halted = Vec::new();
    for rollout in overview.rollouts.iter().filter(|rollout| !rollout.causes.is_empty()) {
        let condition = |type_| stored.get(&rollout.key())?.current_condition(type_);
        // A rollout whose writes keep failing is still in the phase Progressing.
        let has_failed_write = condition(CAUSES).is_some_and(|it| it.reason == WRITE_FAILED);
        if has_failed_write || rollout.tone() <= Tone::Warning {
            let failed = condition(FAILED_CLUSTERS).map(|it| it.message.lines().collect());
            halted.push(HaltedRollout { rollout, failed_clusters: failed.unwrap_or_default() });
        }
    }
    halted
}

pub(super) fn find(
    overview: &Overview,
    snapshot: &Snapshot,
    halted: &[HaltedRollout<'_>],
) -> Vec<Trouble> {
    let mut all: Vec<_> =
        halted.iter().map(|halted| about_rollout(halted.rollout, overview)).collect();
    for placement in &overview.placements {
        if placement.tone <= Tone::Warning {
            all.push(about_placement(placement, snapshot));
        }
    }
    all
}

fn about_rollout(rollout: &Rollout, overview: &Overview) -> Trouble {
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
        text: format!("Rollout {}: {}", rollout.key(), rollout.causes.join(" ")),
        advice,
        subject: Subject::Rollout(rollout.key().to_string()),
    }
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
