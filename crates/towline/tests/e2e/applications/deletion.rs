//! Whose objects go, and in which order.

use super::*;

#[tokio::test]
async fn a_stamp_that_a_rollback_brings_back_keeps_nothing_alive() {
    let cluster = Cluster::joined("undone", &[]).await;
    let path = "undone/web";
    cluster.deliver("a", &[scaled(path, "web:1", 0)], json!({})).await;
    cluster.local.until(DEPLOYMENT, path, |live| live["status"]["observedGeneration"] == 1).await;
    let old_annotations =
        cluster.local.get(DEPLOYMENT, path).await["metadata"]["annotations"].take();
    cluster.deliver("b", &[scaled(path, "web:1", 0)], json!({})).await;
    cluster.withdraw("a").await;
    // `kubectl rollout undo` copies them from the old ReplicaSet.
    cluster
        .local
        .patch(DEPLOYMENT, path, json!({"metadata": {"annotations": old_annotations}}))
        .await;
    cluster.withdraw("b").await;
    assert_eq!(cluster.local.get(DEPLOYMENT, path).await, Value::Null);
}

#[tokio::test]
async fn a_refusal_names_its_remedy_and_the_role_that_mends_it_goes_last() {
    const CLASS: Kind = Kind("networking.k8s.io/v1", "IngressClass", "ingressclasses");
    let mut cluster = Cluster::new("ordered").await;
    let groups = [
        "",
        "work.open-cluster-management.io",
        "cluster.open-cluster-management.io",
        "apiextensions.k8s.io",
        "rbac.authorization.k8s.io",
    ];
    cluster
        .local
        .patch(CLUSTER_ROLE, "agent-ordered", json!({"rules": [rule(&groups, &["*"], &["*"])]}))
        .await;
    let binding = json!({"roleRef": {"kind": "ClusterRole", "name": "ordered-classes"}, "subjects": [account_subject("ordered/agent")]});
    cluster.local.create(CLUSTER_BINDING, "ordered-classes", binding).await;
    cluster.join(&[]).await;
    let class = CLASS.object("ordered", json!({"metadata": {"finalizers": ["example.com/held"]}, "spec": {"controller": "example.com/c"}}));
    cluster.send("w", std::slice::from_ref(&class), json!({})).await;
    assert_says(
        text(&cluster.until_work("w", "Applied", "False").await["message"]),
        "aggregate-to-work=true, or run towline join",
    );

    let role = CLUSTER_ROLE
        .object("ordered-classes", json!({"rules": [rule(&[CLASS.group()], &[CLASS.2], &["*"])]}));
    cluster.deliver("w", &[class, role], json!({})).await;
    cluster.hub.delete(WORK, "ordered/w").await;
    assert_says(
        text(&cluster.until_work("w", "Deleting", "True").await["message"]),
        "waits for example.com/held",
    );
    assert!(!cluster.local.get(CLUSTER_ROLE, "ordered-classes").await.is_null());
    cluster.local.patch(CLASS, "ordered", json!({"metadata": {"finalizers": null}})).await;
    cluster.hub.until_gone(WORK, "ordered/w").await;
    assert!(cluster.local.get(CLUSTER_ROLE, "ordered-classes").await.is_null());
}

#[tokio::test]
async fn two_agents_of_one_hub_on_one_cluster_leave_each_others_objects_alone() {
    const AT_ONCE: &str = "--appliedmanifestwork-eviction-grace-period=0";
    let first = Cluster::joined("twin-a", &[AT_ONCE]).await;
    let mut twins = Vec::new();
    for (name, args) in [("twin-b", &[AT_ONCE][..]), ("twin-c", &[AT_ONCE, "--work-agent-id=c"])] {
        let mut twin = Cluster::new(name).await;
        // The same address gives the same hub hash.
        twin.offer(&first.way.route, &hub().token.expose());
        twin.join(args).await;
        twins.push(twin);
    }
    let all = || [&first].into_iter().chain(&twins);
    let mut made = Vec::new();
    for twin in all() {
        for work in [&twin.name, "same-name"] {
            twin.deliver(work, &[config_map(&twin.here(work), "1")], json!({})).await;
            made.push((twin.here(work), twin.local.get(CONFIG_MAP, &twin.here(work)).await));
        }
    }
    pause(3).await;
    for (path, object) in &made {
        assert_eq!(first.local.get(CONFIG_MAP, path).await, *object);
    }
    for twin in all() {
        twin.withdraw("same-name").await;
        assert!(twin.local.get(CONFIG_MAP, &twin.here("same-name")).await.is_null());
    }
}
