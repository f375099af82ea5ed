use super::*;

fn sized(cpu: &str, memory: &str) -> Value {
    let resources = json!({"cpu": cpu, "memory": memory});
    json!({"allocatable": resources, "capacity": resources})
}

fn best_by(coordinate: Value) -> Value {
    let policy = json!({"mode": "Exact", "configurations": [{"scoreCoordinate": coordinate}]});
    json!({"numberOfClusters": 1, "prioritizerPolicy": policy})
}

#[tokio::test]
async fn decisions_follow_sets_bindings_members_and_the_count() {
    let team = Team::new(paper_hub(), "sets").await;
    let until_reason = async |reason| team.until_reason(PLACEMENT, "p", SATISFIED, reason).await;
    team.apply(PLACEMENT, "p", json!({"numberOfClusters": 2})).await;
    until_reason("AllManagedClusterSetsEmpty").await;
    assert_eq!(team.pages("p").await[0]["status"]["decisions"], json!([]));
    team.add_plain(&["b"]).await;
    until_reason("NotAllDecisionsScheduled").await;
    team.add_plain(&["c"]).await;
    until_reason("AllDecisionsScheduled").await;
    team.add_plain(&["a"]).await;
    team.place("p", json!({"numberOfClusters": 3}), "a b c").await;
    team.place("p", json!({"numberOfClusters": 1}), "a").await;
    team.api.delete(PAGE, "sets/p-decision-1").await;
    team.until_decided("p", "a").await;

    team.add("d", json!({SET_LABEL: "elsewhere", "sets": "yes"}), json!({})).await;
    let selector =
        json!({"selectorType": "LabelSelector", "labelSelector": {"matchLabels": {"sets": "yes"}}});
    team.api.create(SET, "sets-by-label", json!({"spec": {"clusterSelector": selector}})).await;
    team.place("p", json!({"clusterSets": ["sets-by-label"]}), "").await;
    until_reason("NoIntersection").await;
    team.bind("sets-by-label").await;
    team.until_decided("p", "d").await;
    team.place("p", json!({}), "a b c d").await;
    team.change("b", json!({"metadata": {"finalizers": ["example.com/held"]}})).await;
    team.api.delete(CLUSTER, "sets-b").await;
    team.api.delete(SET, "sets-by-label").await;
    team.until_decided("p", "a c").await;
    team.api.delete(SET_BINDING, "sets/sets").await;
    until_reason("NoManagedClusterSetBindings").await;
    team.bind("global").await;
    team.place("p", requiring(json!({"labelSelector": {"matchLabels": {"sets": "yes"}}})), "d")
        .await;

    team.api.delete(PLACEMENT, "sets/p").await;
    team.api.until_gone(PAGE, "sets/p-decision-1").await;
}

#[tokio::test]
async fn labels_claims_and_expressions_select() {
    let team = Team::new(paper_hub(), "facts").await;
    let claims = |url: &str, sizes: &str| json!({"clusterClaims": [{"name": "url", "value": url}, {"name": "sizes", "value": sizes}]});
    team.add("a", json!({"version": "1.30.2"}), claims("https://a", "[1, 2]")).await;
    team.add("b", json!({"version": "1.34.0"}), claims("https://b", "[4]")).await;
    team.add("c", json!({}), sized("1500m", "1Gi")).await;
    let by_claim =
        json!({"matchExpressions": [{"key": "url", "operator": "In", "values": ["https://b"]}]});
    team.place(
        "p",
        requiring(json!({"labelSelector": {"matchLabels": {"version": "1.30.2"}}})),
        "a",
    )
    .await;
    team.place("p", requiring(json!({"claimSelector": by_claim})), "b").await;
    team.place(
        "p",
        cel("quantity(managedCluster.status.allocatable.cpu).isGreaterThan(quantity('1'))"),
        "c",
    )
    .await;
    team.place("p", cel("managedCluster.status.clusterClaims.exists(c, c.name == 'sizes' && c.value.parseJSON().size() == 2)"), "a").await;
    team.place(
        "p",
        cel("semver(managedCluster.metadata.labels.version).isGreaterThan(semver('1.31.0'))"),
        "b",
    )
    .await;
    // The status follows the decisions, and may still tell of an earlier expression.
    let blames_c = |placement: &Value| {
        let errors = condition(&placement["status"], "towline.dev/ExpressionErrors");
        errors["reason"] == "EvaluationFailed" && text(&errors["message"]).contains("facts-c")
    };
    team.api.until(PLACEMENT, &team.path("p"), blames_c).await;
    team.change("c", json!({"metadata": {"labels": {"version": "2.0.0"}}})).await;
    team.until_decided("p", "b c").await;

    team.place("q", cel("managedCluster.scores('load').exists(s, s.value > 5)"), "").await;
    team.api.create(SCORE, "facts-a/load", json!({})).await;
    team.api
        .patch_status(SCORE, "facts-a/load", json!({"scores": [{"name": "cpu", "value": 6}]}))
        .await;
    team.until_decided("q", "a").await;
}

