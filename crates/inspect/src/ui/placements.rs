//! Placements, and why each chose what it did.

use std::{sync::Arc, time::Duration};

use kube::Client;
use maud::{Markup, html};
use tokio::{sync::Mutex, time::Instant};
use towline_api::placement::Placement;
use towline_control::Key;
use towline_hub::{Explanation, Proposal, Reasons};

use super::frame::{Page, ago, badge, missing};
use crate::overview::{Overview, Tone};

/// An explanation lists the whole fleet, which a page that asks each second must not.
const KEPT_FOR: Duration = Duration::from_secs(10);
const MAX_KEPT: usize = 8;

type Outcome = Result<Explanation, String>;

type Kept = (Arc<Placement>, Instant, Arc<Outcome>);

pub(super) struct Explainer {
    client: Client,
    kept: Mutex<Vec<Kept>>,
}

impl Explainer {
    pub(super) fn new(client: &Client) -> Self {
        Self { client: client.clone(), kept: Mutex::default() }
    }

    pub(super) async fn explain(
        &self,
        placement: Arc<Placement>,
        is_hub_lost: bool,
    ) -> Arc<Outcome> {
        let mut kept = self.kept.lock().await;
        kept.retain(|(_, made, _)| is_hub_lost || made.elapsed() < KEPT_FOR);
        match kept.iter().find(|(known, ..)| *known == placement) {
            Some((.., outcome)) => outcome.clone(),
            None if is_hub_lost => {
                Arc::new(Err("its reasons cannot be worked out without the hub".into()))
            }
            None => {
                let outcome =
                    towline_hub::explain(&self.client, &placement, &Proposal::default()).await;
                let outcome = Arc::new(outcome.map_err(|error| error.to_string()));
                kept.insert(0, (placement, Instant::now(), outcome.clone()));
                kept.truncate(MAX_KEPT);
                outcome
            }
        }
    }
}

pub(super) fn list(overview: &Overview) -> Markup {
    html! {
        div.title { h1 { "Placements" } }
        section.card {
            @if overview.placements.is_empty() { p.empty { "There are none." } } @else {
                table {
                    thead { tr { th { "Name" } th { "State" } th { "For" } th.number { "Clusters" } th { "Note" } } }
                    tbody {
                        @for placement in &overview.placements {
                            tr {
                                td.name { a href=(Page::Placement(placement.key().to_string()).href()) { (placement.key()) } }
                                td { (badge(placement.tone, placement.state)) }
                                td { (ago(placement.since, overview.time)) }
                                td.number { (placement.selected) }
                                td.prose { (placement.note) }
                            }
                        }
                    }
                }
            }
        }
    }
}

pub(super) fn page(overview: &Overview, key: &Key, outcome: Option<&Outcome>) -> Markup {
    let Some((placement, outcome)) =
        overview.placements.iter().find(|placement| placement.key() == *key).zip(outcome)
    else {
        return missing("Placement", &key.to_string());
    };
    html! {
        div.title { h1 { (key) } (badge(placement.tone, placement.state)) span.muted { "for " (ago(placement.since, overview.time)) } }
        @if !placement.note.is_empty() { p class={ "note " (placement.tone) } { (placement.note) } }
        section #reasons .card {
            @match outcome {
                Ok(explanation) => (reasons(explanation)),
                Err(why) => p.empty { "Placement " (key) ": " (why) },
            }
        }
    }
}

fn reasons(Explanation { bound_sets, prioritizers, clusters }: &Explanation) -> Markup {
    let verdict = |cluster: &Reasons| match (cluster.selected, cluster.was_selected) {
        (true, true) => badge(Tone::Good, "Selected"),
        (true, false) => badge(Tone::Busy, "Being added"),
        (false, true) => badge(Tone::Warning, "Leaving"),
        (false, false) => badge(Tone::Quiet, "Not selected"),
    };
    html! {
        div.heading {
            h2 { "It selects " (clusters.iter().filter(|cluster| cluster.selected).count()) " of " (clusters.len()) }
            span.muted { @if bound_sets.is_empty() { "No cluster set is bound to its namespace." } @else { "Bound sets: " (bound_sets.join(", ")) } }
        }
        table {
            thead {
                tr {
                    th { "Cluster" } th { "Choice" } th { "Group" } th.number { "Total" }
                    @for (name, weight) in prioritizers { th.number { (name) " × " (weight) } }
                    th { "Why" }
                }
            }
            tbody {
                @for cluster in clusters {
                    tr {
                        td.name { a href=(Page::Cluster(cluster.name.clone()).href()) { (cluster.name) } }
                        td { (verdict(cluster)) }
                        td { @if let Some(index) = cluster.group_index { (index) " " (cluster.group_name) } }
                        td.number { @if let Some(total) = cluster.total { (total) } }
                        @for column in 0..prioritizers.len() { td.number { @if let Some(score) = cluster.scores.get(column) { (score) } } }
                        td.prose { (cluster.reason) }
                    }
                }
            }
        }
    }
}
