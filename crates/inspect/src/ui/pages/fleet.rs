//! The fleet itself: upgrades and reroutes, paused clusters, add-ons, agents' versions and credentials.

use kube::ResourceExt;
use maud::{Markup, html};
use towline_api::operation::{FleetOperation, OperationPhase, OrderState};

use super::addons;
use crate::{
    overview::{Cluster, EXPIRES_SOON, Tone, advice_for, group_by},
    ui::{
        address::Page,
        context::Context,
        widgets::{badge, card, cluster_link, cluster_links, empty, relative, state_since, table},
    },
    words::{count, quoted},
};

const MAX_CREDENTIALS: usize = 20;
const MAX_VERSIONS: usize = 20;

pub(super) fn page(context: Context<'_>) -> Markup {
    let view = context.view;
    let operations = html! {
        @if view.operations.is_empty() { (context.none_of(&["fleetoperations"], "None is under way.")) }
        @for each in &view.operations { (operation(context, each)) }
    };
    html! {
        h1 { "Fleet" }
        (card("operations", "Upgrades, reroutes and renewals", operations))
        (card("held", "Paused and cordoned clusters", held_clusters(context)))
        (card("addons", "Add-ons", addons::list(context)))
        (card("versions", "Agent versions", versions(&view.overview.clusters)))
        (card("credentials", "Agents' credentials", credentials(context)))
    }
}

fn links(clusters: &[&Cluster]) -> Markup {
    let mut names: Vec<_> = clusters.iter().map(|cluster| &cluster.name).collect();
    names.sort();
    cluster_links(&names, |name| Page::Cluster(name.into()))
}

fn operation(context: Context<'_>, operation: &FleetOperation) -> Markup {
    let name = operation.name_any();
    let status = operation.status.as_ref();
    let tone = match status.map(|status| status.phase) {
        Some(OperationPhase::Stopped | OperationPhase::Invalid) => Tone::Bad,
        Some(OperationPhase::Incomplete) => Tone::Warning,
        Some(OperationPhase::Complete) => Tone::Good,
        Some(OperationPhase::Progressing) | None => Tone::Busy,
    };
    let advice = match status.map(|status| status.phase) {
        Some(OperationPhase::Stopped | OperationPhase::Invalid) => format!(
            "It starts no more clusters. Mend the cause, and run towline {} again. To delete it, run:",
            operation.spec.type_
        ),
        _ => "To cancel the rest, run:".into(),
    };
    let word = status.map_or("Unseen".into(), |status| format!("{:?}", status.phase));
    let rows = html! {
        @for entry in status.iter().flat_map(|status| &status.clusters) {
            tr {
                td { (badge(order_tone(entry.state), format!("{} {}", entry.names.len(), entry.state.word()))) }
                td.prose { (entry.message) }
                td.clusters { (cluster_links(&entry.names, |name| Page::Cluster(name.into()))) }
            }
        }
    };
    html! {
        div.operation data-key=(name) {
            div.title {
                h3 { (name) } (state_since(tone, word, None))
                span.muted { @if let Some(time) = operation.sort_key().0 { "started " (relative(time)) } }
            }
            p.message { (operation.spec.description) }
            @if let Some(status) = status {
                @if !status.reason.is_empty() { p.message { (status.reason) } }
                (table(&["State", "Message", "Clusters"], rows))
            }
            div.advice { span { (advice) } (context.command(&format!("kubectl delete fleetoperation {}", quoted(&name)))) }
        }
    }
}

fn order_tone(state: OrderState) -> Tone {
    match state {
        OrderState::Failed | OrderState::TimedOut => Tone::Bad,
        OrderState::Offline | OrderState::Paused => Tone::Warning,
        OrderState::Progressing | OrderState::Soaking => Tone::Busy,
        OrderState::Waiting | OrderState::Skipped => Tone::Quiet,
        OrderState::Succeeded => Tone::Good,
    }
}

fn held_clusters(context: Context<'_>) -> Markup {
    let clusters = &context.view.overview.clusters;
    let mut groups = Vec::new();
    for (pause, clusters) in
        group_by(clusters, |it| it.object.pause().map(|pause| pause.describe()))
    {
        groups.extend(pause.map(|pause| ("Paused", format!("It is {pause}"), "resume", clusters)));
    }
    let cordoned: Vec<_> = clusters.iter().filter(|it| it.object.is_cordoned()).collect();
    if !cordoned.is_empty() {
        groups.push(("Cordoned", "It gets no new application.".into(), "uncordon", cordoned));
    }
    let rows = html! {
        @for (word, effect, verb, clusters) in &groups {
            tr {
                td { (badge(Tone::Warning, word)) }
                td.clusters { (links(clusters)) }
                td.prose { p { (effect) } div.advice { (context.advice(&advice_for("", verb, clusters))) } }
            }
        }
    };
    if groups.is_empty() {
        empty("There are none.")
    } else {
        table(&["State", "Clusters", "Note"], rows)
    }
}

fn versions(clusters: &[Cluster]) -> Markup {
    let by_version = group_by(clusters, |&it| it.agent.as_ref().map(|agent| &*agent.version));
    let mut by_version: Vec<_> = by_version.into_iter().collect();
    by_version.sort_by_key(|(_, clusters)| std::cmp::Reverse(clusters.len()));
    let rows = html! {
        @for (version, clusters) in by_version.iter().take(MAX_VERSIONS) {
            tr {
                td.name { (version.unwrap_or("Not joined, or OCM's agent")) }
                td { (count(clusters.len(), "cluster")) }
                td.clusters { (links(clusters)) }
            }
        }
    };
    html! {
        @if clusters.is_empty() { (empty("There is no cluster.")) } @else { (table(&["Version", "Number", "Clusters"], rows)) }
        @if by_version.len() > MAX_VERSIONS { (empty(format!("{} rarer versions are left out.", by_version.len() - MAX_VERSIONS))) }
    }
}

fn credentials(context: Context<'_>) -> Markup {
    let overview = &context.view.overview;
    let expiry = |cluster| Some((Cluster::credential_expiry(cluster)?, cluster));
    let mut expiries: Vec<_> = overview.clusters.iter().filter_map(expiry).collect();
    if expiries.is_empty() {
        return empty("No agent has reported when its credential runs out.");
    }
    expiries.sort_by_key(|(end, cluster)| (*end, &cluster.name));
    let soon =
        expiries.partition_point(|(end, _)| overview.time.duration_until(*end) < EXPIRES_SOON);
    let due: Vec<_> = expiries.iter().take(soon).map(|it| it.1).collect();
    let rows = html! {
        @for (end, cluster) in expiries.iter().take(soon.clamp(1, MAX_CREDENTIALS)) {
            tr data-key=(cluster.name) {
                td.name { (cluster_link(&cluster.name)) }
                td { (relative(*end)) }
                td.prose {
                    @if *end < overview.time { (badge(Tone::Bad, "Expired")) }
                    @else if cluster.state.is_silent() { (badge(Tone::Warning, "Silent")) " Its agent cannot renew it." }
                    @else { span.muted { (cluster.note) } }
                }
            }
        }
    };
    html! {
        p.muted { (soon) " of " (expiries.len()) " run out within 30 days. A connected agent renews its own in time. " (if soon > 1 { "These run" } else { "This one runs" }) " out first:" }
        (table(&["Cluster", "Runs out", "Note"], rows))
        @if !due.is_empty() { div.advice { (context.advice(&advice_for("To renew them now", "renew", &due))) } }
    }
}
