//! Finds clusters that are silent, unhealthy, or stuck in joining or leaving.

use std::{cmp::Reverse, collections::HashMap, time::Duration};

use jiff::{SignedDuration, Timestamp};
use kube::ResourceExt;
use towline_api::{
    credentials::RECOVERY_ANNOTATION,
    signing::{UNSIGNED, WAY_OUT},
};

use super::{
    advice::advice_for,
    cluster::{Cluster, ClusterState},
    snapshot::{HubLoss, Snapshot},
    summary::Overview,
    tally::group_by,
    tone::Tone,
    trouble::{Trouble, is_overdue},
};
use crate::words::{count, relative};

/// The hub marks a cluster unreachable after five lease durations.
const HUB_NOTICES_WITHIN_LEASES: u32 = 6;
/// The least that a time which is measured in lease durations comes to.
const MIN_WINDOW: Duration = Duration::from_secs(30);
/// Agents back off while the hub is away.
const MIN_TIME_TO_RETURN: Duration = Duration::from_secs(120);
pub(crate) const EXPIRES_SOON: SignedDuration = SignedDuration::from_hours(30 * 24);

pub(super) fn find(overview: &Overview, snapshot: &Snapshot) -> Vec<Trouble> {
    let mut all = outages(overview, snapshot.hub_loss);
    all.extend(idle_hub(overview));
    all.extend(unsigned_requests(overview, snapshot));
    all.extend(notes(overview, snapshot));
    all.extend(expiring_certificates(overview));
    all
}

/// Clusters that went silent together on one route are one outage. The largest comes first.
fn outages(overview: &Overview, hub_loss: Option<HubLoss>) -> Vec<Trouble> {
    let silent = overview.clusters.iter().filter(|cluster| cluster.state.is_silent());
    let (with_hub, silent): (Vec<_>, Vec<_>) = silent.partition(|cluster| {
        hub_loss.is_some_and(|loss| is_explained_by(loss, cluster, overview.time))
    });
    let mut by_route = group_by(silent, |&cluster| cluster.via());
    let mut groups = Vec::new();
    for clusters in by_route.values_mut() {
        clusters.sort_by_key(|cluster| cluster.since);
        groups.extend(split_by_time(clusters));
    }
    groups.sort_by_key(|clusters| Reverse(clusters.len()));

    let heard_by_route: HashMap<_, _> =
        overview.routes.iter().map(|route| (&*route.via, route.heard_count())).collect();
    let broken_routes = overview.routes.iter().filter(|route| route.tone() == Tone::Bad).count();
    let is_all_silent = broken_routes > 1 && heard_by_route.values().all(|heard| *heard == 0);
    let mut troubles = Vec::from_iter(hub_loss.and_then(|loss| silent_with_hub(&with_hub, loss)));
    for clusters in groups {
        let Some(first) = clusters.first() else { continue };
        let heard = heard_by_route.get(first.via()).copied().unwrap_or(0);
        let mut trouble = outage(clusters, first.proxy(), heard);
        if is_all_silent {
            trouble.advice =
                "No cluster answers on any route, so check the hub first. On the hub, run: towline doctor".into();
        }
        troubles.push(trouble);
    }
    troubles
}

/// Whether the cluster's heartbeats ended with our own view of the hub, and it may yet return.
fn is_explained_by(loss: HubLoss, cluster: &Cluster, now: Timestamp) -> bool {
    let lease = cluster.object.lease_duration();
    let earliest = loss.since.checked_sub((lease * 3 / 2).max(MIN_WINDOW)).ok();
    let time_to_return = (lease * HUB_NOTICES_WITHIN_LEASES).max(MIN_TIME_TO_RETURN);
    let may_return = loss.until.is_none_or(|end| {
        cluster.last_heartbeat <= Some(end)
            && end.checked_add(time_to_return).is_ok_and(|due| now < due)
    });
    cluster.last_heartbeat >= earliest && may_return
}

fn silent_with_hub(clusters: &[&Cluster], loss: HubLoss) -> Option<Trouble> {
    let advice = match loss.until {
        None => {
            "Nothing is known of them until the hub is back. To find the cause, run: towline doctor"
        }
        Some(_) => "The hub is back, and agents that had lost it too take a few minutes to return.",
    };
    (!clusters.is_empty()).then(|| {
        Trouble::about_clusters(clusters, Tone::Warning, advice.into(), |names| {
            format!("Nothing has been heard of {names} since the hub was lost.")
        })
    })
}

/// Splits clusters, which are sorted by when they went silent, into those that did so together.
fn split_by_time<'a, 'c>(mut rest: &'a [&'c Cluster]) -> Vec<&'a [&'c Cluster]> {
    let mut groups = Vec::new();
    while let Some(first) = rest.first() {
        // Clusters that lose the hub in one instant sent their last heartbeats up to 1.25 lease
        // durations apart.
        let window = (first.object.lease_duration() * 3 / 2).max(MIN_WINDOW);
        let end = first.since.and_then(|since| since.checked_add(window).ok());
        let size = rest.partition_point(|cluster| cluster.since <= end).max(1);
        let (together, later) = rest.split_at(size);
        groups.push(together);
        rest = later;
    }
    groups
}

