use super::*;

impl Team {
    async fn until_held_by(&self, policy: Value) {
        let holder = |object: &Value| {
            let annotations = &object["metadata"]["annotations"];
            json!(
                annotations["propagationpolicy.karmada.io/name"]
                    .as_str()
                    .or(annotations["clusterpropagationpolicy.karmada.io/name"].as_str())
            )
        };
        for (kind, name) in [(DEPLOYMENT, "web"), (BINDING, "web-deployment")] {
            self.api
                .until(kind, &self.path(name), |object| {
                    !object.is_null() && holder(object) == policy
                })
                .await;
        }
    }

    fn naming_web(&self, cluster: &str, mut rest: Value) -> Value {
        rest["resourceSelectors"] = json!([{"apiVersion": "apps/v1", "kind": "Deployment", "namespace": self.name, "name": "web"}]);
        sending(&[], &[&self.cluster(cluster)], rest)
    }
}

#[tokio::test]
async fn a_claim_sticks_until_it_is_preempted_or_released() {
    let (team, long) = (Team::new(paper_hub(), "claims").await, "p".repeat(100));
    team.add_plain(&["a", "b", "c"]).await;
    let preempting = |priority: u8| json!({"priority": priority, "preemption": "Always"});
    team.api
        .create(HUB_WIDE_POLICY, "claims-low", json!({"spec": team.naming_web("a", json!({}))}))
        .await;
    team.deploy(1).await;
    team.until_held_by(json!("claims-low")).await;
    team.api
        .create(
            HUB_WIDE_POLICY,
            "claims-high",
            json!({"spec": team.naming_web("b", preempting(9))}),
        )
        .await;
    team.until_moved("b=1").await;

    team.apply(POLICY, &long, team.naming_web("c", json!({"priority": 5}))).await;
    team.until_told("web-deployment", "Only preemption takes it").await;
    team.apply(POLICY, &long, team.naming_web("c", preempting(5))).await;
    team.until_held_by(json!(long)).await;
    team.apply(POLICY, "second", team.naming_web("a", preempting(3))).await;
    team.until_moved("c=1").await;
    team.keeps_shares("c=1").await;
    team.apply(POLICY, &long, team.naming_web("c", preempting(1))).await;
    team.until_moved("a=1").await;
    let told = paper_hub().towline(&["explain", "deploy/web", "-n=claims"]).await.ok();
    assert_says(
        &told,
        "PropagationPolicy second selects it by name with priority 3, and is the policy in use.",
    );
    assert_says(
        &told,
        "ClusterPropagationPolicy claims-high selects it by name with priority 9, and ranks lower.",
    );

    for (kind, path) in [
        (HUB_WIDE_POLICY, "claims-low".into()),
        (HUB_WIDE_POLICY, "claims-high".into()),
        (POLICY, team.path(&long)),
    ] {
        team.api.delete(kind, &path).await;
    }
    pause(1).await;
    team.apply(POLICY, "second", sending(&[SERVICE], &[], json!({}))).await;
    team.until_held_by(Value::Null).await;
    team.deploy(7).await;
    team.until_told("web-deployment", "No policy selects the template").await;
    team.keeps_shares("a=1").await;
    team.apply(POLICY, "third", team.naming_web("b", json!({}))).await;
    team.until_moved("b=7").await;
    team.api.delete(POLICY, "claims/third").await;
    team.until_held_by(Value::Null).await;
    team.api.delete(BINDING, "claims/web-deployment").await;
    team.until_shares("").await;
}

#[tokio::test]
async fn a_lazy_policy_waits_for_the_templates_next_edit() {
    let team = Team::new(paper_hub(), "lazy").await;
    team.add_plain(&["a", "b"]).await;
    let lazy = |cluster| team.naming_web(cluster, json!({"activationPreference": "Lazy"}));
    team.deploy(1).await;
    pause(2).await;
    team.apply(POLICY, "p", lazy("a")).await;
    team.api
        .until(DEPLOYMENT, "lazy/web", |web| {
            web["metadata"]["annotations"]["propagationpolicy.karmada.io/name"] == "p"
        })
        .await;
    team.keeps_shares("").await;
    team.deploy(2).await;
    team.until_shares("a=2").await;
    team.apply(POLICY, "p", lazy("b")).await;
    team.api
        .patch(
            DEPLOYMENT,
            "lazy/web",
            json!({"metadata": {"labels": {"own.karmada.io/key": "value"}}}),
        )
        .await;
    team.keeps_shares("a=2").await;
    team.deploy(3).await;
    team.until_moved("b=3").await;
    team.apply(POLICY, "p", team.naming_web("a", json!({}))).await;
    team.until_moved("a=3").await;
}

