//! The clusters of a replica set's Placements, once their decisions can be trusted.

use std::{
    collections::{BTreeMap, HashSet},
    sync::Arc,
};

use kube::ResourceExt;
use towline_api::{
    application::PLACEMENT_ANNOTATION,
    placement::{MISCONFIGURED, Placement, PlacementStatus, SATISFIED},
    replica_set::ManifestWorkReplicaSet,
    rollout::RolloutStrategy,
};
use towline_schedule::{placement::group_size, rollout::Pace};

use super::blocked::{Blocked, Undecided};
use crate::{
    Decision,
    placement::status::{NO_BINDINGS, NO_INTERSECTION},
};

/// One Placement's part of a rollout.
pub(crate) struct Target {
    pub(crate) placement: String,
    pub(crate) pace: Pace,
    pub(crate) group_size: usize,
    /// They leave out the clusters that an earlier Placement has.
    pub(crate) groups: Groups,
}

/// Clusters, by the index and the name of their decision group.
pub(crate) type Groups = BTreeMap<(i32, String), Vec<String>>;

/// `look_up` gives the Placement of a name, with its decisions.
pub(crate) fn of(
    replica_set: &ManifestWorkReplicaSet,
    look_up: impl Fn(&str) -> Option<(Arc<Placement>, Vec<Arc<Decision>>)>,
) -> Result<Vec<Target>, Blocked> {
    let mut targets = Vec::new();
    let mut taken = HashSet::new();
    for reference in &replica_set.spec.placement_refs {
        let name = &reference.name;
        let mut target = Target::new(name, &reference.rollout_strategy, look_up(name))?;
        target.leave_out(&mut taken);
        targets.push(target);
    }
    Ok(targets)
}

impl Target {
    /// `found` is the Placement of that name, with its decisions.
    pub(crate) fn new(
        name: &str,
        strategy: &RolloutStrategy,
        found: Option<(Arc<Placement>, Vec<Arc<Decision>>)>,
    ) -> Result<Self, Blocked> {
        let name = name.to_owned();
        let invalid = |problem| Blocked::InvalidStrategy { placement: name.clone(), problem };
        let pace = Pace::read(strategy).map_err(invalid)?;
        let found = found.filter(|(it, _)| it.metadata.deletion_timestamp.is_none());
        let (placement, decisions) =
            found.ok_or_else(|| Blocked::PlacementMissing(name.clone()))?;
        let mut groups = settled_groups(&placement, &decisions)
            .map_err(|why| Blocked::PlacementUndecided(name.clone(), why))?;
        let strategy = &placement.spec.decision_strategy.group_strategy;
        let is_known = |name: &&str| {
            strategy.decision_groups.iter().any(|group| group.group_name == *name)
                || groups.keys().any(|(_, group_name)| group_name == name)
        };
        // A mistyped canary would otherwise be skipped.
        if let Some(group) = pace.mandatory_names().find(|name| !is_known(name)) {
            return Err(Blocked::UnknownGroup { placement: name, group: group.to_owned() });
        }
        groups.retain(|_, clusters| !clusters.is_empty());
        let group_size = group_size(strategy, groups.values().map(Vec::len).sum());
        Ok(Self { placement: name, pace, group_size, groups })
    }

    /// Drops the clusters that another Placement has taken, and adds the others to `taken`.
    pub(crate) fn leave_out(&mut self, taken: &mut HashSet<String>) {
        for clusters in self.groups.values_mut() {
            clusters.retain(|cluster| taken.insert(cluster.clone()));
        }
    }
}

/// The decisions' groups, if they agree with the Placement's status. They don't while they are
/// being written, or after someone has deleted one.
fn settled_groups(placement: &Placement, decisions: &[Arc<Decision>]) -> Result<Groups, Undecided> {
    let mut groups = Groups::new();
    for decision in decisions {
        let (index, name) = decision.group();
        let clusters = decision.clusters().map(str::to_owned);
        groups.entry((index, name.to_owned())).or_default().extend(clusters);
    }
    for clusters in groups.values_mut() {
        clusters.sort_unstable();
    }
    let status = placement.status.clone().unwrap_or_default();
    if placement.annotations().contains_key(PLACEMENT_ANNOTATION) {
        check_is_current(placement, &status)?;
    }
    if groups.is_empty() {
        let is_misconfigured = status.conditions.is_true(MISCONFIGURED);
        return Err(if is_misconfigured {
            Undecided::Misconfigured
        } else {
            Undecided::NoDecision
        });
    }
    let clusters: Vec<_> = groups.values().flatten().collect();
    let agrees = if status.decision_groups.is_empty() {
        let has_same_count = clusters.len() == status.number_of_selected_clusters as usize;
        placement.is_scheduled_by_others() || (placement.status.is_some() && has_same_count)
    } else {
        let stated = status.decision_groups.iter().map(|group| {
            (group.decision_group_index, &group.decision_group_name, group.cluster_count as usize)
        });
        stated.eq(groups.iter().map(|((index, name), clusters)| (*index, name, clusters.len())))
    };
    let has_duplicates = clusters.iter().collect::<HashSet<_>>().len() < clusters.len();
    if agrees && !has_duplicates { Ok(groups) } else { Err(Undecided::Changing) }
}

/// An application's Placement may have changed in the same write as its template, and a set's binding
/// may still be on its way.
pub(crate) fn check_is_current(
    placement: &Placement,
    status: &PlacementStatus,
) -> Result<(), Undecided> {
    let observed = status.conditions.get(MISCONFIGURED).and_then(|it| it.observed_generation);
    if observed.is_some()
        && observed != placement.metadata.generation
        && !placement.is_scheduled_by_others()
    {
        return Err(Undecided::Changing);
    }
    match status.conditions.get(SATISFIED).map(|it| it.reason.as_str()) {
        Some(NO_BINDINGS | NO_INTERSECTION) => Err(Undecided::Unbound),
        _ => Ok(()),
    }
}
