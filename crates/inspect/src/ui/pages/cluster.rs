//! The page of one cluster: its troubles, what its agent reports, and what it has been sent.

use kube::ResourceExt;
use maud::{Markup, html};
use towline_api::{Condition, ConditionStatus, abridge, names::LAST_APPLIED_ANNOTATION};

use super::{addons, plurals::WORKS, troubles};
use crate::{
    overview::{Cluster, HubVerdicts, Subject, Tone, Work, WorkState},
    ui::{
        address::Page,
        context::Context,
        widgets::{
            age, badge, card, conditions, empty, link, note, relative, state_since, table, title,
        },
    },
    words::quoted,
};

const MAX_WORKS: usize = 500;
const MAX_VALUE_CHARS: usize = 2000;

pub(super) fn page(context: Context<'_>, name: &str) -> Option<Markup> {
    let cluster = context.view.cluster(name)?;
    let object = &cluster.object;
    let status = object.status.clone().unwrap_or_default();
    let claims = status.cluster_claims.iter().filter(|it| !it.name.starts_with("towline.dev/"));
    let taints = object.spec.taints.iter();
    let taints = taints.map(|it| (&it.key, format!("{:?} {}", it.effect, it.value)));
    let annotations = object.annotations().iter();
    let annotations = annotations.filter(|(key, _)| *key != LAST_APPLIED_ANNOTATION);
    let troubles = context.view.overview.troubles.iter().filter(|trouble| {
        matches!(&trouble.subject, Subject::Clusters(names) if names.contains(&cluster.name))
    });
    let troubles: Vec<_> = troubles.collect();
    let state = html! {
        (state_since(cluster.state.tone(), format!("{:?}", cluster.state), cluster.since))
        @if object.pause().is_some() { (badge(Tone::Warning, "Paused")) }
        @if object.is_cordoned() { (badge(Tone::Quiet, "Cordoned")) }
    };
    Some(html! {
        (title(None, "Cluster", name, state))
        @if troubles.is_empty() { (note(cluster.tone(), &cluster.note)) }
        @else { (card("troubles", "Needs attention", troubles::list(context, &troubles))) }
        section #facts .card { (facts(context, cluster, &status.version.kubernetes)) }
        @if context.view.lacks_works { (card("works", "Applications", applications(context, cluster))) }
        @else { (card("works", "Works", works(context, cluster))) }
        (addons::on_cluster(context, name))
        (card("conditions", "Conditions", conditions(&status.conditions, |it| condition_tone(it, cluster))))
        div.pair {
            (pairs("Labels", object.labels().iter()))
            (pairs("Taints", taints))
            (pairs("Claims", claims.map(|claim| (&claim.name, &claim.value))))
            (pairs("Annotations", annotations))
        }
    })
}

fn facts(context: Context<'_>, cluster: &Cluster, kubernetes: &str) -> Markup {
    let agent = cluster.agent.as_ref();
    let no_heartbeat = context.view.gap(&["leases"]).map_or("never".into(), |gap| gap.to_string());
    let access = match &cluster.object {
        object if object.has_tunnel() => "on",
        object if object.consents_to_access() => "no tunnel",
        _ => "off",
    };
    html! {
        dl.facts {
            div { dt { "Last heartbeat" } dd { (cluster.last_heartbeat.map_or(html! { (no_heartbeat) }, relative)) } }
            div { dt { "Route" } dd { (cluster.via()) } }
            div { dt { "Agent" } dd { (agent.map_or("unknown", |agent| &agent.version)) } }
            div {
                dt { "Credential runs out" }
                dd { (cluster.credential_expiry().map_or(html! { "unknown" }, relative)) }
            }
            div { dt { "Kubernetes" } dd { @if kubernetes.is_empty() { "unknown" } @else { (kubernetes) } } }
            div { dt { "Access" } dd { (access) } }
        }
    }
}

fn condition_tone(condition: &Condition, cluster: &Cluster) -> Tone {
    if condition.status != ConditionStatus::True {
        Tone::Bad
    } else if condition.is_own_warning() {
        Tone::Warning
    } else if cluster.state.is_silent() {
        Tone::Quiet
    } else {
        Tone::Good
    }
}

fn works(context: Context<'_>, cluster: &Cluster) -> Markup {
    if cluster.works.is_empty() {
        return context.none_of(&[WORKS], "It has been sent none.");
    }
    let rows = html! { @for work in cluster.works.iter().take(MAX_WORKS) { (work_row(context, cluster, work)) } };
    html! {
        (table(&["Name", "State", "For", "Note"], rows))
        @if cluster.works.len() > MAX_WORKS {
            p.empty { "For the rest, run: " (context.command(&format!("towline get works -n {}", quoted(&cluster.name)))) }
        }
    }
}

fn work_row(context: Context<'_>, cluster: &Cluster, work: &Work) -> Markup {
    let reported = &work.reported;
    let is_stale = work.state == WorkState::Stale;
    let page = Page::Work { cluster: cluster.name.clone(), name: reported.name.clone() };
    let name = reported.rollout.as_ref().map_or(reported.name.clone(), |(key, _)| key.to_string());
    let revision = reported.rollout.as_ref().and_then(|(key, digest)| {
        context.views.revision(context.view.stored_rollouts.get(key)?, digest)
    });
    html! {
        tr data-key=(reported.name) {
            td.name { (link(&page, name)) }
            td { (badge(work.state.tone(), format!("{:?}", work.state))) }
            td { (age(if is_stale { cluster.since } else { reported.since })) }
            td.prose {
                @if is_stale { "It was " (format!("{:?}", reported.state).to_lowercase()) ". " }
                @if let Some(reason) = Some(work.reason()).filter(|it| !it.is_empty()) { (reason) }
                @else if let Some(number) = revision { span.muted { "Revision " (number) } }
                @else { span.muted { (reported.objects) } }
            }
        }
    }
}

/// For a user who may read no work.
fn applications(context: Context<'_>, cluster: &Cluster) -> Markup {
    let mut rows = Vec::new();
    for rollout in &context.view.overview.rollouts {
        let key = rollout.key();
        let Some((state, stored)) =
            rollout.state_on(&cluster.name).zip(context.view.stored_rollouts.get(&key))
        else {
            continue;
        };
        let target = HubVerdicts::of(stored).target(&cluster.name, state, Some(cluster));
        let page = Page::Delivery { application: key.clone(), cluster: cluster.name.clone() };
        rows.push(html! {
            tr {
                td.name { (link(&page, key)) }
                td { (badge(state.tone(), target.word())) }
                td.prose { (target.reason) }
            }
        });
    }
    if rows.is_empty() {
        return empty("None that you can see is on it.");
    }
    table(&["Name", "State", "Note"], html! { @for row in rows { (row) } })
}

fn pairs<'a>(title: &str, pairs: impl Iterator<Item = (&'a String, impl AsRef<str>)>) -> Markup {
    let pairs: Vec<_> = pairs.collect();
    let contents = html! {
        @if pairs.is_empty() { (empty("None")) } @else {
            dl.pairs { @for (key, value) in pairs { dt { (key) } dd { (abridge(value.as_ref(), MAX_VALUE_CHARS)) } } }
        }
    };
    card(&title.to_lowercase(), title, contents)
}