/// `heard` is the number of clusters on the same route that still send heartbeats.
fn outage(clusters: &[&Cluster], proxy: Option<&str>, heard: usize) -> Trouble {
    let number = clusters.len();
    let advice = if proxy.is_some() && heard > 0 {
        let others = count(heard, "other cluster");
        format!("The proxy still serves {others}. On a silent one, run: towline doctor")
    } else if number == 1 {
        "On that cluster, run: towline doctor".into()
    } else if proxy.is_some() {
        "No cluster answers through that proxy, so check it first. On one of them, run: towline doctor".into()
    } else {
        "On one of them, run: towline doctor".into()
    };
    Trouble::about_clusters(clusters, Tone::Bad, advice, |names| match (number, proxy) {
        (1, None) => format!("{names} went silent."),
        (1, Some(proxy)) => format!("{names} went silent behind proxy {proxy}."),
        (_, None) => format!("{number} clusters went silent together: {names}."),
        (_, Some(proxy)) => {
            format!("{number} clusters went silent together and share proxy {proxy}: {names}.")
        }
    })
}

/// Finds silent clusters that a running hub would have marked unreachable by now.
pub(crate) fn idle_hub(overview: &Overview) -> Option<Trouble> {
    let is_unnoticed = |cluster: &&Cluster| {
        let limit = (cluster.object.lease_duration() * HUB_NOTICES_WITHIN_LEASES).max(MIN_WINDOW);
        let due = cluster.since.and_then(|since| since.checked_add(limit).ok());
        cluster.state == ClusterState::Silent && due.is_some_and(|due| due < overview.time)
    };
    let unnoticed: Vec<_> = overview.clusters.iter().filter(is_unnoticed).collect();
    if unnoticed.is_empty() {
        return None;
    }
    let advice = "Unless it has just started, the hub's controller is not running. On the hub, run: towline doctor";
    Some(Trouble::about_clusters(&unnoticed, Tone::Bad, advice.into(), |names| {
        format!("The hub has not marked {names} unreachable, though it is past time.")
    }))
}

fn unsigned_requests(overview: &Overview, snapshot: &Snapshot) -> Option<Trouble> {
    let is_waiting = |cluster: &&Cluster| snapshot.is_signing_overdue(&cluster.name, overview.time);
    let waiting: Vec<_> = overview.clusters.iter().filter(is_waiting).collect();
    let since = waiting.iter().filter_map(|it| snapshot.unsigned_since.get(&it.name)).min()?;
    let trouble = Trouble::about_clusters(&waiting, Tone::Bad, WAY_OUT.into(), |names| {
        format!("{names}: The certificate request is {UNSIGNED}.")
    });
    Some(Trouble { since: Some(*since), ..trouble })
}

/// Returns one trouble for all clusters that have the same state and note.
fn notes(overview: &Overview, snapshot: &Snapshot) -> Vec<Trouble> {
    let needs_attention = |cluster: &&Cluster| match cluster.state {
        ClusterState::Available | ClusterState::Unhealthy | ClusterState::Pending => {
            !cluster.note.is_empty()
        }
        // `unsigned_requests` reports it.
        ClusterState::Joining if snapshot.is_signing_overdue(&cluster.name, overview.time) => false,
        ClusterState::Joining | ClusterState::Leaving => is_overdue(cluster.since, overview.time),
        ClusterState::Offline | ClusterState::Silent | ClusterState::Denied => false,
    };
    let noted = overview.clusters.iter().filter(needs_attention);
    let mut troubles = Vec::new();
    for ((state, note), clusters) in group_by(noted, |&cluster| (cluster.state, &cluster.note)) {
        let advice = match (state, &clusters[..]) {
            (ClusterState::Pending, [_]) => advice_for("", "accept", &clusters),
            (ClusterState::Pending, _) => advice_for("If you expect them all", "accept", &clusters),
            (ClusterState::Joining | ClusterState::Unhealthy, _) => {
                "On the cluster, run: towline doctor".into()
            }
            (_, [first, ..]) => advice_for("", "explain cluster", &[first]),
            (_, []) => String::new(),
        };
        let severity = state.tone().min(Tone::Warning);
        let trouble = Trouble::about_clusters(&clusters, severity, advice, |names| {
            format!("{names}: {note}")
        });
        let noted_since = clusters.iter().filter_map(|cluster| cluster.noted_since).min();
        troubles.push(Trouble { since: noted_since.or(trouble.since), ..trouble });
    }
    troubles
}

/// Only silent clusters without a recovery token count. A connected agent renews its certificate, or reports why it cannot.
fn expiring_certificates(overview: &Overview) -> Option<Trouble> {
    let now = overview.time;
    let is_at_risk = |cluster: &&Cluster| {
        let expires_soon =
            cluster.credential_expiry().is_some_and(|end| now.duration_until(end) < EXPIRES_SOON);
        let can_recover = cluster.object.annotations().contains_key(RECOVERY_ANNOTATION);
        cluster.state.is_silent() && expires_soon && !can_recover
    };
    let at_risk: Vec<_> = overview.clusters.iter().filter(is_at_risk).collect();
    let first =
        relative(at_risk.iter().filter_map(|cluster| cluster.credential_expiry()).min()?, now);
    let advice = advice_for(
        "An agent that returns after that needs a valid bootstrap token. Once it has one",
        "accept",
        &at_risk,
    );
    Some(Trouble::about_clusters(&at_risk, Tone::Warning, advice, |names| {
        format!(
            "Silent agents cannot renew their certificates, and the first runs out {first}: {names}."
        )
    }))
}
