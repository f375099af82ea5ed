//! Everything that policies propagate, and the objects that steer it.

use maud::{Markup, html};

use crate::{
    overview::{Binding, Propagated, Tone, View, tally},
    ui::{
        address::{Listing, Page},
        context::Context,
        widgets::{
            ROWS_PER_PAGE, age, badge, card, cluster_link, counts, empty, filters, link, paged,
            search_field, table,
        },
    },
    words::count,
};

/// Each has a heading, and the kinds that stand under it.
const SECTIONS: [(&str, &[&str]); 5] = [
    ("Policies", &["PropagationPolicy", "ClusterPropagationPolicy", "ClusterTaintPolicy"]),
    ("Overrides", &["OverridePolicy", "ClusterOverridePolicy"]),
    ("Autoscalers", &["FederatedHPA", "CronFederatedHPA"]),
    ("Quotas", &["FederatedResourceQuota"]),
    ("Services and interpreters", &["MultiClusterService", "ResourceInterpreterCustomization"]),
];
/// The copies of a binding with more clusters are counted, and not named.
const MAX_NAMED_COPIES: usize = 6;

pub(super) fn page(context: Context<'_>, listing: &Listing) -> Markup {
    let view = context.view;
    let takes = |it: &&Propagated| {
        let policy = it.binding.as_ref().and_then(|binding| binding.policy.as_ref());
        let policy = policy.map(ToString::to_string).unwrap_or_default();
        listing.takes(&format!("{} {} {} {policy}", it.kind, it.key, it.summary))
    };
    let mut matching: Vec<_> = view.propagation.iter().map(|it| &**it).filter(takes).collect();
    matching.sort_by_cached_key(|object| state(view, object).0);
    let bindings: Vec<_> =
        matching.iter().filter_map(|it| Some((*it, it.binding.as_ref()?))).collect();
    html! {
        div.heading {
            h1 { "Propagation" }
            (filters(Some("propagation"), search_field("Filter objects", "Kind, name or policy", &listing.filter)))
        }
        @if matching.is_empty() { section.card { (no_objects(context)) } }
        (failovers(&bindings))
        @if !bindings.is_empty() { (card("bindings", "Bindings", binding_table(view, &bindings, listing))) }
        @for (heading, kinds) in SECTIONS {
            @let objects: Vec<_> = matching.iter().copied().filter(|it| kinds.contains(&&*it.kind)).collect();
            @if !objects.is_empty() { (card(&heading.to_lowercase().replace(' ', "-"), heading, resources(view, &objects))) }
        }
    }
}

/// The kinds of the bindings that a policy can hold.
fn bindings_of(policy: &Propagated) -> &'static [&'static str] {
    if policy.key.namespace.is_empty() {
        &["resourcebindings", "clusterresourcebindings"]
    } else {
        &["resourcebindings"]
    }
}

fn no_objects(context: Context<'_>) -> Markup {
    if !context.view.propagation.is_empty() {
        return empty("Nothing matches.");
    }
    context.none_of(
        &["resourcebindings"],
        "Nothing is propagated. A PropagationPolicy sends the hub's own objects to clusters, once towline init --propagation has turned that on.",
    )
}

pub(super) fn address(object: &Propagated) -> Page {
    Page::Propagated { kind: object.kind.clone(), key: object.key.clone() }
}

/// A binding is as well as its worst copy.
pub(super) fn state(view: &View, object: &Propagated) -> (Tone, &'static str) {
    let copies = object.binding.iter().flat_map(|binding| &binding.copies);
    let worst = copies.map(|copy| copy.state(view.is_reporting(&copy.cluster))).min();
    match (&object.problem, &object.binding) {
        _ if let Some(worst @ (Tone::Bad, _)) = worst => worst,
        (Some(problem), _) if problem.is_trouble(view.overview.time) => (Tone::Warning, "Problem"),
        (Some(_), _) => (Tone::Busy, "Waiting"),
        (None, Some(binding)) if !binding.evictions.is_empty() => (Tone::Busy, "Failing over"),
        (None, Some(_)) => worst.unwrap_or((Tone::Quiet, "On no cluster")),
        (None, None) => (Tone::Good, "In force"),
    }
}