#[tokio::test]
async fn duplicates_follow_the_fleet_and_divided_replicas_stay_put() {
    let team = Team::new(paper_hub(), "moves").await;
    team.add("a", json!({"topology.kubernetes.io/region": "east"}), json!({})).await;
    team.add(
        "b",
        json!({}),
        json!({"clusterClaims": [{"name": "region.open-cluster-management.io", "value": "west"}]}),
    )
    .await;
    team.apply(POLICY, "p", team.within(json!({}))).await;
    team.deploy(6).await;
    team.until_shares("a=6 b=6").await;
    team.add_plain(&["c"]).await;
    team.until_shares("a=6 b=6 c=6").await;
    team.change("c", json!({"metadata": {"labels": {SET_LABEL: "elsewhere"}}})).await;
    team.until_shares("a=6 b=6").await;
    let western = json!({"fieldSelector": {"matchExpressions": [{"key": "region", "operator": "In", "values": ["west"]}]}});
    team.apply(POLICY, "p", team.within(json!({"placement": {"clusterAffinity": western}}))).await;
    team.until_shares("b=6").await;
    let one_region =
        json!([{"spreadByField": "region", "maxGroups": 1}, {"spreadByField": "cluster"}]);
    team.apply(POLICY, "p", team.within(json!({"placement": {"spreadConstraints": one_region}})))
        .await;
    team.keeps_shares("b=6").await;

    team.apply(POLICY, "p", team.within(divided())).await;
    team.until_moved("a=3 b=3").await;
    team.change("c", json!({"metadata": {"labels": {SET_LABEL: "moves"}}})).await;
    team.keeps_shares("a=3 b=3").await;
    let before = team.propagated().await;
    team.api.delete(BINDING, "moves/web-deployment").await;
    team.keeps_shares("a=3 b=3").await;
    assert_eq!(
        team.propagated().await.iter().map(uid).collect::<Vec<_>>(),
        before.iter().map(uid).collect::<Vec<_>>()
    );
    team.api
        .patch(
            DEPLOYMENT,
            "moves/web",
            json!({"metadata": {"annotations": {"towline.dev/rebalance": "1"}}}),
        )
        .await;
    team.until_moved("a=2 b=2 c=2").await;
    team.api.delete(CLUSTER, "moves-b").await;
    team.until_shares("a=3 c=3").await;
    team.deploy(0).await;
    team.keeps_shares("a=0 c=0").await;
    team.api.delete(DEPLOYMENT, "moves/web").await;
    team.until_shares("").await;
    team.api.until_gone(BINDING, "moves/web-deployment").await;
}

#[tokio::test]
async fn a_deleted_namespace_takes_its_workloads_along() {
    let team = Team::new(paper_hub(), "doomed").await;
    team.add_plain(&["a"]).await;
    team.api
        .create(HUB_WIDE_POLICY, "doomed", json!({"spec": team.naming_web("a", json!({}))}))
        .await;
    team.deploy(1).await;
    team.until_shares("a=1").await;
    // The binding goes first, as it may when the namespace is emptied.
    team.api.delete(NAMESPACE, "doomed").await;
    team.api.delete(BINDING, "doomed/web-deployment").await;
    team.until_shares("").await;
    team.api.until_gone(NAMESPACE, "doomed").await;
}

