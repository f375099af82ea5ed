use super::*;

const VOLUME_CLAIM: Kind = Kind("v1", "PersistentVolumeClaim", "persistentvolumeclaims");

#[tokio::test]
async fn creations_changes_and_deletions_of_any_kind_reach_the_members() {
    const WIDGET: Kind = Kind("kinds.example.com/v1", "Widget", "widgets");
    let (team, [one, two, three]) = in_fleet("kinds").await;
    team.api.patch(NAMESPACE, "kinds", json!({"metadata": {"labels": {"from": "hub"}}})).await;
    let named = |kind: Kind, name| json!({"apiVersion": kind.0, "kind": kind.1, "name": name});
    let selectors = json!({"resourceSelectors": [named(CRD, "widgets.kinds.example.com"), named(CLUSTER_ROLE, "kinds:reader")]});
    team.api
        .create(HUB_WIDE_POLICY, "kinds", json!({"spec": sending(&[], &["one", "two"], selectors)}))
        .await;
    team.apply(
        POLICY,
        "p",
        sending(&[DEPLOYMENT, SERVICE, POD, JOB, ROLE, WIDGET], &["one", "two"], json!({})),
    )
    .await;
    team.put(CRD, crd(WIDGET, "Namespaced")).await;
    team.api.until_condition(CRD, "widgets.kinds.example.com", "Established", "True").await;
    team.api.until_present(ACCOUNT, "kinds/default").await;
    let pod = json!({"restartPolicy": "Never", "containers": [{"name": "main", "image": "web:1"}]});
    let objects = [
        (DEPLOYMENT, deployment("kinds/it", "web:1")),
        (SERVICE, SERVICE.object("kinds/it", json!({"spec": {"ports": [{"port": 80}]}}))),
        (POD, POD.object("kinds/it", json!({"spec": pod}))),
        (JOB, JOB.object("kinds/it", json!({"spec": {"template": {"spec": pod}}}))),
        (ROLE, ROLE.object("kinds/it", json!({}))),
        (WIDGET, WIDGET.object("kinds/it", json!({"spec": {"size": 1}}))),
        (CLUSTER_ROLE, CLUSTER_ROLE.object("kinds:reader", json!({}))),
    ];
    let follow = async |(kind, mut object): (Kind, Value)| {
        let path = towline_control::Key::of_json(&object).to_string();
        object["metadata"]["labels"] = json!({"old": "yes"});
        team.put(kind, object).await;
        let (first, _) =
            tokio::join!(one.until_present(kind, &path), two.until_present(kind, &path));
        one.patch(kind, &path, json!({"metadata": {"labels": {"own": "yes"}}})).await;
        team.api
            .patch(kind, &path, json!({"metadata": {"labels": {"old": null, "new": "yes"}}}))
            .await;
        let second =
            one.until(kind, &path, |live| live["metadata"]["labels"]["new"] == "yes").await;
        let labels = &second["metadata"]["labels"];
        assert_eq!(
            json!([labels["old"], labels["own"], labels["karmada.io/managed"]]),
            json!([null, "yes", "true"]),
            "{kind:?}"
        );
        assert_eq!(second["spec"], first["spec"], "the member's own fields of {kind:?}");
        team.api.delete(kind, &path).await;
        tokio::join!(one.until_gone(kind, &path), two.until_gone(kind, &path));
    };
    futures::future::join_all(objects.map(follow)).await;
    team.apply(POLICY, "p", sending(&[WIDGET], &["two"], json!({}))).await;
    team.api
        .patch(
            HUB_WIDE_POLICY,
            "kinds",
            json!({"spec": {"placement": {"clusterAffinity": {"clusterNames": ["two"]}}}}),
        )
        .await;
    pause(1).await;
    assert!(
        !one.get(CRD, "widgets.kinds.example.com").await.is_null(),
        "it may have the member's own objects"
    );
    team.api.delete(CRD, "widgets.kinds.example.com").await;
    one.until_gone(CRD, "widgets.kinds.example.com").await;
    team.api.until_gone(WORK, "one/towline-namespace-kinds").await;
    let namespace = one.get(NAMESPACE, "kinds").await;
    assert_eq!(
        json!([namespace["metadata"]["labels"]["from"], namespace["status"]["phase"]]),
        json!(["hub", "Active"])
    );
    assert_eq!(three.get(NAMESPACE, "kinds").await, Value::Null);
}

