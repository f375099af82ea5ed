//! Values and overrides for each cluster.

use super::shops::*;
use crate::support::*;

const AWKWARD: &str = "\"a\", b: {c}\n  d: '${cluster.name} ${HOME}' \\ 東京\n";

#[tokio::test]
async fn three_clusters_get_three_values_and_the_one_without_fails_alone() {
    let shops = Shops::new("valued", 3).await;
    let set = async |number: &str, zone: Value| {
        let metadata =
            json!({"labels": {"example.com/zone": zone}, "annotations": {"motto": AWKWARD}});
        shops.team.change(number, json!({"metadata": metadata})).await;
    };
    set("1", json!("b")).await;
    set("2", json!("c")).await;
    let template = "${cluster.name} ${cluster.labels.example.com/zone} ${cluster.claims.size:-small} $${cluster.name} ${cluster.annotations.motto}";
    let expected = |number, zone| json!({"key": format!("valued-{number} {zone} small ${{cluster.name}} {AWKWARD}")});
    let data = async |number| shops.get(number, CONFIG_MAP, "settings").await["data"].take();

    let ended = shops
        .apply("web", &[config_map("settings", template)], EVERYWHERE)
        .await
        .exits(1, "2 succeeded, 1 failed");
    assert_says(ended, "valued-0 failed: the cluster has no annotation motto");
    assert_eq!(
        [data(0).await, data(1).await, data(2).await],
        [Value::Null, expected(1, "b"), expected(2, "c")]
    );
    assert_says(
        shops.towline(&["explain", "app", "web"]).await.ok(),
        "Failed    the cluster has no annotation motto",
    );

    let others = shops.works(2).await;
    set("0", json!("a")).await;
    set("1", json!("d")).await;
    for (number, zone) in [(0, "a"), (1, "d")] {
        until(zone, async || data(number).await, |found| *found == expected(number, zone)).await;
    }
    set("1", Value::Null).await;
    shops
        .until_status_says("web", "valued-1 failed: the cluster has no label example.com/zone")
        .await;
    assert_eq!(data(1).await, expected(1, "d"));
    assert_eq!(shops.works(2).await[0]["spec"], others[0]["spec"]);
}

#[tokio::test]
async fn an_edit_of_an_override_policy_rolls_out_canary_first() {
    let shops = Shops::new("overridden", 2).await;
    let policy = |tag: &str| {
        let to_tag =
            json!({"imageOverrider": [{"component": "Tag", "operator": "replace", "value": tag}]});
        let to_two =
            json!({"plaintext": [{"path": "/spec/replicas", "operator": "add", "value": 2}]});
        let rules = json!([{"overriders": to_tag}, {"targetCluster": {"clusterNames": ["overridden-1"]}, "overriders": to_two}]);
        json!({"resourceSelectors": [{"apiVersion": "apps/v1", "kind": "Deployment"}], "overrideRules": rules})
    };
    let objects = [deployment("web", "web:0")];
    let flags = ["--all-clusters", "--canary=ring=canary", "--override=tags", "--wait"];
    shops.apply("web", &objects, &flags).await.exits(2, "there is no OverridePolicy tags");
    shops.team.apply(OVERRIDE, "tags", policy("1")).await;
    shops.apply("web", &objects, &flags).await.ok();
    let state = async |number| {
        let web = shops.get(number, DEPLOYMENT, "web").await;
        format!("{} x{}", image_of(&web), web["spec"]["replicas"])
    };
    assert_eq!([state(0).await, state(1).await], ["web:1 x1", "web:1 x2"]);

    let edit =
        shops.file(&[OVERRIDE.object("tags", json!({"spec": policy("simulate-pull-error")}))]);
    shops.towline(&["diff", "-f", &edit]).await.exits(1, "+      - image: web:simulate-pull-error");
    shops.team.apply(OVERRIDE, "tags", policy("simulate-pull-error")).await;
    shops.team.until_reason(REPLICA_SET, "web", "towline.dev/RolloutComplete", "Stopped").await;
    assert_eq!([state(0).await, state(1).await], ["web:simulate-pull-error x1", "web:1 x2"]);
    shops.apply("web", &objects, &["--override=", "--wait"]).await.ok();
    assert_eq!(state(1).await, "web:0 x1");
}

#[tokio::test]
async fn a_hand_written_rollout_gets_values_only_with_the_annotation() {
    let shops = Shops::new("written", 1).await;
    shops.local(0).create(NAMESPACE, "written", json!({})).await;
    shops.team.apply(PLACEMENT, "all", json!({})).await;
    let template = json!({"workload": {"manifests": [config_map("written/a", "${cluster.name}")]}});
    shops
        .team
        .apply(
            REPLICA_SET,
            "r",
            json!({"placementRefs": [{"name": "all"}], "manifestWorkTemplate": template}),
        )
        .await;
    let first = shops.local(0).until_present(CONFIG_MAP, "written/a").await;
    for (switch, value) in [
        (Value::Null, "${cluster.name}"),
        (json!("true"), "written-0"),
        (Value::Null, "${cluster.name}"),
    ] {
        shops
            .team
            .api
            .patch(
                REPLICA_SET,
                "written/r",
                json!({"metadata": {"annotations": {"towline.dev/substitute": switch}}}),
            )
            .await;
        let live = shops
            .local(0)
            .until(CONFIG_MAP, "written/a", |live| live["data"]["key"] == value)
            .await;
        assert_eq!(uid(&live), uid(&first));
    }
    shops.towline(&["delete", "r"]).await.exits(2, "`apply` did not make");
    shops.apply("r", &[config_map("a", "2")], &["--wait"]).await.ok();
    assert_eq!(uid(&shops.get(0, CONFIG_MAP, "a").await), uid(&first));
}
