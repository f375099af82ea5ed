//! `logs` with simulated pods, and the hints that lead to it.

use std::process::Stdio;

use tokio::io::{AsyncBufReadExt, BufReader};
use towline_control::Scope;
use towline_sandbox::simulate_pods;

use super::site::*;
use crate::support::*;

/// Two clusters in the team's set. They are one API server, so both have the same pods.
async fn shops(name: &str) -> (Team, [Cluster<'static>; 2], User) {
    let team = Team::new(&site().hub, name).await;
    let [a, b] = [team.cluster("a"), team.cluster("b")];
    let clusters = <[_; 2]>::from(tokio::join!(site().join(&a), site().join(&b)));
    team.change("a", json!({"metadata": {"labels": {SET_LABEL: name}}})).await;
    let user = site().stranger(name);
    team.api
        .grant(name, json!({"kind": "User", "name": name}), json!([rule(&["*"], &["*"], &["*"])]))
        .await;
    make_administrator(name).await;
    user.until_reaches(&a).await;
    (team, clusters, user)
}

async fn apply(user: &User, cluster: &Cluster<'_>, team: &Team, image: &str) -> Ran {
    let file = write(
        cluster.folder.join("app.json"),
        deployment(&cluster.here("till"), image).to_string(),
    );
    let namespace = format!("-n={}", team.name);
    user.towline(&[
        "apply",
        "till",
        "-f",
        file.to_str().unwrap(),
        &namespace,
        "--all-clusters",
        "--wait",
    ])
    .await
}

#[tokio::test]
async fn a_failed_pod_leads_to_its_logs() {
    let (team, [cluster, other], user) = shops("logs-failed").await;
    let _pods = simulate_pods(&cluster.local.0, Some(&cluster.namespace));
    let hint = "towline logs till -n logs-failed --cluster logs-failed-a";
    apply(&user, &cluster, &team, "till:simulate-crash").await.fails_with(hint);
    user.towline(&["rollout", "status", "till", "-n=logs-failed"]).await.exits(1, hint);
    user.towline(&["status", "--all"]).await.exits(0, hint);

    let logs = async |flags: &[&str]| {
        user.towline(&[&["logs", "till", "-n=logs-failed"], flags].concat()).await
    };
    let pods = cluster.local.list(POD, Scope::namespace(&cluster.namespace)).await;
    let pod = text(&pods[0]["metadata"]["name"]);
    let one = "--cluster=logs-failed-a";
    logs(&[one, "--previous"])
        .await
        .exits(0, &format!("[{pod}/main] Started till:simulate-crash."));
    assert_eq!(
        logs(&[one, "-p", "--tail=1", "--since=1h"]).await.ok(),
        format!("[{pod}/main] Exited with code 1.\n")
    );
    logs(&[one, "-c=main", "--timestamps"]).await.exits(0, "Z Started till");
    logs(&[one, "-c=other"]).await.fails_with("no container of that name");
    logs(&[]).await.exits(2, "--all-clusters");
    let several = format!("--clusters={SET_LABEL}=logs-failed");
    logs(&[&several]).await.exits(0, &format!("[logs-failed-a/{pod}/main] Started"));
    logs(&["--cluster", &other.name]).await.fails_with("till has not been sent to logs-failed-b");
    user.towline(&["logs", "absent", one])
        .await
        .fails_with("there is no application absent in namespace default");

    cluster
        .send("plain", &[deployment(&cluster.here("plain"), "till:simulate-pull-error")], json!({}))
        .await;
    let status = async || user.towline(&["status", "--all"]).await.ok();
    until("the hint", status, |said| {
        said.contains("towline logs work/plain --cluster logs-failed-a")
    })
    .await;
    let ran = user.towline(&["logs", "work/plain", one]).await;
    assert_says(&ran.err, "/main] has not started: ");
    assert_eq!(ran.ok(), "");
}

#[tokio::test]
async fn following_takes_in_new_pods_and_repeats_nothing_after_a_broken_link() {
    let (team, [cluster, _], user) = shops("logs-followed").await;
    let _pods = simulate_pods(&cluster.local.0, Some(&cluster.namespace));
    apply(&user, &cluster, &team, "till:1").await.ok();
    let mut follow =
        user.command(&["logs", "till", "-n=logs-followed", "--cluster", &cluster.name, "-f"]);
    let mut follow = follow.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    let mut lines = BufReader::new(follow.stdout.take().unwrap()).lines();
    let mut next =
        async || tokio::time::timeout(LIMIT, lines.next_line()).await.unwrap().unwrap().unwrap();
    assert_says(next().await, "Started till:1.");

    let resumed = async || {
        site().replicas[0].process.log().matches("/namespaces/logs-followed-a/pods/till").count()
    };
    cluster.way.proxy.cut();
    until("the log to break", resumed, |count| *count >= 1).await;
    user.until_reaches(&cluster.name).await;
    pause(3).await;
    apply(&user, &cluster, &team, "till:2").await.ok();
    assert_says(next().await, "Started till:2.");
}
