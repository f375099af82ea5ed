//! Dividing replicas that have an index or an ordinal.

use super::*;

impl Team {
    /// Divides objects of the kind between `a` and `b`, by the weights 4 and 6.
    async fn dividing(name: &str, kind: Kind) -> Self {
        let team = Self::new(paper_hub(), name).await;
        team.add_plain(&["a", "b"]).await;
        let weight = |short, weight| json!({"targetCluster": {"clusterNames": [team.cluster(short)]}, "weight": weight});
        let weights = json!({"staticWeightList": [weight("a", 4), weight("b", 6)]});
        let placement = json!({"replicaScheduling": {"weightPreference": weights}});
        let spec = json!({"resourceSelectors": selecting(&[kind]), "placement": placement});
        team.apply(POLICY, "p", spec).await;
        team
    }

    /// For each work of the object: its cluster, and one field of the spec that it carries.
    async fn parts(&self, name: &str, field: &str) -> Value {
        let part = |work: &Value| {
            let manifest = &work["spec"]["workload"]["manifests"][0];
            (manifest["metadata"]["name"] == name)
                .then(|| json!([work["metadata"]["namespace"], manifest["spec"][field]]))
        };
        self.propagated().await.iter().filter_map(part).collect()
    }
}

#[tokio::test]
async fn an_indexed_job_runs_whole_on_one_cluster_and_other_jobs_are_divided() {
    let team = Team::dividing("indexes", JOB).await;
    let pod =
        json!({"restartPolicy": "Never", "containers": [{"name": "main", "image": "task:1"}]});
    let indexed = json!({"completionMode": "Indexed", "completions": 4, "parallelism": 4, "template": {"spec": pod}});
    team.apply(JOB, "indexed", indexed).await;
    team.apply(
        JOB,
        "split",
        json!({"completions": 10, "parallelism": 5, "template": {"spec": pod}}),
    )
    .await;
    team.until_told("indexed-job", "An Indexed Job is not divided").await;
    team.until_told("split-job", "It has its clusters").await;
    assert_eq!(team.parts("indexed", "completions").await, json!([["indexes-b", 4]]));
    assert_eq!(team.parts("indexed", "parallelism").await, json!([["indexes-b", 4]]));
    assert_eq!(
        team.parts("split", "completions").await,
        json!([["indexes-a", 4], ["indexes-b", 6]])
    );
    let told = paper_hub().towline(&["explain", "job/indexed", "-n=indexes"]).await.ok();
    assert_says(told, "NotDivided: An Indexed Job is not divided");

    team.api
        .patch(JOB, "indexes/indexed", json!({"spec": {"completions": 6, "parallelism": 6}}))
        .await;
    let completions = async || team.parts("indexed", "completions").await;
    until("more indexes", completions, |parts| *parts == json!([["indexes-b", 6]])).await;
}

#[tokio::test]
async fn a_stateful_set_is_divided_and_an_override_keeps_its_ordinals_apart() {
    const STATEFUL: Kind = Kind("apps/v1", "StatefulSet", "statefulsets");
    let team = Team::dividing("ordinals", STATEFUL).await;
    let mut spec = deployment("ordinals/db", "db:1")["spec"].take();
    spec["replicas"] = 5.into();
    team.apply(STATEFUL, "db", spec).await;
    team.until_told("db-statefulset", "OrdinalsPerCluster").await;
    assert_eq!(team.parts("db", "replicas").await, json!([["ordinals-a", 2], ["ordinals-b", 3]]));

    let start = json!({"operator": "add", "path": "/spec/ordinals", "value": {"start": 100}});
    let rule = json!({"targetCluster": {"clusterNames": ["ordinals-b"]}, "overriders": {"plaintext": [start]}});
    team.apply(OVERRIDE, "ordinals", json!({"overrideRules": [rule]})).await;
    let apart = json!([["ordinals-a", null], ["ordinals-b", {"start": 100}]]);
    until("the ordinals", async || team.parts("db", "ordinals").await, |parts| *parts == apart)
        .await;
}
