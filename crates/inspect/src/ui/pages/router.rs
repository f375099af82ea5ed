//! Finds the page for an address.

use maud::{Markup, html};
use towline_control::Key;

use super::{
    addons, application, applications, cluster, difference, fleet, matrix, overview, placements,
    plurals::{ADDONS, DECISIONS, DEFINITIONS, ROLLOUTS, WORKS},
    pod, propagated, propagation, work,
};
use crate::{
    overview::Gap,
    ui::{address::Page, context::Context, widgets::cluster_links},
};

pub(in crate::ui) async fn draw(context: Context<'_>, page: &Page) -> Markup {
    let drawn = match page {
        Page::Overview { filter } => Some(overview::page(context, filter)),
        Page::Cluster(name) => cluster::page(context, name),
        Page::Work { cluster, name } => work::page(context, cluster, name).await,
        Page::Pod(address) => pod::page(context, address).await,
        Page::Applications(listing) => Some(applications::page(context, listing)),
        Page::Application(key) => application::page(context, key).await,
        Page::Delivery { application, cluster } => {
            work::page_of_application(context, application, cluster).await
        }
        Page::Difference { application, from, to } => {
            difference::page(context, application, [*from, *to]).await
        }
        Page::Matrix(address) => Some(matrix::page(context, address)),
        Page::Propagation(listing) => Some(propagation::page(context, listing)),
        Page::Propagated { kind, key } => propagated::page(context, kind, key).await,
        Page::Placements(listing) => Some(placements::list(context, listing)),
        Page::Placement(key) => placements::page(context, key).await,
        Page::Fleet => Some(fleet::page(context)),
        Page::AddOn(name) => addons::page(context, name),
    };
    drawn.unwrap_or_else(|| missing(context, page))
}

fn missing(context: Context<'_>, page: &Page) -> Markup {
    let gap = context.view.gap(kinds_holding(page));
    html! {
        div.title { h1 { (page.title()) } }
        section #missing .card {
            p.empty {
                @match (gap, &context.options.namespace) {
                    (Some(Gap::Forbidden), _) => "It is not among what you may read.",
                    (Some(Gap::Failing), _) => "It is not among what can be read at present.",
                    (None, Some(namespace)) => {
                        "It is not in the part of the fleet that this dashboard shows, which is that of namespace " (namespace) "."
                    }
                    (None, None) => "The hub does not have it.",
                }
            }
            @if let (Page::Application(key), None) = (page, gap) { (remaining_works(context, key)) }
        }
    }
}

/// The kinds among which the object of a page is looked for.
fn kinds_holding(page: &Page) -> &'static [&'static str] {
    match page {
        Page::Cluster(_) => &[],
        Page::Application(_) | Page::Delivery { .. } => &[ROLLOUTS],
        _ => kinds_behind(page),
    }
}

/// A cluster that is offline keeps a deleted application until it returns.
fn remaining_works(context: Context<'_>, application: &Key) -> Markup {
    let clusters = context.view.overview.clusters.iter();
    let remaining = clusters.filter(|cluster| cluster.works_of(application).next().is_some());
    let names: Vec<_> = remaining.map(|cluster| &cluster.name).collect();
    html! {
        @if !names.is_empty() {
            p { "These clusters have yet to remove it:" }
            (cluster_links(&names, |name| Page::Cluster(name.into())))
        }
    }
}

/// The plurals of the watched kinds that a page is drawn from. It names those that it cannot read.
pub(in crate::ui) fn kinds_behind(page: &Page) -> &'static [&'static str] {
    match page {
        Page::Overview { .. } => &[
            "leases",
            WORKS,
            ROLLOUTS,
            "placements",
            DECISIONS,
            "resourcebindings",
            "propagationpolicies",
            ADDONS,
            "fleetoperations",
            "certificatesigningrequests",
        ],
        Page::Cluster(_) => &["leases", WORKS, ROLLOUTS, ADDONS],
        Page::Work { .. } => &[WORKS],
        Page::Pod(_) => &[],
        Page::Applications(_) | Page::Application(_) | Page::Delivery { .. } | Page::Matrix(_) => {
            &[WORKS, ROLLOUTS, DECISIONS, "templaterevisions"]
        }
        Page::Difference { .. } => &[ROLLOUTS],
        Page::Propagation(_) | Page::Propagated { .. } => &[
            "resourcebindings",
            "clusterresourcebindings",
            "propagationpolicies",
            "clusterpropagationpolicies",
            "overridepolicies",
            "clusteroverridepolicies",
            "federatedhpas",
            "cronfederatedhpas",
            "federatedresourcequotas",
            "multiclusterservices",
            "clustertaintpolicies",
            "resourceinterpretercustomizations",
        ],
        Page::Placements(_) | Page::Placement(_) => &["placements"],
        Page::Fleet => &["fleetoperations", DEFINITIONS, ADDONS],
        Page::AddOn(_) => &[DEFINITIONS, ADDONS],
    }
}
