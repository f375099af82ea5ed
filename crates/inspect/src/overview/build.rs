//! Builds an overview from a snapshot, with no client and no clock.

use jiff::Timestamp;

use super::{
    addon_troubles,
    cluster::Cluster,
    cluster_troubles, placement, propagation_troubles, rollout, route, scheduling_troubles,
    snapshot::Snapshot,
    summary::Overview,
    tally::tally,
    tone::Tone,
    trouble::{Subject, Trouble},
    upkeep_troubles, work_troubles,
};

pub(super) fn overview(snapshot: &Snapshot, time: Timestamp) -> Overview {
    let mut clusters: Vec<_> =
        snapshot.clusters.iter().map(|cluster| Cluster::of(cluster, snapshot, time)).collect();
    clusters.sort_by_cached_key(|cluster| (cluster.tone(), cluster.state));
    let works = clusters.iter().flat_map(|cluster| &cluster.works);
    let mut overview = Overview {
        time,
        troubles: Vec::new(),
        routes: route::routes(&clusters),
        works: tally(works.map(|work| work.state)),
        rollouts: rollout::rollouts(snapshot, &clusters, time),
        placements: placement::placements(snapshot),
        clusters,
    };
    overview.troubles = troubles(&overview, snapshot);
    overview
}

/// Troubles of equal severity stay in the order in which they are added here.
fn troubles(overview: &Overview, snapshot: &Snapshot) -> Vec<Trouble> {
    let halted = scheduling_troubles::halted_rollouts(overview, snapshot);
    let mut all = cluster_troubles::find(overview, snapshot);
    all.extend(upkeep_troubles::find(overview, snapshot));
    all.extend(addon_troubles::find(overview, snapshot));
    all.extend(work_troubles::unhealthy(overview, snapshot, &halted));
    all.extend(work_troubles::without_cluster(overview, snapshot));
    all.extend(scheduling_troubles::find(overview, snapshot, &halted));
    all.extend(propagation_troubles::find(snapshot, overview.time));
    // Both APIServices lead to the same pods, so they fail for the same reason.
    if let Some(problem) = snapshot.access_problems.first() {
        all.push(Trouble {
            severity: Tone::Bad,
            since: None,
            text: format!(
                "No cluster can be reached, and no namespace of the hub deleted. {problem}"
            ),
            advice: "towline doctor".into(),
            subject: Subject::Hub,
        });
    }
    all.extend(snapshot.unused_namespace.iter().map(|namespace| Trouble {
        severity: Tone::Warning,
        since: None,
        text: format!("Namespace {namespace} has no application, policy or cluster set."),
        advice: "Check its name for a typo.".into(),
        subject: Subject::Hub,
    }));
    for problem in &snapshot.read_problems {
        all.push(Trouble {
            severity: Tone::Warning,
            since: None,
            text: format!("This is only a part of the fleet. {problem}"),
            advice: String::new(),
            subject: Subject::Hub,
        });
    }
    all.sort_by_key(|trouble| trouble.severity);
    all
}
