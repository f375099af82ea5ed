//! The prioritizers. Each keeps OCM's order of floating-point operations, since a score is cut to
//! a whole number and a tie goes by name.

use jiff::{SignedDuration, Timestamp};
use towline_api::{
    Amount,
    cluster::ManagedCluster,
    placement::{AddOnScore, PrioritizerPolicy, ScoreType},
};

use super::{Surroundings, earliest, name};

const BEST: i64 = 100;

pub(super) struct Weighted<'a> {
    source: Source<'a>,
    name: String,
    weight: i64,
}

enum Source<'a> {
    Balance,
    Steady,
    Allocatable(&'static str),
    AddOn(&'a AddOnScore),
}

/// One prioritizer's scores, from -100 to 100.
#[derive(Debug, PartialEq)]
pub struct Column {
    pub name: String,
    pub weight: i64,
    pub scores: Vec<i64>,
}

impl Column {
    pub(super) fn weighted(&self, row: usize) -> i64 {
        self.scores.get(row).map_or(0, |score| score * self.weight)
    }

    pub(super) fn reordered(self, rows: &[usize]) -> Self {
        Self {
            scores: rows.iter().filter_map(|row| self.scores.get(*row).copied()).collect(),
            ..self
        }
    }
}

/// Those with a weight. A built-in one counts as it is last listed, an add-on's each time.
pub(super) fn weigh(policy: &PrioritizerPolicy) -> Result<Vec<Weighted<'_>>, String> {
    let mut built_in = match &*policy.mode {
        "" | "Additive" => vec![("Balance", 1), ("Steady", 1)],
        "Exact" => Vec::new(),
        other => return Err(format!("prioritizerPolicy.mode {other:?} is not Additive or Exact")),
    };
    let mut add_ons = Vec::new();
    for given in &policy.configurations {
        let (coordinate, weight) = (&given.score_coordinate, i64::from(given.weight));
        match (coordinate.type_, &coordinate.add_on) {
            (ScoreType::BuiltIn, _) => {
                built_in.retain(|(name, _)| *name != coordinate.built_in);
                built_in.push((&coordinate.built_in, weight));
            }
            _ if weight == 0 => {}
            (ScoreType::AddOn, Some(score)) => {
                add_ons.push(Weighted {
                    source: Source::AddOn(score),
                    name: format!("{}/{}", score.resource_name, score.score_name),
                    weight,
                });
            }
            (ScoreType::AddOn, None) => {
                return Err("a scoreCoordinate of type AddOn needs addOn".into());
            }
        }
    }
    let known = built_in.into_iter().filter(|(_, weight)| *weight != 0).map(|(name, weight)| {
        let source = match name {
            "Balance" => Source::Balance,
            "Steady" => Source::Steady,
            "ResourceAllocatableCPU" => Source::Allocatable("cpu"),
            "ResourceAllocatableMemory" => Source::Allocatable("memory"),
            _ => return Err(format!("the prioritizer {name:?} is not Balance, Steady, ResourceAllocatableCPU or ResourceAllocatableMemory")),
        };
        Ok(Weighted { source, name: name.into(), weight })
    });
    known.chain(add_ons.into_iter().map(Ok)).collect()
}

impl<'a> Weighted<'a> {
    pub(super) fn resource(&self) -> Option<&'a str> {
        if let Source::AddOn(score) = self.source { Some(&score.resource_name) } else { None }
    }

    pub(super) fn score(
        &self,
        clusters: &[&ManagedCluster],
        around: &impl Surroundings,
        now: Timestamp,
        expiry: &mut Option<Timestamp>,
    ) -> Column {
        let names = clusters.iter().map(|cluster| name(cluster));
        let scores = match self.source {
            Source::Steady => {
                names.map(|name| if around.is_selected(name) { BEST } else { 0 }).collect()
            }
            Source::Balance => {
                let most = f64::from(around.most_used());
                let balance = |uses| {
                    if uses == 0 {
                        BEST
                    } else {
                        2 * (100.0 * (0.5 - f64::from(uses) / most)) as i64
                    }
                };
                names.map(|name| balance(around.others_using(name))).collect()
            }
            Source::Allocatable(resource) => allocatable(clusters, resource),
            Source::AddOn(wanted) => {
                let mut read = |name| {
                    let stated = around.scores(name, &wanted.resource_name)?;
                    let is_awaited = around.is_selected(name) && around.awaits_addons(name);
                    let end = stated.valid_until.as_ref().filter(|_| !is_awaited);
                    let end = end.and_then(|end| end.timestamp());
                    end.is_none_or(|end| now <= end).then_some(())?;
                    *expiry = earliest(
                        *expiry,
                        end.and_then(|end| end.checked_add(SignedDuration::from_millis(1)).ok()),
                    );
                    stated
                        .scores
                        .iter()
                        .rfind(|score| score.name == wanted.score_name)
                        .map(|score| score.value.into())
                };
                names.map(|name| read(name).unwrap_or(0)).collect()
            }
        };
        Column { name: self.name.clone(), weight: self.weight, scores }
    }
}

fn allocatable(clusters: &[&ManagedCluster], resource: &str) -> Vec<i64> {
    let amount = |cluster: &&ManagedCluster| {
        let status =
            cluster.status.as_ref().filter(|status| status.capacity.contains_key(resource))?;
        status.allocatable.get(resource)?.to_string().parse().ok().map(Amount::approximate)
    };
    let amounts: Vec<_> = clusters.iter().map(amount).collect();
    let (least, most) = amounts
        .iter()
        .flatten()
        .fold((f64::MAX, f64::MIN), |(least, most), &amount| (least.min(amount), most.max(amount)));
    let score = |amount: f64| {
        if most == least {
            BEST
        } else {
            (((amount - least) / (most - least) - 0.5) * 2.0 * 100.0) as i64
        }
    };
    amounts.into_iter().map(|amount| amount.map_or(0, score)).collect()
}