#[tokio::test]
async fn a_job_keeps_its_clusters_and_completions_and_never_runs_twice() {
    let team = Team::new(paper_hub(), "jobs").await;
    team.add_plain(&["a", "b"]).await;
    let policy = async |mut spec: Value| {
        spec["resourceSelectors"] = selecting(&[JOB]);
        team.apply(POLICY, "p", team.within(spec)).await
    };
    let until_parts = async |expected: Value| {
        let part = |work: &Value| {
            ["parallelism", "completions"]
                .map(|field| work["spec"]["workload"]["manifests"][0]["spec"][field].clone())
        };
        until(
            "its parts",
            async || json!(team.propagated().await.iter().map(part).collect::<Vec<_>>()),
            |parts| *parts == expected,
        )
        .await
    };
    policy(divided()).await;
    let pod = json!({"restartPolicy": "Never", "containers": [{"name": "main", "image": "web:1"}]});
    team.apply(JOB, "it", json!({"parallelism": 4, "completions": 6, "template": {"spec": pod}}))
        .await;
    until_parts(json!([[2, 3], [2, 3]])).await;
    team.api.patch(JOB, "jobs/it", json!({"spec": {"parallelism": 1}})).await;
    until_parts(json!([[1, 3], [1, 3]])).await;
    let (start, ended) = ("2026-01-01T00:00:00Z", completed_job_conditions());
    team.api
        .patch_status(
            JOB,
            "jobs/it",
            json!({"startTime": start, "completionTime": start, "conditions": ended}),
        )
        .await;
    pause(1).await;
    policy(json!({})).await;
    team.add_plain(&["c"]).await;
    pause(1).await;
    assert_eq!(team.propagated().await.len(), 2);
}

