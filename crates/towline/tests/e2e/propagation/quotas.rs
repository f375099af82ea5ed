use super::*;

pub(super) const RESOURCE_QUOTA: Kind = Kind("v1", "ResourceQuota", "resourcequotas");

pub(super) fn assigning(cpus: &[(&str, &str)]) -> Value {
    let each: Value = cpus
        .iter()
        .map(|(cluster, cpus)| json!({"clusterName": cluster, "hard": {"cpu": cpus}}))
        .collect();
    json!({"overall": {"cpu": "10"}, "staticAssignments": each})
}

#[tokio::test]
async fn static_quotas_are_created_summed_changed_and_withdrawn() {
    let (team, [one, two, three]) = in_fleet("assigned").await;
    team.apply(QUOTA, "team", assigning(&[("one", "4"), ("two", "6")])).await;
    for (member, used) in [(&one, "1500m"), (&two, "2")] {
        let hard =
            member.until_present(RESOURCE_QUOTA, "assigned/team").await["spec"]["hard"].take();
        member
            .patch_status(
                RESOURCE_QUOTA,
                "assigned/team",
                json!({"hard": hard, "used": {"cpu": used}}),
            )
            .await;
    }
    let summed = team
        .api
        .until(QUOTA, "assigned/team", |it| it["status"]["overallUsed"]["cpu"] == "3500m")
        .await;
    let first = json!({"clusterName": "one", "hard": {"cpu": "4"}, "used": {"cpu": "1500m"}});
    assert_eq!(summed["status"]["aggregatedStatus"][0], first);
    assert!(three.get(RESOURCE_QUOTA, "assigned/team").await.is_null());

    team.apply(QUOTA, "team", assigning(&[("one", "5")])).await;
    one.until(RESOURCE_QUOTA, "assigned/team", |it| it["spec"]["hard"]["cpu"] == "5").await;
    two.until_gone(RESOURCE_QUOTA, "assigned/team").await;
    team.api.delete(QUOTA, "assigned/team").await;
    one.until_gone(RESOURCE_QUOTA, "assigned/team").await;
}

#[tokio::test]
async fn workloads_cannot_together_exceed_the_overall_quota_and_can_always_shrink() {
    let team = Team::new(paper_hub(), "budget").await;
    team.add_plain(&["a", "b"]).await;
    team.apply(POLICY, "p", team.within(divided())).await;
    let limit = async |cpus: &str| {
        team.apply(QUOTA, "team", json!({"overall": {"requests.cpu": cpus}})).await
    };
    let until_used = async |cpus: &str| {
        team.api
            .until(QUOTA, "budget/team", |it| it["status"]["overallUsed"]["requests.cpu"] == cpus)
            .await
    };
    let deploy = async |name, replicas, cpus| {
        team.put(DEPLOYMENT, team.needing_cpus(name, replicas, cpus)).await
    };
    limit("10").await;
    until_used("0").await;
    tokio::join!(deploy("left", 6, 1), deploy("right", 6, 1));
    let refused = async || {
        let mut all = team.api.list(BINDING, Scope::namespace("budget")).await;
        all.retain(|it| condition(&it["status"], "Scheduled")["reason"] == "QuotaExceeded");
        all
    };
    let refused = until("a refusal", refused, |all| all.len() == 1).await;
    let (placed, waiting) = match text(&refused[0]["spec"]["resource"]["name"]) {
        "left" => ("right", "left"),
        _ => ("left", "right"),
    };
    until_used("6").await;
    team.until_works(2).await;
    assert_says(
        explained(paper_hub(), "federatedresourcequota/team", "budget").await,
        "does not allow it",
    );

    deploy(placed, 4, 1).await;
    until_used("10").await;
    team.until_works(4).await;
    // An edit that raises the requests is held back, and the copies stay as they are.
    deploy(waiting, 6, 2).await;
    team.until_told(&format!("{waiting}-deployment"), "QuotaExceeded").await;
    let cpus = |work: &Value| {
        container(&work["spec"]["workload"]["manifests"][0])["resources"]["requests"]["cpu"].clone()
    };
    assert_eq!(team.propagated().await.iter().map(cpus).collect::<Vec<_>>(), ["1"; 4]);

    limit("2").await;
    deploy(waiting, 4, 1).await;
    until_used("8").await;
}
