//! How many replicas each selected cluster gets.

use std::cmp::Reverse;

use towline_api::propagation::{Division, Placement, SchedulingType, StaticWeight};

use super::{
    Candidate,
    webster::{Party, apportion, sum},
};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Strategy<'a> {
    Duplicated,
    /// With no entry, all weigh the same.
    Static(&'a [StaticWeight]),
    Dynamic,
    Aggregated,
}

impl<'a> Strategy<'a> {
    pub fn of(placement: &'a Placement) -> Self {
        match &placement.replica_scheduling {
            Some(given) if given.replica_scheduling_type == SchedulingType::Divided => {
                match &given.weight_preference {
                    _ if given.replica_division_preference == Some(Division::Aggregated) => {
                        Self::Aggregated
                    }
                    weights if weights.dynamic_weight.is_some() => Self::Dynamic,
                    weights => Self::Static(&weights.static_weight_list),
                }
            }
            _ => Self::Duplicated,
        }
    }

    pub fn needs_room(self) -> bool {
        matches!(self, Self::Dynamic | Self::Aggregated)
    }
}

pub(super) struct Divider<'a> {
    pub(super) strategy: Strategy<'a>,
    pub(super) start: Start,
    pub(super) prefers_last: bool,
}

/// What counts of the replicas that the clusters hold.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Start {
    Steady,
    /// Static weights start over, since they may have changed.
    NewPlacement,
    Fresh,
}

impl Divider<'_> {
    /// `clusters` are in the order of their names. Fails with the most that they can take.
    pub(super) fn divide(&self, total: u32, clusters: &[Candidate<'_>]) -> Result<Vec<u32>, u64> {
        let shares = match self.strategy {
            Strategy::Duplicated => {
                return Ok(clusters.iter().map(|cluster| total.min(cluster.most())).collect());
            }
            _ if let Some(shares) = self.sparing_the_live(total, clusters) => shares,
            Strategy::Static(_) => self.by_weight(total, clusters),
            Strategy::Dynamic | Strategy::Aggregated => self.by_tier(total, clusters),
        };
        if sum(&shares) == u64::from(total) { Ok(shares) } else { Err(sum(&shares)) }
    }

    /// Clusters that are down give up their replicas first, or the last that can be reached might go.
    fn sparing_the_live(&self, total: u32, clusters: &[Candidate<'_>]) -> Option<Vec<u32>> {
        let held_by = |is_down| {
            sum(clusters
                .iter()
                .filter(|cluster| cluster.is_down == is_down)
                .map(|cluster| &cluster.held))
        };
        let (live, down) = (held_by(false), held_by(true));
        if self.start != Start::Steady || live == 0 || down == 0 || live + down <= total.into() {
            return None;
        }
        let part = |is_down, amount| {
            let theirs: Vec<_> = clusters
                .iter()
                .map(|cluster| {
                    if cluster.is_down == is_down {
                        *cluster
                    } else {
                        Candidate { held: 0, ..*cluster }
                    }
                })
                .collect();
            self.divide(amount, &theirs).ok()
        };
        let for_live = total.min(live.try_into().unwrap_or(total));
        Some(
            part(false, for_live)?
                .into_iter()
                .zip(part(true, total - for_live)?)
                .map(|(live, down)| live + down)
                .collect(),
        )
    }

    /// From what they hold, which gives the same as from nothing unless the clusters have changed.
    fn by_weight(&self, total: u32, clusters: &[Candidate<'_>]) -> Vec<u32> {
        let grows = sum(clusters.iter().map(|cluster| &cluster.held)) <= total.into();
        let party = |cluster: &Candidate<'_>| {
            let (least, most) = match self.start {
                Start::Steady if grows => (cluster.held, cluster.most()),
                Start::Steady => (0, cluster.held),
                _ => (0, cluster.most()),
            };
            Party { weight: cluster.weight, least, most }
        };
        apportion(total, &clusters.iter().map(party).collect::<Vec<_>>(), self.prefers_last)
    }

    /// Earlier tiers fill first, and drain last.
    fn by_tier(&self, total: u32, clusters: &[Candidate<'_>]) -> Vec<u32> {
        let held = sum(clusters.iter().map(|cluster| &cluster.held));
        let grows = self.start != Start::Fresh && held <= total.into();
        let kept = |cluster: &Candidate<'_>| if grows { cluster.held } else { 0 };
        let weight = |cluster: &Candidate<'_>| match self.start {
            Start::Fresh => cluster.capacity(),
            _ if grows => cluster.free,
            _ => cluster.held,
        };
        let mut shares: Vec<u32> = clusters.iter().map(kept).collect();
        for tier in 0..=clusters.iter().map(|cluster| cluster.tier).max().unwrap_or(0) {
            let mut weights: Vec<u32> = clusters
                .iter()
                .map(|cluster| if cluster.tier == tier { weight(cluster) } else { 0 })
                .collect();
            let amount = u64::from(total).saturating_sub(sum(&shares)).min(sum(&weights));
            if self.strategy == Strategy::Aggregated {
                let mut order: Vec<_> = weights.iter_mut().zip(clusters).collect();
                order.sort_by_key(|(weight, cluster)| Reverse((kept(cluster) > 0, **weight)));
                let mut covered = 0;
                for (weight, _) in order {
                    *weight = if covered < amount { *weight } else { 0 };
                    covered += u64::from(*weight);
                }
            }
            let parties: Vec<_> = weights.into_iter().map(Party::weighing).collect();
            let added = apportion(amount.try_into().unwrap_or(total), &parties, self.prefers_last);
            shares.iter_mut().zip(added).for_each(|(share, added)| *share += added);
        }
        shares
    }
}