#[tokio::test]
async fn an_object_that_a_member_has_is_neither_adopted_nor_deleted_until_overwrite() {
    let (team, [one, two, _]) = in_fleet("clash").await;
    one.create(NAMESPACE, "clash", json!({})).await;
    let theirs = one.create(CONFIG_MAP, "clash/c", config_map("clash/c", "theirs")).await;
    let policy =
        async |rest| team.apply(POLICY, "p", sending(&[CONFIG_MAP], &["one", "two"], rest)).await;
    policy(json!({})).await;
    team.put(CONFIG_MAP, config_map("clash/c", "ours")).await;
    team.until_told("c-configmap", "set conflictResolution to Overwrite").await;
    two.until_present(CONFIG_MAP, "clash/c").await;
    team.api.delete(CONFIG_MAP, "clash/c").await;
    until("the works to go", async || team.propagated().await, Vec::is_empty).await;
    assert_eq!(one.get(CONFIG_MAP, "clash/c").await, theirs);

    team.put(CONFIG_MAP, config_map("clash/c", "ours")).await;
    team.until_told("c-configmap", "set conflictResolution to Overwrite").await;
    policy(json!({"conflictResolution": "Overwrite", "preserveResourcesOnDeletion": true})).await;
    assert_eq!(
        uid(&one.until(CONFIG_MAP, "clash/c", |live| live["data"]["key"] == "ours").await),
        uid(&theirs)
    );
    team.api.delete(CONFIG_MAP, "clash/c").await;
    until("the works to go", async || team.propagated().await, Vec::is_empty).await;
    for member in [one, two] {
        let kept = member.get(CONFIG_MAP, "clash/c").await;
        assert_eq!(
            json!([
                kept["data"]["key"],
                kept["metadata"]["labels"],
                kept["metadata"]["annotations"]
            ]),
            json!(["ours", null, null])
        );
    }
}

#[tokio::test]
async fn a_members_own_fields_survive_and_suspension_holds_changes_and_repairs() {
    let (team, [one, two, _]) = in_fleet("held").await;
    let policy = async |rest| {
        team.apply(POLICY, "p", sending(&[DEPLOYMENT, VOLUME_CLAIM], &["one", "two"], rest)).await
    };
    let set_image = async |api: &Api, image: &str| {
        api.patch(DEPLOYMENT, "held/web", json!({"spec": deployment("held/web", image)["spec"]}))
            .await
    };
    let until_image = async |api: &Api, image: &str| {
        api.until(DEPLOYMENT, "held/web", |live| container(live)["image"] == image).await
    };
    policy(json!({})).await;
    team.deploy(1).await;
    team.api.patch(DEPLOYMENT, "held/web", json!({"metadata": {"labels": {"resourcetemplate.karmada.io/retain-replicas": "true"}}})).await;
    one.until(DEPLOYMENT, "held/web", |live| {
        !live["metadata"]["labels"]["resourcetemplate.karmada.io/retain-replicas"].is_null()
    })
    .await;
    one.patch(DEPLOYMENT, "held/web", json!({"spec": {"replicas": 9}})).await;
    team.deploy(2).await;
    set_image(&team.api, "web:2").await;
    assert_eq!(until_image(&one, "web:2").await["spec"]["replicas"], 9);
    team.apply(
        VOLUME_CLAIM,
        "data",
        json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}),
    )
    .await;
    one.until_present(VOLUME_CLAIM, "held/data").await;
    one.patch(VOLUME_CLAIM, "held/data", json!({"spec": {"volumeName": "theirs"}})).await;
    team.api
        .patch(
            VOLUME_CLAIM,
            "held/data",
            json!({"metadata": {"labels": {"new": "yes"}}, "spec": {"volumeName": "the-hubs"}}),
        )
        .await;
    assert_eq!(
        one.until(VOLUME_CLAIM, "held/data", |live| live["metadata"]["labels"]["new"] == "yes")
            .await["spec"]["volumeName"],
        "theirs"
    );

    policy(json!({"suspension": {"dispatchingOnClusters": {"clusterNames": ["one"]}}})).await;
    team.api
        .until(BINDING, "held/web-deployment", |binding| binding["spec"]["suspension"].is_object())
        .await;
    set_image(&team.api, "web:3").await;
    until_image(&two, "web:3").await;
    team.until_told("web-deployment", "Dispatching is suspended").await;
    pause(1).await;
    assert_eq!(container(&one.get(DEPLOYMENT, "held/web").await)["image"], "web:2");
    set_image(&one, "hotfix").await;
    pause(1).await;
    assert_eq!(container(&one.get(DEPLOYMENT, "held/web").await)["image"], "hotfix");
    policy(json!({"suspension": {"dispatching": false}})).await;
    until_image(&one, "web:3").await;
    policy(json!({"suspension": {"dispatching": true}})).await;
    team.api
        .until(BINDING, "held/web-deployment", |binding| {
            binding["spec"]["suspension"]["dispatching"] == true
        })
        .await;
    team.api.delete(DEPLOYMENT, "held/web").await;
    one.until_gone(DEPLOYMENT, "held/web").await;
}

