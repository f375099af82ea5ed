//! One verdict, wherever a work or a rollout is shown.

use super::*;

const ROLLOUT: &str = towline_api::replica_set::ROLLOUT;

/// A team whose Placement `p` has this one cluster.
async fn placed(cluster: &Cluster<'_>) -> Team {
    let team = Team::new(hub(), &format!("{}-team", cluster.name)).await;
    team.api
        .patch(CLUSTER, &cluster.name, json!({"metadata": {"labels": {SET_LABEL: team.name}}}))
        .await;
    team.place("p", json!({}), &cluster.name).await;
    team
}

async fn roll(team: &Team, manifests: &[Value]) {
    let strategy = json!({"type": "Progressive", "progressive": {"maxConcurrency": 1}});
    let spec = json!({"placementRefs": [{"name": "p", "rolloutStrategy": strategy}], "manifestWorkTemplate": {"workload": {"manifests": manifests}}});
    team.apply(REPLICA_SET, "r", spec).await;
}

/// What `rollout status`, `status` and `get works` print.
async fn views(team: &Team, cluster: &Cluster<'_>) -> [String; 3] {
    [
        hub().towline(&["rollout", "status", "r", "-n", &team.name, "--watch=false"]).await.out,
        hub().towline(&["status", "--all"]).await.ok(),
        hub().towline(&["get", "works", "-n", &cluster.name]).await.ok(),
    ]
}

#[tokio::test]
async fn a_pods_reason_stops_a_rollout_and_every_view_gives_it() {
    let (cluster, _pods) = with_pods("unpullable").await;
    let team = placed(&cluster).await;
    let pod =
        json!({"restartPolicy": "Never", "containers": [{"name": "main", "image": "task:1"}]});
    let job = Kind("batch/v1", "Job", "jobs").object(
        "unpullable/once",
        json!({"spec": {"ttlSecondsAfterFinished": 0, "template": {"spec": pod}}}),
    );
    let release =
        async |image| roll(&team, &[deployment("unpullable/web", image), job.clone()]).await;
    release("web:1").await;
    team.until_reason(REPLICA_SET, "r", ROLLOUT, "Complete").await;

    release("web:simulate-pull-error").await;
    team.api
        .until(REPLICA_SET, &team.path("r"), |rollout| {
            rollout["status"].to_string().contains("ImagePullBackOff")
        })
        .await;
    for view in views(&team, &cluster).await {
        assert_says(&view, "Deployment unpullable/web: Its pod, container main");
        assert_says(view, "ImagePullBackOff");
    }
    release("web:2").await;
    team.until_reason(REPLICA_SET, "r", ROLLOUT, "Complete").await;
    assert_eq!(cluster.creations_of("jobs"), 1);
}

#[tokio::test]
async fn a_crashing_stateful_set_gives_its_last_exit() {
    let (cluster, _pods) = with_pods("crashing").await;
    let spec = deployment("crashing/db", "db:simulate-crash")["spec"].take();
    cluster
        .deliver(
            "w",
            &[Kind("apps/v1", "StatefulSet", "statefulsets")
                .object("crashing/db", json!({"spec": spec}))],
            json!({}),
        )
        .await;
    assert_says(
        cluster.until_health("w", "Failed").await,
        "Pod db-0, container main: CrashLoopBackOff: it last exited with code 1",
    );
}

#[tokio::test]
async fn a_custom_resource_is_judged_by_its_phase() {
    const ARGO: Kind = Kind("judged.example.com/v1", "Rollout", "rollouts");
    let cluster = Cluster::joined("judged", &[]).await;
    let team = placed(&cluster).await;
    roll(&team, &[ARGO.object("judged/web", json!({"spec": {}})), crd(ARGO, "Namespaced")]).await;
    cluster.local.until_present(ARGO, "judged/web").await;
    cluster
        .local
        .patch_status(
            ARGO,
            "judged/web",
            json!({"phase": "Degraded", "message": "The analysis failed."}),
        )
        .await;
    assert_says(
        team.until_reason(REPLICA_SET, "r", ROLLOUT, "Stopped").await,
        "Its phase is Degraded: The analysis failed.",
    );
    cluster.local.patch_status(ARGO, "judged/web", json!({"phase": "Healthy"})).await;
    team.until_reason(REPLICA_SET, "r", ROLLOUT, "Complete").await;
}

#[tokio::test]
async fn every_misspelt_field_is_named_wherever_the_rollout_is_shown() {
    let cluster = Cluster::joined("mistyping", &[]).await;
    let team = placed(&cluster).await;
    let mut manifest = deployment("mistyping/typo", "app:1");
    manifest["spec"]["replcas"] = 0.into();
    manifest["spec"]["template"]["spec"]["containers"][0]["resouces"] =
        json!({"limits": {"memory": "1Gi"}});
    roll(&team, &[manifest]).await;
    team.api
        .until(REPLICA_SET, &team.path("r"), |rollout| {
            rollout["status"].to_string().contains("replcas")
        })
        .await;
    for view in views(&team, &cluster).await {
        assert_says(&view, ".spec.replcas");
        assert_says(view, ".containers[0].resouces");
    }
}