#[tokio::test]
async fn terms_fall_through_and_a_rebalance_returns_to_the_first() {
    let team = Team::new(paper_hub(), "terms").await;
    team.add_plain(&["a", "b"]).await;
    team.change("a", json!({"spec": {"taints": [{"key": "gpu", "effect": "NoSelectIfNew"}]}}))
        .await;
    let terms = ["a", "b"]
        .map(|short| json!({"affinityName": short, "clusterNames": [team.cluster(short)]}));
    let tolerating = |tolerations: Value| json!({"resourceSelectors": selecting(&[DEPLOYMENT]), "placement": {"clusterAffinities": terms, "clusterTolerations": tolerations}});
    team.apply(POLICY, "p", tolerating(json!([]))).await;
    team.deploy(1).await;
    team.until_shares("b=1").await;
    team.apply(POLICY, "p", tolerating(json!([{"key": "gpu", "effect": "NoSchedule"}]))).await;
    team.keeps_shares("b=1").await;
    team.api
        .patch(
            BINDING,
            "terms/web-deployment",
            json!({"spec": {"rescheduleTriggeredAt": "2030-01-01T00:00:00Z"}}),
        )
        .await;
    team.until_moved("a=1").await;
    team.until_told("web-deployment", r#""schedulerObservingAffinityName":"a""#).await;
}

#[tokio::test]
async fn a_mistake_is_named_and_moves_nothing() {
    let team = Team::new(paper_hub(), "slips").await;
    team.add_plain(&["a"]).await;
    team.apply(POLICY, "p", team.within(json!({}))).await;
    team.deploy(1).await;
    team.until_shares("a=1").await;
    let by_field = json!({"clusterAffinity": {"fieldSelector": {"matchExpressions": [{"key": "regoin", "operator": "In", "values": ["a"]}]}}});
    for (spec, words) in [
        (sending(&[DEPLOYMENT], &["typo"], json!({})), "NoClusterFit"),
        (team.within(json!({"placement": by_field})), "is not provider, region or zone"),
        (
            team.within(json!({"dependentOverrides": ["absent"]})),
            "waits for the override policy absent",
        ),
    ] {
        team.apply(POLICY, "p", spec).await;
        let binding = team.until_told("web-deployment", words).await;
        team.api.delete(BINDING, "slips/web-deployment").await;
        team.api
            .until(BINDING, "slips/web-deployment", |new| {
                new["status"].is_object() && uid(new) != uid(&binding)
            })
            .await;
        assert_eq!(team.shares().await, "a=1");
    }
    for (kind, words) in [
        (Kind("apps/v1", "Deploymnet", ""), "no objects of kind Deploymnet"),
        (Kind("autoscaling/v1", "HorizontalPodAutoscaler", ""), "is propagated as autoscaling/v2"),
        (CLUSTER_ROLE, "needs a ClusterPropagationPolicy"),
        (WORK, "never propagated"),
    ] {
        team.apply(POLICY, "kinds", sending(&[kind], &[], json!({}))).await;
        team.api
            .until(POLICY, "slips/kinds", |policy| {
                text(&policy["metadata"]["annotations"]["towline.dev/problem"]).contains(words)
            })
            .await;
    }
    team.apply(POLICY, "kinds", sending(&[SERVICE], &["slips-a", "slips-z"], json!({}))).await;
    team.api
        .until(POLICY, "slips/kinds", |policy| {
            policy["metadata"]["annotations"]["towline.dev/problem"]
                == "there is no cluster slips-z"
        })
        .await;
    let status = paper_hub().towline(&["status", "--all", "-n", "slips"]).await.ok();
    assert_says(&status, "PropagationPolicy slips/kinds: there is no cluster slips-z.");
    assert_says(&status, "towline explain propagationpolicy/kinds -n slips");
    let told = explained(paper_hub(), "propagationpolicy/kinds", "slips").await;
    assert_says(told, "Problem: there is no cluster slips-z.");
    let elsewhere = json!({"resourceSelectors": [{"apiVersion": "v1", "kind": "Secret", "namespace": "default"}]});
    let labelling = json!({"labelsOverrider": [{"operator": "add", "value": {"a": "b"}}]});
    for (kind, spec, words) in [
        (POLICY, elsewhere.clone(), "another namespace"),
        (OVERRIDE, elsewhere, "another namespace"),
        (POLICY, team.within(json!({"preemption": "Always"})), "needs a name"),
        (
            OVERRIDE,
            json!({"overriders": labelling, "overrideRules": [{"overriders": labelling}]}),
            "cannot both be set",
        ),
    ] {
        assert_says(
            team.api
                .try_create(kind, "slips/refused", json!({"spec": spec}))
                .await
                .unwrap_err()
                .to_string(),
            words,
        );
    }
    team.api.patch(DEPLOYMENT, "slips/web", json!({"metadata": {"labels": {"resourcetemplate.karmada.io/deletion-protected": "Always"}}})).await;
    assert_says(
        team.api
            .objects(DEPLOYMENT)
            .delete(&key("slips/web"), Value::Null)
            .await
            .unwrap_err()
            .to_string(),
        "deletion-protected",
    );
}

#[tokio::test]
async fn the_hubs_pod_propagates_only_when_asked() {
    let plane = Plane::podless("propagating-pod").await;
    let _operator = plane.run_operator().await;
    plane.towline(&["init", IMAGE]).await.ok();
    assert!(
        args(&plane.api().until_present(DEPLOYMENT, HUB_PODS).await)
            .contains(&"--controllers=*,-propagation")
    );
    assert_eq!(plane.api().get(CRD, "propagationpolicies.policy.karmada.io").await, Value::Null);
    plane.towline(&["init", "--propagation"]).await.ok();
    plane
        .api()
        .until(DEPLOYMENT, HUB_PODS, |pods| {
            args(pods).iter().all(|arg| !arg.starts_with("--controllers"))
        })
        .await;
    let _hub = plane.run_pod(HUB_PODS).await;
    let team = Team::on(plane.api(), "pod").await;
    team.add_plain(&["a"]).await;
    team.apply(POLICY, "p", team.within(json!({}))).await;
    team.deploy(2).await;
    team.until_shares("a=2").await;
    team.api
        .until(DEPLOYMENT, "pod/web", |web| {
            condition(&web["status"], "Available")["status"] == "False"
        })
        .await;

    let writes = || plane.writes_of("system:serviceaccount:open-cluster-management-hub");
    pause(1).await;
    let before = writes();
    pause(3).await;
    assert_eq!(writes(), before, "it is quiet at rest");
    team.api.delete(DEPLOYMENT, "pod/web").await;
    team.until_shares("").await;
}

#[tokio::test]
async fn a_policy_that_cannot_be_read_keeps_its_templates() {
    let team = Team::new(paper_hub(), "misread").await;
    team.add_plain(&["a", "b"]).await;
    team.apply(POLICY, "main", team.naming_web("a", json!({"priority": 10}))).await;
    team.deploy(1).await;
    team.until_held_by(json!("main")).await;
    team.apply(POLICY, "fallback", team.naming_web("b", json!({}))).await;
    team.api.patch(POLICY, &team.path("main"), json!({"spec": {"priority": 10.0000000001}})).await;
    paper_hub().until_logged("misread/main is left alone").await;
    team.keeps_shares("a=1").await;
    let said = paper_hub().towline(&["explain", "deployment/web", "-n", "misread"]).await.ok();
    assert_says(&said, "PropagationPolicy misread/main cannot be read");
    assert!(!said.contains("fallback"), "{said}");

    team.api.patch(POLICY, &team.path("main"), json!({"spec": {"priority": 10}})).await;
    team.deploy(2).await;
    team.until_shares("a=2").await;
}
