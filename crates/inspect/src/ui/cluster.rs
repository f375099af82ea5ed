//! One cluster: what it says of itself, its conditions and its works.

use std::collections::BTreeMap;

use kube::ResourceExt;
use maud::{Markup, html};
use towline_api::{ConditionStatus, abridge};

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
    let (object, now) = (&cluster.object, overview.time);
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
                div { dt { "Kubernetes" } dd { (Some(&*status.version.kubernetes).filter(|version| !version.is_empty()).unwrap_or("unknown")) } }
            }
        }
        (works(cluster, overview))
        section #conditions .card {
            h2 { "Conditions" }
            table {
                thead { tr { th { "Type" } th { "Status" } th { "For" } th { "Message" } } }
                tbody {
                    @for condition in status.conditions.iter() {
                        @let tone = match (condition.status, condition.type_.starts_with("towline.dev/")) {
                            (ConditionStatus::True, false) if cluster.state.is_silent() => Tone::Quiet,
                            (ConditionStatus::True, false) => Tone::Good,
                            (ConditionStatus::True, true) => Tone::Warning,
                            _ => Tone::Bad,
                        };
                        tr {
                            td.name { (condition.type_) }
                            td { (badge(tone, format!("{:?}", condition.status))) }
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

fn works(cluster: &Cluster, overview: &Overview) -> Markup {
    html! {
        section #works .card {
            div.heading { h2 { "Works" } (counts(&cluster.work_counts, WorkState::tone)) }
            @if !cluster.works.is_empty() {
                table {
                    thead { tr { th { "Name" } th { "State" } th { "For" } th { "Objects" } th { "Note" } } }
                    tbody {
                        @for work in cluster.works.iter().take(MAX_WORKS) {
                            @let (said, is_stale) = (&work.reported, work.state == WorkState::Stale);
                            tr {
                                td.name { a href=[said.rollout.as_ref().map(|(key, _)| Page::Rollout(key.to_string()).href())] { (said.name) } }
                                td { (badge(work.state.tone(), format!("{:?}", work.state))) }
                                td { (ago(if is_stale { cluster.since } else { said.since }, overview.time)) }
                                td.prose { (said.objects) }
                                td.prose { @if is_stale { "It was " (format!("{:?}", said.state).to_lowercase()) ". " } (said.note) @if said.warning != said.note { " " (said.warning) } }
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