#[tokio::test]
async fn dependencies_go_wherever_any_of_their_workloads_does() {
    let (team, [one, two, _]) = in_fleet("needs").await;
    let needed = [
        (CONFIG_MAP, "needs/it"),
        (SECRET, "needs/it"),
        (VOLUME_CLAIM, "needs/it"),
        (ACCOUNT, "needs/it"),
    ];
    for (name, cluster) in [("first", "one"), ("second", "two")] {
        let selectors = json!([{"apiVersion": "apps/v1", "kind": "Deployment", "name": name}]);
        let rest = json!({"resourceSelectors": selectors, "propagateDeps": true});
        team.apply(POLICY, name, sending(&[], &[cluster], rest)).await;
        let mut workload = deployment(&team.path(name), "web:1");
        let pod = &mut workload["spec"]["template"]["spec"];
        pod["volumes"] = json!([{"name": "a", "configMap": {"name": "it"}}, {"name": "b", "secret": {"secretName": "it"}}, {"name": "c", "persistentVolumeClaim": {"claimName": "it"}}]);
        pod["serviceAccountName"] = "it".into();
        team.put(DEPLOYMENT, workload).await;
    }
    one.until_present(DEPLOYMENT, "needs/first").await;
    for (kind, path) in needed {
        let claim = json!({"spec": {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}});
        team.api.create(kind, path, if kind.1 == VOLUME_CLAIM.1 { claim } else { json!({}) }).await;
        tokio::join!(one.until_present(kind, path), two.until_present(kind, path));
    }
    let before = one.get(SECRET, "needs/it").await;
    team.api.delete(BINDING, "needs/first-deployment").await;
    team.api
        .patch(POLICY, "needs/second", json!({"spec": {"conflictResolution": "Overwrite"}}))
        .await;
    team.api
        .until(BINDING, "needs/it-secret", |binding| {
            binding["spec"]["conflictResolution"] == "Overwrite"
        })
        .await;
    team.api.delete(DEPLOYMENT, "needs/second").await;
    two.until_gone(SECRET, "needs/it").await;
    assert_eq!(uid(&one.get(SECRET, "needs/it").await), uid(&before));
    assert!(
        !two.get(VOLUME_CLAIM, "needs/it").await.is_null(),
        "its data stays while any dependent does"
    );
    team.api.delete(DEPLOYMENT, "needs/first").await;
    two.until_gone(VOLUME_CLAIM, "needs/it").await;
    one.until_gone(CONFIG_MAP, "needs/it").await;
    team.api.until_gone(BINDING, "needs/it-configmap").await;
}

