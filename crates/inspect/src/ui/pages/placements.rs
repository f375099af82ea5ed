//! Placements, and why each chose what it did.

use maud::{Markup, html};
use towline_control::Key;
use towline_hub::{Explanation, Reasons};

use crate::{
    overview::Tone,
    ui::{
        address::{Listing, Page},
        context::Context,
        widgets::{
            ROWS_PER_PAGE, age, badge, cluster_link, empty, filters, link, note, paged,
            search_field, state_since, table, title,
        },
    },
    words::count,
};

pub(super) fn list(context: Context<'_>, listing: &Listing) -> Markup {
    let all = &context.view.overview.placements;
    let matching: Vec<_> =
        all.iter().filter(|it| listing.takes(&format!("{} {}", it.key(), it.state))).collect();
    let (shown, pages) = paged(&matching, ROWS_PER_PAGE, listing, Page::Placements);
    let rows = html! {
        @for placement in shown {
            tr data-key=(placement.key()) {
                td.name { (link(&Page::Placement(placement.key()), placement.key())) }
                td { (badge(placement.tone, placement.state)) }
                td { (age(placement.since)) }
                td { (count(usize::try_from(placement.selected).unwrap_or(0), "cluster")) }
                td.prose { (placement.note) }
            }
        }
    };
    html! {
        div.heading {
            h1 { "Placements" }
            (filters(Some("placements"), search_field("Filter Placements", "Name or state", &listing.filter)))
        }
        section #placements .card {
            @if all.is_empty() { (context.none_of(&["placements"], "There are none.")) }
            @else if shown.is_empty() { (empty("None matches.")) }
            @else { (table(&["Name", "State", "For", "Selects", "Note"], rows)) (pages) }
        }
    }
}

pub(super) async fn page(context: Context<'_>, key: &Key) -> Option<Markup> {
    let placement = context.view.overview.placements.iter().find(|it| it.key() == *key)?;
    let explained = context.readings.placement(context.views.fleet.placement(key)?).await;
    let state = state_since(placement.tone, placement.state, placement.since);
    Some(html! {
        (title(Some(&Page::Placements(Listing::default())), "Placement", key, state))
        (note(placement.tone, &placement.note))
        section #reasons .card { (context.looked_up("its reasons", &explained, reasons)) }
    })
}

fn reasons(Explanation { bound_sets, prioritizers, clusters }: &Explanation) -> Markup {
    html! {
        div.heading {
            h2 { "It selects " (clusters.iter().filter(|cluster| cluster.selected).count()) " of " (clusters.len()) }
            span.muted { @if bound_sets.is_empty() { "No cluster set is bound to its namespace." } @else { "Bound sets: " (bound_sets.join(", ")) } }
        }
        @if !clusters.is_empty() { div.scroll { table {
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
                        td.name { (cluster_link(&cluster.name)) }
                        td { (selection_badge(cluster)) }
                        td { @if let Some(index) = cluster.group_index { (index) " " (cluster.group_name) } }
                        td.number { @if let Some(total) = cluster.total { (total) } }
                        @for column in 0..prioritizers.len() { td.number { @if let Some(score) = cluster.scores.get(column) { (score) } } }
                        td.prose { (cluster.reason) }
                    }
                }
            }
        } } }
    }
}

fn selection_badge(cluster: &Reasons) -> Markup {
    if cluster.selected && cluster.was_selected {
        badge(Tone::Good, "Selected")
    } else if cluster.selected {
        badge(Tone::Busy, "Being added")
    } else if cluster.was_selected {
        badge(Tone::Warning, "Leaving")
    } else {
        badge(Tone::Quiet, "Not selected")
    }
}
