//! `explain rollout`: everything that `status` knows about one rollout.

use std::collections::HashMap;

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use kube::Client;
use serde_json::{Value, json};
use towline_api::replica_set::ManifestWorkReplicaSet;
use towline_control::{Key, Objects};
use towline_inspect::{
    overview::{Fleet, HubVerdicts, Overview, Rollout, Target, in_words},
    words::age,
};

use super::format::{Format, json_list, with_table};
use crate::{output::say, status::explained};

pub(super) async fn run(client: &Client, key: &Key, format: Format) -> Result<()> {
    ensure!(!key.name.is_empty(), "name the rollout");
    let overview = explained(Fleet::watch(client).await)?.overview();
    let rollout = overview.rollouts.iter().find(|rollout| rollout.key() == *key);
    // A rollout that cannot be decoded is missing from the overview. Reading it gives the reason.
    let stored: Option<ManifestWorkReplicaSet> =
        Objects::of::<ManifestWorkReplicaSet>(client).get_as(key).await?;
    let (rollout, stored) = rollout.zip(stored).with_context(|| {
        format!("there is no rollout {:?} in namespace {}", key.name, key.namespace)
    })?;
    let targets = targets(rollout, &overview, &HubVerdicts::of(&stored));
    match format {
        Format::Table => say!("{}", describe(rollout, &targets, overview.time)),
        Format::Json => {
            let target = |(group, target): &(String, Target<'_>)| {
                let Target { cluster, state, reason, is_timed_out, .. } = target;
                json!({ "name": cluster, "group": group, "state": state, "reason": reason, "timedOut": is_timed_out })
            };
            let clusters: Value = targets.iter().map(target).collect();
            let explanation = json!({ "rollout": rollout, "clusters": clusters });
            say!("{:#}", json_list("ManifestWorkReplicaSet", key, explanation))
        }
    }
}

/// Each comes with the title of its group.
fn targets<'a>(
    rollout: &'a Rollout,
    overview: &Overview,
    verdicts: &HubVerdicts,
) -> Vec<(String, Target<'a>)> {
    let clusters: HashMap<_, _> =
        overview.clusters.iter().map(|cluster| (&cluster.name, cluster)).collect();
    let mut targets = Vec::new();
    for group in &rollout.groups {
        let title = format!("{} {} {}", group.placement, group.index, group.name);
        for (name, &state) in &group.clusters {
            let target = verdicts.target(name, state, clusters.get(name).copied());
            targets.push((title.trim_end().into(), target));
        }
    }
    targets
}

fn describe(rollout: &Rollout, targets: &[(String, Target<'_>)], now: Timestamp) -> String {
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
    let row = |(group, target): &(String, Target<'_>)| {
        vec![target.cluster.into(), group.clone(), target.word(), target.reason.clone()]
    };
    with_table(&lines, &["CLUSTER", "GROUP", "STATE", "REASON"], targets.iter().map(row).collect())
}
