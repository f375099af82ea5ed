//! One application: its rollout group by group, why clusters are not healthy, its waves and its revisions.

use std::collections::BTreeMap;

use maud::{Markup, html};
use towline_api::replica_set::{ManifestWorkReplicaSet, Phase};
use towline_application::object::ObjectId;
use towline_control::Key;

use crate::{
    overview::{
        Cluster, Group, HubVerdicts, Rollout, Target, Tone, WorkState, tally, targets_by_cause,
    },
    revisions::Summary,
    ui::{
        address::{Listing, Page},
        context::Context,
        widgets::{
            GridCell, MAX_NAMED, badge, card, cluster_links, counts, empty, grid, link, note,
            relative, shares, state_since, table, title,
        },
    },
    words::{count, quoted, some_of},
};

const MAX_CAUSES: usize = 50;
const MAX_NAMED_OBJECTS: usize = 8;

pub(super) async fn page(context: Context<'_>, key: &Key) -> Option<Markup> {
    let (rollout, stored) = context.view.rollout(key)?;
    let present = context.views.present_revision(stored);
    let readings = context.readings;
    let (history, waves) = tokio::join!(readings.history(stored, present), readings.waves(stored));
    let verdicts = HubVerdicts::of(stored);
    let state = html! {
        (state_since(rollout.tone(), rollout.word(), rollout.since))
        @if stored.metadata.deletion_timestamp.is_some() { (badge(Tone::Busy, "Being deleted")) }
        @if let Some(number) = present { span.muted { "Revision " (number) } }
    };
    let causes = causes(context, rollout, &verdicts);
    let history = context
        .looked_up("its revisions", &history, |all| revisions(context, stored, all, present));
    Some(html! {
        (title(Some(&Page::Applications(Listing::default())), "Application", key, state))
        (note(rollout.tone(), &hub_causes(rollout, context.view.lacks_works)))
        (commands(context, rollout))
        @if let Some(causes) = causes { (card("causes", "Why clusters are not healthy", causes)) }
        (card("groups", "Rollout", groups(rollout, &verdicts)))
        (card("revisions", "Revisions", history))
        (card("waves", "Waves", context.looked_up("its objects", &waves, wave_table)))
    })
}

/// The hub's lines about single clusters are left to the table that has all of them.
fn hub_causes(rollout: &Rollout, lacks_works: bool) -> String {
    let is_about_cluster = |line: &&str| {
        let state = line.split(' ').next().and_then(|cluster| rollout.state_on(cluster));
        // Only a work says what a cluster waits for.
        state == Some(WorkState::Failed) || (state == Some(WorkState::Progressing) && !lacks_works)
    };
    let lines = rollout.causes.iter().map(String::as_str).filter(|line| !is_about_cluster(line));
    lines.collect::<Vec<_>>().join("\n")
}

fn arguments(key: &Key) -> String {
    format!("{} -n {}", quoted(&key.name), quoted(&key.namespace))
}

/// The command that goes back to a revision that has worked, if the present one fails.
pub(super) fn undo(context: Context<'_>, key: &Key) -> Option<Markup> {
    let (rollout, stored) = context.view.rollout(key)?;
    let number = context.views.revision_to_return_to(stored)?;
    let command = format!("towline rollout undo {} --to-revision {number}", arguments(key));
    rollout.clusters.contains_key(&WorkState::Failed).then(|| {
        html! { span { "To go back to revision " (number) ", run:" } (context.command(&command)) }
    })
}

fn commands(context: Context<'_>, rollout: &Rollout) -> Markup {
    let key = rollout.key();
    let run = |words, verb| {
        html! { span { (words) } (context.command(&format!("towline rollout {verb} {}", arguments(&key)))) }
    };
    let advice = match (rollout.phase, undo(context, &key)) {
        (Some(Phase::Paused), _) => run("To go on, run:", "resume"),
        (_, Some(undo)) => undo,
        (Some(Phase::Progressing), _) => run("To start on no further cluster, run:", "pause"),
        (Some(Phase::Complete), _) => return html! {},
        _ => run("To follow it, run:", "status"),
    };
    html! { div.advice { (advice) } }
}

fn delivery(rollout: &Rollout, cluster: &str) -> Page {
    Page::Delivery { application: rollout.key(), cluster: cluster.into() }
}

