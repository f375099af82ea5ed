//! Karmada's decisions: which policy has an object, where it goes, and what each cluster gets.
//!
//! ```text
//! claim ─► affinity, taints ─► spread ─► divide ─► moves ─► overrides, prune ─► status
//!                └──────────── failover ◄─────────┴──────────────────────────── health
//! ```

pub mod claim;
mod divide;
pub mod failover;
mod member;
pub mod moves;
pub mod overrides;
mod spread;
#[cfg(test)]
mod tests;
mod validity;
mod webster;
pub mod workload;

use std::{cmp::Reverse, collections::BTreeMap, fmt};

use jiff::Timestamp;
use towline_api::{
    propagation::{Affinity, Placement},
    room::Room,
};
pub use towline_kinds::{dependencies, status};

pub use self::{divide::Strategy, member::Member, validity::check};
use self::{
    divide::{Divider, Start},
    spread::Limit,
};

pub const UNSCHEDULABLE: &str = "Unschedulable";

/// Replicas by cluster. An object with none has 0 on each.
pub type Shares = BTreeMap<String, u32>;

/// One object, to be placed.
#[derive(Clone)]
pub struct Request<'a> {
    /// It has been checked.
    pub placement: &'a Placement,
    /// Nothing for a kind that goes whole to each cluster.
    pub replicas: Option<u32>,
    pub per_replica: &'a Room,
    pub uid: &'a str,
    pub present: &'a Shares,
    /// The clusters that it is being evicted from.
    pub leaving: Vec<&'a str>,
    /// The name of the affinity term that it has.
    pub term: &'a str,
    pub is_placement_new: bool,
    /// Forget the term, and where the replicas are.
    pub is_fresh: bool,
    pub now: Timestamp,
}

#[derive(Debug, PartialEq)]
pub struct Assignment {
    pub shares: Shares,
    pub term: String,
}

/// The object then stays where it is.
#[derive(Debug, PartialEq)]
pub struct Refusal {
    /// Karmada's word for it.
    pub reason: &'static str,
    pub message: String,
}

/// Why a cluster cannot have the object.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Exclusion<'a> {
    /// It is being removed, or is not accepted.
    Removed,
    Affinity,
    Evicted,
    Taint(&'a str),
    Lacks(&'a str),
    NoWeight,
}

impl fmt::Display for Exclusion<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Removed => write!(f, "not accepted or being removed"),
            Self::Affinity => write!(f, "outside the affinity"),
            Self::Evicted => write!(f, "under eviction"),
            Self::Taint(key) => write!(f, "tainted with {key}"),
            Self::Lacks(subject) => write!(f, "without a {subject} to spread by"),
            Self::NoWeight => write!(f, "not in the staticWeightList"),
        }
    }
}

/// A cluster that can have the object.
#[derive(Clone, Copy, Debug)]
pub struct Candidate<'a> {
    member: &'a Member,
    /// 0, or the number of its overflow affinity.
    pub tier: usize,
    pub weight: u64,
    /// How many more replicas fit.
    pub free: u32,
    /// It keeps what it has, and gets no more.
    pub is_down: bool,
    is_present: bool,
    held: u32,
}

impl Candidate<'_> {
    fn capacity(&self) -> u32 {
        self.free.saturating_add(self.held)
    }

    /// The lowest is best. `needed` is the room that the replicas take, or 0 if room doesn't count.
    fn rank_for_whole(&self, needed: u64) -> impl Ord + use<> {
        let lacks_room = u64::from(self.capacity()) < needed;
        (lacks_room, self.tier, Reverse((self.is_present, self.weight, self.capacity())))
    }

    fn most(&self) -> u32 {
        if self.is_down { self.held } else { u32::MAX }
    }
}

