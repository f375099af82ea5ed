//! From a Placement and a fleet to the chosen clusters, with the reason for each.
//!
//! ```text
//! sets ─► predicates ─► taints ─► scores ─► spread, count ─► groups ─► pages
//! ```

mod facts;
mod groups;
pub mod pages;
mod scores;
mod spread;
mod taints;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;

use jiff::Timestamp;
use towline_api::{
    cluster::{ManagedCluster, Taint},
    cluster_set::{ManagedClusterSet, Members},
    placement::{PlacementSpec, Scores},
};

use self::scores::Weighted;
pub use self::{
    facts::{labels, may_select, name, selects, unreachable_addons},
    groups::{Group, group_size},
    scores::Column,
};

/// What a decision depends on, besides the Placement and the clusters.
pub trait Surroundings {
    /// Whether the Placement has this cluster now.
    fn is_selected(&self, cluster: &str) -> bool;
    /// Whether the cluster's unreachability is to be overlooked.
    fn is_held(&self, cluster: &str) -> bool;
    /// Whether its add-ons have had no chance to report, so that their last word stands.
    fn awaits_addons(&self, cluster: &str) -> bool {
        self.is_held(cluster)
    }
    /// How many other Placements have the cluster.
    fn others_using(&self, cluster: &str) -> u32;
    /// The most that any cluster has of that.
    fn most_used(&self) -> u32;
    fn scores<'a>(&'a self, cluster: &'a str, resource: &'a str) -> Option<&'a Scores>;
    /// The answer to one of [`Rules::questions`].
    fn meets_expressions(&self, cluster: &str, predicate: usize) -> bool;
}

/// A Placement that has been checked, with the sets that it may use.
pub struct Rules<'a> {
    spec: &'a PlacementSpec,
    sets: Vec<Members<'a>>,
    is_any_set_bound: bool,
    prioritizers: Vec<Weighted<'a>>,
    count: Option<usize>,
}

#[derive(Debug, PartialEq)]
pub struct Outcome<'a> {
    /// Every cluster: those that passed the filters by rank, then the others by name.
    pub verdicts: Vec<Verdict<'a>>,
    /// The scores of those that passed, in the order of their verdicts.
    pub columns: Vec<Column>,
    pub groups: Vec<Group<'a>>,
    /// When a toleration or a score runs out.
    pub expiry: Option<Timestamp>,
}

#[derive(Debug, PartialEq)]
pub struct Verdict<'a> {
    pub cluster: &'a str,
    pub fate: Fate<'a>,
    /// For one that passed the filters.
    pub total: Option<i64>,
    /// A `PreferNoSelect` taint, which ranks it behind all that have none.
    pub avoided_for: Option<&'a Taint>,
    /// It or an add-on is unreachable, and it has passed only because that is overlooked.
    pub is_held: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fate<'a> {
    Selected,
    Outranked,
    /// A spread constraint has put others before it, or forbids it.
    Skewed,
    OutsideSets,
    Terminating,
    /// The furthest that it came in any predicate.
    Unmatched(Part),
    Tainted(&'a Taint),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Part {
    Labels,
    Claims,
    Expressions,
}

/// Why a Placement has fewer clusters than it asks for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Shortage {
    NoBinding,
    NoIntersection,
    EmptySets,
    NoMatch,
    Missing(usize),
}

