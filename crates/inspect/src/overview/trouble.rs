//! What is wrong, with one entry for all that share a cause.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use jiff::{SignedDuration, Timestamp};
use serde::Serialize;
use towline_api::{
    binding::NOT_SENT,
    signing::{UNSIGNED, WAY_OUT},
};

use super::{Cluster, ClusterState, Facts, Overview, Rollout, Tone, Work, WorkState};
use crate::words::{count, relative, some_of};

/// The hub marks a cluster after five leases' time.
const HUB_NOTICES_WITHIN_LEASES: u32 = 6;
const LEAST_WINDOW: Duration = Duration::from_secs(30);
const EXPIRES_SOON: SignedDuration = SignedDuration::from_hours(30 * 24);
/// A join or a removal that takes less is just under way.
const OVERDUE: SignedDuration = SignedDuration::from_mins(1);

#[derive(Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Trouble {
    pub severity: Tone,
    pub since: Option<Timestamp>,
    pub text: String,
    /// What to do next.
    pub advice: String,
    pub subject: Subject,
}

#[derive(Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Subject {
    Hub,
    Clusters(Vec<String>),
    Rollout(String),
    Placement(String),
    Binding(String),
}

pub(super) fn of(overview: &Overview, facts: &Facts) -> Vec<Trouble> {
    let mut all = silences(overview);
    all.extend(idle_hub(overview));
    all.extend(unsigned(overview, facts));
    all.extend(of_clusters(overview, facts));
    all.extend(of_works(overview));
    all.extend(strays(overview, facts));
    for rollout in overview.rollouts.iter().filter(|rollout| is_halted(rollout)) {
        all.push(Trouble {
            severity: rollout.tone().min(Tone::Warning),
            since: rollout.since,
            text: format!("Rollout {}: {}", rollout.key(), rollout.causes.join(" ")),
            advice: format!("towline rollout status {} -n {}", rollout.name, rollout.namespace),
            subject: Subject::Rollout(rollout.key().to_string()),
        });
    }
    for placement in overview.placements.iter().filter(|placement| placement.tone <= Tone::Warning)
    {
        all.push(Trouble {
            severity: placement.tone,
            since: placement.since,
            text: format!(
                "Placement {} is {}: {}",
                placement.key(),
                placement.state.to_lowercase(),
                placement.note
            ),
            advice: format!(
                "towline explain placement {} -n {}",
                placement.name, placement.namespace
            ),
            subject: Subject::Placement(placement.key().to_string()),
        });
    }
    all.extend(facts.unscheduled.iter().map(|(key, refusal)| Trouble {
        severity: Tone::Warning,
        since: refusal.last_transition_time.timestamp(),
        text: match &*refusal.type_ {
            NOT_SENT => format!("Binding {key}: {}", refusal.message),
            _ => format!("Binding {key} is not scheduled: {}", refusal.message),
        },
        advice: "towline explain KIND/NAME, for the object that it binds".into(),
        subject: Subject::Binding(key.to_string()),
    }));
    all.extend(facts.unread.iter().map(|why| Trouble {
        severity: Tone::Warning,
        since: None,
        text: format!("This is only a part of the fleet. {why}"),
        advice: String::new(),
        subject: Subject::Hub,
    }));
    all.sort_by_key(|trouble| trouble.severity);
    all
}

fn is_halted(rollout: &Rollout) -> bool {
    // A rollout whose writes keep failing still reads as progressing.
    let has_failed_write = rollout.causes.iter().any(|cause| cause.starts_with("The hub cannot"));
    (rollout.tone() <= Tone::Warning && !rollout.causes.is_empty()) || has_failed_write
}

/// `text` is given the clusters' names.
fn about(
    clusters: &[&Cluster],
    severity: Tone,
    advice: String,
    text: impl FnOnce(String) -> String,
) -> Trouble {
    let mut names: Vec<_> = clusters.iter().map(|cluster| cluster.name.clone()).collect();
    names.sort();
    Trouble {
        since: clusters.iter().filter_map(|cluster| cluster.since).min(),
        text: text(some_of(&names, 3)),
        subject: Subject::Clusters(names),
        severity,
        advice,
    }
}

fn grouped<K: Ord, T>(all: impl IntoIterator<Item = (K, T)>) -> BTreeMap<K, Vec<T>> {
    let mut groups = BTreeMap::<K, Vec<T>>::new();
    all.into_iter().for_each(|(key, item)| groups.entry(key).or_default().push(item));
    groups
}

