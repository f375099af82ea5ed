//! `explain cluster` and `explain rollout`: one part of what `status` knows, in full.

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use kube::Client;
use serde_json::{Value, json};
use towline_api::replica_set::ManifestWorkReplicaSet;
use towline_control::{Key, Objects};
use towline_inspect::{
    overview::{Cluster, Fleet, Overview, Rollout, Subject, Trouble, Work, WorkState, in_words},
    words::{age, relative},
};

use super::Format;
use crate::{
    output::{one_line, say, table},
    status::explained,
};

pub(super) async fn cluster(client: &Client, name: &str, format: Format) -> Result<()> {
    ensure!(!name.is_empty(), "name the cluster");
    let overview = explained(Fleet::watch(client).await)?.overview();
    let cluster = overview.clusters.iter().find(|cluster| cluster.name == name);
    let cluster = cluster.with_context(|| format!("there is no cluster {name:?}"))?;
    let troubles = troubles(
        &overview,
        |subject| matches!(subject, Subject::Clusters(names) if names.contains(&cluster.name)),
    );
    match format {
        Format::Table => say!("{}", describe_cluster(cluster, &troubles, overview.time)),
        Format::Json => {
            let work = |work: &Work| json!({ "name": work.reported.name, "state": work.state, "reason": reason(work) });
            let works: Value = cluster.works.iter().map(work).collect();
            let explanation = json!({ "cluster": cluster, "troubles": troubles, "works": works });
            say!("{:#}", entry("ManagedCluster", &Key::global(name), explanation))
        }
    }
}

pub(super) async fn rollout(client: &Client, key: &Key, format: Format) -> Result<()> {
    ensure!(!key.name.is_empty(), "name the rollout");
    let overview = explained(Fleet::watch(client).await)?.overview();
    let rollout = overview.rollouts.iter().find(|rollout| rollout.key() == *key);
    if rollout.is_none() {
        // One that cannot be read is not in the overview.
        Objects::of::<ManifestWorkReplicaSet>(client).get_as::<ManifestWorkReplicaSet>(key).await?;
    }
    let rollout = rollout.with_context(|| {
        format!("there is no rollout {:?} in namespace {}", key.name, key.namespace)
    })?;
    let targets = targets(rollout, &overview);
    match format {
        Format::Table => say!("{}", describe_rollout(rollout, &targets, overview.time)),
        Format::Json => {
            let target = |target: &Target<'_>| {
                let Target { cluster, group, state, reason } = target;
                json!({ "name": cluster, "group": group, "state": state, "reason": reason })
            };
            let clusters: Value = targets.iter().map(target).collect();
            let explanation = json!({ "rollout": rollout, "clusters": clusters });
            say!("{:#}", entry("ManifestWorkReplicaSet", key, explanation))
        }
    }
}

fn entry(kind: &str, key: &Key, explanation: Value) -> Value {
    json!([{ "kind": kind, "namespace": key.namespace, "name": key.name, "explanation": explanation }])
}

/// With those that say what could not be read, since they may be the cause.
fn troubles(overview: &Overview, concerns: impl Fn(&Subject) -> bool) -> Vec<&Trouble> {
    let all = overview.troubles.iter();
    all.filter(|trouble| trouble.subject == Subject::Hub || concerns(&trouble.subject)).collect()
}

fn reason(work: &Work) -> String {
    let parts = [&*work.reported.note, &*work.reported.warning];
    parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join(" ")
}

fn describe_cluster(cluster: &Cluster, troubles: &[&Trouble], now: Timestamp) -> String {
    let state = format!("{:?}", cluster.state).to_lowercase();
    let since = age(cluster.since, now);
    let mut lines =
        vec![format!("Cluster {} has been {state} for {since}. {}", cluster.name, cluster.note)];
    lines.extend(
        cluster
            .last_heartbeat
            .map(|time| format!("Its last heartbeat was {}.", relative(time, now))),
    );
    if let Some(agent) = &cluster.agent {
        let route = cluster.proxy().map_or("directly".into(), |proxy| format!("through {proxy}"));
        lines.push(format!("Its agent, version {}, reaches the hub {route}.", agent.version));
        let expiry = agent.certificate_expiry.map(|time| relative(time, now));
        lines.extend(expiry.map(|when| format!("Its certificate runs out {when}.")));
    }
    for taint in &cluster.object.spec.taints {
        lines.push(format!("It has the taint {}, with the effect {:?}.", taint.key, taint.effect));
    }
    for trouble in troubles {
        let label = if trouble.subject == Subject::Hub { "On the hub" } else { "Problem" };
        lines.push(format!("{label}: {}", trouble.text));
        lines.extend((!trouble.advice.is_empty()).then(|| format!("-> {}", trouble.advice)));
    }
    lines.push(format!("Works: {}.", in_words(&cluster.work_counts)));
    let row =
        |work: &Work| vec![work.reported.name.clone(), format!("{:?}", work.state), reason(work)];
    with_table(&lines, &["WORK", "STATE", "REASON"], cluster.works.iter().map(row).collect())
}

struct Target<'a> {
    cluster: &'a str,
    group: String,
    state: WorkState,
    reason: String,
}

fn targets<'a>(rollout: &'a Rollout, overview: &Overview) -> Vec<Target<'a>> {
    let key = rollout.key();
    let is_ours = |work: &&Work| work.reported.rollout.iter().any(|(owner, _)| *owner == key);
    let clusters: std::collections::HashMap<_, _> =
        overview.clusters.iter().map(|cluster| (&cluster.name, cluster)).collect();
    let mut targets = Vec::new();
    for group in &rollout.groups {
        for (name, &state) in &group.clusters {
            let cluster = clusters.get(name);
            let work = cluster.and_then(|cluster| cluster.works.iter().find(is_ours));
            let reason = match state {
                WorkState::Waiting => "It has not been sent this template.".into(),
                WorkState::Stale => cluster.map(|cluster| cluster.note.clone()).unwrap_or_default(),
                _ => work.map(reason).unwrap_or_default(),
            };
            let group = format!("{} {} {}", group.placement, group.index, group.name);
            targets.push(Target { cluster: name, group: group.trim_end().into(), state, reason });
        }
    }
    targets
}

fn describe_rollout(rollout: &Rollout, targets: &[Target<'_>], now: Timestamp) -> String {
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

fn with_table(lines: &[String], header: &[&str], rows: Vec<Vec<String>>) -> String {
    let lines = lines.iter().map(|line| one_line(line.trim_end()));
    let table = (!rows.is_empty()).then(|| format!("\n{}", table(header, rows)));
    lines.chain(table).collect::<Vec<_>>().join("\n")
}
