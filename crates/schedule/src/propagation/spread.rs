//! Picks clusters within the limits on their number, and on that of their regions, zones and so on.

use std::{cmp::Reverse, collections::HashMap};

use towline_api::propagation::{SpreadConstraint, SpreadField};

use super::{Candidate, Member};

#[derive(Clone, Copy)]
pub(super) struct Limit<'a>(pub(super) &'a SpreadConstraint);

impl<'a> Limit<'a> {
    pub(super) fn subject(self) -> &'a str {
        match self.0.spread_by_field {
            None if !self.0.spread_by_label.is_empty() => &self.0.spread_by_label,
            None | Some(SpreadField::Cluster) => "cluster",
            Some(SpreadField::Region) => "region",
            Some(SpreadField::Zone) => "zone",
            Some(SpreadField::Provider) => "provider",
        }
    }

    fn counts_clusters(self) -> bool {
        self.0.spread_by_label.is_empty() && self.subject() == "cluster"
    }

    pub(super) fn values(self, member: &Member) -> &[String] {
        match &*self.0.spread_by_label {
            "" if self.counts_clusters() => std::slice::from_ref(&member.name),
            "" => member.field(self.subject()),
            label => member.labels.get(label).map_or(&[], std::slice::from_ref),
        }
    }

    fn least(self) -> usize {
        self.0.min_groups.try_into().unwrap_or(0).max(1)
    }

    fn most(self) -> usize {
        self.0.max_groups.try_into().ok().filter(|most| *most > 0).unwrap_or(usize::MAX)
    }
}

/// `ranked` has the best first, and `needed` is the room that they must have together. Without that
/// room, the choice with the most is returned, for the division to refuse.
pub(super) fn choose<'a>(
    ranked: &[Candidate<'a>],
    constraints: &[SpreadConstraint],
    needed: u64,
) -> Result<Vec<Candidate<'a>>, String> {
    let limits: Vec<_> = constraints.iter().map(Limit).collect();
    if limits.is_empty() {
        return Ok(ranked.to_vec());
    }
    let everything = ranked.iter().fold(Choice::new(&limits), |mut all, cluster| {
        all.take(*cluster);
        all
    });
    if let Some((limit, groups)) =
        everything.groups.iter().find(|(limit, groups)| groups.len() < limit.least())
    {
        return Err(format!(
            "it must be spread over {} values of {}, and the clusters have {}",
            limit.least(),
            limit.subject(),
            groups.len()
        ));
    }
    let sorted = |key: &dyn Fn(&Candidate<'a>) -> u64| {
        let mut order = ranked.to_vec();
        order.sort_by_key(|cluster| Reverse(key(cluster)));
        order
    };
    let company = |cluster: &Candidate<'a>| {
        let groups = everything.groups.iter().flat_map(|(limit, groups)| {
            limit.values(cluster.member).iter().filter_map(|value| groups.get(&**value))
        });
        groups.sum()
    };
    // Each is tried only if those before it fail: keep all, keep the best, go by room, go by groups.
    let orders = [
        (ranked.to_vec(), true),
        (ranked.to_vec(), false),
        (sorted(&|cluster| cluster.capacity().into()), false),
        (sorted(&company), false),
    ];
    let mut roomiest: Option<Choice<'_, 'a>> = None;
    for choice in orders
        .iter()
        .map(|(order, keeps)| Choice::make(&limits, order, *keeps, needed))
        .filter(Choice::is_spread)
    {
        if choice.room >= needed {
            return Ok(choice.taken);
        }
        roomiest = roomiest.filter(|best| best.room >= choice.room).or(Some(choice));
    }
    roomiest
        .map(|choice| choice.taken)
        .ok_or("no choice of clusters was found that meets all of its spreadConstraints".into())
}

struct Choice<'l, 'a> {
    taken: Vec<Candidate<'a>>,
    /// For each limit, how many of the taken clusters have each value.
    groups: Vec<(Limit<'l>, HashMap<&'a str, u64>)>,
    room: u64,
}

impl<'l, 'a> Choice<'l, 'a> {
    fn new(limits: &[Limit<'l>]) -> Self {
        Self {
            taken: Vec::new(),
            groups: limits.iter().map(|limit| (*limit, HashMap::new())).collect(),
            room: 0,
        }
    }

    /// As in Karmada, a further group is opened only for a minimum or for room.
    fn make(
        limits: &[Limit<'l>],
        order: &[Candidate<'a>],
        keeps_present: bool,
        needed: u64,
    ) -> Self {
        let (mut choice, mut rest) = (Self::new(limits), order.to_vec());
        let mut sweep = |choice: &mut Self, wants: &dyn Fn(&Self, &Candidate<'a>) -> bool| {
            rest.retain(|cluster| {
                let takes = choice.allows(cluster) && wants(choice, cluster);
                if takes {
                    choice.take(*cluster);
                }
                !takes
            });
        };
        sweep(&mut choice, &|_, cluster| keeps_present && cluster.is_present);
        sweep(&mut choice, &|choice, cluster| {
            choice.opened_by(cluster).any(|(limit, count)| count < limit.least())
        });
        let opens_none =
            |choice: &Self, cluster: &Candidate<'a>| choice.opened_by(cluster).next().is_none();
        sweep(&mut choice, &opens_none);
        sweep(&mut choice, &|choice, cluster| {
            !choice.is_spread() || choice.room < needed || opens_none(choice, cluster)
        });
        choice
    }

    fn new_values(limit: Limit<'_>, groups: &HashMap<&str, u64>, cluster: &Candidate<'_>) -> usize {
        limit
            .values(cluster.member)
            .iter()
            .filter(|value| !groups.contains_key(value.as_str()))
            .count()
    }

    /// The limits to which it would add a group, each with the number that it has.
    fn opened_by(&self, cluster: &Candidate<'_>) -> impl Iterator<Item = (Limit<'l>, usize)> {
        let opened = self.groups.iter().filter(|(limit, groups)| {
            !limit.counts_clusters() && Self::new_values(*limit, groups, cluster) > 0
        });
        opened.map(|(limit, groups)| (*limit, groups.len()))
    }

    fn allows(&self, cluster: &Candidate<'_>) -> bool {
        self.groups.iter().all(|(limit, groups)| {
            groups.len() + Self::new_values(*limit, groups, cluster) <= limit.most()
        })
    }

    fn take(&mut self, cluster: Candidate<'a>) {
        for (limit, groups) in &mut self.groups {
            limit
                .values(cluster.member)
                .iter()
                .for_each(|value| *groups.entry(value).or_default() += 1);
        }
        self.room += u64::from(cluster.capacity());
        self.taken.push(cluster);
    }

    fn is_spread(&self) -> bool {
        self.groups.iter().all(|(limit, groups)| groups.len() >= limit.least())
    }
}