impl<'a> Rules<'a> {
    /// `bound` are the sets that are bound to the Placement's namespace. All is checked, whether or
    /// not a cluster gets that far.
    pub fn new(spec: &'a PlacementSpec, bound: &[&'a ManagedClusterSet]) -> Result<Self, String> {
        let count = spec
            .number_of_clusters
            .map(usize::try_from)
            .transpose()
            .map_err(|_| "numberOfClusters is negative")?;
        for (index, predicate) in spec.predicates.iter().enumerate() {
            facts::check(&predicate.required_cluster_selector.facts)
                .map_err(|problem| format!("predicates[{index}]: {problem}"))?;
        }
        if spec
            .prioritizer_policy
            .configurations
            .iter()
            .any(|given| !(-10..=10).contains(&given.weight))
        {
            return Err("a prioritizer's weight must be from -10 to 10".into());
        }
        taints::check(&spec.tolerations)?;
        groups::check(&spec.decision_strategy.group_strategy)?;
        let set_name = |set: &ManagedClusterSet| set.metadata.name.clone().unwrap_or_default();
        let used = bound.iter().filter(|set| {
            spec.cluster_sets.is_empty() || spec.cluster_sets.contains(&set_name(set))
        });
        let members = |set: &&'a ManagedClusterSet| {
            set.members().map_err(|problem| format!("cluster set {}: {problem}", set_name(set)))
        };
        Ok(Self {
            sets: used.map(members).collect::<Result<_, _>>()?,
            is_any_set_bound: !bound.is_empty(),
            prioritizers: scores::weigh(&spec.prioritizer_policy)?,
            count,
            spec,
        })
    }

    /// The AddOnPlacementScores that its prioritizers read.
    pub fn score_resources(&self) -> impl Iterator<Item = &'a str> {
        self.prioritizers.iter().filter_map(Weighted::resource)
    }

    /// The predicates whose CEL expressions decide on this cluster. The caller evaluates them.
    pub fn questions(&self, cluster: &ManagedCluster) -> impl Iterator<Item = usize> {
        let predicates = self
            .spec
            .predicates
            .iter()
            .map(|predicate| &predicate.required_cluster_selector)
            .enumerate();
        let open =
            predicates.filter(|(_, selector)| !selector.cel_selector.cel_expressions.is_empty());
        open.filter(move |(_, selector)| {
            self.exclusion(cluster).is_none() && may_select(&selector.facts, cluster)
        })
        .map(|(index, _)| index)
    }

    pub fn place(
        &self,
        clusters: &[&'a ManagedCluster],
        around: &impl Surroundings,
        now: Timestamp,
    ) -> Outcome<'a> {
        let (mut passed, mut dropped, mut expiry) = (Vec::new(), Vec::new(), None);
        for &cluster in clusters {
            let verdict = |fate| Verdict {
                cluster: name(cluster),
                fate,
                total: None,
                avoided_for: None,
                is_held: false,
            };
            match self.filter(cluster, around, now) {
                Err(fate) => dropped.push(verdict(fate)),
                Ok(leave) => {
                    expiry = earliest(expiry, leave.until);
                    passed.push((
                        cluster,
                        Verdict {
                            avoided_for: leave.avoided_for,
                            is_held: leave.is_held,
                            ..verdict(Fate::Outranked)
                        },
                    ));
                }
            }
        }
        let feasible: Vec<_> = passed.iter().map(|(cluster, _)| *cluster).collect();
        let columns: Vec<_> = self
            .prioritizers
            .iter()
            .map(|weighted| weighted.score(&feasible, around, now, &mut expiry))
            .collect();
        let mut ranked: Vec<_> = passed.into_iter().enumerate().collect();
        for (row, (_, verdict)) in &mut ranked {
            verdict.total = Some(columns.iter().map(|column| column.weighted(*row)).sum());
        }
        ranked.sort_unstable_by_key(|(_, (_, verdict))| {
            (verdict.avoided_for.is_some(), std::cmp::Reverse(verdict.total), verdict.cluster)
        });
        let (rows, ranked): (Vec<_>, Vec<_>) = ranked.into_iter().unzip();

        let candidates: Vec<_> = ranked
            .iter()
            .map(|(cluster, verdict)| (*cluster, verdict.avoided_for.is_some()))
            .collect();
        let count = self.count.unwrap_or(usize::MAX);
        let chosen: BTreeSet<usize> =
            spread::choose(&candidates, count, &self.spec.spread_policy.spread_constraints);
        let mut verdicts: Vec<_> = ranked.into_iter().map(|(_, verdict)| verdict).collect();
        for (rank, verdict) in verdicts.iter_mut().enumerate() {
            if chosen.contains(&rank) {
                verdict.fate = Fate::Selected;
            } else if chosen.len() < count || chosen.last() > Some(&rank) {
                verdict.fate = Fate::Skewed;
            }
        }
        dropped.sort_unstable_by_key(|verdict| verdict.cluster);
        verdicts.extend(dropped);
        let selected = chosen.iter().filter_map(|rank| Some(candidates.get(*rank)?.0)).collect();
        Outcome {
            groups: groups::divide(selected, &self.spec.decision_strategy.group_strategy),
            columns: columns.into_iter().map(|column| column.reordered(&rows)).collect(),
            verdicts,
            expiry,
        }
    }

    fn exclusion(&self, cluster: &ManagedCluster) -> Option<Fate<'a>> {
        if !self.sets.iter().any(|set| set.include(labels(cluster))) {
            return Some(Fate::OutsideSets);
        }
        cluster.metadata.deletion_timestamp.as_ref().map(|_| Fate::Terminating)
    }

    fn filter(
        &self,
        cluster: &'a ManagedCluster,
        around: &impl Surroundings,
        now: Timestamp,
    ) -> Result<taints::Leave<'a>, Fate<'a>> {
        self.exclusion(cluster).map_or(Ok(()), Err)?;
        let failed_part = |(index, predicate): (usize, &towline_api::placement::Predicate)| {
            let selector = &predicate.required_cluster_selector;
            let meets_expressions = || {
                selector.cel_selector.cel_expressions.is_empty()
                    || around.meets_expressions(name(cluster), index)
            };
            facts::failed_part(&selector.facts, cluster)
                .or_else(|| (!meets_expressions()).then_some(Part::Expressions))
        };
        let furthest = self
            .spec
            .predicates
            .iter()
            .enumerate()
            .map(failed_part)
            .try_fold(None, |furthest, part| Some(furthest.max(Some(part?))));
        let unmatched = furthest.flatten();
        if let Some(part) = unmatched.filter(|_| !self.lacks_only_addon_reports(cluster, around)) {
            return Err(Fate::Unmatched(part));
        }
        let mut leave =
            taints::judge(cluster, &self.spec.tolerations, around, now).map_err(Fate::Tainted)?;
        leave.is_held |= unmatched.is_some();
        Ok(leave)
    }

    /// The hub labels all add-ons of a silent cluster unreachable, which must not undo a hold.
    fn lacks_only_addon_reports(
        &self,
        cluster: &ManagedCluster,
        around: &impl Surroundings,
    ) -> bool {
        let name = name(cluster);
        if !around.is_selected(name) || !around.awaits_addons(name) {
            return false;
        }
        let reads_such_a_label =
            |expression: &String| unreachable_addons(cluster).any(|key| expression.contains(key));
        self.spec.predicates.iter().enumerate().any(|(index, predicate)| {
            let selector = &predicate.required_cluster_selector;
            let expressions = &selector.cel_selector.cel_expressions;
            let may_meet_expressions = expressions.is_empty()
                || expressions.iter().any(reads_such_a_label)
                || around.meets_expressions(name, index);
            may_select(&selector.facts, cluster) && may_meet_expressions
        })
    }

    pub fn shortage(&self, outcome: &Outcome<'_>) -> Option<Shortage> {
        let is_candidate =
            |verdict: &Verdict<'_>| !matches!(verdict.fate, Fate::OutsideSets | Fate::Terminating);
        match outcome.selected().count() {
            _ if !self.is_any_set_bound => Some(Shortage::NoBinding),
            _ if self.sets.is_empty() => Some(Shortage::NoIntersection),
            _ if !outcome.verdicts.iter().any(is_candidate) => Some(Shortage::EmptySets),
            0 => Some(Shortage::NoMatch),
            selected => self
                .count
                .filter(|count| *count > selected)
                .map(|count| Shortage::Missing(count - selected)),
        }
    }
}

impl<'a> Outcome<'a> {
    pub fn selected(&self) -> impl Iterator<Item = &Verdict<'a>> {
        self.verdicts.iter().filter(|verdict| verdict.fate == Fate::Selected)
    }
}

fn earliest(one: Option<Timestamp>, other: Option<Timestamp>) -> Option<Timestamp> {
    one.into_iter().chain(other).min()
}
