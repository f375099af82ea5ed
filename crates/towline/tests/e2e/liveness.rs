use crate::support::*;

const UNREACHABLE: &str = "cluster.open-cluster-management.io/unreachable";
const CLOCK: &str = "ManagedClusterConditionClockSynced";

#[tokio::test]
async fn a_silent_cluster_turns_unknown_and_tainted_until_it_is_heard_again() {
    let cluster = Cluster::joined("quiet", &[]).await;
    cluster.set_lease_seconds(1).await;
    cluster.way.block();
    let silent = cluster.hub.until_condition(CLUSTER, "quiet", AVAILABLE, "Unknown").await;
    assert_eq!(silent["reason"], "ManagedClusterLeaseUpdateStopped");
    cluster
        .hub
        .until(CLUSTER, "quiet", |c| {
            c["spec"]["taints"][0]["key"] == UNREACHABLE
                && c["spec"]["taints"][0]["timeAdded"].is_string()
        })
        .await;
    cluster.way.unblock();
    cluster.hub.until_condition(CLUSTER, "quiet", AVAILABLE, "True").await;
    cluster.hub.until(CLUSTER, "quiet", |c| items(&c["spec"]["taints"]).is_empty()).await;
}

#[tokio::test]
async fn events_tell_of_a_clusters_life() {
    // Other tests would use up a shared hub's limit on Events.
    let hub = Hub::start("eventful-hub", YEAR).await;
    let mut cluster = Cluster::on(&hub, member(), "eventful").await;
    cluster.join(&[]).await;
    let api = hub.api();
    let object = api.get(CLUSTER, "eventful").await;
    let event = async |reason| api.until_event(text(&object["metadata"]["uid"]), reason).await;
    assert_says(event("Accepted").await, "accepts the cluster");
    assert_says(event("Available").await, "API server answers");

    cluster.set_lease_seconds(1).await;
    cluster.way.block();
    assert_says(event("Unreachable").await, "no heartbeat");

    hub.towline(&["deny", "eventful", "--retire"]).await.ok();
    assert_says(event("Denied").await, "workloads stay");
    assert_says(event("AgentRetired").await, "ask for a new one");

    // The finalizer keeps the object, which an Event must refer to.
    api.put_text(CLUSTER, "eventful", "/metadata/finalizers/-", r#""example.com/hold""#)
        .await
        .unwrap();
    api.delete(CLUSTER, "eventful").await;
    assert_says(event("RemovalStarted").await, "removing the cluster");
}

#[tokio::test]
async fn a_wrong_clock_or_a_garbled_lease_changes_only_the_clock_condition() {
    let mut cluster = Cluster::joined("skewed", &[]).await;
    cluster.agent = None;
    let lease = cluster.there("managed-cluster-lease");
    let renew = async |time: Value| {
        cluster.hub.patch(LEASE, &lease, json!({"spec": {"renewTime": time}})).await
    };
    renew(Value::Null).await;
    cluster.set_lease_seconds(2).await;
    for second in 0..12 {
        renew(json!(format!("1999-01-01T00:00:{second:02}.000000Z"))).await;
        pause(1).await;
    }
    let status = cluster.hub.get(CLUSTER, "skewed").await["status"].clone();
    assert_eq!(
        [AVAILABLE, CLOCK].map(|type_| text(&condition(&status, type_)["status"])),
        ["True", "False"]
    );
    // A time in the future buys no time.
    renew(json!("9999-12-31T23:59:59.000000Z")).await;
    cluster.hub.until_condition(CLUSTER, "skewed", AVAILABLE, "Unknown").await;
    cluster.start(&[]);
    cluster.hub.until_condition(CLUSTER, "skewed", CLOCK, "True").await;
}

#[tokio::test]
async fn heartbeats_resume_when_the_managed_cluster_is_made_again() {
    let cluster =
        Cluster::joined("remade", &["--cluster-annotations=agent.open-cluster-management.io/a=1"])
            .await;
    let first = cluster.hub.get(CLUSTER, "remade").await;
    cluster.hub.delete(CLUSTER, "remade").await;
    let second =
        cluster.hub.until(CLUSTER, "remade", |c| !c.is_null() && uid(c) != uid(&first)).await;
    assert_eq!(second["metadata"]["annotations"]["agent.open-cluster-management.io/a"], "1");
    // As on a hub that was restored to before the join.
    cluster.hub.delete(CSR, text(&cluster.requests().await[0]["metadata"]["name"])).await;
    cluster.hub.delete(CONFIG_MAP, "open-cluster-management-hub/cluster-name-remade").await;
    cluster.accept().await;
    cluster.prove_delivery("again").await;
    assert_eq!(cluster.requests().await.len(), 0);
}

#[tokio::test]
async fn the_hubs_own_outage_and_a_restore_from_backup_cost_no_cluster_its_standing() {
    let hub = Hub::start("restored-hub", YEAR).await;
    let mut cluster = Cluster::on(&hub, member(), "restored").await;
    cluster.join(&[]).await;
    cluster.set_lease_seconds(4).await;
    let kept = cluster.prove_delivery("old").await;
    let available =
        condition(&cluster.hub.get(CLUSTER, "restored").await["status"], AVAILABLE).clone();
    let (data, backup) = (hub.plane.etcd.data(), hub.plane.folder.join("backup"));
    hub.plane.stop();
    run(command("cp").arg("-a").arg(&data).arg(&backup)).await.ok();
    // Longer than the grace period.
    pause(21).await;
    hub.plane.resume().await;
    for round in 0..10 {
        cluster
            .deliver("newer", &[config_map(&cluster.here("newer"), &round.to_string())], json!({}))
            .await;
    }
    assert_eq!(
        condition(&cluster.hub.get(CLUSTER, "restored").await["status"], AVAILABLE),
        &available
    );

    // The agent sleeps through the outage, so that none of its requests fails.
    let agent = cluster.agent.as_ref().unwrap().id().to_string();
    let signal = async |name: &str| {
        run(command("sh").args(["-c", "kill -s $0 $1", name, &agent])).await.ok()
    };
    signal("STOP").await;
    hub.plane.stop();
    std::fs::remove_dir_all(&data).and_then(|()| std::fs::rename(&backup, &data)).unwrap();
    hub.plane.resume().await;
    signal("CONT").await;
    let lease = cluster.hub.get(LEASE, "restored/managed-cluster-lease").await;
    cluster
        .hub
        .until(LEASE, "restored/managed-cluster-lease", |now| now["spec"] != lease["spec"])
        .await;
    let held =
        cluster.hub.until_condition(CLUSTER, "restored", "towline.dev/HubRestored", "True").await;
    assert_says(text(&held["message"]), ": newer is missing on the hub.");
    assert_eq!(uid(&cluster.prove_delivery("new").await), uid(&kept));
    assert!(
        !cluster.local.get(CONFIG_MAP, &cluster.here("newer")).await.is_null(),
        "work that the backup lacks is held"
    );
}

#[tokio::test]
async fn heartbeats_resume_when_an_administrator_replaces_the_managed_cluster() {
    let cluster = Cluster::joined("replaced", &[]).await;
    cluster.hub.delete(CLUSTER, "replaced").await;
    cluster.hub.until_gone(CLUSTER, "replaced").await;
    cluster.hub.create(CLUSTER, "replaced", json!({"spec": {"hubAcceptsClient": true}})).await;
    cluster.hub.until_condition(CLUSTER, "replaced", AVAILABLE, "True").await;
    cluster.prove_delivery("again").await;
    assert_eq!(cluster.requests().await.len(), 1);
}

#[tokio::test]
async fn a_shorter_lease_counts_from_when_it_was_set() {
    let team = Team::new(paper_hub(), "shortened").await;
    team.add_plain(&["a"]).await;
    team.api.until_present(LEASE, &format!("{}/managed-cluster-lease", team.cluster("a"))).await;
    pause(6).await;
    let changed = jiff::Timestamp::now();
    team.change("a", json!({"spec": {"leaseDurationSeconds": 1}})).await;
    let silent = team.api.until_condition(CLUSTER, &team.cluster("a"), AVAILABLE, "Unknown").await;
    let marked: jiff::Timestamp = text(&silent["lastTransitionTime"]).parse().unwrap();
    assert!(marked.duration_since(changed).as_secs() >= 3, "{changed} {marked}");
}
