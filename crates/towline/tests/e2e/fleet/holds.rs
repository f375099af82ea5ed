//! A paused cluster, a cordoned one, and one whose hub is away.

use super::*;
use crate::apply::shops::{EVERYWHERE, Shops};

#[tokio::test]
async fn a_paused_agent_writes_and_deletes_nothing_but_goes_on_reporting() {
    let mut cluster = Cluster::joined("on-hold", &[]).await;
    for name in ["edited", "updated", "withdrawn"] {
        cluster.deliver_value(name, "1").await;
    }
    hub()
        .towline(&["pause", "on-hold", "--reason=new disk"])
        .await
        .exits(0, "on-hold is paused: new disk");
    cluster.edit_by_hand("edited").await;
    cluster.send_value("updated", "2").await;
    cluster.send_value("created", "2").await;
    cluster.hub.delete(WORK, &cluster.there("withdrawn")).await;
    let drift = cluster.until_work("edited", "towline.dev/Paused", "True").await;
    assert_says(text(&drift["message"]), "edited");
    assert_eq!(
        cluster.until_work("created", "Applied", "Unknown").await["reason"],
        "ClusterPaused"
    );
    hub().until_status_says("on-hold: It is paused: new disk").await;

    let stay = [("edited", "by hand"), ("updated", "1"), ("created", ""), ("withdrawn", "1")];
    for set_link in [Way::block, Way::unblock] {
        set_link(&cluster.way);
        cluster.start(&[]);
        pause(3).await;
        for (name, value) in stay {
            assert_eq!(cluster.value(name).await, value, "{name}");
        }
    }
    hub().towline(&["resume", "on-hold"]).await.ok();
    for (name, value) in [("edited", "1"), ("updated", "2"), ("created", "2"), ("withdrawn", "")] {
        cluster.until_value(name, value).await;
    }

    hub().towline(&["pause", "on-hold", "--for=5s"]).await.exits(0, "paused until");
    cluster.edit_by_hand("edited").await;
    cluster.until_value("edited", "1").await;
    let has_ended = |it: &Value| it["metadata"]["annotations"]["towline.dev/pause"].is_null();
    cluster.hub.until(CLUSTER, "on-hold", has_ended).await;
}

#[tokio::test]
async fn a_rollout_passes_a_paused_cluster_by_and_a_cordoned_one_gets_nothing_new() {
    let shops = Shops::new("set-aside", 2).await;
    let apply = async |name: &str, value: &str| {
        shops.apply(name, &[config_map(name, value)], EVERYWHERE).await
    };
    let second = &shops.clusters[1];
    let until_has = async |name: &str, value: &str| {
        second.local.until(CONFIG_MAP, &shops.path(name), |map| map["data"]["key"] == value).await;
    };
    apply("old", "1").await.ok();
    hub().towline(&["pause", &second.name]).await.ok();
    apply("old", "2").await.exits(1, "1 paused");
    assert_eq!(shops.get(0, CONFIG_MAP, "old").await["data"]["key"], "2");
    assert_eq!(shops.get(1, CONFIG_MAP, "old").await["data"]["key"], "1");
    hub().towline(&["resume", &second.name]).await.ok();
    until_has("old", "2").await;

    hub().towline(&["cordon", &second.name]).await.exits(0, "is cordoned");
    apply("old", "3").await.ok();
    until_has("old", "3").await;
    apply("new", "1").await.exits(0, "cordoned");
    assert_eq!(shops.get(1, CONFIG_MAP, "new").await, Value::Null);
    hub().towline(&["uncordon", &second.name]).await.ok();
    until_has("new", "1").await;
}

#[tokio::test]
async fn drift_is_repaired_after_a_restart_with_the_hub_away_and_nothing_is_deleted() {
    let mut cluster = Cluster::joined("left-alone", &[]).await;
    let secret =
        SECRET.object(&cluster.here("login"), json!({"stringData": {"password": "hunter2"}}));
    cluster.deliver("app", &[config_map(&cluster.here("settings"), "1"), secret], json!({})).await;
    let secrets =
        async || cluster.local.list(SECRET, towline_control::Scope::namespace("left-alone")).await;
    let is_saved = |secret: &Value| text(&secret["metadata"]["name"]).contains("-works-");
    until("the saved works", secrets, |all| all.iter().any(is_saved)).await;

    let saved = cluster.local.get(SECRET, &cluster.here("hub-kubeconfig-secret-works-0")).await;
    cluster.way.block();
    cluster.agent = None;
    cluster.edit_by_hand("settings").await;
    cluster.local.delete(SECRET, &cluster.here("login")).await;
    cluster.start(&["--appliedmanifestwork-eviction-grace-period=1s"]);
    cluster.until_value("settings", "1").await;
    assert_eq!(cluster.local.secret(&cluster.here("login")).await.text("password"), "hunter2");
    let record = cluster.local.get(RECORD, &cluster.record("app")).await;
    assert!(!format!("{record}{}", cluster.log()).contains("hunter2"));
    assert_eq!(
        cluster.local.get(SECRET, &cluster.here("hub-kubeconfig-secret-works-0")).await,
        saved
    );

    cluster.hub.delete(WORK, &cluster.there("app")).await;
    cluster.edit_by_hand("settings").await;
    pause(2).await;
    cluster.until_value("settings", "1").await;
    cluster.way.unblock();
    cluster.until_value("settings", "").await;
}

#[tokio::test]
async fn a_cluster_that_was_paused_while_it_was_offline_applies_nothing_on_its_return() {
    let cluster = Cluster::joined("paused-offline", &[]).await;
    cluster.deliver_value("app", "1").await;
    cluster.way.block();
    cluster
        .hub
        .patch(
            CLUSTER,
            "paused-offline",
            json!({"metadata": {"annotations": {"towline.dev/pause": "by hand"}}}),
        )
        .await;
    cluster.send_value("app", "2").await;
    pause(6).await;
    cluster.way.unblock();
    assert_eq!(cluster.until_work("app", "Applied", "Unknown").await["reason"], "ClusterPaused");
    assert_eq!(cluster.value("app").await, "1");
}

#[tokio::test]
async fn a_saved_work_undoes_no_later_version_that_another_release_has_applied() {
    let mut cluster = Cluster::joined("stale-copy", &[]).await;
    let manifests = ["updated", "edited"].map(|name| config_map(&cluster.here(name), "1"));
    cluster.deliver("app", &manifests, json!({})).await;
    cluster.local.until_present(SECRET, &cluster.here("hub-kubeconfig-secret-works-0")).await;
    cluster.way.block();
    cluster.agent = None;
    let mut updated = cluster.local.get(CONFIG_MAP, &cluster.here("updated")).await;
    for (key, stamp) in updated["metadata"]["annotations"].as_object_mut().unwrap() {
        assert!(key.starts_with("towline.dev/applied-"));
        *stamp = "another-digest".into();
    }
    updated["data"]["key"] = "2".into();
    cluster.local.objects(CONFIG_MAP).replace(&updated).await.unwrap();
    cluster.edit_by_hand("edited").await;
    cluster.start(&[]);
    cluster.until_value("edited", "1").await;
    pause(1).await;
    assert_eq!(cluster.value("updated").await, "2");
}
