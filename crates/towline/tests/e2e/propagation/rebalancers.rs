use super::*;

fn workloads(names: &[&str]) -> Value {
    let workload = |name| json!({"apiVersion": "apps/v1", "kind": "Deployment", "namespace": "failback", "name": name});
    names.iter().map(workload).collect()
}

fn results(rebalancer: &Value) -> String {
    let result = |entry: &Value| {
        let words = [&entry["workload"]["name"], &entry["result"], &entry["reason"]];
        words.map(text).join(" ").trim().to_owned()
    };
    let all: Vec<_> =
        items(&rebalancer["status"]["observedWorkloads"]).iter().map(result).collect();
    all.join(", ")
}

#[tokio::test]
async fn a_rebalancer_returns_replicas_also_of_a_workload_added_later_and_then_expires() {
    let team = Team::new(paper_hub(), "failback").await;
    team.add_plain(&["a", "b"]).await;
    team.set_available("a", "False").await;
    team.apply(POLICY, "p", team.within(divided())).await;
    team.deploy(4).await;
    team.until_shares("b=4").await;
    team.set_available("a", "True").await;
    team.keeps_shares("b=4").await;

    team.api
        .create(REBALANCER, "failback", json!({"spec": {"workloads": workloads(&["absent"])}}))
        .await;
    let until_results = async |expected: &str| {
        team.api.until(REBALANCER, "failback", |it| results(it) == expected).await
    };
    let finished = until_results("absent Failed ReferencedBindingNotFound").await;
    assert!(finished["status"]["finishTime"].is_string());
    // The binding is now scheduled later than the rebalancer was created.
    team.deploy(6).await;
    until("six replicas", async || team.shares().await, |it| it != "b=4").await;
    assert_ne!(team.shares().await, "a=3 b=3");

    let both = json!({"spec": {"workloads": workloads(&["web", "absent"])}});
    team.api.patch(REBALANCER, "failback", both).await;
    until_results("absent Failed ReferencedBindingNotFound, web Successful").await;
    until("the returned replicas", async || team.shares().await, |it| it.starts_with("a=3")).await;
    team.report_pods("a", 3).await;
    team.until_shares("a=3 b=3").await;
    assert_says(explained(paper_hub(), "workloadrebalancer/failback", "").await, "failback-a");

    team.api.patch(REBALANCER, "failback", json!({"spec": {"ttlSecondsAfterFinished": 1}})).await;
    team.api.until_gone(REBALANCER, "failback").await;
}
