//! The page of one cluster: what its agent reports, its conditions and its works.

use std::collections::BTreeMap;

use kube::ResourceExt;
use maud::{Markup, html};
use towline_api::{Condition, ConditionStatus, abridge};

use super::frame::{Page, ago, badge, counts, missing};
use crate::{
    overview::{Cluster, Overview, Tone, WorkState},
    words::relative,
};

const MAX_WORKS: usize = 500;
const MAX_VALUE_CHARS: usize = 2000;

pub(super) fn page(overview: &Overview, name: &str) -> Markup {
    let Some(cluster) = overview.clusters.iter().find(|cluster| cluster.name == name) else {
        return missing("cluster", name);
    };
    let object = &cluster.object;
    let now = overview.time;
    let status = object.status.clone().unwrap_or_default();
    let claims =
        status.cluster_claims.iter().filter(|claim| !claim.name.starts_with("towline.dev/"));
    let taints = object
        .spec
        .taints
        .iter()
        .map(|taint| (taint.key.clone(), format!("{:?} {}", taint.effect, taint.value)));
    let mut annotations = object.annotations().clone();
    annotations.remove("kubectl.kubernetes.io/last-applied-configuration");
    html! {
        div.title { h1 { (name) } (badge(cluster.state.tone(), format!("{:?}", cluster.state))) span.muted { "for " (ago(cluster.since, now)) } }
        @if !cluster.note.is_empty() { p class={ "note " (cluster.tone()) } { (cluster.note) } }
        section.card {
            dl.facts {
                div { dt { "Last heartbeat" } dd { (cluster.last_heartbeat.map_or("never".into(), |time| relative(time.min(now), now))) } }
                div { dt { "Route" } dd { (cluster.via()) } }
                div { dt { "Agent" } dd { (cluster.agent.as_ref().map_or("unknown", |agent| &agent.version)) } }
                div {
                    dt { "Certificate runs out" }
                    dd { (cluster.agent.as_ref().and_then(|agent| agent.certificate_expiry).map_or("unknown".into(), |end| relative(end, now))) }
                }
                div { dt { "Kubernetes" } dd { @if status.version.kubernetes.is_empty() { "unknown" } @else { (status.version.kubernetes) } } }
            }
        }
        (works(cluster, overview))
        section #conditions .card {
            h2 { "Conditions" }
            table {
                thead { tr { th { "Type" } th { "Status" } th { "For" } th { "Message" } } }
                tbody {
                    @for condition in status.conditions.iter() {
                        tr {
                            td.name { (condition.type_) }
                            td { (badge(condition_tone(condition, cluster), format!("{:?}", condition.status))) }
                            td { (ago(condition.last_transition_time.timestamp(), now)) }
                            td.prose { (abridge(&condition.message, MAX_VALUE_CHARS)) }
                        }
                    }
                }
            }
        }
        div.pair {
            (pairs("Annotations", &annotations))
            (pairs("Labels", object.labels()))
            (pairs("Claims", &claims.map(|claim| (claim.name.clone(), claim.value.clone())).collect()))
            (pairs("Taints", &taints.collect()))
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

fn works(cluster: &Cluster, overview: &Overview) -> Markup {
    html! {
        section #works .card {
            div.heading { h2 { "Works" } (counts(&cluster.work_counts, WorkState::tone)) }
            @if !cluster.works.is_empty() {
                table {
                    thead { tr { th { "Name" } th { "State" } th { "For" } th { "Objects" } th { "Note" } } }
                    tbody {
                        @for work in cluster.works.iter().take(MAX_WORKS) {
                            @let reported = &work.reported;
                            @let is_stale = work.state == WorkState::Stale;
                            tr {
                                td.name { a href=[reported.rollout.as_ref().map(|(key, _)| Page::Rollout(key.to_string()).href())] { (reported.name) } }
                                td { (badge(work.state.tone(), format!("{:?}", work.state))) }
                                td { (ago(if is_stale { cluster.since } else { reported.since }, overview.time)) }
                                td.prose { (reported.objects) }
                                td.prose { @if is_stale { "It was " (format!("{:?}", reported.state).to_lowercase()) ". " } (reported.note) @if reported.warning != reported.note { " " (reported.warning) } }
                            }
                        }
                    }
                }
            }
            @if cluster.works.len() > MAX_WORKS { p.empty { "For the rest, run: towline get works -n " (cluster.name) } }
        }
    }
}

fn pairs(title: &str, pairs: &BTreeMap<String, String>) -> Markup {
    html! {
        section.card id=(title.to_lowercase()) {
            h2 { (title) }
            @if pairs.is_empty() { p.empty { "None" } }
            dl.pairs { @for (key, value) in pairs { dt { (key) } dd { (abridge(value, MAX_VALUE_CHARS)) } } }
        }
    }
}
