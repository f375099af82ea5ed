//! Schedules one object: filters the clusters, spreads over them, and divides the replicas.

use std::{cmp::Reverse, collections::BTreeMap};

use jiff::Timestamp;
use towline_api::{
    capacity::Capacity,
    propagation::{Affinity, Placement},
};

use super::{
    candidate::{Barrier, Candidate, Exclusion},
    divide::{Divider, Start, Strategy},
    limits::Limits,
    member::{Member, find},
    spread::{self, Constraint},
    webster,
};

pub const UNSCHEDULABLE: &str = "Unschedulable";

/// Replicas by cluster. An object that has no replicas has 0 on each of its clusters.
pub type Shares = BTreeMap<String, u32>;

/// One object that is to be scheduled.
#[derive(Clone)]
pub struct Request<'a> {
    /// It must have passed [`validate`](crate::propagation::validate).
    pub placement: &'a Placement,
    /// It is `None` for a kind without replicas, which is copied to each cluster.
    pub replicas: Option<u32>,
    pub per_replica: &'a Capacity,
    pub uid: &'a str,
    /// Where it is scheduled now.
    pub present: &'a Shares,
    /// The clusters that it is being evicted from.
    pub leaving: Vec<&'a str>,
    /// The name of the affinity term under which it is scheduled now.
    pub term: &'a str,
    pub is_placement_new: bool,
    /// Schedules as if for the first time, ignoring `term` and where the replicas are.
    pub is_fresh: bool,
    pub now: Timestamp,
}

#[derive(Debug, PartialEq)]
pub struct Assignment {
    pub shares: Shares,
    pub term: String,
}

/// Why an object cannot be scheduled. It then stays where it is.
#[derive(Debug, PartialEq)]
pub struct Refusal {
    /// The reason that Karmada gives in the binding's condition.
    pub reason: &'static str,
    pub message: String,
}

