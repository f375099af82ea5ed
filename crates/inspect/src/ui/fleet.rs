//! The first page: totals, what is wrong, and the clusters by the way that they reach the hub.

use maud::{Markup, html};

use super::frame::{MAX_NAMED, Page, ago, counts, grid, shares};
use crate::{
    overview::{
        Cluster, ClusterState, Overview, Rollout, Route, Subject, Tone, Trouble, WorkState, tally,
    },
    words::{age, count},
};

const OPEN_TROUBLES: usize = 5;
const MAX_TROUBLES: usize = 200;

pub(super) fn page(overview: &Overview, filter: &str) -> Markup {
    let wanted = filter.trim().to_lowercase();
    let shown: Vec<_> =
        overview.clusters.iter().filter(|cluster| matches(cluster, &wanted)).collect();
    let (first, more) = overview.troubles.split_at(overview.troubles.len().min(OPEN_TROUBLES));
    html! {
        h1.unseen { "Fleet" }
        div.tiles {
            section.card { h2 { b { (overview.clusters.len()) } " Clusters" } (shares(&overview.cluster_counts(), ClusterState::tone)) }
            section.card { h2 { b { (overview.works.values().sum::<usize>()) } " Works" } (shares(&overview.works, WorkState::tone)) }
            section.card {
                h2 { b { (overview.rollouts.len()) } " Rollouts" }
                (shares(&tally(overview.rollouts.iter().map(Standing::of)), Standing::tone))
            }
        }
        section #troubles .card {
            h2 { "Needs attention" }
            @if first.is_empty() { p.empty { span.mark.good { "Nothing does." } } }
            ul.troubles { @for each in first { (trouble(each, overview)) } }
            @if !more.is_empty() {
                details {
                    summary { (more.len()) " more" }
                    ul.troubles { @for each in more.iter().take(MAX_TROUBLES) { (trouble(each, overview)) } }
                    @if more.len() > MAX_TROUBLES { p.empty { "For the rest, run: towline status --all" } }
                }
            }
        }
        section #map .card {
            div.heading {
                h2 { "Routes" }
                form role="search" {
                    input #filter type="search" name="q" value=(filter) autocomplete="off"
                        aria-label="Filter clusters" placeholder="Filter by name, state or label   /";
                }
            }
            div.map {
                div.node.hub { b { "Hub" } small { (count(overview.clusters.len(), "cluster")) } }
                div.branches {
                    @for route in &overview.routes { (branch(route, &shown, overview)) }
                    @if shown.is_empty() {
                        p.empty { @if wanted.is_empty() { "No cluster has joined. Start with: towline token" } @else { "No cluster matches." } }
                    }
                }
            }
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Standing {
    Stopped,
    Incomplete,
    Stale,
    Paused,
    Progressing,
    Complete,
}

impl Standing {
    fn of(rollout: &Rollout) -> Self {
        if rollout.is_stale() {
            return Self::Stale;
        }
        [Self::Stopped, Self::Incomplete, Self::Paused, Self::Progressing]
            .into_iter()
            .find(|standing| standing.tone() == rollout.tone())
            .unwrap_or(Self::Complete)
    }

    fn tone(self) -> Tone {
        match self {
            Self::Stopped => Tone::Bad,
            Self::Incomplete | Self::Stale => Tone::Warning,
            Self::Paused => Tone::Quiet,
            Self::Progressing => Tone::Busy,
            Self::Complete => Tone::Good,
        }
    }
}

fn matches(cluster: &Cluster, wanted: &str) -> bool {
    let labels = cluster
        .object
        .metadata
        .labels
        .iter()
        .flatten()
        .map(|(key, value)| format!("{key}={value}"));
    let is_label = |label: String| wanted.contains('=') && label.to_lowercase().contains(wanted);
    cluster.name.contains(wanted)
        || cluster.via().contains(wanted)
        || format!("{:?}", cluster.state).eq_ignore_ascii_case(wanted)
        || labels.into_iter().any(is_label)
}

fn trouble(trouble: &Trouble, overview: &Overview) -> Markup {
    let page = match &trouble.subject {
        Subject::Clusters(names) => names.first().cloned().map(Page::Cluster),
        Subject::Rollout(path) => Some(Page::Rollout(path.clone())),
        Subject::Placement(path) => Some(Page::Placement(path.clone())),
        Subject::Hub | Subject::Binding(_) => None,
    };
    html! {
        li class={ "mark " (trouble.severity) } {
            div {
                a href=[page.map(|page| page.href())] { (trouble.text) }
                @if !trouble.advice.is_empty() { small { (trouble.advice) } }
            }
            (ago(trouble.since, overview.time))
        }
    }
}

fn branch(route: &Route, shown: &[&Cluster], overview: &Overview) -> Markup {
    let own: Vec<_> = shown.iter().filter(|cluster| cluster.via() == route.via).collect();
    let (title, detail) = match &*route.via {
        "direct" => ("Direct", "no proxy"),
        "unknown" => ("Route unknown", "not joined, or OCM's agent"),
        proxy => ("Proxy", proxy),
    };
    let cell = |cluster: &Cluster| {
        let failed = cluster
            .work_counts
            .get(&WorkState::Failed)
            .map(|failed| format!(", {}", count(*failed, "failed work")));
        format!("{:?}{}", cluster.state, failed.unwrap_or_default())
    };
    html! {
        @if !own.is_empty() {
            div class={ "branch " (route.tone()) } {
                div.node {
                    b { (title) } bdi { (detail) }
                    @if route.last_heartbeat.is_some() { small { "last heard " (age(route.last_heartbeat, overview.time)) " ago" } }
                }
                div.leaves {
                    (grid(own.iter().map(|cluster| (&*cluster.name, cluster.tone(), cell(cluster))), shown.len() <= MAX_NAMED))
                    (counts(&route.clusters, ClusterState::tone))
                }
            }
        }
    }
}
