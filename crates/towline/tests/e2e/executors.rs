use crate::support::*;

fn run_as(namespace: &str, mut options: Value) -> Value {
    options["executor"] = json!({"subject": {"type": "ServiceAccount", "serviceAccount": {"namespace": namespace, "name": "executor"}}});
    options
}

async fn until_refused(cluster: &Cluster<'_>, work: &str, cause: &str) {
    cluster
        .hub
        .until(WORK, &cluster.there(work), |work| {
            text(&condition(&work["status"], "Applied")["message"]).contains(cause)
        })
        .await;
}

#[tokio::test]
async fn a_work_gets_as_far_as_its_executors_rights_as_they_change() {
    let cluster = Cluster::joined("limited", &[]).await;
    let allow = async |verbs: &[&str]| {
        cluster
            .local
            .patch(CLUSTER_ROLE, "limited", json!({"rules": [rule(&[""], &["configmaps"], verbs)]}))
            .await
    };
    cluster.local.grant("limited", account_subject("limited/executor"), json!([])).await;
    let read_only =
        configured(CONFIG_MAP, "limited/owned", json!({"updateStrategy": {"type": "ReadOnly"}}));
    let orphaning = json!({"deleteOption": {"propagationPolicy": "Orphan"}});
    cluster.send("owned", &[config_map("limited/owned", "1")], run_as("limited", json!({}))).await;
    cluster
        .send("orphaned", &[config_map("limited/orphaned", "1")], run_as("limited", orphaning))
        .await;
    cluster.send("read", &[config_map("limited/owned", "1")], run_as("limited", read_only)).await;
    until_refused(
        &cluster,
        "read",
        "system:serviceaccount:limited:executor may not get configmaps",
    )
    .await;

    allow(&["get"]).await;
    cluster.until_work("read", "Applied", "True").await;
    until_refused(&cluster, "owned", "may not create").await;
    allow(&["get", "create", "update", "patch"]).await;
    cluster.until_work("orphaned", "Applied", "True").await;
    until_refused(&cluster, "owned", "may not delete").await;
    assert!(cluster.local.get(CONFIG_MAP, "limited/owned").await.is_null());
    allow(&["*"]).await;
    cluster.until_work("owned", "Applied", "True").await;
    allow(&["get"]).await;
    until_refused(&cluster, "owned", "may not create").await;
    assert!(!cluster.local.get(CONFIG_MAP, "limited/owned").await.is_null());
}

#[tokio::test]
async fn an_executor_cannot_grant_more_than_it_has() {
    let cluster = Cluster::joined("escalating", &[]).await;
    let rights = json!([
        rule(
            &["rbac.authorization.k8s.io"],
            &["roles"],
            &["get", "create", "update", "patch", "delete"]
        ),
        rule(&[""], &["pods"], &["get"])
    ]);
    cluster.local.grant("escalating", account_subject("escalating/executor"), rights).await;
    let role = |resource| {
        [ROLE.object("escalating/role", json!({"rules": [rule(&[""], &[resource], &["get"])]}))]
    };
    cluster.deliver("w", &role("pods"), run_as("escalating", json!({}))).await;
    // The same name and generation, and another work.
    cluster.way.block();
    cluster.hub.patch(WORK, "escalating/w", json!({"metadata": {"finalizers": null}})).await;
    cluster.withdraw("w").await;
    cluster.send("w", &role("secrets"), run_as("escalating", json!({}))).await;
    cluster.way.unblock();
    until_refused(&cluster, "w", "may not grant these rights").await;
    assert_eq!(
        cluster.local.get(ROLE, "escalating/role").await["rules"][0]["resources"],
        json!(["pods"])
    );
}