#[tokio::test]
async fn overrides_follow_their_policies_and_the_clusters_labels() {
    let (team, [one, two, _]) = in_fleet("changed").await;
    team.apply(POLICY, "p", sending(&[DEPLOYMENT, CONFIG_MAP], &["one", "two"], json!({}))).await;
    team.deploy(1).await;
    team.put(CONFIG_MAP, config_map("changed/c", "port: 1")).await;
    one.until_present(DEPLOYMENT, "changed/web").await;
    let for_mirrored = |kind, overriders: Value| json!({"resourceSelectors": selecting(&[kind]), "overrideRules": [{"targetCluster": {"labelSelector": {"matchLabels": {"mirrored": "yes"}}}, "overriders": overriders}]});
    let registry = json!({"imageOverrider": [{"component": "Registry", "operator": "replace", "value": "mirror.example"}], "annotationsOverrider": [{"operator": "add", "value": {"a": "b"}}]});
    team.apply(OVERRIDE, "image", for_mirrored(DEPLOYMENT, registry)).await;
    let port = json!({"fieldOverrider": [{"fieldPath": "/data/key", "yaml": [{"subPath": "/port", "operator": "replace", "value": 2}]}]});
    team.apply(OVERRIDE, "port", for_mirrored(CONFIG_MAP, port)).await;
    team.api.patch(CLUSTER, "two", json!({"metadata": {"labels": {"mirrored": "yes"}}})).await;
    two.until(DEPLOYMENT, "changed/web", |live| container(live)["image"] == "mirror.example/web:1")
        .await;
    two.until(CONFIG_MAP, "changed/c", |live| live["data"]["key"] == "port: 2\n").await;
    assert_eq!(container(&one.get(DEPLOYMENT, "changed/web").await)["image"], "web:1");
    let told = fleet().hub.towline(&["explain", "deployment", "web", "-n=changed"]).await.ok();
    assert_says(told.lines().find(|line| line.starts_with("two")).unwrap(), "OverridePolicy image");
    assert_says(
        told.lines().find(|line| line.starts_with("three")).unwrap(),
        "outside the affinity",
    );

    team.apply(
        OVERRIDE,
        "image",
        for_mirrored(
            DEPLOYMENT,
            json!({"plaintext": [{"path": "/spec/absent", "operator": "remove"}]}),
        ),
    )
    .await;
    team.until_told("web-deployment", "OverridePolicy image, rule 0: cannot remove /spec/absent")
        .await;
    team.deploy(2).await;
    one.until(DEPLOYMENT, "changed/web", |live| live["spec"]["replicas"] == 2).await;
    assert_eq!(
        container(&two.get(DEPLOYMENT, "changed/web").await)["image"],
        "mirror.example/web:1"
    );
    team.api.delete(OVERRIDE, "changed/image").await;
    let plain =
        two.until(DEPLOYMENT, "changed/web", |live| container(live)["image"] == "web:1").await;
    assert_eq!(plain["metadata"]["annotations"]["a"], Value::Null);
}

#[tokio::test]
async fn a_megabyte_gets_through_and_what_cannot_is_named() {
    const BULKY: Kind = Kind("sizes.example.com/v1", "Bulky", "bulkies");
    let (team, [one, ..]) = in_fleet("sizes").await;
    let mut large = crd(BULKY, "Cluster");
    let fields = (0..4000).map(|number| {
        (format!("field{number}"), json!({"type": "string", "description": "d".repeat(200)}))
    });
    large["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"] = fields.collect();
    let selectors = json!({"resourceSelectors": [{"apiVersion": CRD.0, "kind": CRD.1, "name": "bulkies.sizes.example.com"}]});
    team.api
        .create(HUB_WIDE_POLICY, "sizes", json!({"spec": sending(&[], &["one"], selectors)}))
        .await;
    team.api.objects(CRD).create(&large).await.unwrap();
    team.apply(POLICY, "p", sending(&[CONFIG_MAP], &["one"], json!({}))).await;
    team.put(CONFIG_MAP, config_map("sizes/large", &"x".repeat(1_040_000))).await;
    team.put(CONFIG_MAP, config_map("sizes/escaped", &"<".repeat(400_000))).await;
    team.api.until_condition(BINDING, "sizes/large-configmap", "FullyApplied", "True").await;
    assert_eq!(text(&one.get(CONFIG_MAP, "sizes/large").await["data"]["key"]).len(), 1_040_000);
    team.until_told("escaped-configmap", "The work for ConfigMap sizes/escaped takes 240").await;
    one.until_condition(CRD, "bulkies.sizes.example.com", "Established", "True").await;
}

#[tokio::test]
async fn a_cluster_that_was_cut_off_loses_nothing() {
    let (team, local) = (Team::new(brief_hub(), "returning").await, member().api());
    let mut cluster = Cluster::on(brief_hub(), member(), "returning-edge").await;
    cluster.join(&[]).await;
    team.apply(POLICY, "p", sending(&[DEPLOYMENT], &["returning-edge"], divided())).await;
    team.deploy(2).await;
    let before = local.until_present(DEPLOYMENT, "returning/web").await;
    cluster.way.block();
    team.set_available("edge", "Unknown").await;
    team.deploy(3).await;
    team.until_told("web-deployment", "1 are down").await;
    cluster.way.unblock();
    assert_eq!(
        uid(&local.until(DEPLOYMENT, "returning/web", |live| live["spec"]["replicas"] == 3).await),
        uid(&before)
    );
    let [to_hub, _] = cluster.calls();
    assert!(!to_hub.iter().any(|call| call.ends_with("clusterqueries")), "it is asked nothing");
}
