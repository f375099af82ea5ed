//! A template's changes reach a canary first.

use super::*;
use crate::apply::shops::{JOB, Shops, image_of};

const NAME: &str = "staged";
const FOLLOW: [&str; 3] = ["rollout", "status", "addon/staged"];

#[tokio::test]
async fn a_crashing_canary_stops_an_addons_rollout_and_a_broken_template_starts_none() {
    let mut shops = Shops::new(NAME, 2).await;
    let api = shops.team.api.clone();
    let put = async |name: &str, image: &str| {
        let kept = "addon.open-cluster-management.io/deletion-orphan";
        let manifests = [
            annotated(NAMESPACE.object(NAME, json!({})), kept, ""),
            deployment(&format!("staged/{name}"), image),
            annotated(hook("staged/cleanup", image), kept, ""),
        ];
        api.put_template(NAME, &manifests, json!([])).await;
    };

    let canary = json!({"groupName": "canary", "groupClusterSelector": {"labelSelector": {"matchLabels": {"ring": "canary"}}}});
    let groups = json!({"groupStrategy": {"decisionGroups": [canary]}});
    shops.team.place("all", json!({"decisionStrategy": groups}), "0|1").await;
    let pace = json!({"type": "Progressive", "progressive": {"mandatoryDecisionGroups": [{"groupName": "canary"}]}});
    let strategy =
        by_placements(json!([{"namespace": NAME, "name": "all", "rolloutStrategy": pace}]));
    let spec =
        json!({"defaultConfigs": [identifier(ADDON_TEMPLATE, NAME)], "installStrategy": strategy});
    api.create(DEFINITION, NAME, json!({"spec": spec})).await;
    // Only the hub writes `Available`, also before a cluster has had any turn.
    api.until_addon_reason("staged-1/staged", "Available", "WorkNotFound").await;
    assert_eq!(
        api.get(ADDON, "staged-1/staged").await["status"]["healthCheck"]["mode"],
        "Customized"
    );
    let mistyped =
        json!({"group": ADDON.group(), "resource": "addondeploymentconfig", "name": "a"});
    let with = async |configs| {
        api.patch(DEFINITION, NAME, json!({"spec": {"defaultConfigs": configs}})).await
    };
    put("agent", "agent:1").await;
    with(json!([identifier(ADDON_TEMPLATE, NAME), mistyped])).await;
    hub().towline(&FOLLOW).await.exits(1, "is no kind of config");
    with(json!([identifier(ADDON_TEMPLATE, NAME)])).await;
    hub().towline(&FOLLOW).await.exits(0, "2 succeeded");
    let progression = api.get(DEFINITION, NAME).await["status"]["installProgressions"][0].take();
    assert_eq!(condition(&progression, "Progressing")["reason"], "Completed");
    let works = async || {
        let spec = async |cluster: &str| {
            api.get(WORK, &format!("{cluster}/addon-staged-deploy-0")).await["spec"].take()
        };
        [spec("staged-0").await, spec("staged-1").await]
    };
    let first = works().await;

    put("{{TYPO}}", "agent:2").await;
    let cause = "manifest 2 (Deployment staged/{{TYPO}}) has no name";
    hub().towline(&FOLLOW).await.exits(1, cause);
    assert_says(
        api.until_addon_reason("staged-0/staged", "ManifestApplied", "ManifestWorkApplyFailed")
            .await,
        cause,
    );
    assert_eq!(works().await, first);

    put("agent", "agent:simulate-crash").await;
    hub().towline(&FOLLOW).await.exits(1, "staged-0 (failed): Deployment staged/agent");
    api.until_addon_reason("staged-1/staged", "Configured", "ConfigurationsNotConfigured").await;
    assert_eq!(works().await[1], first[1]);
    let stored =
        api.get(DEFINITION, NAME).await["status"]["installProgressions"][0]["configReferences"][0]
            .take();
    assert_eq!(stored["lastKnownGoodConfig"], progression["configReferences"][0]["desiredConfig"]);
    assert_says(
        hub().towline(&["status", "--all"]).await.ok(),
        "Add-on staged is not being rolled out. Stopped",
    );
    let explained =
        hub().towline(&["explain", "addon", NAME]).await.exits(0, "from the add-on's defaults");
    assert!(
        explained.lines().any(|line| line.starts_with("staged-1") && line.contains("not given")),
        "{explained}"
    );
    hub()
        .towline(&["addon", "disable", NAME, "-c", "staged-1"])
        .await
        .fails_with("Placement staged/all selects staged-1");

    // The waiting cluster leaves with the hook of the version that it has.
    let only_canary = json!([{"requiredClusterSelector": {"labelSelector": {"matchLabels": {"ring": "canary"}}}}]);
    api.patch(PLACEMENT, "staged/all", json!({"spec": {"predicates": only_canary}})).await;
    shops.local(1).until_gone(DEPLOYMENT, "staged/agent").await;
    let job = shops.get(1, JOB, "cleanup").await;
    assert_eq!((image_of(&job), &job["status"]["succeeded"]), ("agent:1", &json!(1)));

    let addon = "staged-0/staged";
    for pod in shops.local(0).list(POD, towline_control::Scope::namespace(NAME)).await {
        let crash = json!({"metadata": {"annotations": {"towline.dev/simulate": "crash"}}});
        shops.local(0).patch(POD, &towline_control::Key::of_json(&pod).to_string(), crash).await;
    }
    api.until_addon_reason(addon, "Available", "ProbeUnavailable").await;

    // The Placement drops a silent cluster, which is no reason to uninstall.
    shops.clusters[0].agent = None;
    shops.clusters[0].set_lease_seconds(1).await;
    shops.team.until_decided("all", "").await;
    api.until_condition(ADDON, addon, "Available", "Unknown").await;
    api.assert_at_rest(&[(ADDON, addon), (DEFINITION, NAME)]).await;
    let silent = api.get(ADDON, addon).await;
    assert_eq!(
        json!([
            silent["metadata"]["deletionTimestamp"],
            condition(&silent["status"], "Available")["status"]
        ]),
        json!([null, "Unknown"])
    );

    shops.clusters[0].set_lease_seconds(60).await;
    shops.clusters[0].start(&[]);
    api.delete(DEFINITION, NAME).await;
    let failed = api.until_condition(ADDON, addon, "towline.dev/HookFailed", "True").await;
    assert_says(text(&failed["message"]), "Job staged/cleanup");
    assert_says(hub().towline(&["addon", "list", NAME]).await.ok(), "A pre-delete hook has failed");
    assert!(!shops.get(0, DEPLOYMENT, "agent").await.is_null());
    hub()
        .towline(&["addon", "disable", NAME, "-c", "staged-0", "--skip-hooks", "--wait"])
        .await
        .ok();
    shops.local(0).until_gone(DEPLOYMENT, "staged/agent").await;
}
