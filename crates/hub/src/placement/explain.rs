//! The scheduler's reasons, worked out again from what the hub holds now.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
};

use jiff::Timestamp;
use kube::Client;
use serde::Serialize;
use serde_json::Value;
use towline_api::{
    cluster::ManagedCluster,
    cluster_set::{ManagedClusterSet, ManagedClusterSetBinding},
    placement::{AddOnPlacementScore, HELD, Placement, PlacementDecision},
};
use towline_control::{Failure, Key, Kind};
use towline_schedule::placement::{Fate, Outcome, Part, Rules, Verdict, name};

use super::{
    decisions::{self, Page},
    doubts,
    expressions::{Answers, ScoreSheet},
    inputs::{self, Inputs},
    outages::{is_denied, is_silent},
    usage::Usage,
};
use crate::Proposal;

#[derive(Debug, thiserror::Error)]
pub enum ExplainError {
    #[error("it is misconfigured, so it keeps any decisions that it has: {0}")]
    Misconfigured(String),
    #[error(transparent)]
    Request(#[from] Failure),
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Explanation {
    pub bound_sets: Vec<String>,
    /// Each with its weight.
    pub prioritizers: Vec<(String, i64)>,
    pub clusters: Vec<Reasons>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Reasons {
    pub name: String,
    pub selected: bool,
    /// Whether the stored decisions have it.
    pub was_selected: bool,
    pub group_index: Option<usize>,
    pub group_name: String,
    pub total: Option<i64>,
    /// In the order of the prioritizers, for a cluster that passed the filters.
    pub scores: Vec<i64>,
    pub reason: String,
}

pub async fn explain(
    client: &Client,
    placement: &Placement,
    proposal: &Proposal,
) -> Result<Explanation, ExplainError> {
    PlacementFacts::read(client, &Key::of(placement).namespace, proposal)
        .await?
        .explain(placement)
        .await
}

/// All that the Placements of a namespace are decided on.
pub struct PlacementFacts {
    clusters: Vec<Arc<ManagedCluster>>,
    sets: BTreeMap<Key, ManagedClusterSet>,
    bindings: BTreeSet<Key>,
    sheets: HashMap<String, ScoreSheet>,
    usage: Usage,
}

impl PlacementFacts {
    /// With no namespace, for those of all.
    pub async fn read(
        client: &Client,
        namespace: &str,
        proposal: &Proposal,
    ) -> Result<Self, Failure> {
        let list = async |kind: Kind, namespace| proposal.list(client, &kind, namespace).await;
        let (clusters, sets, bindings, pages, scores) = tokio::try_join!(
            list(Kind::of::<ManagedCluster>(), ""),
            list(Kind::of::<ManagedClusterSet>(), ""),
            list(Kind::of::<ManagedClusterSetBinding>(), namespace),
            list(Kind::of::<PlacementDecision>(), ""),
            list(Kind::of::<AddOnPlacementScore>(), ""),
        )?;
        let mut sheets = HashMap::<String, ScoreSheet>::new();
        for (key, object) in scores {
            sheets
                .entry(key.namespace)
                .or_default()
                .extend(inputs::read_scores(object).map(|scores| (key.name, Arc::new(scores))));
        }
        Ok(Self {
            clusters: clusters
                .into_values()
                .filter_map(|cluster| Some(towline_control::Partial::decode(&cluster).ok()?.object))
                .collect(),
            sets: sets
                .into_iter()
                .filter_map(|(key, set)| Some((key, serde_json::from_value(set).ok()?)))
                .collect(),
            bindings: bindings.into_keys().collect(),
            usage: usage(pages),
            sheets,
        })
    }

    /// The clusters in a Placement's stored decisions.
    pub fn decided(&self, placement: &Key) -> BTreeSet<String> {
        BTreeSet::clone(&self.usage.of(placement))
    }

    /// So that the next Placement balances against this choice.
    pub fn assume(&mut self, placement: &Key, clusters: &BTreeSet<String>) {
        self.usage.set(placement, clusters.iter().map(String::as_str));
    }

    /// The Placement need not exist. If one of its name does, its decisions count as the present ones.
    pub async fn explain(&self, placement: &Placement) -> Result<Explanation, ExplainError> {
        let (key, Self { clusters, sheets, usage, .. }) = (Key::of(placement), self);
        let is_bound = |set: &str| self.bindings.contains(&Key::new(&key.namespace, set));
        let sets: Vec<_> =
            self.sets.iter().filter(|(key, _)| is_bound(&key.name)).map(|(_, set)| set).collect();
        let rules = Rules::new(&placement.spec, &sets).map_err(ExplainError::Misconfigured)?;
        let mut answers = Answers::default();
        let sheet = |cluster: &str| sheets.get(cluster).cloned().unwrap_or_default();
        answers
            .update(&placement.spec, &rules, clusters, sheet)
            .await
            .map_err(ExplainError::Misconfigured)?;

        let (selected, is_holding) = (
            usage.of(&key),
            placement.status.as_ref().is_some_and(|status| status.conditions.is_true(HELD)),
        );
        let scores = sheets.iter().flat_map(|(cluster, sheet)| {
            sheet.iter().map(move |(resource, scores)| ((&**cluster, &**resource), scores.clone()))
        });
        let inputs = Inputs {
            held: clusters
                .iter()
                .filter(|cluster| is_denied(cluster) || (is_holding && is_silent(cluster)))
                .map(|cluster| name(cluster))
                .collect(),
            awaited: BTreeSet::new(),
            scores: scores.collect(),
            selected: &selected,
            usage,
            answers: &answers,
        };
        let outcome = rules.place(
            &clusters.iter().map(|cluster| &**cluster).collect::<Vec<_>>(),
            &inputs,
            Timestamp::now(),
        );
        doubts::check(&placement.spec, &outcome, &selected, &answers, |set| {
            self.sets.contains_key(&Key::global(set)) || is_bound(set)
        })
        .map_err(ExplainError::Misconfigured)?;
        Ok(Explanation {
            bound_sets: sets.iter().map(|set| Key::of(*set).name).collect(),
            prioritizers: outcome
                .columns
                .iter()
                .map(|column| (column.name.clone(), column.weight))
                .collect(),
            clusters: reasons(&outcome, &selected, &answers),
        })
    }
}

fn usage(pages: BTreeMap<Key, Value>) -> Usage {
    let mut by_placement = BTreeMap::<Key, Vec<Page>>::new();
    for (key, page) in pages.into_iter().filter_map(|(key, page)| Some((key, Page::read(page)?))) {
        by_placement.entry(decisions::placement_of(&key, &page)).or_default().push(page);
    }
    let mut usage = Usage::default();
    by_placement
        .iter()
        .for_each(|(placement, pages)| usage.set(placement, pages.iter().flat_map(Page::clusters)));
    usage
}

fn reasons(outcome: &Outcome<'_>, before: &BTreeSet<String>, answers: &Answers) -> Vec<Reasons> {
    let groups = outcome.groups.iter().enumerate();
    let groups: HashMap<_, _> = groups
        .flat_map(|(index, group)| {
            group.clusters.iter().map(move |cluster| (*cluster, (index, group.name)))
        })
        .collect();
    let one = |(rank, verdict): (usize, &Verdict<'_>)| Reasons {
        name: verdict.cluster.to_owned(),
        selected: verdict.fate == Fate::Selected,
        was_selected: before.contains(verdict.cluster),
        group_index: groups.get(verdict.cluster).map(|group| group.0),
        group_name: groups.get(verdict.cluster).map_or("", |group| group.1).to_owned(),
        total: verdict.total,
        scores: outcome
            .columns
            .iter()
            .filter_map(|column| column.scores.get(rank).copied())
            .collect(),
        reason: reason(verdict, answers),
    };
    outcome.verdicts.iter().enumerate().map(one).collect()
}

fn reason(verdict: &Verdict<'_>, answers: &Answers) -> String {
    let fate = match verdict.fate {
        Fate::Selected if verdict.is_held => {
            "it or an add-on is unreachable, and it is held for an outage of the fleet or a denial"
                .into()
        }
        Fate::Selected => "qualifies".into(),
        Fate::Outranked => "outranked".into(),
        Fate::Skewed => "left out by spreadPolicy".into(),
        Fate::OutsideSets => "in none of the sets".into(),
        Fate::Terminating => "being deleted".into(),
        Fate::Unmatched(Part::Labels) => "its labels match no predicate".into(),
        Fate::Unmatched(Part::Claims) => "its claims don't match".into(),
        Fate::Unmatched(Part::Expressions) => {
            answers.error(verdict.cluster).map_or("a CEL expression is false".into(), |error| {
                format!("a CEL expression fails: {error}")
            })
        }
        Fate::Tainted(taint) => format!("taint {}:{:?} is not tolerated", taint.key, taint.effect),
    };
    verdict.avoided_for.map_or(fate.clone(), |taint| {
        format!("{fate}; ranked last for taint {}:PreferNoSelect", taint.key)
    })
}
