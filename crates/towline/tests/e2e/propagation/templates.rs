//! What of a template reaches the clusters, and what their statuses say of it on the hub.

use towline_sandbox::{Assets, Role, simulate_pods};

use super::*;

const STATEFUL: Kind = Kind("apps/v1", "StatefulSet", "statefulsets");

async fn on_the_hub(args: &[&str]) -> Ran {
    kubectl(&fleet().hub.plane.kubeconfig, args).await
}

#[tokio::test]
async fn a_port_that_the_hub_chose_goes_nowhere_and_one_that_a_user_chose_goes_everywhere() {
    let (team, [one, two, _]) = in_fleet("ported").await;
    let service = |port: Value| json!({"spec": {"type": "NodePort", "ports": [port]}});
    let node_port = |service: Value| service["spec"]["ports"][0]["nodePort"].clone();
    let chosen =
        node_port(team.api.create(SERVICE, "ported/auto", service(json!({"port": 80}))).await);
    team.api.create(SERVICE, "ported/fixed", service(json!({"port": 80, "nodePort": 30077}))).await;
    team.api
        .create(
            SERVICE,
            "ported/headless",
            json!({"spec": {"clusterIP": "None", "ports": [{"port": 80}]}}),
        )
        .await;
    one.create(SERVICE, "default/unrelated", service(json!({"port": 80, "nodePort": chosen})))
        .await;
    team.apply(POLICY, "p", sending(&[SERVICE], &["one", "two"], json!({}))).await;
    for member in [&one, &two] {
        assert!(node_port(member.until_present(SERVICE, "ported/auto").await).is_number());
        assert_eq!(node_port(member.until_present(SERVICE, "ported/fixed").await), 30077);
        assert_eq!(
            member.until_present(SERVICE, "ported/headless").await["spec"]["clusterIP"],
            "None"
        );
    }
    let own = node_port(one.get(SERVICE, "ported/auto").await);
    team.api.patch(SERVICE, "ported/auto", json!({"spec": {"selector": {"a": "b"}}})).await;
    // Whoever changes a port's number becomes the owner of its node port.
    let renumber = r#"-p=[{"op": "replace", "path": "/spec/ports/0/port", "value": 8080}]"#;
    on_the_hub(&["patch", "service/auto", "-n=ported", "--type=json", renumber]).await.ok();
    one.until(SERVICE, "ported/auto", |live| live["spec"]["ports"][0]["port"] == 8080).await;
    assert_eq!(
        node_port(
            one.until(SERVICE, "ported/auto", |live| live["spec"]["selector"]["a"] == "b").await
        ),
        own
    );
}

#[tokio::test]
async fn replicas_that_the_hub_defaulted_are_left_to_each_cluster() {
    let (team, [one, ..]) = in_fleet("defaulted").await;
    team.apply(POLICY, "p", sending(&[DEPLOYMENT], &["one"], json!({}))).await;
    let file = write(
        scratch("defaulted").join("web.json"),
        deployment("defaulted/web", "web:1").to_string(),
    );
    on_the_hub(&["apply", "-f", file.to_str().unwrap()]).await.ok();
    one.until_present(DEPLOYMENT, "defaulted/web").await;
    one.patch(DEPLOYMENT, "defaulted/web", json!({"spec": {"replicas": 4}})).await;
    on_the_hub(&["set", "image", "deploy/web", "main=web:2", "-n=defaulted"]).await.ok();
    let live =
        one.until(DEPLOYMENT, "defaulted/web", |live| container(live)["image"] == "web:2").await;
    assert_eq!(live["spec"]["replicas"], 4);
}

#[tokio::test]
async fn a_job_that_is_made_again_has_none_of_the_old_ones_status() {
    let (team, [one, ..]) = in_fleet("remade").await;
    let path = "remade/migrate";
    team.apply(POLICY, "p", sending(&[JOB], &["one"], json!({}))).await;
    let pod =
        json!({"restartPolicy": "Never", "containers": [{"name": "main", "image": "migrate:1"}]});
    let start = "2026-01-01T00:00:00Z";
    let ended = completed_job_conditions();
    let mut earlier = Value::Null;
    for _ in 0..2 {
        team.api.create(JOB, path, json!({"spec": {"template": {"spec": pod}}})).await;
        earlier = one
            .until(JOB, path, |live| {
                !live.is_null() && live["metadata"]["uid"] != earlier["metadata"]["uid"]
            })
            .await;
        one.patch_status(JOB, path, json!({"active": 1, "startTime": start})).await;
        let running = team.api.until(JOB, path, |job| job["status"]["active"] == 1).await;
        assert_eq!(running["status"], json!({"active": 1, "startTime": start}));
        one.patch_status(
            JOB,
            path,
            json!({"active": 0, "succeeded": 1, "completionTime": start, "conditions": ended}),
        )
        .await;
        team.api.until_condition(JOB, path, "Complete", "True").await;
        team.api.delete(JOB, path).await;
    }
}

