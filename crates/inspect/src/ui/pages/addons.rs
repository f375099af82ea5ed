//! Add-ons: all of them, one on all its clusters, and those of one cluster.

use maud::{Markup, html};

use super::plurals::{ADDONS, DEFINITIONS};
use crate::{
    addons::{AddOnState, Installed},
    overview::{Gap, Tone, View, group_by},
    ui::{
        address::Page,
        context::Context,
        widgets::{age, badge, card, cluster_links, empty, link, shares, table, title},
    },
    words::quoted,
};

fn tone(state: AddOnState) -> Tone {
    match state {
        AddOnState::Failing => Tone::Bad,
        AddOnState::Removing | AddOnState::Progressing => Tone::Busy,
        AddOnState::Unknown => Tone::Quiet,
        AddOnState::Available => Tone::Good,
    }
}

fn installed(view: &View) -> impl Iterator<Item = &Installed> {
    view.installed_addons.iter().map(|addon| &**addon)
}

pub(super) fn list(context: Context<'_>) -> Markup {
    let view = context.view;
    if context.options.namespace.is_some() {
        return empty("They belong to the whole fleet, and are not shown for one namespace.");
    } else if view.addons.is_empty() || view.gap(&[ADDONS]) == Some(Gap::Forbidden) {
        return context.none_of(&[DEFINITIONS, ADDONS], "There are none.");
    }
    let rows = html! {
        @for addon in &view.addons {
            tr data-key=(addon.name) {
                td.name { (link(&Page::AddOn(addon.name.clone()), &addon.name)) }
                td { (addon.rollout.as_deref().unwrap_or_default()) }
                td.shares { (shares(&addon.clusters, tone)) }
            }
        }
    };
    table(&["Name", "Rollout", "Clusters"], rows)
}

pub(super) fn page(context: Context<'_>, name: &str) -> Option<Markup> {
    let view = context.view;
    let summary = view.addons.iter().find(|addon| addon.name == name)?;
    let own = installed(view).filter(|addon| addon.name == name);
    let groups = group_by(own, |&addon| (addon.state, &addon.message));
    let rows = html! {
        @for ((state, message), addons) in &groups {
            @let clusters: Vec<_> = addons.iter().map(|addon| &addon.cluster).collect();
            tr {
                td { (badge(tone(*state), format!("{} {state:?}", clusters.len()).to_lowercase())) }
                td.prose { (message) }
                td.clusters { (cluster_links(&clusters, |name| Page::Cluster(name.into()))) }
            }
        }
    };
    let rollout = html! { @if let Some(phase) = &summary.rollout { span.muted { "Its rollout is " (phase.to_lowercase()) "." } } };
    let contents = html! {
        (shares(&summary.clusters, tone))
        @if !groups.is_empty() { (table(&["State", "Message", "Clusters"], rows)) }
        div.advice { span { "For each cluster's configs, run:" } (context.command(&format!("towline explain addon {}", quoted(name)))) }
    };
    Some(
        html! { (title(Some(&Page::Fleet), "Add-on", name, rollout)) (card("clusters", "Clusters", contents)) },
    )
}

/// It is empty for a cluster that has none.
pub(super) fn on_cluster(context: Context<'_>, cluster: &str) -> Markup {
    let own: Vec<_> = installed(context.view).filter(|addon| addon.cluster == cluster).collect();
    let rows = html! {
        @for addon in &own {
            tr {
                td.name { (link(&Page::AddOn(addon.name.clone()), &addon.name)) }
                td { (badge(tone(addon.state), format!("{:?}", addon.state))) }
                td { (age(addon.since)) }
                td.prose { (addon.message) }
            }
        }
    };
    html! { @if !own.is_empty() { (card("addons", "Add-ons", table(&["Name", "State", "For", "Message"], rows))) } }
}
