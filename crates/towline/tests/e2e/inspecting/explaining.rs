//! `explain cluster` and `explain rollout`, and names that are misspelt.

use crate::support::*;

#[tokio::test]
async fn a_cluster_and_a_rollout_are_explained_down_to_the_reason() {
    let team = Team::new(hub(), "explained").await;
    let cluster = Cluster::joined(&team.cluster("a"), &[]).await;
    team.change("a", json!({"metadata": {"labels": {SET_LABEL: team.name}}})).await;
    team.place("p", json!({}), "a").await;
    let template = json!({"workload": {"manifests": [config_map("nowhere-at-all/c", "1")]}});
    let spec = json!({"placementRefs": [{"name": "p"}], "manifestWorkTemplate": template});
    team.apply(REPLICA_SET, "r", spec).await;

    let of_cluster = ["explain", "cluster", &cluster.name];
    let of_rollout = ["explain", "rollout/r", "-n", &team.name];
    for args in [&of_cluster[..], &of_rollout] {
        let has_reason = |said: &String| {
            let rows = said.lines().skip_while(|line| !line.contains("REASON"));
            rows.skip(1).any(|row| row.contains("nowhere-at-all"))
        };
        until("the reason", async || hub().towline(args).await.ok(), has_reason).await;
    }
    assert_says(hub().towline(&of_cluster).await.ok(), "reaches the hub through http://127.0.0.1:");
    let printed = hub().towline(&[&of_rollout[..], &["-o=json"]].concat()).await.ok();
    let printed: Value = serde_json::from_str(&printed).unwrap();
    assert_eq!(printed[0]["explanation"]["clusters"][0]["name"], cluster.name);

    hub()
        .towline(&["explain", "cluster", "explaned-a"])
        .await
        .fails_with("no cluster \"explaned-a\"");
    hub()
        .towline(&["explain", "rollout", "r"])
        .await
        .fails_with("no rollout \"r\" in namespace default");
    hub()
        .towline(&["get", "works", "-n", "explaned-a"])
        .await
        .fails_with("no cluster \"explaned-a\"");
}
