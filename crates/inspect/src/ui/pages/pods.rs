//! The pods of a work or an application, which are read from their cluster through the hub.

use std::{fmt::Debug, sync::Arc};

use maud::{Markup, html};
use towline_api::{access::TUNNEL, replica_set::ManifestWorkReplicaSet};
use towline_kinds::health::State;

use crate::{
    member::{pods::PodStatus, workloads::Subject},
    overview::{Cluster, Tone},
    ui::{
        address::{Page, PodAddress},
        context::{Context, copyable},
        widgets::{self, age, badge, empty, link, table},
    },
    words::count,
};

const MAX_PODS: usize = 200;

/// A change of `version` has the pods read again.
pub(super) async fn card(
    context: Context<'_>,
    cluster: &Cluster,
    subject: Arc<Subject>,
    version: impl Debug,
) -> Markup {
    if let Some(why) = why_unreachable(context, cluster) {
        return frame(why);
    }
    let pods = context.readings.pods(&cluster.name, subject, version).await;
    frame(context.looked_up("the pods", &pods, |pods| list(&cluster.name, pods)))
}

pub(super) async fn card_of_application(
    context: Context<'_>,
    cluster: &Cluster,
    rollout: &Arc<ManifestWorkReplicaSet>,
    version: impl Debug,
) -> Markup {
    if let Some(why) = why_unreachable(context, cluster) {
        return frame(why);
    }
    let subject = context.readings.subject(rollout).await;
    match subject.as_deref() {
        Some(Ok(subject)) => card(context, cluster, subject.clone(), version).await,
        _ => frame(context.looked_up("the application", &subject, |_| html! {})),
    }
}

fn frame(contents: Markup) -> Markup {
    widgets::card("pods", "Pods", contents)
}

/// Says how to turn access on, or why the cluster cannot be asked now.
pub(super) fn why_unreachable(context: Context<'_>, cluster: &Cluster) -> Option<Markup> {
    if !cluster.object.consents_to_access() {
        return Some(html! {
            (empty("Access to this cluster is off, so its pods, their Events and their logs cannot be shown."))
            div.advice { span { "To turn it on, run once for the hub:" } (context.command("towline init --access")) }
            div.advice { span { "Then have the cluster's owner run there:" } (copyable("towline join --access")) }
        });
    }
    if cluster.state.is_silent() {
        return Some(empty("The cluster is silent, so its pods cannot be read."));
    }
    let conditions = cluster.object.conditions();
    let tunnel = conditions.get(TUNNEL).filter(|_| !cluster.object.has_tunnel())?;
    Some(html! {
        (empty(format!("The cluster allows access, but has no tunnel to the hub. {}", tunnel.message)))
        div.advice { span { "If the hub does not offer access yet, run:" } (context.command("towline init --access")) }
    })
}

pub(super) fn state_badge(pod: &PodStatus) -> Markup {
    let tone = match pod.health.state {
        State::Healthy => Tone::Good,
        State::Progressing => Tone::Busy,
        State::Failed => Tone::Bad,
        State::Unknown => Tone::Quiet,
    };
    badge(tone, format!("{:?}", pod.health.state))
}

fn list(cluster: &str, pods: &[PodStatus]) -> Markup {
    if pods.is_empty() {
        return empty("It has none there.");
    }
    let rows = html! {
        @for status in pods.iter().take(MAX_PODS) {
            @let key = &status.pod.key;
            @let address = PodAddress { cluster: cluster.into(), key: key.clone(), ..PodAddress::default() };
            @let restarts = status.pod.containers.iter().map(|it| usize::try_from(it.restarts).unwrap_or(0));
            tr data-key=(key) {
                td.name { (link(&Page::Pod(address), key)) }
                td { (state_badge(status)) }
                td { (count(restarts.fold(0, usize::saturating_add), "restart")) }
                td { (age(status.created)) }
                td.prose { (status.health.reason) }
            }
        }
    };
    html! {
        (table(&["Pod, with its Events and log", "State", "Restarts", "Age", "Reason"], rows))
        @if pods.len() > MAX_PODS { (empty(format!("{} more are left out.", pods.len() - MAX_PODS))) }
    }
}
