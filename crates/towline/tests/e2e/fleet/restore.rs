//! A hub that is restored from a snapshot of its etcd.

use super::*;

const RESTORED: &str = "towline.dev/HubRestored";
const EVICT_AT_ONCE: &[&str] = &["--appliedmanifestwork-eviction-grace-period=1s"];

async fn etcdctl(plane: &Plane, args: &[&str]) {
    let mut etcdctl = command("etcdctl");
    etcdctl.current_dir(&plane.folder).arg(format!("--endpoints={}", plane.etcd.url()));
    for (flag, file) in [("--cacert", "ca.crt"), ("--cert", "client.crt"), ("--key", "client.key")]
    {
        etcdctl.arg(flag).arg(plane.etcd.pki(file));
    }
    run(etcdctl.args(args)).await.ok();
}

async fn restore(hub: &Hub) {
    *towline_control::lock(&hub.controller) = None;
    hub.plane.stop();
    let data = hub.plane.etcd.data();
    std::fs::remove_dir_all(&data).unwrap();
    etcdctl(&hub.plane, &["snapshot", "restore", "hub.db", "--data-dir", data.to_str().unwrap()])
        .await;
    hub.plane.resume().await;
    hub.run_controller(&[]);
}

async fn before_the_backup<'a>(hub: &'a Hub, name: &str) -> Cluster<'a> {
    let mut cluster = Cluster::on(hub, member(), name).await;
    cluster.join(EVICT_AT_ONCE).await;
    for work in ["same", "changed", "deleted"] {
        cluster.deliver_value(work, "old").await;
    }
    cluster
}

async fn after_the_backup(cluster: &Cluster<'_>) {
    cluster.withdraw("deleted").await;
    cluster.deliver_value("created", "new").await;
    cluster.deliver_value("changed", "new").await;
}

#[tokio::test]
#[ignore = "needs the package etcd-client"]
async fn a_restored_hub_takes_nothing_back_until_a_cluster_is_resumed() {
    let hub = Hub::start("snapshot-hub", YEAR).await;
    let (running, mut restarted, paused) = tokio::join!(
        before_the_backup(&hub, "ahead"),
        before_the_backup(&hub, "ahead-restarted"),
        before_the_backup(&hub, "ahead-paused")
    );
    etcdctl(&hub.plane, &["snapshot", "save", "hub.db"]).await;
    // An agent tells a restore by the heartbeats that the hub has forgotten.
    for cluster in [&running, &restarted, &paused] {
        cluster.set_lease_seconds(2).await;
    }
    tokio::join!(after_the_backup(&running), after_the_backup(&restarted));
    hub.towline(&["pause", "ahead-paused"]).await.ok();
    paused.edit_by_hand("same").await;
    pause(4).await;
    restarted.agent = None;
    restore(&hub).await;

    let api = hub.api();
    let is_held = api.until_condition(CLUSTER, "ahead-restarted", RESTORED, "True");
    restarted.killed_at_each_step(EVICT_AT_ONCE, is_held).await;
    api.until_condition(CLUSTER, "ahead", RESTORED, "True").await;
    let status = hub.until_status_says("newer than on the hub").await;
    for words in
        ["changed", "created", "missing on the hub", "deleted since the backup", "towline resume"]
    {
        assert_says(&status, words);
    }
    restarted.start(EVICT_AT_ONCE);
    pause(4).await;
    for cluster in [&running, &restarted] {
        for (name, value) in [("changed", "new"), ("created", "new"), ("deleted", "")] {
            assert_eq!(cluster.value(name).await, value, "{name} on {}", cluster.name);
        }
        cluster.deliver_value("same", "follows the hub").await;
    }

    let kept = running.local.get(CONFIG_MAP, &running.here("created")).await;
    running.hub.delete(WORK, &running.there("deleted")).await;
    for work in ["changed", "created"] {
        running.deliver_value(work, "new").await;
    }
    assert_eq!(running.local.get(CONFIG_MAP, &running.here("created")).await, kept);

    hub.towline(&["resume", "ahead-restarted"]).await.exits(0, "goes back to what the hub has");
    for (name, value) in [("changed", "old"), ("created", ""), ("deleted", "old")] {
        restarted.until_value(name, value).await;
    }
    hub.until_status_says("its pause is missing on the hub").await;
    assert_eq!(paused.value("same").await, "by hand");
    hub.towline(&["resume", "ahead-paused"]).await.ok();
    paused.until_value("same", "old").await;
    for name in ["ahead", "ahead-restarted", "ahead-paused"] {
        api.until(CLUSTER, name, |it| condition(&it["status"], RESTORED)["status"] != "True").await;
    }
}
