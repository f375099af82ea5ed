//! Finds works that fail, are stuck, have warnings, or have no cluster.

use std::collections::{BTreeMap, HashMap, HashSet};

use jiff::Timestamp;
use towline_kinds::health::mentions_pod;

use super::{
    addon_troubles,
    cause::cause_of,
    cluster::Cluster,
    scheduling_troubles::HaltedRollout,
    snapshot::Snapshot,
    summary::Overview,
    tone::Tone,
    trouble::{Subject, Trouble, is_overdue},
    work::{Work, WorkState},
};
use crate::{member::hint, words::count};

/// What is wrong with a work. Troubles are listed in this order.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Problem {
    Failed,
    HasWarning,
    StillDeleting,
    Stuck,
}

/// Works on different clusters for which all of this is equal share one trouble.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Finding<'a> {
    problem: Problem,
    work_name: &'a str,
    cause: String,
}

pub(super) fn unhealthy(
    overview: &Overview,
    snapshot: &Snapshot,
    halted: &[HaltedRollout<'_>],
) -> Vec<Trouble> {
    let failed_clusters: HashMap<_, _> =
        halted.iter().map(|halted| (halted.rollout.key(), &halted.failed_clusters)).collect();
    // A failure that a rollout's own trouble describes is not listed a second time.
    let is_reported_by_rollout = |cluster: &Cluster, work: &Work| {
        let Some((rollout, _)) = &work.reported.rollout else { return false };
        failed_clusters.get(rollout).is_some_and(|failed| failed.contains(&*cluster.name))
    };
    let mut findings = BTreeMap::<Finding<'_>, Vec<(&Cluster, &Work)>>::new();
    for cluster in &overview.clusters {
        for work in &cluster.works {
            let reported = &*work.reported;
            let mut add = |problem, message: &str| {
                let finding =
                    Finding { problem, work_name: &reported.name, cause: cause_of(message) };
                findings.entry(finding).or_default().push((cluster, work));
            };
            if let Some(problem) = problem_of_state(work, overview.time)
                && !is_reported_by_rollout(cluster, work)
                && !addon_troubles::covers_work(overview, snapshot, &cluster.name, &reported.name)
            {
                add(problem, &reported.note);
            }
            if !reported.warning.is_empty() && work.state != WorkState::Stale {
                add(Problem::HasWarning, &reported.warning);
            }
        }
    }
    findings.iter().map(|(finding, works)| trouble(finding, works)).collect()
}

fn problem_of_state(work: &Work, now: Timestamp) -> Option<Problem> {
    let is_overdue = is_overdue(work.reported.since, now);
    let has_note = !work.reported.note.is_empty();
    match work.state {
        WorkState::Failed => Some(Problem::Failed),
        WorkState::Deleting if is_overdue => Some(Problem::StillDeleting),
        WorkState::Progressing if is_overdue && has_note => Some(Problem::Stuck),
        _ => None,
    }
}

fn trouble(finding: &Finding<'_>, works: &[(&Cluster, &Work)]) -> Trouble {
    let Finding { problem, work_name, .. } = finding;
    let message = works.first().map_or("", |(_, work)| match problem {
        Problem::HasWarning => &work.reported.warning,
        _ => &work.reported.note,
    });
    let (severity, verb) = match problem {
        Problem::Failed => (Tone::Bad, "fails"),
        Problem::HasWarning => (Tone::Warning, "has a warning"),
        Problem::StillDeleting => (Tone::Warning, "is still being deleted"),
        Problem::Stuck => (Tone::Warning, "is stuck"),
    };
    let clusters: Vec<_> = works.iter().map(|(cluster, _)| *cluster).collect();
    let first = clusters.first().map_or("", |cluster| &cluster.name);
    let reachable = works.iter().find(|(cluster, _)| cluster.object.has_tunnel());
    let advice = match reachable.filter(|_| mentions_pod(message)) {
        Some((cluster, work)) => match &work.reported.rollout {
            Some((rollout, _)) => hint::logs_of_rollout(rollout, &cluster.name),
            None => hint::logs_of_work(work_name, &cluster.name),
        },
        None => format!("towline get works {work_name} -n {first} -o yaml"),
    };
    let trouble = Trouble::about_clusters(&clusters, severity, advice, |names| {
        if message.is_empty() {
            format!("Work {work_name} {verb} on {names}.")
        } else {
            format!("Work {work_name} {verb} on {names}: {message}")
        }
    });
    Trouble { since: works.iter().filter_map(|(_, work)| work.reported.since).min(), ..trouble }
}

/// Finds works that no agent will ever read, for example because their author left out the namespace.
pub(super) fn without_cluster(overview: &Overview, snapshot: &Snapshot) -> Vec<Trouble> {
    let clusters: HashSet<_> = overview.clusters.iter().map(|cluster| &cluster.name).collect();
    let by_namespace: BTreeMap<_, _> =
        snapshot.works.iter().filter(|(namespace, _)| !clusters.contains(namespace)).collect();
    let mut troubles = Vec::new();
    for (namespace, works) in by_namespace {
        let works = count(works.len(), "work");
        troubles.push(Trouble {
            severity: Tone::Warning,
            since: None,
            text: format!("Namespace {namespace} holds {works}, and no cluster has that name."),
            advice: format!("towline get works -n {namespace}"),
            subject: Subject::Hub,
        });
    }
    troubles
}
