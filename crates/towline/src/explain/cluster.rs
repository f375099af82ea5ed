//! `explain cluster`: everything that `status` knows about one cluster.

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use kube::Client;
use serde_json::{Value, json};
use towline_control::Key;
use towline_inspect::{
    overview::{Cluster, Fleet, Subject, Trouble, Work, in_words},
    words::{age, relative},
};

use super::format::{Format, json_list, with_table};
use crate::{output::say, status::explained};

pub(super) async fn run(client: &Client, name: &str, format: Format) -> Result<()> {
    ensure!(!name.is_empty(), "name the cluster");
    let overview = explained(Fleet::watch(client).await)?.overview();
    let cluster = overview.clusters.iter().find(|cluster| cluster.name == name);
    let cluster = cluster.with_context(|| format!("there is no cluster {name:?}"))?;
    let troubles: Vec<_> =
        overview.troubles.iter().filter(|trouble| concerns(trouble, cluster)).collect();
    match format {
        Format::Table => say!("{}", describe(cluster, &troubles, overview.time)),
        Format::Json => {
            let works: Value = cluster.works.iter().map(work_as_json).collect();
            let explanation = json!({ "cluster": cluster, "troubles": troubles, "works": works });
            say!("{:#}", json_list("ManagedCluster", &Key::global(name), explanation))
        }
    }
}

fn concerns(trouble: &Trouble, cluster: &Cluster) -> bool {
    match &trouble.subject {
        Subject::Clusters(names) => names.contains(&cluster.name),
        // What could not be read on the hub may be the cause.
        Subject::Hub => true,
        Subject::Rollout(_) | Subject::Placement(_) | Subject::Binding(_) => false,
    }
}

fn work_as_json(work: &Work) -> Value {
    json!({ "name": work.reported.name, "state": work.state, "reason": work.reason() })
}

fn describe(cluster: &Cluster, troubles: &[&Trouble], now: Timestamp) -> String {
    let state = format!("{:?}", cluster.state).to_lowercase();
    let since = age(cluster.since, now);
    let mut lines =
        vec![format!("Cluster {} has been {state} for {since}. {}", cluster.name, cluster.note)];
    if let Some(time) = cluster.last_heartbeat {
        lines.push(format!("Its last heartbeat was {}.", relative(time, now)));
    }
    if let Some(agent) = &cluster.agent {
        let route = cluster.proxy().map_or("directly".into(), |proxy| format!("through {proxy}"));
        lines.push(format!("Its agent, version {}, reaches the hub {route}.", agent.version));
        if let Some(time) = agent.certificate_expiry {
            lines.push(format!("Its certificate runs out {}.", relative(time, now)));
        }
    }
    for taint in &cluster.object.spec.taints {
        lines.push(format!("It has the taint {}, with the effect {:?}.", taint.key, taint.effect));
    }
    for trouble in troubles {
        let label = if trouble.subject == Subject::Hub { "On the hub" } else { "Problem" };
        lines.push(format!("{label}: {}", trouble.text));
        if !trouble.advice.is_empty() {
            lines.push(format!("-> {}", trouble.advice));
        }
    }
    lines.push(format!("Works: {}.", in_words(&cluster.work_counts)));
    let row =
        |work: &Work| vec![work.reported.name.clone(), format!("{:?}", work.state), work.reason()];
    with_table(&lines, &["WORK", "STATE", "REASON"], cluster.works.iter().map(row).collect())
}