#[tokio::test]
async fn a_toleration_runs_out_with_no_other_event() {
    let team = Team::new(paper_hub(), "taints").await;
    team.add_plain(&["a", "b", "c"]).await;
    let taint = async |short, effect| {
        team.change(
            short,
            json!({"spec": {"taints": [{"key": "gpu", "value": "yes", "effect": effect}]}}),
        )
        .await
    };
    team.place("old", json!({}), "a b c").await;
    taint("a", "NoSelectIfNew").await;
    taint("b", "PreferNoSelect").await;
    team.place("new", json!({}), "b c").await;
    team.place("one", json!({"numberOfClusters": 1}), "c").await;
    team.place("timed", json!({"tolerations": [{"key": "gpu", "value": "yes", "effect": "NoSelect", "tolerationSeconds": 6}]}), "b c").await;
    team.place("any", json!({"tolerations": [{"operator": "Exists"}]}), "a b c").await;
    let before = tokio::time::Instant::now();
    taint("c", "NoSelect").await;
    team.until_decided("old", "a b").await;
    team.until_decided("timed", "b").await;
    assert!(before.elapsed() >= Duration::from_secs(5), "it left early");
    assert_eq!(team.decided("any").await, "a b c");
}

#[tokio::test]
async fn prioritizers_rank_and_names_break_ties() {
    let team = Team::new(paper_hub(), "ranks").await;
    team.add("a", json!({}), sized("4", "64Gi")).await;
    team.add("b", json!({}), sized("8", "8Gi")).await;
    team.place("first", json!({"numberOfClusters": 1}), "a").await;
    team.place("balanced", json!({"numberOfClusters": 1}), "b").await;
    team.place("memory", best_by(json!({"builtIn": "ResourceAllocatableMemory"})), "a").await;
    let mut steady = best_by(json!({"builtIn": "ResourceAllocatableCPU"}));
    team.place("cpu", steady.clone(), "b").await;
    let configurations = steady["prioritizerPolicy"]["configurations"].as_array_mut().unwrap();
    configurations.push(json!({"scoreCoordinate": {"builtIn": "Steady"}, "weight": 3}));
    team.place("steady", steady, "b").await;
    team.add("c", json!({}), sized("8001m", "1Gi")).await;
    team.until_decided("cpu", "c").await;
    assert_eq!(team.decided("steady").await, "b");

    let by_score =
        best_by(json!({"type": "AddOn", "addOn": {"resourceName": "load", "scoreName": "cpu"}}));
    team.place("scored", by_score, "a").await;
    team.api.create(SCORE, "ranks-c/load", json!({})).await;
    team.api
        .patch_status(SCORE, "ranks-c/load", json!({"scores": [{"name": "cpu", "value": 6}]}))
        .await;
    team.until_decided("scored", "c").await;
    let soon = jiff::Timestamp::from_second(jiff::Timestamp::now().as_second() + 2).unwrap();
    team.api.patch_status(SCORE, "ranks-c/load", json!({"validUntil": soon.to_string()})).await;
    team.until_decided("scored", "a").await;
}

