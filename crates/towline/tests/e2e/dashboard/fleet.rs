//! The page of the fleet itself. `fleet::reroute` and `node::upgrade` show it real operations.

use jiff::{SignedDuration, Timestamp};

use crate::support::*;

#[tokio::test]
async fn credentials_that_run_out_soon_come_with_the_command_that_renews_them() {
    let team = Team::new(paper_hub(), "expiry").await;
    for (short, version, days) in [("past", "1", -1), ("soon", "1", 3), ("late", "2", 300)] {
        let end = Timestamp::now() + SignedDuration::from_hours(24 * days);
        let claims = json!([
            {"name": "towline.dev/agent-version", "value": version},
            {"name": "towline.dev/certificate-expiry", "value": end},
        ]);
        team.add(short, json!({}), json!({"clusterClaims": claims})).await;
    }
    team.set_available("soon", "Unknown").await;
    let ui = Ui::start("expiry-ui", &paper_hub().plane.kubeconfig, &["-n", "expiry"]).await;
    let versions = "1 2 clusters expiry-past expiry-soon 2 1 cluster expiry-late";
    let credentials = ["2 of 3 run out within 30 days", "Expired", "Its agent cannot renew it"];
    ui.until_says("?fleet", &[versions]).await;
    let page = ui.until_says("?fleet", &credentials).await;
    let (_, card) = page.split_once("run out within").unwrap();
    assert_says(card, "renew expiry-past expiry-soon");
    assert!(!card.contains("expiry-late"), "{card}");
}

#[tokio::test]
async fn an_addon_is_counted_by_state_and_its_failures_are_grouped_by_message() {
    let team = Team::new(paper_hub(), "probe").await;
    team.add_plain(&["a", "b", "c"]).await;
    team.api.create(DEFINITION, "probe", json!({})).await;
    for (short, available) in [("a", "False"), ("b", "False"), ("c", "True")] {
        let path = format!("{}/probe", team.cluster(short));
        team.api.create(ADDON, &path, json!({})).await;
        let mut condition = stated("Available", available);
        if available == "False" {
            condition["message"] = "Its pod crashes.".into();
        }
        team.api.add_addon_condition(&path, condition).await;
    }
    let ui = Ui::start("probe-ui", &paper_hub().plane.kubeconfig, &[]).await;
    let page = ui.until_says("?addon=probe", &["2 failing", "probe-a probe-b", "probe-c"]).await;
    assert_eq!(page.matches("Its pod crashes.").count(), 1, "{page}");
    ui.until_says("?fleet", &["probe Progressing 2 failing 1 available"]).await;
    ui.until_says("?cluster=probe-a", &["Add-ons", "probe Failing", "Its pod crashes."]).await;
}
