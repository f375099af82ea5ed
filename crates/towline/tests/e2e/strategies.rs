//! How an object is written.

use crate::support::*;

fn strategy(kind: Kind, path: &str, strategy: Value) -> Value {
    configured(kind, path, json!({"updateStrategy": strategy}))
}

fn server_side(path: &str, config: Value) -> Value {
    strategy(DEPLOYMENT, path, json!({"type": "ServerSideApply", "serverSideApply": config}))
}

fn scaled(path: &str, image: &str, replicas: u8) -> Value {
    let mut manifest = deployment(path, image);
    manifest["spec"]["replicas"] = replicas.into();
    manifest
}

fn image(deployment: &Value) -> &str {
    text(&deployment["spec"]["template"]["spec"]["containers"][0]["image"])
}

#[tokio::test]
async fn update_removes_what_left_the_manifest_and_keeps_what_the_server_assigned() {
    const JOB: Kind = Kind("batch/v1", "Job", "jobs");
    let cluster = Cluster::joined("updated", &[]).await;
    cluster.local.until_present(ACCOUNT, "updated/default").await;
    let bundle = |version: u8| {
        let mut app = deployment("updated/app", "one");
        let mut service = SERVICE
            .object("updated/app", json!({"spec": {"type": "NodePort", "ports": [{"port": 80}]}}));
        match version {
            1 => {
                (app["spec"]["minReadySeconds"], service["spec"]["selector"]) =
                    (json!(5), json!({"a": "b"}))
            }
            _ => app["spec"]["strategy"] = json!({"type": "Recreate"}),
        }
        let pod = json!({"containers": [{"name": "c", "image": format!("v{version}")}], "tolerations": [{"key": "a", "operator": "Exists"}]});
        let template = json!({"spec": {"restartPolicy": "Never", "containers": [{"name": "c", "image": "one"}]}});
        let job = JOB
            .object("updated/app", json!({"spec": {"parallelism": version, "template": template}}));
        let secret = SECRET.object("updated/app", json!({"type": format!("example.com/v{version}"), "stringData": {format!("v{version}"): "x"}}));
        [app, service, POD.object("updated/app", json!({"spec": pod})), job, secret]
    };
    cluster.deliver("w", &bundle(1), json!({})).await;
    let service = cluster.local.get(SERVICE, "updated/app").await;
    cluster.local.patch(DEPLOYMENT, "updated/app", json!({"spec": {"replicas": 3}})).await;
    cluster.deliver("w", &bundle(2), json!({})).await;

    let app = cluster.local.get(DEPLOYMENT, "updated/app").await["spec"].clone();
    assert_eq!(
        json!([app["replicas"], app["minReadySeconds"], app["strategy"]]),
        json!([3, null, {"type": "Recreate"}])
    );
    let now = cluster.local.get(SERVICE, "updated/app").await["spec"].clone();
    assert_eq!(
        json!([now["clusterIP"], now["ports"], now["selector"]]),
        json!([service["spec"]["clusterIP"], service["spec"]["ports"], null])
    );
    assert_eq!(cluster.local.get(POD, "updated/app").await["spec"]["containers"][0]["image"], "v2");
    assert_eq!(cluster.local.get(JOB, "updated/app").await["spec"]["parallelism"], 2);
    let secret = cluster.local.get(SECRET, "updated/app").await;
    assert_eq!(json!([secret["type"], secret["data"]]), json!(["example.com/v2", {"v2": "eA=="}]));
}

#[tokio::test]
async fn a_refused_update_is_not_applied_but_still_available() {
    let cluster = Cluster::joined("immutable", &[]).await;
    let binding = |role: &str| {
        [ROLE_BINDING.object("immutable/b", json!({"roleRef": {"kind": "Role", "name": role}}))]
    };
    cluster.deliver("w", &binding("first"), json!({})).await;
    cluster.send("w", &binding("second"), json!({})).await;
    assert_says(
        text(&cluster.until_work("w", "Applied", "False").await["message"]),
        "cannot change roleRef",
    );
    cluster.until_work("w", "Available", "True").await;
}

