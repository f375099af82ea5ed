//! A propagated object, or a policy, an autoscaler or the like, with the reasons that `explain` gives.

use maud::{Markup, html};
use towline_control::Key;
use towline_hub::{Account, Propagation};

use super::propagation::{failovers, policy_link, state};
use crate::{
    overview::{Binding, Tone, copy_state},
    ui::{
        address::{Listing, Page},
        context::Context,
        readings::Explained,
        widgets::{badge, card, cluster_link, empty, link, note, table, title},
    },
    words::count,
};

pub(super) async fn page(context: Context<'_>, kind: &str, key: &Key) -> Option<Markup> {
    let view = context.view;
    let object = view.propagated(kind, key)?;
    let binding = object.binding.as_ref();
    let explained = context.readings.explanation(object).await;
    let reasons = context.looked_up("its reasons", &explained, |explained| match explained {
        Explained::Template(propagation) => template(context, binding, propagation),
        Explained::Resource(account) => resource(context, account),
    });
    let has_clusters = matches!(explained.as_deref(), Some(Ok(Explained::Template(it))) if !it.clusters.is_empty());
    let (tone, word) = state(view, object);
    let heading = html! {
        (badge(tone, word))
        @if let Some(binding) = binding.filter(|it| it.policy.is_some()) { span.muted { "by policy " (policy_link(binding)) } }
    };
    let (subject_kind, subject) = &object.subject;
    Some(html! {
        (title(Some(&Page::Propagation(Listing::default())), &subject_kind.kind, subject, heading))
        @if binding.is_none() && !object.summary.is_empty() { p.muted { (object.summary) } }
        @if let Some(problem) = &object.problem {
            (note(Tone::Warning, &problem.text))
            div.advice { (context.command(&problem.command(view.lacks_works))) }
        }
        @if let Some(binding) = binding {
            (failovers(&[(object, binding)]))
            @if !has_clusters { (card("copies", "Clusters", stated_copies(context, binding))) }
        }
        (card("reasons", "Reasons", reasons))
    })
}

/// It leads to the cluster's work, which has the whole messages and the pods.
fn copy_link(context: Context<'_>, binding: Option<&Binding>, cluster: &str) -> Markup {
    match binding.filter(|_| !context.view.lacks_works) {
        Some(binding) => {
            link(&Page::Work { cluster: cluster.into(), name: binding.work.clone() }, cluster)
        }
        None => cluster_link(cluster),
    }
}

/// What the binding itself says, for someone who cannot have its reasons.
fn stated_copies(context: Context<'_>, binding: &Binding) -> Markup {
    if binding.copies.is_empty() {
        return empty("It is on none.");
    }
    let rows = html! {
        @for copy in &binding.copies {
            @let (tone, word) = copy.state(context.view.is_reporting(&copy.cluster));
            tr {
                td.name { (copy_link(context, Some(binding), &copy.cluster)) }
                td { (badge(tone, word)) }
                td { (replicas(u32::try_from(copy.replicas).ok().filter(|it| *it > 0))) }
                td.prose { (copy.message) }
            }
        }
    };
    table(&["Cluster", "State", "Replicas", "Message"], rows)
}

fn replicas(number: Option<u32>) -> String {
    number.map_or("whole".into(), |number| count(number as usize, "replica"))
}

fn notes(notes: &[String]) -> Markup {
    html! { @for note in notes { p.message { (note) } } }
}

fn template(context: Context<'_>, binding: Option<&Binding>, propagation: &Propagation) -> Markup {
    let (with, without): (Vec<_>, Vec<_>) = propagation.clusters.iter().partition(|it| it.has_it);
    let with_rows = html! {
        @for cluster in &with {
            @let (tone, word) = copy_state(cluster.applied, cluster.health, context.view.is_reporting(&cluster.name));
            tr {
                td.name { (copy_link(context, binding, &cluster.name)) }
                td { (badge(tone, word)) }
                td { (replicas(cluster.replicas)) }
                td.prose { (cluster.overrides.join(", ")) }
                td.prose { (cluster.whole_reason()) }
            }
        }
    };
    let without_rows = html! {
        @for cluster in &without { tr { td.name { (cluster_link(&cluster.name)) } td.prose { (cluster.whole_reason()) } } }
    };
    html! {
        (notes(&propagation.notes))
        @if !with.is_empty() { (table(&["Cluster", "State", "Replicas", "Overrides", "Reason"], with_rows)) }
        @if !without.is_empty() {
            details open[with.is_empty()] {
                summary { "Why it is not on " (count(without.len(), "cluster")) }
                (table(&["Cluster", "Reason"], without_rows))
            }
        }
    }
}

fn resource(
    context: Context<'_>,
    Account { notes: sentences, columns, rows, .. }: &Account,
) -> Markup {
    let is_cluster =
        |column: &str, cell: &str| column == "cluster" && context.view.cluster(cell).is_some();
    let body = html! {
        @for row in rows {
            tr {
                @for (column, cell) in columns.iter().zip(row) {
                    @if is_cluster(column, cell) { td.name { (cluster_link(cell)) } }
                    @else { td.message { @if !cell.is_empty() { span.label { (column) ": " } } (cell) } }
                }
            }
        }
    };
    html! { (notes(sentences)) @if !rows.is_empty() { (table(columns, body)) } }
}
