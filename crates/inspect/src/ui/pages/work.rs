//! A work, or an application on one cluster: every object with its whole messages, and the pods.

use std::sync::Arc;

use maud::{Markup, html};
use towline_api::{Condition, ConditionStatus};
use towline_control::Key;

use super::{
    plurals::{DECISIONS, WORKS},
    pods,
};
use crate::{
    member::workloads::Subject,
    overview::{Cluster, Gap, HubVerdicts, Tone, Work, WorkState},
    ui::{
        address::Page,
        context::Context,
        widgets::{
            badge, card, cluster_link, conditions, empty, link, note, state_since, table, title,
        },
    },
    words::{count, quoted},
    work_objects::{WorkObject, WorkObjects},
};

/// Of more objects, those that need no attention are folded away.
const MAX_OPEN_OBJECTS: usize = 20;
/// An application for OCM's agent may have more works. The worst are shown.
const MAX_WORKS: usize = 8;

pub(super) async fn page(context: Context<'_>, cluster: &str, name: &str) -> Option<Markup> {
    let cluster = context.view.cluster(cluster)?;
    let work = cluster.works.iter().find(|work| work.reported.name == name)?;
    let subject = Arc::new(Subject::Work(name.into()));
    let (details, pods) = tokio::join!(
        details(context, cluster, work),
        pods::card(context, cluster, subject, &work.reported)
    );
    let state = html! {
        (state_since(work.state.tone(), format!("{:?}", work.state), work.reported.since))
        @if let Some((key, _)) = &work.reported.rollout {
            span.muted { "of application " (link(&Page::Application(key.clone()), key)) }
        }
    };
    Some(html! {
        (title(Some(&Page::Cluster(cluster.name.clone())), "Work", name, state))
        @if work.state == WorkState::Stale { (stale(cluster)) }
        @else { (note(work.state.tone().min(Tone::Warning), &work.reason())) }
        (details)
        (pods)
    })
}

pub(super) async fn page_of_application(
    context: Context<'_>,
    key: &Key,
    cluster: &str,
) -> Option<Markup> {
    let (rollout, stored) = context.view.rollout(key)?;
    let cluster = context.view.cluster(cluster)?;
    let works: Vec<_> = cluster.works_of(key).collect();
    let state = rollout.state_on(&cluster.name).or(works.first().map(|work| work.state));
    let verdicts = HubVerdicts::of(stored);
    let target = state.map(|state| verdicts.target(&cluster.name, state, Some(cluster)));
    let template = works.first().and_then(|work| work.reported.rollout.as_ref());
    let revision = template.and_then(|(_, digest)| context.views.revision(stored, digest));

    let mut sections = Vec::new();
    for work in works.iter().take(MAX_WORKS) {
        sections.push(details(context, cluster, work).await);
    }
    let version = (state, target.as_ref().map(|target| &target.reason));
    let pods = pods::card_of_application(context, cluster, stored, version).await;
    let heading = html! {
        @if let Some(target) = &target { (badge(target.state.tone(), target.word())) }
        @if let Some(number) = revision { span.muted { "Revision " (number) } }
        span.muted { "Cluster " (cluster_link(&cluster.name)) }
    };
    let name = format!("{key} on {}", cluster.name);
    let is_reporting = context.view.is_reporting(&cluster.name);
    Some(html! {
        (title(Some(&Page::Application(key.clone())), "On one cluster", name, heading))
        @match &target {
            Some(target) if target.state == WorkState::Stale && !is_reporting => (stale(cluster)),
            Some(target) => (note(target.state.tone(), &target.reason)),
            None if rollout.has_only_counts() || context.view.gap(&[DECISIONS]).is_some() => {
                @let gap = context.view.gap(&[WORKS, DECISIONS]).unwrap_or(Gap::Failing);
                (note(Tone::Quiet, &format!("Its state on single clusters is {gap}.")))
            }
            None => (note(Tone::Quiet, "Its Placement does not select this cluster.")),
        }
        @for section in sections { (section) }
        @if works.len() > MAX_WORKS { p.empty { "Its other works are on the page of " (cluster_link(&cluster.name)) "." } }
        (pods)
    })
}

fn stale(cluster: &Cluster) -> Markup {
    note(
        Tone::Warning,
        &format!("The cluster is not reporting, so this is what it last said. {}", cluster.note),
    )
}

async fn details(context: Context<'_>, cluster: &Cluster, work: &Work) -> Markup {
    let name = &work.reported.name;
    let read = context.readings.work(&cluster.name, &work.reported).await;
    let command =
        format!("towline get works {} -n {} -o yaml", quoted(name), quoted(&cluster.name));
    let contents = context.looked_up("the work", &read, |read| {
        html! {
            (objects(read, work.state == WorkState::Stale))
            details {
                summary { "The work's own conditions" }
                (conditions(&read.conditions, condition_tone))
                div.advice { span { "For all of it, run:" } (context.command(&command)) }
            }
        }
    });
    card(&format!("objects-{name}"), "Objects", contents)
}

fn condition_tone(condition: &Condition) -> Tone {
    match (&*condition.type_, condition.status) {
        _ if condition.is_own_warning() => Tone::Warning,
        (_, ConditionStatus::Unknown) | ("Progressing" | "Deleting", ConditionStatus::True) => {
            Tone::Busy
        }
        ("Degraded", ConditionStatus::True) | ("Applied" | "Available", ConditionStatus::False) => {
            Tone::Bad
        }
        (_, ConditionStatus::True) => Tone::Good,
        (_, ConditionStatus::False) => Tone::Quiet,
    }
}

fn objects(WorkObjects { objects, gap, .. }: &WorkObjects, is_stale: bool) -> Markup {
    let needs_attention =
        |object: &WorkObject| object.state.is_some_and(|it| it != WorkState::Healthy);
    let open = if objects.len() > MAX_OPEN_OBJECTS {
        objects.partition_point(needs_attention)
    } else {
        objects.len()
    };
    let (open, folded) = objects.split_at(open);
    let list = |objects: &[WorkObject]| {
        let rows = html! { @for object in objects { (object_row(object, is_stale)) } };
        table(&["Object", "Wave", "State", "Message"], rows)
    };
    html! {
        @if let Some(why) = gap { (note(Tone::Warning, &format!("Only the objects in its status are shown: {why}."))) }
        @if objects.is_empty() && gap.is_none() { (empty("It has none.")) }
        @if !open.is_empty() { (list(open)) }
        @if !folded.is_empty() {
            details { summary { (count(folded.len(), "object")) " with no reported problem" } (list(folded)) }
        }
    }
}

fn object_row(WorkObject { id, wave, state, messages }: &WorkObject, is_stale: bool) -> Markup {
    html! {
        tr {
            td.name { (id) }
            td { span.label { "Wave " } (wave) }
            td {
                @match state {
                    Some(state) if is_stale => (badge(Tone::Quiet, format!("Was {}", format!("{state:?}").to_lowercase()))),
                    Some(state) => (badge(state.tone(), format!("{state:?}"))),
                    None => (badge(Tone::Quiet, "Not reported")),
                }
            }
            td.prose { @for message in messages { p { (message) } } }
        }
    }
}