/// Clusters with the same state and reason share a row.
fn causes(context: Context<'_>, rollout: &Rollout, verdicts: &HubVerdicts) -> Option<Markup> {
    let clusters = rollout.groups.iter().flat_map(|group| &group.clusters);
    let targets = clusters
        .filter(|(_, state)| **state != WorkState::Healthy)
        .map(|(name, state)| verdicts.target(name, *state, context.view.cluster(name)));
    let causes = targets_by_cause(targets);
    let row = |targets: &[Target<'_>]| {
        let names: Vec<_> = targets.iter().map(|target| target.cluster).collect();
        html! {
            @if let Some(first) = targets.first() {
                tr {
                    td { (badge(first.state.tone(), format!("{} {}", targets.len(), first.word().to_lowercase()))) }
                    td.prose { (first.reason) }
                    td.clusters { (cluster_links(&names, |name| delivery(rollout, name))) }
                }
            }
        }
    };
    let rows = html! { @for targets in causes.iter().take(MAX_CAUSES) { (row(targets)) } };
    let command = format!("towline explain rollout {}", arguments(&rollout.key()));
    (!causes.is_empty()).then(|| {
        html! {
            (table(&["State", "Reason", "Clusters"], rows))
            @if causes.len() > MAX_CAUSES { p.empty { "For the rest, run: " (context.command(&command)) } }
        }
    })
}

fn groups(rollout: &Rollout, verdicts: &HubVerdicts) -> Markup {
    let total = rollout.clusters.values().sum::<usize>();
    html! {
        (shares(&rollout.clusters, WorkState::tone))
        @if rollout.has_only_counts() { (empty("Only these counts are visible to you.")) }
        @for group in &rollout.groups { (group_row(rollout, group, verdicts, total <= MAX_NAMED)) }
    }
}

fn group_row(rollout: &Rollout, group: &Group, verdicts: &HubVerdicts, with_names: bool) -> Markup {
    let cells = || {
        group.clusters.iter().map(|(name, state)| GridCell {
            name,
            tone: state.tone(),
            state: verdicts.word(name, *state),
            page: delivery(rollout, name),
        })
    };
    let states = tally(cells().map(|cell| (cell.tone, cell.state)));
    let placement = Page::Placement(Key::new(&rollout.namespace, &group.placement));
    html! {
        div.group {
            div {
                b { "Group " (group.index) @if !group.name.is_empty() { " · " (group.name) } }
                p { (link(&placement, format!("Placement {}", group.placement))) }
                @if rollout.has_stopped_at(group) { (badge(Tone::Bad, "Stopped here")) }
            }
            div {
                (grid(cells(), with_names))
                (counts(states.into_iter().map(|((tone, word), count)| (tone, word, count))))
            }
        }
    }
}

fn revisions(
    context: Context<'_>,
    rollout: &ManifestWorkReplicaSet,
    history: &[Summary],
    present: Option<u64>,
) -> Markup {
    let key = Key::of(rollout);
    let template_on =
        |cluster| Some(&*Cluster::works_of(cluster, &key).next()?.reported.rollout.as_ref()?.1);
    let by_template = tally(context.view.overview.clusters.iter().filter_map(template_on));
    let clusters: BTreeMap<_, _> = by_template
        .into_iter()
        .map(|(digest, count)| (context.views.revision(rollout, digest), count))
        .collect();
    let difference = |from, to| Page::Difference { application: key.clone(), from, to };
    let rows = html! {
        @for (index, Summary { revision: number, first_used, objects, chart, .. }) in history.iter().enumerate() {
            tr {
                td.name { span.label { "Revision " } (number) @if present == Some(*number) { " (present)" } }
                td { (first_used.map(relative).unwrap_or_default()) }
                td { (count(*objects, "object")) " " (chart) }
                td {
                    @if let Some(gap) = context.view.gap_in_works() { span.muted { (gap) } }
                    @else { (count(clusters.get(&Some(*number)).copied().unwrap_or(0), "cluster")) }
                }
                td.links {
                    @if let Some(earlier) = history.get(index + 1) {
                        (link(&difference(earlier.revision, *number), format!("Changes since {}", earlier.revision)))
                    }
                }
            }
        }
    };
    if history.is_empty() {
        return empty("The hub has recorded none yet.");
    }
    table(&["Revision", "First used", "Contents", "Sent to", "Difference"], rows)
}

fn wave_table(waves: &BTreeMap<i64, Vec<ObjectId>>) -> Markup {
    let rows = html! {
        @for (wave, objects) in waves {
            @let titles: Vec<_> = objects.iter().map(ToString::to_string).collect();
            tr {
                td.name { "Wave " (wave) }
                td { (count(objects.len(), "object")) }
                td.prose { (some_of(&titles, MAX_NAMED_OBJECTS)) }
            }
        }
    };
    html! {
        @if waves.len() > 1 { (empty("A cluster writes a wave only when all lower waves are healthy there.")) }
        (table(&["Wave", "Size", "Objects"], rows))
    }
}
