//! Works are created, changed and deleted.

use towline_control::Scope;

use crate::support::*;

#[tokio::test]
async fn a_work_is_created_updated_pruned_and_deleted() {
    let cluster = Cluster::joined("basic", &[]).await;
    let account = ACCOUNT.object("basic/app", json!({}));
    let mut manifests = vec![deployment("basic/app", "one"), config_map("basic/app", "1"), account];
    let work = cluster.deliver("app", &manifests, json!({})).await;
    assert_eq!(
        work["metadata"]["finalizers"],
        json!(["cluster.open-cluster-management.io/manifest-work-cleanup"])
    );
    assert_eq!(condition(&work["status"], "Available")["reason"], "ResourcesAvailable");
    let meta = json!({"ordinal": 0, "group": "apps", "version": "v1", "kind": "Deployment", "resource": "deployments", "namespace": "basic", "name": "app"});
    assert_eq!(manifest_status(&work, 0)["resourceMeta"], meta);
    let (record, live) = (
        cluster.local.get(RECORD, &cluster.record("app")).await,
        cluster.local.get(CONFIG_MAP, "basic/app").await,
    );
    let listed = &record["status"]["appliedResources"];
    assert_eq!(
        items(listed).iter().map(|entry| text(&entry["resource"])).collect::<Vec<_>>(),
        ["configmaps", "serviceaccounts", "deployments"]
    );
    assert_eq!(
        (text(&listed[0]["uid"]), text(&live["metadata"]["ownerReferences"][0]["uid"])),
        (uid(&live), uid(&record))
    );

    let theirs = json!({"metadata": {"annotations": {"theirs": "kept"}, "finalizers": ["example.com/hold"]}});
    cluster.local.patch(CONFIG_MAP, "basic/app", theirs).await;
    manifests[1] = config_map("basic/app", "2");
    manifests[2]["automountServiceAccountToken"] = json!(false);
    cluster.deliver("app", &manifests[1..], json!({})).await;
    let updated = cluster.local.get(CONFIG_MAP, "basic/app").await;
    assert_eq!(
        (
            text(&updated["data"]["key"]),
            text(&updated["metadata"]["annotations"]["theirs"]),
            uid(&updated)
        ),
        ("2", "kept", uid(&live))
    );
    assert_eq!(
        cluster.local.get(ACCOUNT, "basic/app").await["automountServiceAccountToken"],
        false
    );
    assert!(cluster.local.get(DEPLOYMENT, "basic/app").await.is_null());

    cluster.deliver("app", &manifests[2..], json!({})).await;
    let listed = async || {
        items(
            &cluster.local.get(RECORD, &cluster.record("app")).await["status"]["appliedResources"],
        )
        .len()
    };
    assert_eq!(listed().await, 2, "an object stays on the record while its finalizer holds it");
    cluster.hub.delete(WORK, "basic/app").await;
    cluster.until_work("app", "Deleting", "True").await;
    assert_eq!(listed().await, 1);
    cluster.local.patch(CONFIG_MAP, "basic/app", json!({"metadata": {"finalizers": null}})).await;
    cluster.hub.until_gone(WORK, "basic/app").await;
    assert!(cluster.local.get(RECORD, &cluster.record("app")).await.is_null());
    assert!(cluster.local.get(ACCOUNT, "basic/app").await.is_null());
}