/// Clusters that lose the hub in one instant sent their last heartbeats up to a lease and a quarter apart.
fn silences(overview: &Overview) -> Vec<Trouble> {
    let silent = overview.clusters.iter().filter(|cluster| cluster.state.is_silent());
    let mut all = Vec::new();
    for (via, mut clusters) in grouped(silent.map(|cluster| (cluster.via(), cluster))) {
        let route = overview.routes.iter().find(|route| route.via == via);
        let heard =
            route.iter().flat_map(|route| &route.clusters).filter(|(state, _)| state.is_heard());
        let heard: usize = heard.map(|(_, count)| count).sum();
        clusters.sort_by_key(|cluster| cluster.since);
        let mut rest = &clusters[..];
        while let Some(first) = rest.first() {
            let window = (first.object.lease_duration() * 3 / 2).max(LEAST_WINDOW);
            let end = first.since.and_then(|since| since.checked_add(window).ok());
            let together;
            (together, rest) =
                rest.split_at(rest.partition_point(|cluster| cluster.since <= end).max(1));
            all.push(silence(together, first.proxy(), heard));
        }
    }
    all.sort_by_key(|trouble| match &trouble.subject {
        Subject::Clusters(names) => std::cmp::Reverse(names.len()),
        _ => std::cmp::Reverse(0),
    });
    all
}

fn silence(clusters: &[&Cluster], proxy: Option<&str>, heard: usize) -> Trouble {
    let number = clusters.len();
    let advice = match (proxy, heard) {
        (Some(_), 0) if number > 1 => "No cluster answers through that proxy, so check it first. On one of them, run: towline doctor".into(),
        (Some(_), 1..) => format!("The proxy still serves {}. On a silent one, run: towline doctor", count(heard, "other cluster")),
        _ => format!("On {}, run: towline doctor", if number > 1 { "one of them" } else { "that cluster" }),
    };
    about(clusters, Tone::Bad, advice, |names| match (number, proxy) {
        (1, None) => format!("{names} went silent."),
        (1, Some(proxy)) => format!("{names} went silent behind proxy {proxy}."),
        (_, None) => format!("{number} clusters went silent together: {names}."),
        (_, Some(proxy)) => {
            format!("{number} clusters went silent together and share proxy {proxy}: {names}.")
        }
    })
}

pub(crate) fn idle_hub(overview: &Overview) -> Option<Trouble> {
    let is_unnoticed = |cluster: &&Cluster| {
        let limit = (cluster.object.lease_duration() * HUB_NOTICES_WITHIN_LEASES).max(LEAST_WINDOW);
        let due = cluster.since.and_then(|since| since.checked_add(limit).ok());
        cluster.state == ClusterState::Silent && due.is_some_and(|due| due < overview.time)
    };
    let unnoticed: Vec<_> = overview.clusters.iter().filter(is_unnoticed).collect();
    let advice = "Unless it has just started, the hub's controller is not running. On the hub, run: towline doctor";
    (!unnoticed.is_empty()).then(|| {
        about(&unnoticed, Tone::Bad, advice.into(), |names| {
            format!("The hub has not marked {names} unreachable, though it is past time.")
        })
    })
}

fn unsigned(overview: &Overview, facts: &Facts) -> Option<Trouble> {
    let clusters = overview.clusters.iter();
    let waiting: Vec<_> =
        clusters.filter(|it| facts.is_unsigned(&it.name, overview.time)).collect();
    let since = waiting.iter().filter_map(|cluster| facts.unsigned.get(&cluster.name)).min()?;
    let trouble = about(&waiting, Tone::Bad, WAY_OUT.into(), |names| {
        format!("{names}: The certificate request is {UNSIGNED}.")
    });
    Some(Trouble { since: Some(*since), ..trouble })
}

