//! Finds operations that have failed, clusters that are held back, and those that would not survive a
//! change of the hub's CA.

use kube::ResourceExt;
use towline_api::{
    cluster::ManagedCluster,
    maintenance::{HUB_RESTORED, PAUSED},
    operation::{FleetOperation, HUB_CA_CLAIM, HUB_CA_UNUSED, OperationPhase, OrderState},
};

use super::{
    advice::advice_for,
    cluster::{Cluster, ClusterState},
    snapshot::Snapshot,
    summary::Overview,
    tally::group_by,
    tone::Tone,
    trouble::{MAX_NAMED_CLUSTERS, Subject, Trouble, is_overdue},
};
use crate::words::some_of;

pub(super) fn find(overview: &Overview, snapshot: &Snapshot) -> Vec<Trouble> {
    let mut all = held_after_restore(overview);
    all.extend(
        snapshot.current_operations().iter().flat_map(|it| about_operation(it, overview, snapshot)),
    );
    all.extend(awaiting_recovery(overview, snapshot));
    all.extend(paused(overview));
    all.extend(untrusted_authorities(overview, snapshot));
    all
}

fn held_after_restore(overview: &Overview) -> Vec<Trouble> {
    let message =
        |cluster: &Cluster| Some(cluster.object.conditions().get(HUB_RESTORED)?.message.clone());
    let mut troubles = Vec::new();
    for (message, clusters) in group_by(overview.clusters.iter(), |cluster| message(cluster)) {
        let Some(message) = message else { continue };
        let advice = advice_for(
            "Apply the newer versions again. To go back to the hub's instead",
            "resume",
            &clusters,
        );
        let trouble = Trouble::about_clusters(&clusters, Tone::Bad, advice, |names| {
            format!("{names}: {message}")
        });
        troubles.push(Trouble { since: since(&clusters, HUB_RESTORED), ..trouble });
    }
    troubles
}

fn about_operation(
    operation: &FleetOperation,
    overview: &Overview,
    snapshot: &Snapshot,
) -> Vec<Trouble> {
    let name = operation.name_any();
    let since = operation.sort_key().0;
    let advice = format!(
        "Run `towline {}` again once that is mended. To cancel it, run: kubectl delete fleetoperation {name}",
        operation.spec.type_
    );
    let Some(status) = &operation.status else {
        let text = format!("The hub has not taken up {name}.");
        let trouble = Trouble {
            severity: Tone::Warning,
            since,
            text,
            advice: "towline doctor".into(),
            subject: Subject::Hub,
        };
        return Vec::from_iter(is_overdue(since, overview.time).then_some(trouble));
    };
    let is_halted = matches!(status.phase, OperationPhase::Stopped | OperationPhase::Invalid)
        && status.counts().contains_key(&OrderState::Waiting);
    let severity = if is_halted { Tone::Bad } else { Tone::Warning };
    let mut troubles = Vec::new();
    for entry in snapshot.standing_failures(operation) {
        let names = some_of(&entry.names, MAX_NAMED_CLUSTERS);
        let verb = if is_halted { "has stopped, since it" } else { "has" };
        let text = format!("{name} {verb} {} on {names}: {}", entry.state.word(), entry.message);
        troubles.push(Trouble {
            severity,
            since,
            text,
            advice: advice.clone(),
            subject: Subject::Clusters(entry.names),
        });
    }
    if is_halted && troubles.is_empty() {
        let text = format!("{name} has stopped: {}.", status.reason);
        troubles.push(Trouble { severity, since, text, advice, subject: Subject::Hub });
    }
    troubles
}

/// The hub approves such a request by itself only once the old credential has expired.
fn awaiting_recovery(overview: &Overview, snapshot: &Snapshot) -> Option<Trouble> {
    let is_waiting = |cluster: &&Cluster| {
        let asked = snapshot.recovering_since.get(&cluster.name).copied();
        cluster.state.is_silent() && is_overdue(asked, overview.time)
    };
    let waiting: Vec<_> = overview.clusters.iter().filter(is_waiting).collect();
    let advice = advice_for(
        "If you know why, as after a change of the signing CA",
        "accept --replace",
        &waiting,
    );
    (!waiting.is_empty()).then(|| {
        Trouble::about_clusters(&waiting, Tone::Bad, advice, |names| {
            format!(
                "{names}: The agent asks for a new credential, though its old one has not expired."
            )
        })
    })
}

fn paused(overview: &Overview) -> Vec<Trouble> {
    let state = |cluster: &Cluster| {
        Some((cluster.object.pause()?.describe(), cluster.object.conditions().is_true(PAUSED)))
    };
    let mut troubles = Vec::new();
    for (state, clusters) in group_by(overview.clusters.iter(), |cluster| state(cluster)) {
        let Some((state, is_confirmed)) = state else { continue };
        let remark = if is_confirmed { "" } else { " (the agent has not confirmed that)" };
        let advice = advice_for("", "resume", &clusters);
        let trouble = Trouble::about_clusters(&clusters, Tone::Warning, advice, |names| {
            format!("{names}: It is {state}{remark}")
        });
        let since = clusters.iter().filter_map(|cluster| cluster.object.pause()?.since).min();
        troubles.push(Trouble { since, ..trouble });
    }
    troubles
}

fn untrusted_authorities(overview: &Overview, snapshot: &Snapshot) -> Vec<Trouble> {
    let published = &snapshot.published_authorities;
    let advice = |cluster: &ManagedCluster| match cluster.claim(HUB_CA_CLAIM) {
        Some(HUB_CA_UNUSED) => None,
        Some(trusted) if published.iter().all(|it| trusted.contains(it)) => None,
        Some(_) => Some(
            "An agent adds it when it next reaches the hub. Keep the old CA in use until then.",
        ),
        // With one authority, an agent that reaches the hub needs nothing more.
        None if published.len() > 1 && cluster.why_takes_no_orders().is_some() => Some(
            "Their agents cannot add it. Upgrade them, or give them the new CA on the cluster.",
        ),
        None => None,
    };
    let members = overview
        .clusters
        .iter()
        .filter(|it| !matches!(it.state, ClusterState::Pending | ClusterState::Leaving));
    let mut troubles = Vec::new();
    for (advice, clusters) in group_by(members, |cluster| advice(&cluster.object)) {
        let Some(advice) = advice else { continue };
        let trouble = Trouble::about_clusters(&clusters, Tone::Warning, advice.into(), |names| {
            format!("{names}: The agent does not yet trust every CA that the hub publishes.")
        });
        troubles.push(Trouble { since: None, ..trouble });
    }
    troubles
}

fn since(clusters: &[&Cluster], condition: &str) -> Option<jiff::Timestamp> {
    let time = |cluster: &&Cluster| {
        cluster.object.conditions().get(condition)?.last_transition_time.timestamp()
    };
    clusters.iter().filter_map(time).min()
}
