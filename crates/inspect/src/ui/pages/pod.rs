//! One pod: its state, its Events and the end of its log.

use std::sync::Arc;

use maud::{Markup, html};
use towline_api::names::{is_dns_label, is_dns_subdomain};
use towline_control::lock;

use super::pods::{state_badge, why_unreachable};
use crate::{
    member::{
        pods::{PodEvent, PodStatus},
        workloads::Subject,
    },
    overview::Tone,
    ui::{
        address::{Page, PodAddress},
        context::{Context, refused},
        widgets::{badge, card, empty, relative, table, title},
    },
    words::quoted,
};

const MAX_EVENTS: usize = 50;

pub(super) async fn page(context: Context<'_>, address: &PodAddress) -> Option<Markup> {
    let PodAddress { cluster: name, key, .. } = address;
    let cluster = context.view.cluster(name)?;
    // The names may come from a cluster, and go into a path on the hub.
    if !is_dns_label(&key.namespace) || !is_dns_subdomain(&key.name) {
        return None;
    }
    let parent = Page::Cluster(name.clone());
    if let Some(why) = why_unreachable(context, cluster) {
        return Some(
            html! { (title(Some(&parent), "Pod", key, html! {})) section #pod .card { (why) } },
        );
    }
    let subject = Arc::new(Subject::Pod(key.clone()));
    let readings = context.readings;
    let (found, events) =
        tokio::join!(readings.pods(name, subject, ()), readings.events(name, key));
    let pod = found.as_deref().and_then(|found| found.as_ref().ok()?.first());
    let summary = context.looked_up("the pod", &found, |_| match pod {
        Some(pod) => html! {
            p.message { (pod.health.reason) }
            @if !pod.node.is_empty() { p.muted { "It is on node " bdi { (pod.node) } "." } }
        },
        None => empty("The cluster does not have it any more."),
    });
    Some(html! {
        (title(Some(&parent), "Pod", key, pod.map(state_badge).unwrap_or_default()))
        section #pod .card { (summary) }
        (card("events", "Events", context.looked_up("its Events", &events, |events| event_table(events))))
        @if let Some(pod) = pod { (log(context, address, pod).unwrap_or_default()) }
    })
}

fn event_table(events: &[PodEvent]) -> Markup {
    if events.is_empty() {
        return empty("The cluster has none for it. Kubernetes keeps an Event for an hour.");
    }
    let rows = html! {
        @for event in events.iter().take(MAX_EVENTS) {
            tr {
                td { (badge(if event.is_warning { Tone::Warning } else { Tone::Quiet }, &event.reason)) }
                td { (event.last_seen.map(relative).unwrap_or_default()) @if event.count > 1 { ", " (event.count) " times" } }
                td.prose { (event.message) }
            }
        }
    };
    table(&["Reason", "Last seen", "Message"], rows)
}

/// Unless the address names a container, it is the first that is not well.
fn log(context: Context<'_>, address: &PodAddress, pod: &PodStatus) -> Option<Markup> {
    let containers = &pod.pod.containers;
    let container = containers
        .iter()
        .find(|container| container.name == address.container)
        .or(containers.iter().find(|container| !container.is_well))
        .or(containers.iter().find(|container| container.is_running))
        .or(containers.last())?;
    let address = PodAddress { container: container.name.clone(), ..address.clone() };
    let tail = context.readings.logs.as_ref()?.get(&address);
    let tail = lock(&tail);
    let command = format!(
        "towline kubectl {} -- logs {} -n {} -c {}{}",
        quoted(&address.cluster),
        quoted(&address.key.name),
        quoted(&address.key.namespace),
        quoted(&container.name),
        if address.previous { " --previous" } else { "" }
    );
    Some(html! {
        section #log .card {
            div.heading {
                h2 { "Log" }
                form {
                    input type="hidden" name="pod" value=(address.key);
                    input type="hidden" name="cluster" value=(address.cluster);
                    select name="container" aria-label="Container" {
                        @for other in containers { option selected[other.name == container.name] { (other.name) } }
                    }
                    label { input type="checkbox" name="previous" value="1" checked[address.previous]; " Before its last restart" }
                    button #pause type="button" aria-pressed="false" { "Pause the page" }
                }
            }
            @if let Some(refusal) = &tail.refusal { (refused("the log", refusal)) }
            @if address.previous && !container.has_previous_log { (empty("The container has not been restarted.")) }
            @else if tail.lines.is_empty() && tail.refusal.is_none() { (empty("No line has arrived yet.")) }
            @if !tail.lines.is_empty() {
                div #lines .log tabindex="0" role="log" aria-live="off" aria-label="The end of the log" {
                    pre.lines { @for line in &tail.lines { span.muted[line.is_note] data-key=(line.number) { (line.text) "\n" } } }
                }
            }
            div.advice { span { "This is the end of the log. For all of it, run:" } (context.command(&command)) }
        }
    })
}