fn of_clusters(overview: &Overview, facts: &Facts) -> Vec<Trouble> {
    let now = overview.time;
    let is_worth_a_word = |cluster: &&Cluster| match cluster.state {
        ClusterState::Available | ClusterState::Unhealthy | ClusterState::Pending => {
            !cluster.note.is_empty()
        }
        ClusterState::Joining if facts.is_unsigned(&cluster.name, now) => false,
        ClusterState::Joining | ClusterState::Leaving => {
            cluster.since.is_some_and(|since| now.duration_since(since) > OVERDUE)
        }
        _ => false,
    };
    let noted = overview.clusters.iter().filter(is_worth_a_word);
    let mut all = Vec::new();
    for ((state, note), clusters) in
        grouped(noted.map(|cluster| ((cluster.state, &cluster.note), cluster)))
    {
        let advice = match (state, &clusters[..]) {
            (ClusterState::Pending, [only]) => format!("towline accept {}", only.name),
            (ClusterState::Pending, _) => "towline accept NAME, for each that you expect".into(),
            (ClusterState::Joining, _) => "On the cluster, run: towline doctor".into(),
            _ => String::new(),
        };
        let trouble = about(&clusters, state.tone().min(Tone::Warning), advice, |names| {
            format!("{names}: {note}")
        });
        let since = clusters.iter().filter_map(|cluster| cluster.noted_since).min();
        all.push(Trouble { since: since.or(trouble.since), ..trouble });
    }
    // An agent that is heard renews its certificate, or says why it cannot.
    let expiry = |cluster: &Cluster| {
        cluster
            .agent
            .as_ref()?
            .certificate_expiry
            .filter(|time| now.duration_until(*time) < EXPIRES_SOON)
    };
    let expiring: Vec<_> = overview
        .clusters
        .iter()
        .filter(|cluster| cluster.state.is_silent() && expiry(cluster).is_some())
        .collect();
    all.extend(expiring.iter().filter_map(|cluster| expiry(cluster)).min().map(|first| {
        let advice = "An agent that returns after that needs a valid bootstrap token, and: towline accept NAME".into();
        about(&expiring, Tone::Warning, advice, |names| format!("Silent agents cannot renew their certificates, and the first runs out {}: {names}.", relative(first, now)))
    }));
    all
}

fn of_works(overview: &Overview) -> Vec<Trouble> {
    let halted = overview.rollouts.iter().filter(|rollout| is_halted(rollout));
    let named: BTreeSet<_> = halted
        .flat_map(|rollout| {
            rollout
                .causes
                .iter()
                .filter_map(|cause| Some((rollout.key(), cause.split_once(" failed: ")?.0)))
        })
        .collect();
    // A rollout's own entry says it already.
    let is_told = |cluster: &Cluster, work: &Work| {
        work.reported.rollout.iter().any(|(key, _)| named.contains(&(key.clone(), &cluster.name)))
    };
    let is_overdue = |work: &Work| {
        work.reported.since.is_some_and(|since| overview.time.duration_since(since) > OVERDUE)
    };
    let complaint = |work: &Work| match work.state {
        WorkState::Failed => Some((Tone::Bad, "fails")),
        WorkState::Deleting if is_overdue(work) => Some((Tone::Warning, "is still being deleted")),
        _ if work.reported.note.is_empty() => None,
        WorkState::Progressing if is_overdue(work) => Some((Tone::Warning, "is stuck")),
        _ => None,
    };
    let mut all = Vec::new();
    for cluster in &overview.clusters {
        for work in &cluster.works {
            let said = &work.reported;
            let place = (cluster, said.since);
            if let Some(complaint) = complaint(work).filter(|_| !is_told(cluster, work)) {
                all.push(((complaint, &said.name, &said.note), place));
            }
            if !said.warning.is_empty() && work.state != WorkState::Stale {
                all.push((((Tone::Warning, "has a warning"), &said.name, &said.warning), place));
            }
        }
    }
    let one = |(((severity, verb), name, note), places): ((_, _, &String), Vec<(&Cluster, _)>)| {
        let clusters: Vec<_> = places.iter().map(|place| place.0).collect();
        let advice = clusters
            .first()
            .map(|first| format!("towline get works {name} -n {} -o yaml", first.name));
        let trouble =
            about(&clusters, severity, advice.unwrap_or_default(), |names| match note.is_empty() {
                true => format!("Work {name} {verb} on {names}."),
                false => format!("Work {name} {verb} on {names}: {note}"),
            });
        Trouble { since: places.iter().filter_map(|place| place.1).min(), ..trouble }
    };
    grouped(all).into_iter().map(one).collect()
}

/// Works that no agent will ever read, as when their namespace was forgotten.
fn strays(overview: &Overview, facts: &Facts) -> Vec<Trouble> {
    let clusters: BTreeSet<_> = overview.clusters.iter().map(|cluster| &cluster.name).collect();
    let stray = facts.works.iter().filter(|(namespace, _)| !clusters.contains(namespace));
    let one = |(namespace, works): (&String, &Vec<_>)| Trouble {
        severity: Tone::Warning,
        since: None,
        text: format!(
            "Namespace {namespace} holds {}, and no cluster has that name.",
            count(works.len(), "work")
        ),
        advice: format!("towline get works -n {namespace}"),
        subject: Subject::Hub,
    };
    BTreeMap::from_iter(stray).into_iter().map(one).collect()
}
