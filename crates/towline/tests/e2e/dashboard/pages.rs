//! What the pages say, read without a browser.

use super::shops::*;
use crate::support::*;

const ROLLOUT: &str = towline_api::replica_set::ROLLOUT;

#[tokio::test]
async fn the_filter_takes_kubectls_selectors_and_counts_its_matches() {
    let shops = Shops::new("racks", &[1, 10, 11, 2]).await;
    let taints =
        ["NoSelect", "PreferNoSelect"].map(|effect| json!({"key": "twice", "effect": effect}));
    shops.team.change("r2", json!({"spec": {"taints": taints}})).await;
    let ui = shops.ui().await;
    for (filter, outcome) in [
        ("rack%3D1", "1 of 4 clusters"),
        ("rack+in+(1,2),ring!%3Dcanary", "1 of 4 clusters"),
        ("ring%3Drest,shops%3Dracks", "3 of 4 clusters"),
        ("r1", "3 of 4 clusters"),
        ("r10,racks-r2,ring%3Drest", "2 of 4 clusters"),
        ("rack%3D%3D%3D1", "That is no selector"),
    ] {
        ui.until_says(&format!("?q={filter}"), &[outcome]).await;
        ui.until_says(&format!("?matrix&q={filter}"), &[outcome]).await;
    }
    ui.until_says("?q=rack%3D1", &["racks-r1 1 available"]).await;
    ui.until_says("?cluster=racks-r2", &["twice NoSelect twice PreferNoSelect"]).await;
}

#[tokio::test]
async fn a_canary_past_its_deadline_has_timed_out_and_the_stop_keeps_its_age() {
    let shops = Shops::new("late", &[1, 2]).await;
    let team = &shops.team;
    shops.roll("1", canary_first("1s")).await;
    team.until_reason(REPLICA_SET, "r", ROLLOUT, "Stopped").await;
    let ui = shops.ui().await;
    ui.until_says("?rollout=late/r", &["Stopped here late-r1 1 stale", "has not answered"]).await;
    let mut warning = stated("ManagedClusterConditionClockSynced", "False");
    warning["message"] = "Its clock is wrong.".into();
    let conditions = [stated("ManagedClusterJoined", "True"), stated(AVAILABLE, "True"), warning];
    team.api.patch_status(CLUSTER, "late-r1", json!({"conditions": conditions})).await;
    ui.until_says("?cluster=late-r1", &["Its clock is wrong."]).await;
    let page = ui.until_says("?rollout=late/r&cluster=late-r1", &["has not answered"]).await;
    assert!(!page.contains("not reporting"), "{page}");
    shops.report_progress(1).await;
    let groups = "canary Placement p Stopped here late-r1 1 timed out Group 1 Placement p late-r2";
    ui.until_says("?rollout=late/r", &[groups]).await;
    assert_says(ui.get("?matrix").await, "late-r1, late/r: Timed out, revision 1");
    paper_hub().towline(&["explain", "rollout", "r", "-n=late"]).await.exits(0, "Timed out");

    let times = async || {
        let status = &team.api.get(REPLICA_SET, "late/r").await["status"];
        let types = [ROLLOUT, "towline.dev/RolloutStopped"];
        types.map(|type_| text(&condition(status, type_)["lastTransitionTime"]).to_owned())
    };
    let before = times().await;
    pause(1).await;
    team.add("r3", json!({}), json!({})).await;
    ui.until_says("?rollout=late/r", &["Stopped here", "late-r3"]).await;
    assert_eq!(times().await, before);
}

#[tokio::test]
async fn one_cause_is_one_line_that_leads_to_the_whole_message_and_the_revisions() {
    let racks = [1, 2, 3, 4, 5, 6];
    let shops = Shops::new("alike", &racks).await;
    shops.roll("1", json!({})).await;
    for rack in racks {
        shops.report(rack, "1", None).await;
    }
    shops.team.until_reason(REPLICA_SET, "r", ROLLOUT, "Complete").await;
    shops.roll("2", json!({})).await;
    let middle = format!("{0} the middle {0}", ["word"; 150].join(" "));
    for rack in racks {
        let refusal = format!("webhook at 10.0.0.{rack} denied: {middle}");
        shops.report(rack, "2", Some(&refusal)).await;
    }
    let ui = shops.ui().await;
    let page = ui.until_says("", &["alike-r1, alike-r2, alike-r3 and 3 more", "6 failed"]).await;
    assert_eq!(page.matches("webhook at").count(), 1, "{page}");

    let kubeconfig = paper_hub().plane.kubeconfig.display();
    let undo = format!("towline --kubeconfig {kubeconfig} rollout undo r -n alike --to-revision 1");
    ui.until_says("?rollout=alike/r", &["6 failed ConfigMap default/c", &undo, "Changes since 1"])
        .await;
    let whole = [&*middle, "Secret default/login Wave 0 Healthy", "towline join --access"];
    ui.until_says("?rollout=alike/r&cluster=alike-r4", &whole).await;
    ui.until_says("?matrix&by=ring", &["ring=rest 5 0/5"]).await;
    let difference = ["- key: \"1\" + key: \"2\"", "Secret default/login", "(after)"];
    let page = ui.until_says("?diff=alike/r&from=1&to=2", &difference).await;
    assert!(!page.contains("hunter"), "{page}");
    ui.until_says("?diff=alike/r&from=1&to=9", &["it has no revision 9"]).await;
    ui.until_says("?matrix&q=failed", &["6 of 6 clusters"]).await;

    // The revision before the present one is now the bad one.
    shops.roll("1", json!({})).await;
    for rack in racks {
        shops.report(rack, "1", (rack == 1).then_some("a full disk")).await;
    }
    let page = ui.until_says("?rollout=alike/r", &["Revision 3", "1 failed", "a full disk"]).await;
    assert!(!page.contains("rollout undo"), "{page}");
    shops.team.set_available("r1", "False").await;
    ui.until_says("", &["alike-r1 failed, and stopped reporting."]).await;
}