impl<'a> Request<'a> {
    pub fn strategy(&self) -> Strategy<'a> {
        if self.replicas.is_some() { Strategy::of(self.placement) } else { Strategy::Duplicated }
    }

    /// Divided replicas stay where they are while they add up, whatever clusters come or change.
    pub fn is_settled(&self, members: &[Member]) -> bool {
        self.strategy() != Strategy::Duplicated
            && self.continues_last_schedule()
            && self.replicas.map(u64::from) == Some(webster::sum(self.present.values()))
            && self.present.keys().all(|name| is_staying(members, name))
    }

    fn continues_last_schedule(&self) -> bool {
        !self.is_fresh && !self.is_placement_new && !self.present.is_empty()
    }

    /// `members` must be sorted by name.
    pub fn schedule(&self, members: &'a [Member]) -> Result<Assignment, Refusal> {
        self.schedule_within(members, &Limits::default(), false)
    }

    /// As [`Self::schedule`], and keeps to further limits. Replicas that are `is_whole` cannot be
    /// divided, and all go to the best of the clusters that would share them.
    pub fn schedule_within(
        &self,
        members: &'a [Member],
        limits: &Limits,
        is_whole: bool,
    ) -> Result<Assignment, Refusal> {
        let attempt = |term: &str| {
            let shares = self.attempt(term, members, limits, is_whole)?;
            Ok(Assignment { shares, term: term.to_owned() })
        };
        let mut terms = self.terms_in_order().into_iter();
        let refusal: Refusal = match attempt(terms.next().unwrap_or_default()) {
            Ok(assignment) => return Ok(assignment),
            Err(refusal) => refusal,
        };
        // A lack of capacity for more replicas is no reason to move those that run.
        if refusal.reason == UNSCHEDULABLE && self.can_stay(members) {
            return Err(refusal);
        }
        terms.find_map(|term| attempt(term).ok()).ok_or(refusal)
    }

    /// The current term comes first. The earlier ones come last, since their clusters may have recovered.
    fn terms_in_order(&self) -> Vec<&'a str> {
        let terms = self.placement.cluster_affinities.iter();
        let mut names: Vec<_> = terms.map(|term| &*term.own.affinity_name).collect();
        if !self.is_fresh
            && let Some(current) = names.iter().position(|name| *name == self.term)
        {
            names.rotate_left(current);
        }
        names
    }

    /// Whether the object can remain on every cluster that it is on.
    fn can_stay(&self, members: &[Member]) -> bool {
        let stays =
            |name: &String| !self.leaving.contains(&name.as_str()) && is_staying(members, name);
        self.continues_last_schedule() && self.present.keys().all(stays)
    }

    /// Whether one cluster can have the object under the affinity term of this name.
    pub fn judge(&self, term: &str, member: &'a Member) -> Result<Candidate<'a>, Exclusion<'a>> {
        let held = self.present.get(&member.name);
        let is_present = held.is_some();
        // A denied cluster keeps what it has and gets nothing new, whatever the tolerations.
        if member.is_leaving || (!member.is_accepted() && !is_present) {
            return Err(Exclusion::Removed);
        }
        let tier = self.tier(term, member).ok_or(Exclusion::Affinity)?;
        if self.leaving.contains(&member.name.as_str()) {
            return Err(Exclusion::Evicted);
        }
        let taints = || member.untolerated(&self.placement.cluster_tolerations, self.now);
        if !is_present && let Some(taint) = taints().next() {
            return Err(Exclusion::Taint(&taint.key));
        }
        for constraint in self.placement.spread_constraints.iter().map(Constraint::new) {
            if constraint.values(member).is_empty() {
                return Err(Exclusion::Lacks(constraint.subject()));
            }
        }
        let weight = self.weight(member).ok_or(Exclusion::NoWeight)?;
        let is_down = !member.is_accepted() || taints().any(|taint| taint.says_down());
        let free = match &member.free {
            Some(free) if !is_down => free.fits(self.per_replica),
            _ => 0,
        };
        let held = held.copied().unwrap_or(0);
        Ok(Candidate { member, tier, weight, free, is_down, is_present, held })
    }

    /// As [`Self::judge`], and keeps to further limits.
    pub fn judge_within<'l>(
        &self,
        term: &str,
        member: &'a Member,
        limits: &'l Limits,
    ) -> Result<Candidate<'a>, Barrier<'l>>
    where
        'a: 'l,
    {
        let mut candidate = self.judge(term, member).map_err(Barrier::Placement)?;
        if let Some(why) = limits.barred.get(&member.name).filter(|_| !candidate.is_present) {
            return Err(Barrier::Limit(why));
        }
        candidate.free =
            limits.room.get(&member.name).map_or(candidate.free, |room| candidate.free.min(*room));
        Ok(candidate)
    }

    /// Returns `None` if there is a list of static weights, and no entry matches the cluster.
    fn weight(&self, member: &Member) -> Option<u64> {
        match self.strategy() {
            Strategy::Static(list) if !list.is_empty() => {
                let matching = list.iter().filter(|entry| member.matches(&entry.target_cluster));
                matching.map(|entry| entry.weight.unsigned_abs()).max()
            }
            _ => Some(1),
        }
    }

    fn tier(&self, term: &str, member: &Member) -> Option<usize> {
        let matches = |affinity: &Affinity| member.matches(affinity);
        let mut terms = self.placement.cluster_affinities.iter();
        let Some(term) = terms.find(|other| other.own.affinity_name == term) else {
            return self.placement.cluster_affinity.as_ref().is_none_or(matches).then_some(0);
        };
        let overflow =
            if self.strategy().needs_room() { &term.overflow_affinities[..] } else { &[] };
        [&term.own].into_iter().chain(overflow).position(|tier| matches(&tier.affinity))
    }

    fn attempt(
        &self,
        term: &str,
        members: &'a [Member],
        limits: &Limits,
        is_whole: bool,
    ) -> Result<Shares, Refusal> {
        let ranked = self.ranked_candidates(term, members, limits)?;
        let needed = if self.strategy().needs_room() { self.total().into() } else { 0 };
        let mut chosen = spread::choose(&ranked, &self.placement.spread_constraints, needed)
            .map_err(|error| Refusal { reason: "SchedulerError", message: error.to_string() })?;
        chosen.sort_by_key(|cluster| &cluster.member.name);
        if is_whole {
            let best = chosen.iter().copied().min_by_key(|cluster| cluster.rank_for_whole(needed));
            chosen = best.into_iter().collect();
        }
        self.divide(&chosen)
    }

    fn total(&self) -> u32 {
        self.replicas.unwrap_or(0)
    }

    /// The best candidate comes first. Fails if there is none.
    fn ranked_candidates(
        &self,
        term: &str,
        members: &'a [Member],
        limits: &Limits,
    ) -> Result<Vec<Candidate<'a>>, Refusal> {
        let mut candidates = Vec::new();
        let mut excluded = BTreeMap::<_, usize>::new();
        for member in members {
            match self.judge_within(term, member, limits) {
                Ok(candidate) => candidates.push(candidate),
                Err(why) => *excluded.entry(why).or_default() += 1,
            }
        }
        if candidates.is_empty() {
            let causes: String =
                excluded.iter().map(|(why, count)| format!("; {count} {why}")).collect();
            return Err(Refusal {
                reason: "NoClusterFit",
                message: format!("none of {} cluster(s) can have it{causes}", members.len()),
            });
        }
        candidates.sort_by_key(|cluster| {
            (cluster.tier, Reverse((cluster.is_present, cluster.capacity())))
        });
        Ok(candidates)
    }

    fn divide(&self, chosen: &[Candidate<'_>]) -> Result<Shares, Refusal> {
        let strategy = self.strategy();
        let total = self.total();
        let start = if self.is_fresh {
            Start::Fresh
        } else if self.is_placement_new {
            Start::NewPlacement
        } else {
            Start::Steady
        };
        let divider = Divider { strategy, start, prefers_last: webster::prefers_last(self.uid) };
        let counts =
            divider.divide(total, chosen).map_err(|fits| self.lack_of_capacity(chosen, fits))?;
        let is_anywhere = chosen.iter().any(|cluster| cluster.is_present);
        let mut shares = Shares::new();
        for (cluster, count) in chosen.iter().zip(counts) {
            // At zero replicas the object stays where it was, or goes to all if it was nowhere.
            let is_kept_at_zero = total == 0 && (cluster.is_present || !is_anywhere);
            if strategy == Strategy::Duplicated || count > 0 || is_kept_at_zero {
                shares.insert(cluster.member.name.clone(), count);
            }
        }
        Ok(shares)
    }

    fn lack_of_capacity(&self, chosen: &[Candidate<'_>], fits: u64) -> Refusal {
        let total = self.total();
        let mut message =
            format!("its {} cluster(s) have room for {fits} of {total} replicas", chosen.len());
        let down = chosen.iter().filter(|cluster| cluster.is_down).count();
        if down > 0 {
            message += &format!("; {down} are down");
        }
        let unreported = chosen.iter().filter(|cluster| cluster.member.free.is_none()).count();
        if unreported > 0 && self.strategy().needs_room() {
            message += &format!("; {unreported} report no free capacity");
        }
        Refusal { reason: UNSCHEDULABLE, message }
    }
}

/// Whether the cluster exists, and is not being removed from the fleet.
fn is_staying(members: &[Member], name: &str) -> bool {
    find(members, name).is_some_and(|member| !member.is_leaving)
}
