//! `explain rollout`: everything that `status` knows about one rollout.

use std::collections::HashMap;

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use kube::Client;
use serde_json::{Value, json};
use towline_api::{
    application::{HeldClusters, Progress},
    replica_set::ManifestWorkReplicaSet,
};
use towline_control::{Key, Objects};
use towline_inspect::{
    overview::{Fleet, Overview, Rollout, Work, WorkState, in_words},
    words::age,
};

use super::format::{Format, json_list, with_table, work_reason};
use crate::{output::say, status::explained};

pub(super) async fn run(client: &Client, key: &Key, format: Format) -> Result<()> {
    ensure!(!key.name.is_empty(), "name the rollout");
    let overview = explained(Fleet::watch(client).await)?.overview();
    let rollout = overview.rollouts.iter().find(|rollout| rollout.key() == *key);
    // A rollout that cannot be decoded is missing from the overview. Reading it gives the reason.
    let stored: Option<ManifestWorkReplicaSet> =
        Objects::of::<ManifestWorkReplicaSet>(client).get_as(key).await?;
    let held = stored.and_then(|stored| Progress::of(&stored.status?)).unwrap_or_default().held;
    let rollout = rollout.with_context(|| {
        format!("there is no rollout {:?} in namespace {}", key.name, key.namespace)
    })?;
    let targets = targets(rollout, &overview, &held);
    match format {
        Format::Table => say!("{}", describe(rollout, &targets, overview.time)),
        Format::Json => {
            let target = |target: &Target<'_>| {
                let Target { cluster, group, state, reason } = target;
                json!({ "name": cluster, "group": group, "state": state, "reason": reason })
            };
            let clusters: Value = targets.iter().map(target).collect();
            let explanation = json!({ "rollout": rollout, "clusters": clusters });
            say!("{:#}", json_list("ManifestWorkReplicaSet", key, explanation))
        }
    }
}

struct Target<'a> {
    cluster: &'a str,
    group: String,
    state: WorkState,
    reason: String,
}

fn targets<'a>(
    rollout: &'a Rollout,
    overview: &Overview,
    held: &[HeldClusters],
) -> Vec<Target<'a>> {
    let key = rollout.key();
    let is_ours = |work: &&Work| work.reported.rollout.iter().any(|(owner, _)| *owner == key);
    let clusters: HashMap<_, _> =
        overview.clusters.iter().map(|cluster| (&cluster.name, cluster)).collect();
    let mut targets = Vec::new();
    for group in &rollout.groups {
        for (name, &state) in &group.clusters {
            let cluster = clusters.get(name);
            let work = cluster.and_then(|cluster| {
                cluster.works.iter().filter(is_ours).min_by_key(|work| work.state)
            });
            let reason = match state {
                _ if let Some(held) = held.iter().find(|held| held.clusters.contains(name)) => {
                    held.reason.clone()
                }
                WorkState::Waiting => "It has not been sent this template.".into(),
                WorkState::Stale => cluster.map(|cluster| cluster.note.clone()).unwrap_or_default(),
                _ => work.map(work_reason).unwrap_or_default(),
            };
            let group = format!("{} {} {}", group.placement, group.index, group.name);
            targets.push(Target { cluster: name, group: group.trim_end().into(), state, reason });
        }
    }
    targets
}

fn describe(rollout: &Rollout, targets: &[Target<'_>], now: Timestamp) -> String {
    let headline = match rollout.phase {
        None => format!("The hub has not seen the present spec of rollout {}.", rollout.key()),
        Some(_) => format!(
            "Rollout {} has been {} for {}.",
            rollout.key(),
            rollout.word().to_lowercase(),
            age(rollout.since, now)
        ),
    };
    let mut lines = vec![headline];
    lines.extend(rollout.causes.iter().cloned());
    lines.push(format!("Clusters: {}.", in_words(&rollout.clusters)));
    let row = |target: &Target<'_>| {
        let state = format!("{:?}", target.state);
        vec![target.cluster.into(), target.group.clone(), state, target.reason.clone()]
    };
    with_table(&lines, &["CLUSTER", "GROUP", "STATE", "REASON"], targets.iter().map(row).collect())
}