#[tokio::test]
async fn propagation_has_the_reasons_of_explain_and_the_fleet_its_upkeep() {
    let shops = Shops::new("spread", &[1, 2, 3]).await;
    let team = &shops.team;
    let weight = |rack, weight| json!({"targetCluster": {"clusterNames": [team.cluster(rack)]}, "weight": weight});
    let weights = json!({"staticWeightList": [weight("r1", 2), weight("r2", 1)]});
    let placement = json!({
        "clusterAffinity": {"labelSelector": {"matchLabels": {"shops": "spread"}}},
        "replicaScheduling": {"weightPreference": weights},
    });
    let selectors = json!([{"apiVersion": "apps/v1", "kind": "Deployment"}]);
    team.apply(POLICY, "split", json!({"resourceSelectors": selectors, "placement": placement}))
        .await;
    let label = json!({"labelsOverrider": [{"operator": "add", "value": {"a": "b"}}]});
    team.apply(OVERRIDE, "marked", json!({"overrideRules": [{"overriders": label}]})).await;
    let quota = Kind(POLICY.0, "FederatedResourceQuota", "federatedresourcequotas");
    team.apply(quota, "budget", json!({"overall": {"pods": "10"}})).await;
    let mut web = deployment("spread/web", "web:1");
    web["spec"]["replicas"] = 3.into();
    team.apply(DEPLOYMENT, "web", web["spec"].take()).await;

    let ui = shops.ui().await;
    let listed = ["Deployment spread/web", "spread-r1 × 2", "It holds 1 object", "3 of 10 pods"];
    ui.until_says("?propagation", &listed).await;
    let reasons = ["is the policy in use", "2 replicas OverridePolicy marked weight 2"];
    ui.until_says("?object=spread/web-deployment&kind=ResourceBinding", &reasons).await;
    ui.until_says("?object=spread/budget&kind=FederatedResourceQuota", &["pods=3"]).await;

    let taint = json!({"key": "broken", "effect": "NoSelect"});
    let pause = json!({"towline.dev/pause": "new disk"});
    team.change("r3", json!({"metadata": {"annotations": pause}, "spec": {"taints": [taint]}}))
        .await;
    ui.until_says("?fleet", &["It is paused: new disk", "resume spread-r3", "3 clusters"]).await;
}

#[tokio::test]
async fn a_namespace_has_only_its_own_works_and_a_mistyped_one_gets_no_all_clear() {
    let shops = Shops::new("own", &[1]).await;
    let foreign = json!({"spec": {"workload": {"manifests": [config_map("default/other", "1")]}}});
    shops.team.api.create(WORK, "own-r1/foreign", foreign).await;
    shops.roll("1", json!({})).await;
    let page = shops.ui().await.until_says("?cluster=own-r1", &["own/r"]).await;
    assert!(!page.contains("foreign"), "{page}");
    paper_hub().towline(&["status", "-n=onw"]).await.exits(0, "Namespace onw has no application");
}

#[tokio::test]
async fn a_hub_that_hangs_puts_no_blame_on_a_cluster_or_its_proxy() {
    let cluster = Cluster::joined("unblamed", &[]).await;
    cluster.set_lease_seconds(2).await;
    let plane = &hub().plane;
    let way = Way::new(plane, "http", false).await;
    let kubeconfig = write(cluster.folder.join("ui.kubeconfig"), plane.admin_by(&way.route));
    let ui = Ui::start("unblamed-ui", &kubeconfig, &[]).await;
    ui.until_says("?cluster=unblamed", &["unblamed Available"]).await;
    way.proxy.delay(Duration::from_secs(600));
    let page = async || {
        let page = ui.until_says("?cluster=unblamed", &[]).await;
        assert!(!page.contains("went silent"), "{page}");
        page
    };
    until("the banner", page, |page| page.contains("Lost the hub")).await;
}
