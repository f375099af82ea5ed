//! Objects that the API server stores and that don't decode in full.

use super::nested;
use crate::support::*;

/// The API server takes it for an integer.
const ODD: &str = "1.0000000001";

#[tokio::test]
async fn an_unreadable_work_is_named_and_left_alone_until_it_is_deleted() {
    let cluster = Cluster::joined("unreadable", &[]).await;
    let spoilers = [
        ("deep", "/spec/workload/manifests/0/extra", nested(300), "nested over 127 levels"),
        (
            "odd",
            "/spec/deleteOption/ttlSecondsAfterFinished",
            ODD.into(),
            "ttlSecondsAfterFinished",
        ),
    ];
    for (name, pointer, value, cause) in spoilers {
        let (path, object) = (cluster.there(name), cluster.here(name));
        let policy = if name == "odd" { "Orphan" } else { "Foreground" };
        let options = json!({"deleteOption": {"propagationPolicy": policy}});
        let work = cluster.deliver(name, &[config_map(&object, "1")], options).await;
        cluster.hub.put_text(WORK, &path, pointer, &value).await.unwrap();
        assert_says(cluster.hub.until_event(uid(&work), "Unreadable").await, cause);
        for args in
            [&["get", "works", "-n", &cluster.name][..], &["explain", "cluster", &cluster.name]]
        {
            let said = hub().towline(args).await.ok();
            assert_says(said, "The agent leaves it alone");
        }
        cluster.prove_delivery(name).await;
        assert!(!cluster.local.get(CONFIG_MAP, &object).await.is_null());

        cluster.hub.delete(WORK, &path).await;
        let works = async || hub().towline(&["get", "works", "-n", &cluster.name]).await.ok();
        until("the work to go", works, |works| !works.contains(&format!(" {name} "))).await;
        // What could be read of the work still decides what happens to its objects.
        assert_eq!(cluster.local.get(CONFIG_MAP, &object).await.is_null(), policy == "Foreground");
    }
}

#[tokio::test]
async fn an_unreadable_rollout_is_named_and_can_be_deleted() {
    let team = Team::new(paper_hub(), "illegible").await;
    team.add_plain(&["a"]).await;
    team.place("p", json!({}), "a").await;
    let template = json!({"workload": {"manifests": [config_map("default/c", "1")]}});
    let spec = json!({"placementRefs": [{"name": "p"}], "manifestWorkTemplate": template});
    let rollout = team.apply(REPLICA_SET, "r", spec).await;
    let works = async || {
        team.api.list(WORK, towline_control::Scope::namespace(&team.cluster("a"))).await.len()
    };
    until("its work", works, |count| *count == 1).await;

    let pointer = "/spec/manifestWorkTemplate/workload/manifests/0/extra";
    team.api.put_text(REPLICA_SET, &team.path("r"), pointer, &nested(300)).await.unwrap();
    assert_says(team.api.until_event(uid(&rollout), "Unreadable").await, "nested over 127");
    assert_says(paper_hub().towline(&["status", "--all"]).await.ok(), "illegible/r cannot be used");
    paper_hub()
        .towline(&["explain", "rollout/r", "-n", &team.name])
        .await
        .fails_with("nested over");
    assert_eq!(works().await, 1);

    team.api.delete(REPLICA_SET, &team.path("r")).await;
    until("its work to go", works, |count| *count == 0).await;
    let listed = async || paper_hub().towline(&["get", "rollouts", "-n", &team.name]).await.ok();
    until("the rollout to go", listed, String::is_empty).await;
}

#[tokio::test]
async fn our_client_sends_nothing_that_it_could_not_read_back() {
    let deep = (0..127).fold(json!(1), |inner, _| json!({"a": inner}));
    let refusal =
        member().api().try_create(CONFIG_MAP, "default/too-deep", json!({"a": deep})).await;
    assert_says(refusal.unwrap_err().to_string(), "could not be read back");
}