#[tokio::test]
async fn create_only_ignores_changes_and_read_only_touches_nothing() {
    let cluster = Cluster::joined("passive", &[]).await;
    let once = strategy(CONFIG_MAP, "pass*/*", json!({"type": "CreateOnly"}));
    for value in ["first", "second"] {
        cluster.deliver("once", &[config_map("passive/once", value)], once.clone()).await;
        assert_eq!(cluster.local.get(CONFIG_MAP, "passive/once").await["data"]["key"], "first");
    }
    cluster.withdraw("once").await;
    assert!(cluster.local.get(CONFIG_MAP, "passive/once").await.is_null());

    cluster
        .deliver(
            "read",
            &[config_map("passive/theirs", "ours")],
            strategy(CONFIG_MAP, "passive/theirs", json!({"type": "ReadOnly"})),
        )
        .await;
    cluster.until_work("read", "Available", "False").await;
    let theirs = cluster.local.create(CONFIG_MAP, "passive/theirs", json!({})).await;
    cluster.until_work("read", "Available", "True").await;
    cluster.withdraw("read").await;
    assert_eq!(cluster.local.get(CONFIG_MAP, "passive/theirs").await, theirs);
}

#[tokio::test]
async fn server_side_apply_reports_a_conflict_until_it_is_forced_and_shares_by_manager() {
    let (cluster, path) = (Cluster::joined("applied", &[]).await, "applied/app");
    cluster
        .local
        .objects(DEPLOYMENT)
        .apply(&scaled(path, "one", 2), "someone", false)
        .await
        .unwrap();
    cluster.send("w", &[scaled(path, "one", 1)], server_side(path, json!({}))).await;
    assert_says(
        text(&cluster.until_work("w", "Applied", "False").await["message"]),
        "conflict with \"someone\"",
    );
    cluster
        .deliver("w", &[scaled(path, "one", 1)], server_side(path, json!({"force": true})))
        .await;
    let extra = DEPLOYMENT.object(path, json!({"spec": {"minReadySeconds": 7}}));
    cluster
        .deliver("extra", &[extra], server_side(path, json!({"fieldManager": "work-agent-extra"})))
        .await;
    pause(2).await;
    let live = cluster.local.get(DEPLOYMENT, path).await;
    assert_eq!(json!([live["spec"]["replicas"], live["spec"]["minReadySeconds"]]), json!([1, 7]));
    assert_eq!(items(&live["metadata"]["ownerReferences"]).len(), 2);
    assert_eq!(cluster.calls_during(pause(2)).await, [""; 0]);
    cluster.withdraw("extra").await;
    cluster.withdraw("w").await;
    assert!(cluster.local.get(DEPLOYMENT, path).await.is_null());
}

#[tokio::test]
async fn ignored_fields_are_left_to_the_cluster_and_the_rest_is_still_repaired() {
    let cluster = Cluster::joined("ignoring", &[]).await;
    let selectors = [
        ("jsonPaths", ".spec.replicas"),
        ("jsonPointers", "/spec/replicas"),
        ("jqPathExpressions", ".spec | .replicas"),
    ];
    let cases = selectors
        .into_iter()
        .flat_map(|selector| [(selector, "OnSpokePresent", 5), (selector, "OnSpokeChange", 3)]);
    let check = async |(index, ((selector, expression), when, expected)): (
        usize,
        ((&str, &str), &str, u8),
    )| {
        let (work, path) = (format!("w{index}"), format!("ignoring/app-{index}"));
        let options = server_side(
            &path,
            json!({"force": true, "ignoreFields": [{"condition": when, selector: [expression]}]}),
        );
        cluster.deliver(&work, &[scaled(&path, "one", 2)], options.clone()).await;
        // Only we manage the field, and it must not fall back to its default.
        cluster.deliver(&work, &[scaled(&path, "two", 2)], options.clone()).await;
        assert_eq!(cluster.local.get(DEPLOYMENT, &path).await["spec"]["replicas"], 2);
        cluster.local.patch(DEPLOYMENT, &path, scaled(&path, "drifted", 5)).await;
        assert_eq!(
            cluster.local.until(DEPLOYMENT, &path, |live| image(live) == "two").await["spec"]["replicas"],
            5
        );
        cluster.deliver(&work, &[scaled(&path, "three", 3)], options).await;
        let live = cluster.local.get(DEPLOYMENT, &path).await;
        assert_eq!(
            (image(&live), &live["spec"]["replicas"]),
            ("three", &json!(expected)),
            "{selector} {when}"
        );
    };
    futures::future::join_all(cases.enumerate().map(check)).await;

    let options = server_side(
        "ignoring/bad",
        json!({"ignoreFields": [{"jqPathExpressions": [".a | not jq"]}]}),
    );
    cluster.send("bad", &[deployment("ignoring/bad", "one")], options).await;
    cluster.until_work("bad", "Applied", "False").await;
    let work = cluster.hub.get(WORK, "ignoring/bad").await;
    assert_eq!(
        condition(manifest_status(&work, 0), "Applied")["reason"],
        "AppliedManifestSSAIgnoreFieldError"
    );
}
