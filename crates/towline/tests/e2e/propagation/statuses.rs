use super::*;

#[tokio::test]
async fn kubectl_tells_the_truth_about_a_divided_deployment() {
    let (team, [one, two, _]) = in_fleet("truth").await;
    let weights: Vec<_> = [("one", 2), ("two", 1)]
        .iter()
        .map(|(name, weight)| json!({"targetCluster": {"clusterNames": [name]}, "weight": weight}))
        .collect();
    let rest = json!({"placement": {"replicaScheduling": {"weightPreference": {"staticWeightList": weights}}}});
    team.apply(POLICY, "p", sending(&[DEPLOYMENT], &["one", "two"], rest)).await;
    let kubectl = async |args: &[&str]| {
        kubectl(&fleet().hub.plane.kubeconfig, &[args, &["-n=truth"]].concat()).await
    };
    let run = async |index: usize, api: &Api, count: u64| {
        api.until(DEPLOYMENT, "truth/web", |live| live["spec"]["replicas"] == count).await;
        fleet().members[index].0.count_pods("truth/web", count).await;
    };
    team.deploy(3).await;
    run(0, &one, 2).await;
    team.api.until(DEPLOYMENT, "truth/web", |web| web["status"]["readyReplicas"] == 2).await;
    let unfinished = kubectl(&["rollout", "status", "deploy/web", "--watch=false"]).await.ok();
    assert_says(unfinished, "Waiting for deployment");
    run(1, &two, 1).await;
    kubectl(&["rollout", "status", "deploy/web"]).await.ok();
    assert_says(kubectl(&["get", "deploy"]).await.ok(), "3/3");
    team.api.until_condition(BINDING, "truth/web-deployment", "FullyApplied", "True").await;
    let words: Vec<_> =
        kubectl(&["get", "rb"]).await.ok().split_whitespace().take(7).map(str::to_owned).collect();
    assert_eq!(words.join(" "), "NAME SCHEDULED FULLYAPPLIED AGE web-deployment True True");

    kubectl(&["scale", "deploy/web", "--replicas=6"]).await.ok();
    run(0, &one, 4).await;
    run(1, &two, 2).await;
    let stuck =
        json!({"type": "Progressing", "status": "False", "reason": "ProgressDeadlineExceeded"});
    two.patch_status(DEPLOYMENT, "truth/web", json!({"conditions": [stuck]})).await;
    team.api.until_condition(DEPLOYMENT, "truth/web", "Progressing", "False").await;
    kubectl(&["rollout", "status", "deploy/web"])
        .await
        .fails_with("exceeded its progress deadline");
}

#[tokio::test]
async fn each_known_kinds_status_is_summed() {
    const INGRESS: Kind = Kind("networking.k8s.io/v1", "Ingress", "ingresses");
    const BUDGET: Kind = Kind("policy/v1", "PodDisruptionBudget", "poddisruptionbudgets");
    const STATEFUL: Kind = Kind("apps/v1", "StatefulSet", "statefulsets");
    const DAEMONS: Kind = Kind("apps/v1", "DaemonSet", "daemonsets");
    let (team, [one, two, _]) = in_fleet("sums").await;
    team.apply(
        POLICY,
        "p",
        sending(&[STATEFUL, DAEMONS, JOB, SERVICE, INGRESS, BUDGET], &["one", "two"], divided()),
    )
    .await;
    let (pods, start) = (deployment("sums/it", "web:1")["spec"].take(), "2026-01-01T00:00:00Z");
    let (mut set, mut job) =
        (pods.clone(), json!({"parallelism": 2, "completions": 6, "template": pods["template"]}));
    (set["replicas"], job["template"]["spec"]["restartPolicy"]) = (2.into(), "Never".into());
    let balancing = |hosts: &[&str]| json!({"loadBalancer": {"ingress": hosts.iter().map(|host| json!({"hostname": host})).collect::<Vec<_>>()}});
    let ended = completed_job_conditions();
    let twice = |status: Value| [status.clone(), status];
    let cases = [
        (
            STATEFUL,
            set,
            twice(json!({"observedGeneration": 1, "replicas": 1, "readyReplicas": 1})),
            json!({"observedGeneration": 1, "readyReplicas": 2}),
        ),
        (
            DAEMONS,
            pods,
            twice(json!({"desiredNumberScheduled": 3, "numberReady": 2})),
            json!({"desiredNumberScheduled": 6, "numberReady": 4}),
        ),
        (
            JOB,
            job,
            twice(
                json!({"succeeded": 3, "startTime": start, "completionTime": start, "conditions": ended}),
            ),
            json!({"succeeded": 6, "conditions": ended}),
        ),
        (
            SERVICE,
            json!({"type": "LoadBalancer", "ports": [{"port": 80}]}),
            [balancing(&["b.example"]), balancing(&["a.example"])],
            balancing(&["a.example", "b.example"]),
        ),
        (
            INGRESS,
            json!({"rules": [{"host": "a.example"}]}),
            twice(balancing(&["a.example"])),
            balancing(&["a.example"]),
        ),
        (
            BUDGET,
            json!({"minAvailable": 1}),
            twice(json!({"currentHealthy": 2, "expectedPods": 2})),
            json!({"currentHealthy": 4, "expectedPods": 4}),
        ),
    ];
    for (kind, spec, reports, expected) in cases {
        team.apply(kind, "it", spec).await;
        for (member, status) in [&one, &two].into_iter().zip(reports) {
            member.until_present(kind, "sums/it").await;
            member.patch_status(kind, "sums/it", status).await;
        }
        team.api
            .until(kind, "sums/it", |template| {
                towline_control::json::covers(&template["status"], &expected)
            })
            .await;
    }
    let split = one.get(JOB, "sums/it").await["spec"].take();
    assert_eq!(json!([split["parallelism"], split["completions"]]), json!([1, 3]));
}

#[tokio::test]
async fn a_hub_with_workload_controllers_keeps_its_own_status() {
    let plane = Plane::start("busy-hub", towline_sandbox::Role::Member, YEAR).await;
    let program = towline_sandbox::Program::new("hub", TOWLINE, &plane.folder)
        .args(["hub"])
        .flag("kubeconfig", &plane.kubeconfig);
    let hub = world().group.start(program).unwrap();
    until("the hub", async || hub.log(), |log| log.contains("the hub is running")).await;
    let team = Team::on(plane.api(), "busy").await;
    team.add_plain(&["a"]).await;
    team.apply(POLICY, "p", team.within(json!({}))).await;
    team.deploy(2).await;
    team.until_told("web-deployment", "kube-controller-manager on the hub's own cluster").await;
    let settled =
        team.api.until(DEPLOYMENT, "busy/web", |web| web["status"]["replicas"] == 2).await;
    pause(2).await;
    assert_eq!(
        team.api.get(DEPLOYMENT, "busy/web").await["status"]["replicas"],
        settled["status"]["replicas"]
    );
    team.until_shares("a=2").await;
}
