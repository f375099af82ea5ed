//! Examines a hub: its installation, its process, its fleet and the joins that wait.

use std::collections::BTreeSet;

use kube::Client;
use towline_api::{cluster_set::ManagedClusterSet, signing};
use towline_connect::RequestError;
use towline_control::{Key, Manifest, Objects};
use towline_hub::{NAMESPACE, Options, admin, installation};

use super::{
    access,
    check::{Check, Section},
    expiry, leader,
};
use crate::{
    overview::{ClusterState, Fleet, Overview, Subject, Tone, Trouble, idle_hub, in_words},
    words::some_of,
};

/// Returns `None` if this cluster is not a hub, or if this user may not see its fleet.
pub(super) async fn examine(client: &Client) -> Option<Section> {
    let checks = match Fleet::watch(client).await.map(|fleet| fleet.overview()) {
        Ok(overview) => checks(client, &overview).await,
        Err(failure) => vec![Check::unchecked_unless_hidden("fleet", failure.cause)?],
    };
    Some(Section { title: "Hub".into(), checks })
}

async fn checks(client: &Client, overview: &Overview) -> Vec<Check> {
    let (installed, process, joins, access, tokens) = tokio::join!(
        installed(client),
        process(client, overview),
        joins(client, overview),
        access::check(client, overview),
        expiry::of_join_tokens(client, overview.time),
    );
    let installed = installed.unwrap_or_else(|error| Check::unchecked("installation", error));
    let mut checks = vec![installed, process, fleet(overview)];
    match joins {
        Ok(joins) => checks.extend(joins),
        Err(error) => checks.push(Check::unchecked("joins", error)),
    }
    checks.extend(access);
    checks.extend(expiry::of_agents(overview));
    checks.extend(tokens);
    checks
}

async fn installed(client: &Client) -> Result<Check, RequestError> {
    let crds = towline_api::hub_crds().iter().map(Manifest::of).collect();
    let all = [crds, installation::policies(&Options::default()), installation::joining()].concat();
    let reads = all.iter().map(async |part| part.kind.objects(client).get(&part.key()).await);
    let stored = futures::future::try_join_all(reads).await?;
    let mut missing = Vec::new();
    for (part, stored) in all.iter().zip(stored) {
        if stored.is_none() {
            missing.push(part.to_string());
        }
    }
    if missing.is_empty() {
        let detail = format!("all {} CRDs, admission policies and roles are in place", all.len());
        return Ok(Check::ok("installation", detail));
    }
    Ok(Check::failed(
        "installation",
        format!("it lacks {}", some_of(&missing, 3)),
        "Run towline init again, or restart towline hub. If this hub is OCM's, it needs none of Towline's own.",
    ))
}

async fn process(client: &Client, overview: &Overview) -> Check {
    let lease = Key::new(NAMESPACE, installation::LEASE);
    if let Some(check) = leader::check(client, &lease, "hub").await {
        return check;
    }
    // Without a Lease, only the hub's effects show whether it runs.
    let fix = format!("Start towline hub, or look at the pods in {NAMESPACE}.");
    if let Some(idle) = idle_hub(overview) {
        return Check::failed("process", format!("it seems not to run. {}", idle.text), fix);
    }
    match Objects::of::<ManagedClusterSet>(client).get(&Key::global("global")).await {
        Ok(Some(_)) => Check::ok(
            "process",
            "it has run, and takes no lease that would show whether it still does",
        ),
        Ok(None) => Check::failed(
            "process",
            "the cluster set `global` is missing, so no hub is running",
            fix,
        ),
        Err(error) => Check::unchecked("process", error),
    }
}

fn fleet(overview: &Overview) -> Check {
    let counts = format!(
        "clusters: {}; works: {}",
        in_words(&overview.cluster_counts()),
        in_words(&overview.works)
    );
    let is_serious =
        |trouble: &&Trouble| trouble.severity == Tone::Bad || trouble.subject == Subject::Hub;
    match overview.troubles.iter().find(is_serious) {
        Some(first) => {
            Check::warning("fleet", format!("{counts}. {}", first.text), "Run: towline status")
        }
        None => Check::ok("fleet", counts),
    }
}

async fn joins(client: &Client, overview: &Overview) -> Result<Vec<Check>, RequestError> {
    let mut waiting = BTreeSet::new();
    let mut unsigned = BTreeSet::new();
    for (cluster, is_approved) in admin::unanswered(client).await? {
        if is_approved {
            unsigned.insert(cluster);
        } else {
            waiting.insert(cluster);
        }
    }
    for cluster in &overview.clusters {
        if cluster.state == ClusterState::Pending {
            waiting.insert(cluster.name.clone());
        }
    }
    let waiting = Vec::from_iter(waiting);
    let unsigned = Vec::from_iter(unsigned);
    let mut checks = vec![match waiting.first() {
        None => Check::ok("joins", "none is pending"),
        Some(first) => Check::warning(
            "joins",
            format!("waiting for approval: {}", some_of(&waiting, 10)),
            format!("For each that you expect, run as here: towline accept {first}"),
        ),
    }];
    if !unsigned.is_empty() {
        let detail = format!("{}: {}", signing::UNSIGNED, some_of(&unsigned, 10));
        checks.push(Check::warning("joins", detail, signing::WAY_OUT));
    }
    Ok(checks)
}
