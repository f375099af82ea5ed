//! What the API server refuses of the kinds that steer propagation, and what it lists of them.

use super::*;

#[tokio::test]
async fn a_mistake_is_refused_with_its_cause_and_each_kind_is_listed_with_its_columns() {
    let team = Team::new(paper_hub(), "validated").await;
    let web = json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"});
    let taint = json!({"key": "validated", "effect": "NoSchedule"});
    let rule = json!({"name": "night", "schedule": "0 22 * * *", "targetReplicas": 0});
    let external = json!({"type": "External", "external": {"metric": {"name": "m"}, "target": {"type": "Value", "value": "1"}}});
    let assigned = |hard| json!({"staticAssignments": [{"clusterName": "a", "hard": hard}]});
    let cases = [
        (
            TAINT_POLICY,
            json!({"taints": [taint]}),
            "EFFECT",
            vec![
                (json!({"taints": [taint, taint]}), "two taints have the same key and effect"),
                (json!({"taints": [{"key": "k", "effect": "Never"}]}), "Unsupported value"),
            ],
        ),
        (
            REBALANCER,
            json!({"workloads": [web]}),
            "FINISHED",
            vec![(json!({"workloads": []}), "at least 1 items")],
        ),
        (
            AUTOSCALER,
            json!({"scaleTargetRef": web, "maxReplicas": 2}),
            "MAXPODS",
            vec![
                (json!({"minReplicas": 3}), "maxReplicas must be at least minReplicas"),
                (json!({"metrics": [external]}), "External metrics are not supported"),
                (
                    json!({"metrics": [{"type": "Pods"}]}),
                    "set the one field that the metric's type names",
                ),
            ],
        ),
        (
            CRON,
            json!({"scaleTargetRef": web, "rules": [rule]}),
            "REFERENCE-NAME",
            vec![
                (json!({"rules": [rule, rule]}), "two rules have the same name"),
                (
                    json!({"rules": [{"name": "n", "schedule": "22:00", "targetReplicas": 0}]}),
                    "a schedule has five fields",
                ),
                (json!({"rules": [{"name": "n", "schedule": "@daily"}]}), "needs targetReplicas"),
            ],
        ),
        (
            QUOTA,
            json!({"overall": {"cpu": 1}}),
            "OVERALL",
            vec![
                (assigned(json!({"cpu": "1001m"})), "add up to more than overall"),
                (assigned(json!({"memory": "1Gi"})), "must also be in overall"),
                (json!({"overall": {"cpu": "-1"}}), "cannot be negative"),
            ],
        ),
        (
            SHARED_SERVICE,
            json!({"types": ["CrossCluster"]}),
            "ENDPOINTS",
            vec![(json!({"types": ["LoadBalancer"]}), "types cannot be changed")],
        ),
    ];
    for (kind, spec, column, mistakes) in cases {
        let is_global = [TAINT_POLICY.1, REBALANCER.1].contains(&kind.1);
        let path = if is_global { "validated" } else { "validated/validated" };
        team.api.create(kind, path, json!({"spec": spec})).await;
        for (mistake, cause) in mistakes {
            let changed = team.api.objects(kind).merge(&key(path), &json!({"spec": mistake})).await;
            assert_says(changed.unwrap_err().to_string(), cause);
        }
        let listed = paper_hub().towline(&["get", kind.2, "--namespace=validated"]).await.ok();
        assert_says(&listed, column);
        assert_says(&listed, "validated");
        team.api.delete(kind, path).await;
    }
}
