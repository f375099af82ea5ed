//! What a work reports of its objects: values, conditions and completion.

use crate::support::*;

fn values(work: &Value, ordinal: usize) -> Value {
    let value = |field: &Value| {
        field.as_object().unwrap().iter().find(|(key, _)| *key != "type").unwrap().1.clone()
    };
    items(&manifest_status(work, ordinal)["statusFeedback"]["values"])
        .iter()
        .map(|v| (text(&v["name"]), value(&v["fieldValue"])))
        .collect()
}

fn pod(path: &str, image: &str) -> Value {
    POD.object(path, json!({"spec": {"containers": [{"name": "c", "image": image}]}}))
}

fn completing(path: &str) -> Value {
    configured(
        POD,
        path,
        json!({"conditionRules": [{"type": "WellKnownConditions", "condition": "Complete"}]}),
    )
}

#[tokio::test]
async fn values_follow_the_live_object_and_a_bad_path_spoils_no_other() {
    let cluster = Cluster::joined("reporting", &[]).await;
    let paths = [
        ("Labels", ".spec.selector.matchLabels"),
        ("Broken", ".spec["),
        ("Phase", ".status.phase"),
    ]
    .map(|(name, path)| json!({"name": name, "path": path}));
    let rules = json!([{"type": "WellKnownStatus"}, {"type": "JSONPaths", "jsonPaths": paths}]);
    let mut options = configured(
        DEPLOYMENT,
        "*/*",
        json!({"feedbackRules": rules, "feedbackScrapeType": "Watch"}),
    );
    let of_namespace = configured(
        NAMESPACE,
        "reporting",
        json!({"feedbackRules": [rules[1]], "updateStrategy": {"type": "ReadOnly"}}),
    );
    options["manifestConfigs"]
        .as_array_mut()
        .unwrap()
        .push(of_namespace["manifestConfigs"][0].clone());
    cluster
        .deliver(
            "w",
            &[deployment("reporting/app", "one"), NAMESPACE.object("reporting", json!({}))],
            options,
        )
        .await;
    cluster.local.patch(DEPLOYMENT, "reporting/app", json!({"spec": {"replicas": 2}})).await;
    let work = cluster
        .hub
        .until(WORK, "reporting/w", |work| {
            values(work, 0) == json!({"Replicas": 2, "Labels": r#"{"app":"app"}"#})
        })
        .await;
    assert_eq!(values(&work, 1), json!({"Phase": "Active"}));
    let synced = condition(manifest_status(&work, 0), "StatusFeedbackSynced");
    assert_eq!(synced["reason"], "StatusFeedbackSyncFailed");
    assert_says(text(&synced["message"]), "Broken: expected");
}

#[tokio::test]
async fn jsonpath_agrees_with_kubectl() {
    let ports = json!([{"name": "a-1", "port": 80}, {"name": "b", "port": 443, "appProtocol": "h2"}, {"name": "c", "port": 8080}]);
    let service = json!({"metadata": {"labels": {"app.kubernetes.io/part-of": "x"}}, "spec": {"ports": ports}});
    let object = member().api().create(SERVICE, "default/jsonpath", service).await;
    for path in [
        ".spec.ports[0].name",
        ".spec.ports[-1].port",
        ".spec.ports[*].name",
        ".spec.ports[1:].port",
        ".spec.ports[:-1].port",
        ".spec.ports[0:3:2].port",
        ".spec.ports[2,0].name",
        ".spec.ports[0]['name','port']",
        ".spec.ports[1:1]",
        ".spec.ports[3]",
        ".spec.ports[-4]",
        ".spec.ports[2:1]",
        ".spec.ports[::0]",
        ".spec.type[0]",
        ".spec.missing.deeper",
        "$.spec['type']",
        r".metadata.labels.app\.kubernetes\.io/part-of",
        r".metadata.labels['app\.kubernetes\.io/part-of']",
        ".metadata.labels.*",
        ".spec..port",
        ".spec.ports[?(@.port>80)].name",
        ".spec.ports[?(@.port <= 443)].name",
        r#".spec.ports[?(@.name=="a-1")].port"#,
        ".spec.ports[?(@.name!='b')].port",
        ".spec.ports[?(@.appProtocol)].name",
        ".spec.ports[?(@.port==@.targetPort)].name",
        ".spec.ports[?(@.port=='80')]",
        ".spec.ports[1]",
        ".spec.ports[",
    ] {
        let theirs = kubectl(
            &member().kubeconfig,
            &["get", "service", "jsonpath", "-o", &format!("jsonpath-as-json={{{path}}}")],
        )
        .await;
        let theirs =
            (theirs.code == Some(0)).then(|| serde_json::from_str::<Value>(&theirs.out).unwrap());
        let ours = towline_expression::jsonpath::select(path, &object, &Default::default())
            .ok()
            .map(|all| all.iter().map(|found| found.value.clone()).collect());
        assert_eq!(ours, theirs, "{path}");
    }
}

#[tokio::test]
async fn rules_give_conditions_and_a_bad_or_costly_one_harms_only_itself() {
    let cluster = Cluster::joined("ruled", &[]).await;
    let cel = |name: &str, expression: &str| json!({"type": "CEL", "condition": name, "celExpressions": [expression]});
    let mut ready = cel("Ready", "object.data.?state.orValue('') == 'ready'");
    ready["messageExpression"] = json!("result ? 'all set in ' + object.metadata.name : 'not yet'");
    let costly =
        format!("{}true{}", "[1, 2, 3, 4, 5, 6, 7, 8, 9].all(x, ".repeat(12), ")".repeat(12));
    let rules = json!([ready, cel("Typo", "object.dat"), cel("Costly", &costly), {"type": "WellKnownConditions", "condition": "Complete"}]);
    let manifests = [config_map("ruled/map", "1")];
    let work = cluster
        .deliver(
            "w",
            &manifests,
            configured(CONFIG_MAP, "ruled/map", json!({"conditionRules": rules})),
        )
        .await;
    let of_manifest = |type_| condition(manifest_status(&work, 0), type_);
    assert_eq!(
        json!([
            of_manifest("Ready")["message"],
            of_manifest("Typo")["reason"],
            of_manifest("Complete")
        ]),
        json!(["not yet", "ConditionRuleExpressionError", null])
    );
    assert_says(text(&of_manifest("Costly")["message"]), "cost limit");
    assert_says(text(&of_manifest("towline.dev/Ignored")["message"]), "Complete");

    cluster
        .deliver(
            "w",
            &manifests,
            configured(CONFIG_MAP, "ruled/map", json!({"conditionRules": [rules[0]]})),
        )
        .await;
    cluster.local.patch(CONFIG_MAP, "ruled/map", json!({"data": {"state": "ready"}})).await;
    assert_says(text(&cluster.until_work("w", "Ready", "True").await["message"]), "all set in map");
    assert!(condition(&cluster.hub.get(WORK, "ruled/w").await["status"], "Typo").is_null());
}

#[tokio::test]
async fn a_finished_object_is_not_run_again_until_its_own_manifest_changes() {
    let mut cluster = Cluster::joined("finishing", &[]).await;
    let manifests =
        |image, value| [pod("finishing/task", image), config_map("finishing/beside", value)];
    cluster.deliver("w", &manifests("one", "1"), completing("finishing/task")).await;
    cluster.until_work("w", "Complete", "False").await;
    cluster.local.patch_status(POD, "finishing/task", json!({"phase": "Succeeded"})).await;
    cluster.until_work("w", "Complete", "True").await;
    cluster.local.delete(POD, "finishing/task").await;
    cluster.start(&[]);
    cluster.deliver("w", &manifests("one", "2"), completing("finishing/task")).await;
    cluster.until_work("w", "Complete", "True").await;
    assert_eq!(cluster.local.get(CONFIG_MAP, "finishing/beside").await["data"]["key"], "2");
    assert!(cluster.local.get(POD, "finishing/task").await.is_null());

    cluster.deliver("w", &manifests("two", "2"), completing("finishing/task")).await;
    cluster.until_work("w", "Complete", "False").await;
    assert!(!cluster.local.get(POD, "finishing/task").await.is_null());
}

#[tokio::test]
async fn only_a_complete_work_with_a_ttl_of_its_own_expires() {
    let cluster = Cluster::joined("expiring", &[]).await;
    let cases = [
        ("unset", None),
        ("unfinished", Some(0)),
        ("of-a-set", Some(0)),
        ("at-once", Some(0)),
        ("later", Some(2)),
    ];
    for (name, ttl) in cases {
        let (path, mut options) = (cluster.here(name), completing(&cluster.here(name)));
        options["deleteOption"] =
            ttl.map_or(json!({}), |ttl| json!({"ttlSecondsAfterFinished": ttl}));
        cluster.deliver(name, &[pod(&path, "one")], options).await;
        if name == "of-a-set" {
            cluster.hub.patch(WORK, &path, json!({"metadata": {"labels": {"work.open-cluster-management.io/manifestworkreplicaset": "a.b"}}})).await;
        }
        if name != "unfinished" {
            cluster.local.patch_status(POD, &path, json!({"phase": "Failed"})).await;
        }
    }
    for (name, _) in &cases[3..] {
        cluster.hub.until_gone(WORK, &cluster.there(name)).await;
        assert!(cluster.local.get(POD, &cluster.here(name)).await.is_null());
    }
    for (name, _) in &cases[..3] {
        assert!(!cluster.local.get(POD, &cluster.here(name)).await.is_null(), "{name}");
    }
}