#[tokio::test]
async fn a_job_completes_on_a_hub_that_checks_its_status_as_kubernetes_1_30_does() {
    let flags = [
        "--emulated-version=1.31",
        "--feature-gates=JobManagedBy=false,JobPodReplacementPolicy=false",
    ];
    let flags = if is_oldest_kubernetes() { &[][..] } else { &flags };
    let hub = Hub::on(Plane::with_flags("old-hub", Role::Hub, YEAR, flags).await).await;
    hub.run_controller(&[]);
    hub.until_logged("the hub is running").await;
    let mut cluster = Cluster::on(&hub, member(), "of-old-hub").await;
    cluster.join(&[]).await;
    let _pods = simulate_pods(&cluster.local.0, Some("old-jobs"));
    let team = Team::new(&hub, "old-jobs").await;
    team.apply(POLICY, "p", sending(&[JOB], &["of-old-hub"], json!({}))).await;
    let pod =
        json!({"restartPolicy": "Never", "containers": [{"name": "main", "image": "task:1"}]});
    team.apply(JOB, "task", json!({"template": {"spec": pod}})).await;
    team.api.until_condition(JOB, "old-jobs/task", "Complete", "True").await;
    assert_eq!(items(&team.api.get(JOB, "old-jobs/task").await["status"]["conditions"]).len(), 1);
}

#[tokio::test]
async fn a_stateful_set_that_has_updated_all_that_it_will_is_healthy() {
    let (team, [one, ..]) = in_fleet("staged").await;
    team.apply(POLICY, "p", sending(&[STATEFUL], &["one"], json!({}))).await;
    for (name, strategy, updated) in [
        ("manual", json!({"type": "OnDelete"}), 0),
        ("staged", json!({"rollingUpdate": {"partition": 1}}), 1),
    ] {
        let path = team.path(name);
        let mut spec = deployment(&path, "db:2")["spec"].take();
        spec["replicas"] = 2.into();
        spec["updateStrategy"] = strategy;
        team.apply(STATEFUL, name, spec).await;
        let generation = one.until_present(STATEFUL, &path).await["metadata"]["generation"].take();
        let status = json!({"observedGeneration": generation, "replicas": 2, "readyReplicas": 2, "availableReplicas": 2, "updatedReplicas": updated, "currentRevision": "old", "updateRevision": "new"});
        one.patch_status(STATEFUL, &path, status).await;
        team.until_told(&format!("{name}-statefulset"), r#""health":"Healthy""#).await;
    }
}

#[tokio::test]
async fn explain_status_and_get_works_agree_on_a_failed_copy() {
    let (team, [one, ..]) = in_fleet("agreed").await;
    team.apply(POLICY, "p", sending(&[DEPLOYMENT], &["one"], json!({}))).await;
    team.deploy(1).await;
    let generation =
        one.until_present(DEPLOYMENT, "agreed/web").await["metadata"]["generation"].take();
    let stuck = json!({"type": "Progressing", "status": "False", "reason": "ProgressDeadlineExceeded", "message": "It is far too late."});
    one.patch_status(
        DEPLOYMENT,
        "agreed/web",
        json!({"observedGeneration": generation, "conditions": [stuck]}),
    )
    .await;
    team.until_told("web-deployment", "ProgressDeadlineExceeded").await;
    for (args, word) in [
        (&["explain", "deploy/web", "-n=agreed"][..], "Unhealthy"),
        (&["status", "--all"], "fails on one"),
        (&["get", "works"], "Failed"),
    ] {
        let printed = fleet().hub.towline(args).await.ok();
        assert_says(
            printed.lines().find(|line| line.contains("It is far too late.")).unwrap_or(&printed),
            word,
        );
    }
}

#[tokio::test]
#[ignore = "downloads Helm"]
async fn helm_and_kubectl_can_wait_for_a_workload_that_each_cluster_has_whole() {
    let assets = Assets::locate_for_node(|_| {}).await.unwrap();
    let (team, members) = in_fleet("charted").await;
    team.apply(POLICY, "p", sending(&[DEPLOYMENT], &["one", "two"], json!({}))).await;
    let chart = scratch("charted");
    write(chart.join("Chart.yaml"), "{apiVersion: v2, name: web, version: 1.0.0}");
    std::fs::create_dir(chart.join("templates")).unwrap();
    write(
        chart.join("templates/web.yaml"),
        deployment("charted/web", "{{ .Values.image }}").to_string(),
    );
    for image in ["web:1", "web:2"] {
        let mut helm = command(assets.program("helm"));
        helm.args([
            "upgrade",
            "--install",
            "web",
            "--wait",
            "--timeout=90s",
            "-n=charted",
            "--set",
            &format!("image={image}"),
        ]);
        helm.arg(&chart)
            .arg("--kubeconfig")
            .arg(&fleet().hub.plane.kubeconfig)
            .env("HELM_CACHE_HOME", world().folder.join("helm"));
        let run_pods = async {
            // The second has an autoscaler's count.
            for (index, count) in [(0, 1), (1, 3)] {
                members[index]
                    .until(DEPLOYMENT, "charted/web", |live| container(live)["image"] == image)
                    .await;
                members[index]
                    .patch(DEPLOYMENT, "charted/web", json!({"spec": {"replicas": count}}))
                    .await;
                fleet().members[index].0.count_pods("charted/web", count).await;
                let available = json!({"type": "Available", "status": "True"});
                members[index]
                    .patch_status(DEPLOYMENT, "charted/web", json!({"conditions": [available]}))
                    .await;
            }
        };
        tokio::join!(run(&mut helm), run_pods).0.ok();
        on_the_hub(&["rollout", "status", "deploy/web", "-n=charted"]).await.ok();
    }
}