/// It is empty if none is under way or due.
pub(super) fn failovers(bindings: &[(&Propagated, &Binding)]) -> Markup {
    let mut rows = Vec::new();
    for (object, binding) in bindings {
        let name = || link(&address(object), &object.summary);
        rows.extend(binding.held_failover.iter().map(|(since, why)| html! {
            tr { td.name { (name()) } td { (badge(Tone::Warning, "Held back")) } td { (age(*since)) } td.prose { (why) } }
        }));
        rows.extend(binding.evictions.iter().map(|eviction| html! {
            tr {
                td.name { (name()) }
                td { (badge(Tone::Busy, "Leaving")) " " (cluster_link(&eviction.from_cluster)) }
                td { (age(eviction.creation_timestamp.as_ref().and_then(|time| time.timestamp()))) }
                td.prose { (eviction.reason) ": " (eviction.message) }
            }
        }));
    }
    let contents = html! {
        (table(&["Object", "State", "For", "Reason"], html! { @for row in rows.iter().take(ROWS_PER_PAGE) { (row) } }))
        (rest(rows.len()))
    };
    html! { @if !rows.is_empty() { (card("failovers", "Failovers", contents)) } }
}

fn rest(total: usize) -> Markup {
    html! {
        @if total > ROWS_PER_PAGE { (empty(format!("{} more are left out. Use the filter to see them.", total - ROWS_PER_PAGE))) }
    }
}

fn binding_table(view: &View, bindings: &[(&Propagated, &Binding)], listing: &Listing) -> Markup {
    let (shown, pages) = paged(bindings, ROWS_PER_PAGE, listing, Page::Propagation);
    let rows = html! {
        @for (object, binding) in shown {
            @let (tone, word) = state(view, object);
            tr data-key={ (object.kind) (object.key) } {
                td.name { (link(&address(object), &object.summary)) }
                td { (badge(tone, word)) }
                td { (policy_link(binding)) }
                td.prose { (copies(view, binding)) @if let Some(problem) = &object.problem { p { (problem.text) } } }
            }
        }
    };
    html! { (table(&["Object", "State", "Policy", "Clusters and replicas"], rows)) (pages) }
}

pub(super) fn policy_link(binding: &Binding) -> Markup {
    html! {
        @if let Some(key) = &binding.policy {
            @let kind = if key.namespace.is_empty() { "ClusterPropagationPolicy" } else { "PropagationPolicy" };
            (link(&Page::Propagated { kind: kind.into(), key: key.clone() }, &key.name))
        }
    }
}

fn copies(view: &View, binding: &Binding) -> Markup {
    let states =
        binding.copies.iter().map(|copy| (copy, copy.state(view.is_reporting(&copy.cluster))));
    if binding.copies.len() > MAX_NAMED_COPIES {
        let states = tally(states.map(|(_, state)| state));
        return counts(states.into_iter().map(|((tone, word), count)| (tone, word.into(), count)));
    }
    html! {
        p.counts {
            @for (copy, (tone, word)) in states {
                span class={ "mark " (tone) } title=(word) {
                    (copy.cluster) @if copy.replicas > 0 { " × " (copy.replicas) } span.unseen { ", " (word) }
                }
                " "
            }
        }
    }
}

fn resources(view: &View, objects: &[&Propagated]) -> Markup {
    let bindings = view.propagation.iter().filter_map(|it| it.binding.as_ref()?.policy.as_ref());
    let by_policy = tally(bindings);
    let rows = html! {
        @for object in objects.iter().take(ROWS_PER_PAGE) {
            @let (tone, word) = state(view, object);
            tr data-key={ (object.kind) (object.key) } {
                td.name { (link(&address(object), &object.key)) }
                td { (badge(tone, word)) }
                td.muted { (object.kind) }
                td.prose {
                    (object.summary)
                    @if object.kind.ends_with("PropagationPolicy") && view.gap(bindings_of(object)).is_none() {
                        " It holds " (count(by_policy.get(&object.key).copied().unwrap_or(0), "object")) "."
                    }
                    @if let Some(problem) = &object.problem { p { (problem.text) } }
                }
            }
        }
    };
    html! { (table(&["Name", "State", "Kind", "Summary"], rows)) (rest(objects.len())) }
}
