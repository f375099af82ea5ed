//! An application's row.

use jiff::Timestamp;
use kube::ResourceExt;
use towline_api::{
    Conditions,
    application::{BundleReference, DELETING, Progress, StandIn},
    replica_set::{CAUSES, ManifestWorkReplicaSet, Phase, ROLLOUT},
};
use towline_application::settings;

use super::cells::{Row, age, shortened};

pub(super) fn header(with_namespace: bool) -> Row {
    let names = [
        "NAMESPACE",
        "NAME",
        "REVISION",
        "HEALTH",
        "CLUSTERS",
        "HEALTHY",
        "FAILED",
        "OFFLINE",
        "AGE",
    ];
    let mut header = Row::header(&names, &["OBJECTS", "TARGET-NAMESPACE", "CHART"]);
    header.cells.drain(..usize::from(!with_namespace));
    header
}

pub(super) fn row(app: &ManifestWorkReplicaSet, with_namespace: bool, now: Timestamp) -> Row {
    let status = app.status.clone().unwrap_or_default();
    let progress = Progress::of(&status).unwrap_or_default();
    let count = |states: &[&str]| {
        states
            .iter()
            .filter_map(|state| progress.clusters.get(*state))
            .fold(0_usize, |sum, it| sum.saturating_add(*it))
    };
    let mut cells = Vec::from_iter(app.namespace().filter(|_| with_namespace));
    cells.extend([
        app.name_any(),
        if progress.revision > 0 { progress.revision.to_string() } else { "-".into() },
        health(app, &progress).into(),
        status.summary.desired_total.to_string(),
        count(&["succeeded", "soaking"]).saturating_sub(progress.stale).to_string(),
        count(&["failed", "timed out"]).to_string(),
        progress.unreachable().to_string(),
        age(&app.metadata, now),
    ]);
    let reference = BundleReference::of(&app.spec.manifest_work_template)
        .and_then(Result::ok)
        .unwrap_or_default();
    let chart = if reference.chart.is_empty() { "-".into() } else { reference.chart };
    Row {
        cells,
        wide_cells: vec![reference.objects.to_string(), reference.target_namespace, chart],
        note: note(&status.conditions),
    }
}

fn health(app: &ManifestWorkReplicaSet, progress: &Progress) -> &'static str {
    if app.metadata.deletion_timestamp.is_some() {
        return "Deleting";
    }
    let is_current = app.current_condition(ROLLOUT).is_some() && settings::are_observed(app);
    match app.status.as_ref().filter(|_| is_current).and_then(|status| status.phase()) {
        None => "Unseen",
        Some(Phase::Complete) if app.is_paused() => "Paused",
        Some(Phase::Complete) if progress.clusters.is_empty() => "NoClusters",
        Some(Phase::Complete) if progress.stale > 0 => "Stale",
        Some(Phase::Complete) => "Healthy",
        Some(Phase::Incomplete) => "Incomplete",
        Some(Phase::Progressing) => "Progressing",
        Some(Phase::Paused) => "Paused",
        Some(Phase::Stopped) => "Stopped",
        Some(Phase::Waiting) => "Waiting",
        Some(Phase::Invalid) => "Invalid",
    }
}

fn note(conditions: &Conditions) -> String {
    let message = conditions
        .get(DELETING)
        .or(conditions.get(CAUSES))
        .map_or("", |condition| &condition.message);
    shortened(&message.lines().take(2).collect::<Vec<_>>().join(" "))
}