impl<'a> Request<'a> {
    pub fn strategy(&self) -> Strategy<'a> {
        self.replicas.map_or(Strategy::Duplicated, |_| Strategy::of(self.placement))
    }

    /// Divided replicas stay where they are while they add up, whatever clusters come or change.
    pub fn is_settled(&self, members: &[Member]) -> bool {
        self.strategy() != Strategy::Duplicated
            && !(self.is_fresh || self.is_placement_new || self.present.is_empty())
            && self.replicas.map(u64::from) == Some(webster::sum(self.present.values()))
            && self
                .present
                .keys()
                .all(|name| find(members, name).is_some_and(|member| !member.is_leaving))
    }

    /// `members` are in the order of their names.
    pub fn schedule(&self, members: &'a [Member]) -> Result<Assignment, Refusal> {
        self.try_terms(members, false)
    }

    /// For replicas that cannot be divided. They all go to the best of the clusters that would share them.
    pub fn schedule_whole(&self, members: &'a [Member]) -> Result<Assignment, Refusal> {
        self.try_terms(members, true)
    }

    fn try_terms(&self, members: &'a [Member], is_whole: bool) -> Result<Assignment, Refusal> {
        let terms = self.placement.cluster_affinities.iter().map(|term| &*term.own.affinity_name);
        let start = terms.clone().position(|name| name == self.term && !self.is_fresh).unwrap_or(0);
        // The earlier terms come last, since their clusters may have recovered.
        let mut terms = terms.clone().skip(start).chain(terms.take(start));
        let attempt = |term: &str| {
            self.attempt(term, members, is_whole)
                .map(|shares| Assignment { shares, term: term.to_owned() })
        };
        // A lack of room for more replicas is no reason to move those that run.
        let stays = |name: &String| {
            !self.leaving.contains(&&**name)
                && find(members, name).is_some_and(|member| !member.is_leaving)
        };
        let is_steady = !(self.is_fresh || self.is_placement_new || self.present.is_empty())
            && self.present.keys().all(stays);
        match attempt(terms.next().unwrap_or_default()) {
            Err(first) if !(is_steady && first.reason == UNSCHEDULABLE) => {
                terms.find_map(|term| attempt(term).ok()).ok_or(first)
            }
            outcome => outcome,
        }
    }

    /// How one cluster stands under the affinity term of this name.
    pub fn judge(&self, term: &str, member: &'a Member) -> Result<Candidate<'a>, Exclusion<'a>> {
        let (placement, held) = (self.placement, self.present.get(&member.name));
        let unless = |is_out: bool, why| if is_out { Err(why) } else { Ok(()) };
        unless(member.is_leaving, Exclusion::Removed)?;
        // A denial takes nothing away, and no toleration outweighs it.
        unless(!member.is_accepted() && held.is_none(), Exclusion::Removed)?;
        let tier = self.tier(term, member).ok_or(Exclusion::Affinity)?;
        unless(self.leaving.contains(&&*member.name), Exclusion::Evicted)?;
        let taints = || member.untolerated(&placement.cluster_tolerations, self.now);
        taints()
            .find(|_| held.is_none())
            .map_or(Ok(()), |taint| Err(Exclusion::Taint(&taint.key)))?;
        let lacking = placement
            .spread_constraints
            .iter()
            .map(Limit)
            .find(|limit| limit.values(member).is_empty());
        lacking.map_or(Ok(()), |limit| Err(Exclusion::Lacks(limit.subject())))?;
        let weight = match self.strategy() {
            Strategy::Static(list @ [_, ..]) => {
                let matching = list.iter().filter(|entry| member.matches(&entry.target_cluster));
                matching
                    .map(|entry| entry.weight.unsigned_abs())
                    .max()
                    .ok_or(Exclusion::NoWeight)?
            }
            _ => 1,
        };
        let is_down = !member.is_accepted() || taints().any(|taint| taint.says_down());
        let free =
            member.free.as_ref().filter(|_| !is_down).map_or(0, |free| free.fits(self.per_replica));
        Ok(Candidate {
            member,
            tier,
            weight,
            free,
            is_down,
            is_present: held.is_some(),
            held: held.copied().unwrap_or(0),
        })
    }

    fn tier(&self, term: &str, member: &Member) -> Option<usize> {
        let matches = |affinity: &Affinity| member.matches(affinity);
        match self.placement.cluster_affinities.iter().find(|other| other.own.affinity_name == term)
        {
            None => self.placement.cluster_affinity.as_ref().is_none_or(matches).then_some(0),
            Some(term) => {
                let overflow =
                    term.overflow_affinities.iter().filter(|_| self.strategy().needs_room());
                [&term.own].into_iter().chain(overflow).position(|tier| matches(&tier.affinity))
            }
        }
    }

    fn attempt(
        &self,
        term: &str,
        members: &'a [Member],
        is_whole: bool,
    ) -> Result<Shares, Refusal> {
        let (mut ranked, mut excluded) = (Vec::new(), BTreeMap::<_, usize>::new());
        for member in members {
            match self.judge(term, member) {
                Ok(candidate) => ranked.push(candidate),
                Err(why) => *excluded.entry(why).or_default() += 1,
            }
        }
        if ranked.is_empty() {
            let causes: String =
                excluded.iter().map(|(why, count)| format!("; {count} {why}")).collect();
            return Err(Refusal {
                reason: "NoClusterFit",
                message: format!("none of {} cluster(s) can have it{causes}", members.len()),
            });
        }
        let (strategy, total) = (self.strategy(), self.replicas.unwrap_or(0));
        ranked.sort_by_key(|cluster| {
            (cluster.tier, Reverse((cluster.is_present, cluster.capacity())))
        });
        let needed = if strategy.needs_room() { total.into() } else { 0 };
        let mut chosen = spread::choose(&ranked, &self.placement.spread_constraints, needed)
            .map_err(|message| Refusal { reason: "SchedulerError", message })?;
        chosen.sort_by_key(|cluster| &cluster.member.name);
        if is_whole {
            let best = chosen.iter().copied().min_by_key(|cluster| cluster.rank_for_whole(needed));
            chosen = best.into_iter().collect();
        }
        let start = match (self.is_fresh, self.is_placement_new) {
            (true, _) => Start::Fresh,
            (_, true) => Start::NewPlacement,
            _ => Start::Steady,
        };
        let shares = Divider { strategy, start, prefers_last: webster::prefers_last(self.uid) }
            .divide(total, &chosen)
            .map_err(|room| {
                let down = chosen.iter().filter(|cluster| cluster.is_down).count();
                let silent = chosen
                    .iter()
                    .filter(|cluster| strategy.needs_room() && cluster.member.free.is_none())
                    .count();
                let notes = [(down, "are down"), (silent, "report no free capacity")];
                let notes: String = notes
                    .iter()
                    .filter(|note| note.0 > 0)
                    .map(|(count, what)| format!("; {count} {what}"))
                    .collect();
                Refusal {
                    reason: UNSCHEDULABLE,
                    message: format!(
                        "its {} cluster(s) have room for {room} of {total} replicas{notes}",
                        chosen.len()
                    ),
                }
            })?;
        // At zero replicas the object stays where it was.
        let is_anywhere = chosen.iter().any(|cluster| cluster.is_present);
        let has_it = |(cluster, share): &(&Candidate<'_>, u32)| {
            strategy == Strategy::Duplicated
                || *share > 0
                || (total == 0 && (cluster.is_present || !is_anywhere))
        };
        Ok(chosen
            .iter()
            .zip(shares)
            .filter(has_it)
            .map(|(cluster, share)| (cluster.member.name.clone(), share))
            .collect())
    }
}

/// `members` are in the order of their names.
pub fn find<'a>(members: &'a [Member], name: &str) -> Option<&'a Member> {
    members.get(members.binary_search_by(|member| member.name.as_str().cmp(name)).ok()?)
}
