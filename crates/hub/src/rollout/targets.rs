//! The clusters of a replica set's Placements, once their decisions can be trusted.

use std::collections::{BTreeMap, HashSet};

use towline_api::{
    placement::{MISCONFIGURED, Placement},
    replica_set::{ManifestWorkReplicaSet, Phase},
};
use towline_control::{Failure, Key};
use towline_schedule::{placement::group_size, rollout::Pace};

use crate::{fleet::Fleet, placement::decisions::Page};

/// One Placement's part.
pub(super) struct Target {
    pub(super) placement: String,
    pub(super) pace: Pace,
    pub(super) group_size: usize,
    /// By index and name, without the clusters that an earlier Placement has.
    pub(super) groups: Groups,
}

type Groups = BTreeMap<(i32, String), Vec<String>>;

/// Why nothing may be written or deleted.
pub(super) struct Standstill {
    pub(super) phase: Phase,
    pub(super) is_placement_missing: bool,
    pub(super) message: String,
}

impl Standstill {
    pub(super) fn invalid(message: String) -> Self {
        Self { phase: Phase::Invalid, is_placement_missing: false, message }
    }

    /// For a template whose revision could not be written.
    pub(super) fn unrecorded(failure: &Failure) -> Self {
        let phase = if failure.cause.is_too_large() { Phase::Invalid } else { Phase::Waiting };
        Self { phase, is_placement_missing: false, message: format!("The hub {failure}") }
    }
}

pub(super) fn of(
    fleet: &Fleet,
    replica_set: &ManifestWorkReplicaSet,
) -> Result<Vec<Target>, Standstill> {
    let (mut targets, mut taken) = (Vec::<Target>::new(), HashSet::new());
    for reference in &replica_set.spec.placement_refs {
        let key = Key::new(&Key::of(replica_set).namespace, &reference.name);
        let invalid = |problem| {
            Standstill::invalid(format!(
                "The rolloutStrategy for Placement {}: {problem}.",
                key.name
            ))
        };
        let waiting = |is_placement_missing, why: &str| Standstill {
            phase: Phase::Waiting,
            is_placement_missing,
            message: format!("Placement {} {why}.", key.name),
        };
        let pace = Pace::new(&reference.rollout_strategy).map_err(invalid)?;
        let placement = fleet
            .placements()
            .get(&key)
            .filter(|placement| placement.metadata.deletion_timestamp.is_none());
        let placement = placement.ok_or_else(|| waiting(true, "does not exist"))?;
        let pages = fleet.pages().of(&key);
        let mut groups = settled(&placement, pages.iter().map(|(_, page)| &**page))
            .map_err(|why| waiting(false, why))?;
        let strategy = &placement.spec.decision_strategy.group_strategy;
        let is_known = |name: &&str| {
            strategy.decision_groups.iter().any(|group| group.group_name == *name)
                || groups.keys().any(|group| group.1 == *name)
        };
        // A mistyped canary would otherwise be skipped.
        if let Some(name) = pace.mandatory_names().find(|name| !is_known(name)) {
            return Err(invalid(format!("that Placement has no decision group {name:?}")));
        }
        groups.retain(|_, clusters| !clusters.is_empty());
        let group_size = group_size(strategy, groups.values().map(Vec::len).sum());
        groups
            .values_mut()
            .for_each(|clusters| clusters.retain(|cluster| taken.insert(cluster.clone())));

        targets.push(Target { placement: key.name, pace, group_size, groups });
    }
    Ok(targets)
}

/// The pages, if they agree with the Placement's status. They don't while they are being written,
/// or after someone has deleted one.
fn settled<'a>(
    placement: &Placement,
    pages: impl Iterator<Item = &'a Page>,
) -> Result<Groups, &'static str> {
    let mut groups = Groups::new();
    for page in pages {
        groups
            .entry((page.group().0, page.group().1.to_owned()))
            .or_default()
            .extend(page.clusters().map(str::to_owned));
    }
    groups.values_mut().for_each(|clusters| clusters.sort_unstable());
    let status = placement.status.clone().unwrap_or_default();
    let stated = status.decision_groups.iter().map(|group| {
        (group.decision_group_index, &group.decision_group_name, group.cluster_count as usize)
    });
    let found = groups.iter().map(|((index, name), clusters)| (*index, name, clusters.len()));
    let all: Vec<_> = groups.values().flatten().collect();
    let agrees = match status.decision_groups.is_empty() {
        true => {
            placement.is_scheduled_by_others()
                || (placement.status.is_some()
                    && all.len() == status.number_of_selected_clusters as usize)
        }
        false => stated.eq(found),
    };
    match groups.is_empty() {
        true if status.conditions.is_true(MISCONFIGURED) => Err("is misconfigured"),
        true => Err("has not decided"),
        false if agrees && all.iter().collect::<HashSet<_>>().len() == all.len() => Ok(groups),
        false => Err("is changing its decisions"),
    }
}
