//! A cluster as one object sees it: a candidate, or excluded for some reason.

use std::{cmp::Reverse, fmt};

use super::member::Member;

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

/// The same, with the reasons that do not come from the placement.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Barrier<'a> {
    Placement(Exclusion<'a>),
    Limit(&'a str),
}

impl fmt::Display for Barrier<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Placement(exclusion) => exclusion.fmt(f),
            Self::Limit(why) => why.fmt(f),
        }
    }
}

/// A cluster that can have the object.
#[derive(Clone, Copy, Debug)]
pub struct Candidate<'a> {
    pub(super) member: &'a Member,
    /// It is 0 for the term's own affinity, and otherwise the number of the overflow affinity.
    pub tier: usize,
    pub weight: u64,
    /// How many more replicas fit.
    pub free: u32,
    /// It keeps what it has, and gets no more.
    pub is_down: bool,
    /// The object is already scheduled to it.
    pub(super) is_present: bool,
    /// The replicas that it has now.
    pub(super) held: u32,
}

impl Candidate<'_> {
    pub(super) fn capacity(&self) -> u32 {
        self.free.saturating_add(self.held)
    }

    /// The lowest rank is best. `needed` is how many replicas must fit, or 0 if capacity is ignored.
    pub(super) fn rank_for_whole(&self, needed: u64) -> impl Ord + use<> {
        let is_too_small = u64::from(self.capacity()) < needed;
        (is_too_small, self.tier, Reverse((self.is_present, self.weight, self.capacity())))
    }

    pub(super) fn max_replicas(&self) -> u32 {
        if self.is_down { self.held } else { u32::MAX }
    }
}