#[tokio::test]
async fn a_crd_its_namespace_and_its_objects_converge_in_any_order() {
    const WIDGET: Kind = Kind("bundle.example.com/v1", "Widget", "widgets");
    const WIDGET_V2: Kind = Kind("bundle.example.com/v2", "Widget", "widgets");
    let cluster = Cluster::joined("bundle", &[]).await;
    let widget =
        |kind: Kind, name: &str| kind.object(&format!("bundle-home/{name}"), json!({"size": 1}));
    let namespace = NAMESPACE.object("bundle-home", json!({}));
    let manifests =
        [widget(WIDGET, "a"), widget(WIDGET, "b"), crd(WIDGET, "Namespaced"), namespace.clone()];
    cluster.send("all", &manifests, json!({})).await;
    let first = cluster.hub.until(WORK, "bundle/all", |work| !work["status"].is_null()).await;
    assert_ne!(condition(&first["status"], "Applied")["status"], "False", "{first}");
    cluster.until_work("all", "Available", "True").await;
    let a = cluster.local.get(WIDGET, "bundle-home/a").await;

    // Another version is the same object, and one that was recorded in a version that is no
    // longer served is still removed.
    let mut newer = crd(WIDGET_V2, "Namespaced");
    let mut old = manifests[2]["spec"]["versions"][0].clone();
    (old["served"], old["storage"]) = (json!(false), json!(false));
    newer["spec"]["versions"].as_array_mut().unwrap().push(old);
    cluster
        .deliver(
            "all",
            &[widget(WIDGET_V2, "a"), widget(WIDGET, "b"), newer.clone(), namespace.clone()],
            json!({}),
        )
        .await;
    cluster.deliver("all", &[widget(WIDGET_V2, "a"), newer, namespace], json!({})).await;
    cluster.local.until_gone(WIDGET_V2, "bundle-home/b").await;
    assert_eq!(uid(&cluster.local.get(WIDGET_V2, "bundle-home/a").await), uid(&a));
    cluster.withdraw("all").await;
    assert!(cluster.local.get(CRD, "widgets.bundle.example.com").await.is_null());
}

#[tokio::test]
async fn a_bad_manifest_holds_up_only_itself_and_a_typo_deletes_nothing() {
    let cluster = Cluster::joined("mixed", &[]).await;
    let [good, typo, dropped] =
        ["good", "typo", "dropped"].map(|name| config_map(&cluster.here(name), "1"));
    cluster.deliver("w", &[typo.clone(), dropped], json!({})).await;
    let mut mistyped = typo;
    mistyped["kind"] = json!("ConfigMapp");
    let bad = [mistyped, config_map("mixed/UPPER", "1"), config_map("nowhere", "1"), good];
    cluster.send("w", &bad, json!({})).await;
    assert_eq!(
        cluster.until_work("w", "Applied", "False").await["reason"],
        "AppliedManifestWorkFailed"
    );
    let work = cluster.hub.get(WORK, "mixed/w").await;
    for (ordinal, cause) in [
        "serves no kind ConfigMapp",
        "RFC 1123 subdomain",
        "needs metadata.namespace",
        "is applied",
    ]
    .into_iter()
    .enumerate()
    {
        assert_says(text(&condition(manifest_status(&work, ordinal), "Applied")["message"]), cause);
    }
    let names = async || {
        let ours = Scope { labels: "towline.dev/managed".into(), ..Scope::namespace("mixed") };
        cluster
            .local
            .list(CONFIG_MAP, ours)
            .await
            .iter()
            .map(|map| text(&map["metadata"]["name"]).to_owned())
            .collect::<Vec<_>>()
    };
    assert_eq!(names().await, ["good", "typo"]);
    cluster.send("w", &[bad[0].clone(), config_map("mixde/good", "1")], json!({})).await;
    cluster.until_work("w", "Applied", "False").await;
    assert_eq!(names().await, ["good", "typo"], "nor does one in a namespace");
    assert_says(
        hub().towline(&["get", "works", "-n", "mixed"]).await.ok(),
        "serves no kind ConfigMapp",
    );
    cluster.withdraw("w").await;
    assert!(names().await.is_empty());
}

