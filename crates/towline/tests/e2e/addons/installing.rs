//! The general manager, for add-ons whose own manager the tests play.

use super::*;

fn labelled(key: &str) -> Value {
    json!({"predicates": [{"requiredClusterSelector": {"labelSelector": {"matchLabels": {key: "yes"}}}}]})
}

#[tokio::test]
async fn addons_follow_decisions_and_a_missing_placement_uninstalls_nothing() {
    let team = Team::new(paper_hub(), "placed").await;
    let api = &team.api;
    tokio::join!(team.add("a", json!({"wants": "yes"}), json!({})), team.add_plain(&["b", "c"]));
    let followed = "addon.open-cluster-management.io/on-multicluster-hub";
    team.change("a", json!({"metadata": {"annotations": {followed: "true"}}})).await;
    api.create(ADDON, "placed-b/placed", json!({})).await;
    let definition = api.create(DEFINITION, "placed", json!({})).await;
    let is_owned =
        |addon: &Value| addon["metadata"]["ownerReferences"][0]["uid"] == uid(&definition);
    api.until(ADDON, "placed-b/placed", is_owned).await;

    let install_by = async |placement: &str| {
        let strategy = by_placements(json!([{"namespace": "placed", "name": placement}]));
        api.patch(DEFINITION, "placed", json!({"spec": {"installStrategy": strategy}})).await;
    };
    team.place("wanting", labelled("wants"), "a").await;
    install_by("wantign").await;
    api.until(DEFINITION, "placed", |it| {
        it["status"].to_string().contains("Placement placed/wantign does not exist")
    })
    .await;
    api.assert_at_rest(&[(ADDON, "placed-b/placed"), (DEFINITION, "placed")]).await;
    assert!(api.get(ADDON, "placed-a/placed").await.is_null());

    paper_hub().towline(&["addon", "enable", "placed", "--clusters", "placed-c"]).await.ok();
    install_by("wanting").await;
    let made = api.until(ADDON, "placed-a/placed", is_owned).await;
    assert_eq!(made["metadata"]["annotations"][followed], "true");
    api.until_gone(ADDON, "placed-b/placed").await;
    team.change("a", json!({"metadata": {"annotations": {followed: null}}})).await;
    api.until(ADDON, "placed-a/placed", |it| it["metadata"]["annotations"][followed].is_null())
        .await;
    team.change("a", json!({"metadata": {"labels": {"wants": null}}})).await;
    api.until(DEFINITION, "placed", |it| {
        it["status"].to_string().contains("placed-a (unselected): The add-on stays while Placement placed/wanting selects no cluster")
    })
    .await;
    assert!(api.get(ADDON, "placed-a/placed").await["metadata"]["name"].is_string());
    team.change("c", json!({"metadata": {"labels": {"wants": "yes"}}})).await;
    api.until_gone(ADDON, "placed-a/placed").await;

    let listed = paper_hub().towline(&["addon", "list", "placed", "-o", "json"]).await.ok();
    let listed: Value = serde_json::from_str(&listed).unwrap();
    assert_eq!(items(&listed).iter().map(|it| &it["cluster"]).collect::<Vec<_>>(), ["placed-c"]);
    api.delete(DEFINITION, "placed").await;
    api.until_gone(ADDON, "placed-c/placed").await;
}

#[tokio::test]
async fn configs_come_from_the_cluster_then_the_last_placement_then_the_defaults() {
    let team = Team::new(paper_hub(), "layered").await;
    let api = &team.api;
    let late = json!({"late": "yes"});
    tokio::join!(
        team.add_plain(&["a"]),
        team.add("b", late.clone(), json!({})),
        team.add("c", late, json!({}))
    );
    tokio::join!(
        team.place("all", json!({}), "a b c"),
        team.place("late", labelled("late"), "b c")
    );
    let map = |name: &str| identifier(CONFIG_MAP, &team.path(name));
    let secret = |name: &str| identifier(SECRET, &team.path(name));
    let placements = json!([
        {"namespace": "layered", "name": "all", "configs": [map("first"), secret("first")]},
        {"namespace": "layered", "name": "late", "configs": [map("last")]},
    ]);
    let spec = json!({"defaultConfigs": [map("default"), secret("default")], "installStrategy": by_placements(placements)});
    api.create(DEFINITION, "layered", json!({"spec": spec})).await;
    api.until_present(ADDON, "layered-c/layered").await;
    api.patch(ADDON, "layered-c/layered", json!({"spec": {"configs": [secret("own")]}})).await;
    for (cluster, expected) in
        [("a", ["first", "first"]), ("b", ["last", "default"]), ("c", ["last", "own"])]
    {
        let has_them = |addon: &Value| {
            items(&addon["status"]["configReferences"])
                .iter()
                .map(|it| text(&it["desiredConfig"]["name"]))
                .eq(expected)
        };
        api.until(ADDON, &format!("layered-{cluster}/layered"), has_them).await;
    }
    let explained = paper_hub().towline(&["explain", "addon", "layered"]).await.ok();
    let expected = "Configs for layered-c:
  configmaps layered/last (no hash), from Placement layered/late
  secrets layered/own (no hash), from ManagedClusterAddOn layered-c/layered";
    assert_says(explained, expected);

    api.add_addon_condition("layered-a/layered", stated("ManifestApplied", "True")).await;
    assert_says(
        api.until_addon_reason("layered-a/layered", "Progressing", "Progressing").await,
        "configmaps layered/first has no hash",
    );
    api.delete(DEFINITION, "layered").await;
}

#[tokio::test]
async fn a_hosted_addon_completes_only_with_its_works_on_the_hosting_cluster() {
    let team = Team::new(paper_hub(), "guest").await;
    let api = &team.api;
    team.add_plain(&["managed", "host"]).await;
    api.create(DEFINITION, "guest", json!({})).await;
    let annotations =
        json!({"addon.open-cluster-management.io/hosting-cluster-name": "guest-host"});
    let addon = "guest-managed/guest";
    api.create(ADDON, addon, json!({"metadata": {"annotations": annotations}})).await;
    api.until_addon_reason(addon, "Progressing", "WaitingForManifestApplied").await;
    api.add_addon_condition(addon, stated("ManifestApplied", "True")).await;
    api.until_addon_reason(addon, "Progressing", "WaitingForHostingManifestApplied").await;
    api.add_addon_condition(addon, stated("HostingManifestApplied", "True")).await;

    let work = "guest-host/addon-guest-deploy-hosting-guest-managed-0";
    let labels = json!({"open-cluster-management.io/addon-name": "guest", "open-cluster-management.io/addon-namespace": "guest-managed"});
    let spec = json!({"workload": {"manifests": [config_map("default/c", "1")]}});
    api.create(WORK, work, json!({"metadata": {"labels": labels}, "spec": spec})).await;
    api.until_addon_reason(addon, "Progressing", "Progressing").await;
    let observed = ["Applied", "Available"].map(|type_| {
        let mut condition = stated(type_, "True");
        condition["observedGeneration"] = 1.into();
        condition
    });
    api.patch_status(WORK, work, json!({"conditions": observed})).await;
    api.until_addon_reason(addon, "Progressing", "Completed").await;
    api.delete(DEFINITION, "guest").await;
}
