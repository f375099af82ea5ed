//! A map of the clusters, by the way that they reach the hub.

use maud::{Markup, html};

use crate::{
    overview::{Cluster, DIRECT_ROUTE, Route, Tone, UNKNOWN_ROUTE, WorkState, group_by, tally},
    ui::{
        address::Page,
        context::Context,
        filter::{ClusterFilter, PLACEHOLDER},
        widgets::{GridCell, MAX_NAMED, counts, filters, grid, relative, search_field},
    },
    words::count,
};

pub(super) fn card(context: Context<'_>, filter_text: &str) -> Markup {
    let overview = &context.view.overview;
    let filter = ClusterFilter::read(filter_text);
    let shown: Vec<_> = overview
        .clusters
        .iter()
        .filter(|cluster| filter.takes(cluster, cluster.work_counts.keys().copied()))
        .collect();
    let by_route = group_by(shown.iter().copied(), |&cluster| cluster.via());
    let with_names = shown.len() <= MAX_NAMED;
    let is_hub_lost = context.view.outage.is_some();
    html! {
        section #map .card {
            div.heading {
                h2 { "Routes" }
                (filter.outcome(shown.len(), overview.clusters.len()))
                (filters(None, search_field("Filter clusters", PLACEHOLDER, filter_text)))
            }
            @if overview.clusters.is_empty() && context.options.namespace.is_some() {
                p.empty { "No cluster is in a set that is bound to this namespace." }
            } @else if overview.clusters.is_empty() {
                p.empty { "No cluster has joined. Start with: " (context.command("towline token")) }
            } @else if !shown.is_empty() {
                div.map {
                    div.node.hub { b { "Hub" } }
                    div.branches {
                        @for route in &overview.routes {
                            @if let Some(clusters) = by_route.get(&*route.via) { (branch(route, clusters, with_names, is_hub_lost)) }
                        }
                    }
                }
            }
        }
    }
}

/// Draws one route, with those of its clusters that match the filter.
fn branch(route: &Route, clusters: &[&Cluster], with_names: bool, is_hub_lost: bool) -> Markup {
    let (title, detail) = match &*route.via {
        DIRECT_ROUTE => ("Direct", "no proxy"),
        UNKNOWN_ROUTE => ("Route unknown", "not joined, or OCM's agent"),
        proxy => ("Proxy", proxy),
    };
    let tone = if is_hub_lost { Tone::Quiet } else { route.tone() };
    let cells = clusters.iter().map(|cluster| GridCell {
        name: &cluster.name,
        tone: cluster.tone().min(if is_paused(cluster) { Tone::Quiet } else { Tone::Good }),
        state: in_words(cluster),
        page: Page::Cluster(cluster.name.clone()),
    });
    let states = tally(clusters.iter().map(|cluster| cluster.state));
    html! {
        div class={ "branch " (tone) } data-key=(route.via) {
            div.node {
                b { (title) } bdi { (detail) }
                // On a working route the time would change the page with each heartbeat.
                @if let Some(time) = route.last_heartbeat.filter(|_| tone == Tone::Bad) {
                    small { "last heard " (relative(time)) }
                }
            }
            div.leaves {
                (grid(cells, with_names))
                (counts(states.into_iter().map(|(state, count)| (state.tone(), format!("{state:?}"), count))))
            }
        }
    }
}

fn is_paused(cluster: &Cluster) -> bool {
    cluster.object.pause().is_some()
}

fn in_words(cluster: &Cluster) -> String {
    let mut parts = vec![format!("{:?}", cluster.state)];
    parts.extend(is_paused(cluster).then(|| "paused".into()));
    parts.extend(cluster.work_counts.get(&WorkState::Failed).map(|it| count(*it, "failed work")));
    parts.join(", ")
}