#[tokio::test]
async fn a_slow_webhook_holds_up_only_its_object() {
    const WEBHOOK: Kind = Kind(
        "admissionregistration.k8s.io/v1",
        "ValidatingWebhookConfiguration",
        "validatingwebhookconfigurations",
    );
    let cluster = Cluster::joined("hooked", &[]).await;
    // It takes connections and never answers.
    let mute = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let mut creation = rule(&[""], &["configmaps"], &[]);
    (creation["apiVersions"], creation["operations"]) = (json!(["v1"]), json!(["CREATE"]));
    let hook = json!({
        "name": "slow.example.com", "admissionReviewVersions": ["v1"], "sideEffects": "None", "timeoutSeconds": 30, "rules": [creation],
        "clientConfig": {"url": format!("https://{}", mute.local_addr().unwrap())}, "objectSelector": {"matchLabels": {"hooked": "slow"}},
    });
    cluster.local.create(WEBHOOK, "hooked", json!({"webhooks": [hook]})).await;
    pause(1).await;
    let mut slow = config_map("hooked/slow", "1");
    slow["metadata"]["labels"] = json!({"hooked": "slow"});
    cluster.send("w", &[slow, deployment("hooked/later", "one")], json!({})).await;
    assert_says(
        text(&cluster.until_work("w", "Applied", "Unknown").await["message"]),
        "has not answered",
    );
    assert!(!cluster.local.get(DEPLOYMENT, "hooked/later").await.is_null());
    drop(mute);
    assert_says(
        text(&cluster.until_work("w", "Applied", "False").await["message"]),
        "failed calling webhook \"slow.example.com\"",
    );
    cluster.local.delete(WEBHOOK, "hooked").await;
    cluster.until_work("w", "Applied", "True").await;
}

#[tokio::test]
async fn a_new_work_costs_five_calls_and_rest_and_a_restart_cost_none() {
    let mut cluster = Cluster::joined("frugal", &[]).await;
    // Full of what the server defaults, drops or rewords.
    let mut awkward = deployment("frugal/awkward", "one");
    awkward["spec"]["template"]["spec"]["containers"][0]["resources"] =
        json!({"limits": {"cpu": "1000m", "memory": "1024Mi"}});
    awkward["spec"]["template"]["metadata"]["creationTimestamp"] = Value::Null;
    (awkward["spec"]["paused"], awkward["status"]) = (json!(false), json!({"replicas": 9}));
    let secret = SECRET.object("frugal/awkward", json!({"stringData": {"a": "b"}}));
    cluster
        .deliver("awkward", &[awkward, secret, config_map("frugal/first", "1")], json!({}))
        .await;
    pause(2).await;

    let mut calls = cluster
        .calls_during(async {
            (
                cluster.deliver("one", &[config_map("frugal/one", "1")], json!({})).await,
                pause(1).await,
            )
        })
        .await;
    calls.sort();
    let expected = [
        "create appliedmanifestworks",
        "create configmaps",
        "patch appliedmanifestworks",
        "patch manifestworks",
        "patch manifestworks",
    ];
    assert_eq!(calls, expected);
    assert_eq!(cluster.calls_during(pause(3)).await, [""; 0]);

    let before = cluster.calls();
    cluster.start(&[]);
    until(
        "the watches",
        async || cluster.calls()[1].split_off(before[1].len()),
        |new| new.contains(&"watch deployments".into()),
    )
    .await;
    pause(2).await;
    let new = cluster
        .calls()
        .into_iter()
        .zip(before)
        .flat_map(|(all, old)| all.into_iter().skip(old.len()));
    let writes: Vec<_> = new
        .filter(|call| {
            !["get ", "list ", "watch ", "update leases"].iter().any(|read| call.starts_with(read))
        })
        .collect();
    assert_eq!(writes, [""; 0]);
}

#[tokio::test]
async fn a_work_may_be_as_large_as_the_server_allows() {
    let cluster = Cluster::joined("large", &[]).await;
    cluster.deliver("big", &[config_map("large/big", &"x".repeat(1_000_000))], json!({})).await;
    let many: Vec<_> = (0..400).map(|n| config_map(&format!("large/many-{n}"), "1")).collect();
    cluster.deliver("many", &many, json!({})).await;
    cluster.withdraw("many").await;
    let ours = Scope { labels: "towline.dev/managed".into(), ..Scope::namespace("large") };
    assert_eq!(cluster.local.list(CONFIG_MAP, ours).await.len(), 1);
    let long_name = "n".repeat(250);
    cluster.deliver(&long_name, &[config_map("large/long", "1")], json!({})).await;
    cluster.withdraw(&long_name).await;
}