#[tokio::test]
async fn groups_and_their_labels_follow_the_clusters() {
    let team = Team::new(paper_hub(), "groups").await;
    team.add_plain(&["a", "b", "c", "d"]).await;
    let canary = json!({"groupName": "canary", "groupClusterSelector": {"labelSelector": {"matchLabels": {"canary": "yes"}}}});
    let strategy =
        json!({"groupStrategy": {"decisionGroups": [canary], "clustersPerDecisionGroup": 2}});
    team.place("p", json!({"decisionStrategy": strategy}), "a b|c d").await;
    team.change("c", json!({"metadata": {"labels": {"canary": "yes"}}})).await;
    team.until_decided("p", "c|a b|d").await;
    let labels = |page: &Value| {
        ["index", "name"].map(|part| {
            page["metadata"]["labels"]
                [format!("cluster.open-cluster-management.io/decision-group-{part}")]
            .clone()
        })
    };
    assert_eq!(
        json!(team.pages("p").await.iter().map(labels).collect::<Vec<_>>()),
        json!([["0", "canary"], ["1", ""], ["2", ""]])
    );
    let placement = team
        .api
        .until(PLACEMENT, "groups/p", |p| items(&p["status"]["decisionGroups"]).len() == 3)
        .await;
    assert_eq!(
        placement["status"]["decisionGroups"][0],
        json!({"decisionGroupIndex": 0, "decisionGroupName": "canary", "decisions": ["p-decision-1"], "clusterCount": 1})
    );
    team.api.delete(CLUSTER, "groups-c").await;
    team.until_decided("p", "a b|d").await;
}

#[tokio::test]
async fn explain_gives_each_clusters_reason_and_previews_a_file() {
    let team = Team::new(paper_hub(), "told").await;
    team.add_plain(&["a", "b", "c"]).await;
    team.change("a", json!({"spec": {"taints": [{"key": "gpu", "effect": "NoSelect"}]}})).await;
    team.place("p", json!({"numberOfClusters": 1}), "b").await;
    let explain =
        async |args: &[&str]| paper_hub().towline(&[&["explain", "-n=told"], args].concat()).await;
    let row = |table: &str, cluster: &str| {
        table.lines().find(|line| line.starts_with(cluster)).unwrap().to_owned()
    };
    let table = explain(&["placement", "p"]).await.ok();
    assert_says(row(&table, "told-a"), "taint gpu:NoSelect is not tolerated");
    assert_says(row(&table, "told-b"), "yes");
    assert_says(row(&table, "told-c"), "outranked");

    let folder = scratch("told");
    let file = |spec: &str| {
        write(
            folder.join("p.yaml"),
            format!(
                "\u{feff}---\r\n---\r\nkind: Placement\r\nmetadata: {{name: p}}\r\nspec: {spec}\r\n"
            ),
        )
    };
    let preview = async |spec| explain(&["-f", file(spec).to_str().unwrap()]).await;
    assert_says(row(&preview("{numberOfClusters: 2}").await.ok(), "told-c"), "yes (new)");
    preview("{numberOfCluster: 2}").await.fails_with("has no field spec.numberOfCluster");
    preview("{numberOfClusters: -1}").await.fails_with("numberOfClusters is negative");
    preview("{}\r\nsepc: {}").await.fails_with("has no field sepc");
    preview(
        "{prioritizerPolicy: {configurations: [{scoreCoordinate: {builtIn: Steady}, weight: 50}]}}",
    )
    .await
    .fails_with("from -10 to 10");
    let bound = "{}\r\n---\r\nkind: ManagedClusterSetBinding\r\nmetadata: {name: global}";
    assert_says(preview(bound).await.ok(), "Bound sets: global, told.");
    explain(&["placement", "absent"]).await.fails_with("there is no Placement absent");
    assert_eq!(team.decided("p").await, "b");
}
