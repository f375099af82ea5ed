//! ClusterTaintPolicies, and the outages in which nothing fails over.

use futures::future::join_all;

use super::*;

impl Team {
    /// Taints the team's clusters with `example.com/down` while they are not ready.
    async fn taint_when_down(&self, effect: &str) {
        let when = |values: Value| json!([{"conditionType": "Ready", "operator": "In", "statusValues": values}]);
        let spec = json!({
            "targetClusters": {"labelSelector": {"matchLabels": {SET_LABEL: self.name}}},
            "addOnConditions": when(json!(["False", "Unknown"])),
            "removeOnConditions": when(json!(["True"])),
            "taints": [{"key": "example.com/down", "effect": effect}],
        });
        self.api.create(TAINT_POLICY, &self.name, json!({"spec": spec})).await;
    }

    async fn until_tainted(&self, short: &str, expected: bool) -> Value {
        let holds = |cluster: &Value| is_tainted(cluster) == expected;
        self.api.until(CLUSTER, &self.cluster(short), holds).await
    }
}

fn is_tainted(cluster: &Value) -> bool {
    items(&cluster["spec"]["taints"]).iter().any(|taint| taint["key"] == "example.com/down")
}

#[tokio::test]
async fn a_policys_taint_follows_the_conditions_and_the_labels_and_goes_with_the_policy() {
    let team = Team::new(paper_hub(), "tainting").await;
    team.add_plain(&["a", "b"]).await;
    team.taint_when_down("NoSchedule").await;
    team.set_available("a", "False").await;
    team.until_tainted("a", true).await;
    let told = explained(paper_hub(), "clustertaintpolicy/tainting", "").await;
    assert_says(&told, "example.com/down:NoSchedule");
    assert_says(&told, "addOnConditions hold");
    team.until_tainted("b", false).await;
    team.set_available("a", "True").await;

    team.set_available("b", "False").await;
    team.until_tainted("b", true).await;
    for (set, expected) in [("default", false), ("tainting", true)] {
        team.change("b", json!({"metadata": {"labels": {SET_LABEL: set}}})).await;
        team.until_tainted("b", expected).await;
    }
    team.api.delete(TAINT_POLICY, "tainting").await;
    team.until_tainted("b", false).await;
}

/// They share a hub that no other test uses, since they restart it and count its clusters.
#[tokio::test]
async fn one_lost_cluster_fails_over_but_a_lost_proxy_or_fleet_moves_nothing() {
    let hub = Hub::start("failing-over-hub", YEAR).await;
    replicas_leave_after_their_toleration_across_a_restart(&hub).await;
    clusters_that_fall_silent_together_keep_their_replicas(&hub).await;
}

async fn replicas_leave_after_their_toleration_across_a_restart(hub: &Hub) {
    let team = Team::new(hub, "lone").await;
    team.add_plain(&["a", "b"]).await;
    team.taint_when_down("NoExecute").await;
    let mut policy = team.within(divided());
    policy["placement"]["clusterTolerations"] = json!([{"key": "example.com/down", "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 8}]);
    team.apply(POLICY, "p", policy).await;
    team.deploy(4).await;
    team.until_shares("a=2 b=2").await;
    let before = tokio::time::Instant::now();
    team.set_available("a", "False").await;
    let tainted = team.until_tainted("a", true).await;
    hub.run_controller(&[]);
    team.until_shares("a=2 b=4").await;
    // The taint's time is stored in whole seconds.
    assert!(before.elapsed() >= Duration::from_secs(7), "they left early");
    let later = team.api.get(CLUSTER, "lone-a").await;
    assert_eq!(later["metadata"]["annotations"], tainted["metadata"]["annotations"]);
    team.report_pods("b", 4).await;
    team.until_shares("b=4").await;
    team.set_available("a", "True").await;
}

async fn clusters_that_fall_silent_together_keep_their_replicas(hub: &Hub) {
    const PROXIED: [&str; 5] = ["p1", "p2", "p3", "p4", "p5"];
    const DIRECT: [&str; 5] = ["d1", "d2", "d3", "d4", "d5"];
    let team = Team::new(hub, "many").await;
    let facts = [
        ("towline.dev/agent-version", "0.1.0"),
        ("towline.dev/proxy", "http://proxy.example:3128"),
    ];
    join_all(PROXIED.map(|it| team.add(it, json!({}), claims(&facts)))).await;
    team.add_plain(&DIRECT).await;
    team.taint_when_down("NoExecute").await;
    team.apply(POLICY, "p", team.within(divided())).await;
    team.deploy(10).await;
    let even = "d1=1 d2=1 d3=1 d4=1 d5=1 p1=1 p2=1 p3=1 p4=1 p5=1";
    team.until_shares(even).await;

    // The first loss is under half of the hub's clusters, and the second is over half.
    for lost in [&PROXIED[..], &DIRECT[..4]] {
        join_all(lost.iter().map(|short| team.set_available(short, "Unknown"))).await;
        team.make_evicting(lost[0]).await;
        team.until_told("web-deployment", &format!("many-{}", lost[0])).await;
        pause(6).await;
        assert_eq!(team.shares().await, even);
        assert!(!is_tainted(&team.api.get(CLUSTER, &team.cluster(lost[1])).await));
    }
    assert_says(explained(hub, "clustertaintpolicy/many", "").await, "cut off with many others");
}
