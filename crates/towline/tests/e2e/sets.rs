use crate::support::*;

const EMPTY: &str = "ClusterSetEmpty";

#[tokio::test]
async fn emptiness_and_bindings_follow_membership() {
    let api = hub().api();
    let selecting = |labels: Value| json!({"spec": {"clusterSelector": {"selectorType": "LabelSelector", "labelSelector": labels}}});
    api.create(SET_BINDING, "default/exclusive", json!({"spec": {"clusterSet": "exclusive"}}))
        .await;
    api.until_condition(SET_BINDING, "default/exclusive", "Bound", "False").await;
    api.create(SET, "exclusive", json!({})).await;
    api.create(SET, "selected", selecting(json!({"matchLabels": {"colour": "red"}}))).await;
    api.create(SET, "nobody", selecting(Value::Null)).await;
    api.create(
        SET,
        "mistyped",
        selecting(json!({"matchExpressions": [{"key": "a", "operator": "in"}]})),
    )
    .await;
    api.until_condition(SET_BINDING, "default/exclusive", "Bound", "True").await;
    let both_are_empty = async |status| {
        for set in ["exclusive", "selected"] {
            api.until_condition(SET, set, EMPTY, status).await;
        }
    };
    both_are_empty("True").await;
    api.create(CLUSTER, "red", json!({"metadata": {"labels": {"colour": "red", "cluster.open-cluster-management.io/clusterset": "exclusive"}}})).await;
    both_are_empty("False").await;
    api.until_condition(SET, "global", EMPTY, "False").await;
    api.until_condition(SET, "nobody", EMPTY, "True").await;
    assert_says(
        text(&api.until_condition(SET, "mistyped", EMPTY, "True").await["message"]),
        "selector is invalid",
    );
    api.delete(CLUSTER, "red").await;
    both_are_empty("True").await;
}

#[tokio::test]
async fn the_built_in_sets_come_back_unless_they_are_taken_over() {
    let api = brief_hub().api();
    let (default, global) =
        tokio::join!(api.until_present(SET, "default"), api.until_present(SET, "global"));
    api.delete(SET, "default").await;
    api.until(SET, "default", |set| !set.is_null() && uid(set) != uid(&default)).await;
    let narrowed = json!({"clusterSelector": {"labelSelector": {"matchLabels": {"a": "b"}}}});
    api.patch(SET, "global", json!({"metadata": {"labels": {"mine": "kept"}}, "spec": narrowed}))
        .await;
    assert_eq!(
        api.until(SET, "global", |set| set["spec"] == global["spec"]).await["metadata"]["labels"]["mine"],
        "kept"
    );
    let annotations = json!({"cluster.open-cluster-management.io/autoupdate": "false"});
    let taken = api
        .patch(SET, "global", json!({"metadata": {"annotations": annotations}, "spec": narrowed}))
        .await;
    pause(1).await;
    assert_eq!(api.get(SET, "global").await["spec"], taken["spec"]);
}

#[tokio::test]
async fn a_sets_namespaces_are_made_on_its_members_and_never_deleted() {
    let cluster = Cluster::joined("furnished", &[]).await;
    let label = format!(
        "clusterset.open-cluster-management.io/{}",
        cluster.record("").chars().take(63).collect::<String>()
    );
    cluster.hub.patch(CLUSTER, "furnished", json!({"metadata": {"labels": {"cluster.open-cluster-management.io/clusterset": "furnishing"}}})).await;
    cluster
        .hub
        .create(
            SET,
            "furnishing",
            json!({"spec": {"managedNamespaces": [{"name": "team-b"}, {"name": "team-a"}]}}),
        )
        .await;
    let listed = cluster
        .hub
        .until(CLUSTER, "furnished", |c| {
            condition(&c["status"]["managedNamespaces"][1], "NamespaceAvailable")["status"]
                == "True"
        })
        .await;
    assert_eq!(listed["status"]["managedNamespaces"][0]["name"], "team-a");
    assert_eq!(cluster.local.get(NAMESPACE, "team-a").await["metadata"]["labels"][&label], "true");
    cluster.hub.delete(SET, "furnishing").await;
    cluster
        .local
        .until(NAMESPACE, "team-a", |namespace| namespace["metadata"]["labels"][&label] == "false")
        .await;
}
