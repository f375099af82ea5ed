//! `towline sandbox`, as a newcomer runs it.

use std::{fs, os::unix::fs::symlink, path::Path, process::Stdio};

use rustix::process::{Pid, Signal, kill_process};
use towline_connect::Kubeconfig;
use towline_sandbox::fleet::Folder;

use crate::support::*;

fn sandbox(folder: &Path, args: &[&str]) -> tokio::process::Command {
    let mut sandbox = command(TOWLINE);
    sandbox.arg("sandbox").args(args).arg("--dir").arg(folder);
    sandbox
}

/// Takes the sandbox down even if its test fails.
struct Guard<'a>(&'a Path);

impl Drop for Guard<'_> {
    fn drop(&mut self) {
        let _ = sandbox(self.0, &["down"]).as_std_mut().output();
    }
}

/// The command lines that name the folder.
fn processes(folder: &Path) -> Vec<String> {
    let read = |entry: fs::DirEntry| fs::read_to_string(entry.path().join("cmdline")).ok();
    let all = fs::read_dir("/proc").unwrap().flatten().filter_map(read);
    all.filter(|line| line.contains(folder.to_str().unwrap())).collect()
}

fn signal(id: u32, signal: Signal) {
    kill_process(Pid::from_raw(id.try_into().unwrap()).unwrap(), signal).unwrap();
}

#[tokio::test]
async fn a_fleet_comes_up_is_kept_running_goes_down_and_comes_back_with_its_data() {
    let folder = world().folder.join("a sandbox");
    let _guard = Guard(&folder);
    let said = run(&mut sandbox(&folder, &["up"])).await.ok();
    ["member2", "pods are created but don't start", "export KUBECONFIG='"]
        .into_iter()
        .for_each(|part| assert_says(&said, part));
    let api = |name: &str| {
        Api::new(
            &Kubeconfig::read(&folder.join(format!("{name}.kubeconfig")))
                .unwrap()
                .access(None)
                .unwrap(),
        )
    };
    let sample = api("member2").get(DEPLOYMENT, "default/hello").await;
    let route = Secret::of(
        &api("member1").get(SECRET, "open-cluster-management-agent/hub-kubeconfig-secret").await,
    )
    .access()
    .route;
    assert!(route.proxy.is_some() && route.server.endpoint().host.ends_with(".invalid"));

    let url = Folder::new(Some(&folder)).unwrap().metrics_url("hub").unwrap();
    let port = url.parse::<http::Uri>().unwrap().port_u16().unwrap();
    assert_says(http_get(port, "localhost", "/metrics").await, "towline_clusters{state=");

    let agent = || {
        Folder::new(Some(&folder))
            .unwrap()
            .running()
            .unwrap()
            .processes
            .into_iter()
            .find(|p| p.name == "member1-agent")
            .unwrap()
    };
    signal(agent().pid.unwrap(), Signal::KILL);
    kubectl(
        &folder.join("hub.kubeconfig"),
        &["apply", "-f", folder.join("example.yaml").to_str().unwrap()],
    )
    .await
    .ok();
    api("member1").until_present(CONFIG_MAP, "default/greeting").await;
    assert_eq!(agent().restarts, 1);
    let application = folder.join("application.yaml");
    let apply =
        ["apply", "welcome", "-f", application.to_str().unwrap(), "--all-clusters", "--wait"];
    towline(&folder.join("hub.kubeconfig"), &apply).await.exits(0, "welcome is rolled out.");
    assert_says(run(&mut sandbox(&folder, &["status"])).await.ok(), "greeting");
    assert_says(run(&mut sandbox(&folder, &["status", "-o=json"])).await.ok(), "\"restarts\": ");
    run(&mut sandbox(&folder, &["up"])).await.ok();

    run(&mut sandbox(&folder, &["down"])).await.ok();
    assert_eq!(processes(&folder), [""; 0]);
    run(&mut sandbox(&folder, &["status"])).await.fails_with("is down");
    // A sandbox from before there was access lacks these.
    fs::remove_dir_all(folder.join("hub/front-proxy")).unwrap();
    assert_says(run(&mut sandbox(&folder, &["up"])).await.ok(), "greeting");
    towline(&folder.join("hub.kubeconfig"), &["search", "deployments", "hello"])
        .await
        .exits(0, "member2");
    assert_eq!(uid(&api("member2").get(DEPLOYMENT, "default/hello").await), uid(&sample));
    run(&mut sandbox(&folder, &["down", "--delete"])).await.ok();
    assert!(!folder.exists());
}

#[tokio::test]
async fn pods_are_simulated_until_that_is_turned_off_and_agents_have_the_account_that_join_gives() {
    const INGRESS: Kind = Kind("networking.k8s.io/v1", "Ingress", "ingresses");
    const NODE: Kind = Kind("v1", "Node", "nodes");
    let folder = world().folder.join("simulating");
    let _guard = Guard(&folder);
    let command = async |args: &[&str]| run(&mut sandbox(&folder, args)).await;
    let api =
        |file: &str| Api::new(&Kubeconfig::read(&folder.join(file)).unwrap().access(None).unwrap());
    // The settings as release 0.1.0 wrote them.
    fs::create_dir(&folder).unwrap();
    write(
        folder.join("sandbox.json"),
        r#"{"format": 1, "clusters": 1, "ports": {}, "provisioned": []}"#,
    );
    assert_says(command(&["up", "--simulate-pods"]).await.ok(), "Pods are simulated");
    let member = api("member1.kubeconfig");
    member.until_condition(DEPLOYMENT, "default/hello", "Available", "True").await;
    let logs = ["logs", "work/hello", "--cluster=member1"];
    towline(&folder.join("hub.kubeconfig"), &logs).await.exits(0, "The sandbox only simulates it");
    let daemons = Kind("apps/v1", "DaemonSet", "daemonsets");
    member.create(daemons, "default/d", json!({"spec": deployment("d", "app:1")["spec"]})).await;
    member.until(daemons, "default/d", |set| set["status"]["numberReady"] == 1).await;

    let webhooks = Kind(
        "admissionregistration.k8s.io/v1",
        "ValidatingWebhookConfiguration",
        "validatingwebhookconfigurations",
    );
    let webhook = json!({
        "name": "ingress.example.com", "sideEffects": "None", "admissionReviewVersions": ["v1"],
        "clientConfig": {"service": {"namespace": "default", "name": "absent"}},
        "rules": [{"apiGroups": ["*"], "apiVersions": ["*"], "operations": ["CREATE"], "resources": ["ingresses"]}],
    });
    member.create(webhooks, "ingress", json!({"webhooks": [webhook]})).await;

    let agent = api("member1/agent.kubeconfig").whoami().await.unwrap();
    assert_eq!(agent, "system:serviceaccount:open-cluster-management-agent:klusterlet-work-sa");
    let is_agent = |line: &String| {
        line.contains("--cluster-name=member1") && line.contains("agent.kubeconfig")
    };
    assert!(processes(&folder).iter().any(is_agent));

    command(&["up", "--simulate-pods=false"]).await.fails_with("running with simulated pods");
    command(&["down"]).await.ok();
    assert_says(command(&["up"]).await.ok(), "Pods are simulated");
    assert_says(command(&["status"]).await.ok(), "Pods are simulated");
    let member = api("member1.kubeconfig");
    let backend = json!({"service": {"name": "web", "port": {"number": 80}}});
    member.create(INGRESS, "default/web", json!({"spec": {"defaultBackend": backend}})).await;
    let has_address =
        |ingress: &Value| ingress["status"]["loadBalancer"]["ingress"][0]["ip"].is_string();
    member.until(INGRESS, "default/web", has_address).await;

    command(&["down"]).await.ok();
    assert_says(command(&["up", "--simulate-pods=false"]).await.ok(), "don't start");
    assert!(api("member1.kubeconfig").list(NODE, Default::default()).await.is_empty());
}

#[tokio::test]
async fn a_hub_collects_a_finished_job() {
    const JOB: Kind = Kind("batch/v1", "Job", "jobs");
    let api = paper_hub().api();
    let pod =
        json!({"restartPolicy": "Never", "containers": [{"name": "main", "image": "task:1"}]});
    let spec = json!({"ttlSecondsAfterFinished": 30, "template": {"spec": pod}});
    api.create(JOB, "default/collected", json!({"spec": spec})).await;
    let long_ago = "2020-01-01T00:00:00Z";
    let conditions = ["FailureTarget", "Failed"]
        .map(|type_| json!({"type": type_, "status": "True", "lastTransitionTime": long_ago}));
    api.patch_status(
        JOB,
        "default/collected",
        json!({"startTime": long_ago, "conditions": conditions}),
    )
    .await;
    api.until_gone(JOB, "default/collected").await;
}

#[tokio::test]
async fn an_interrupted_start_leaves_no_process() {
    let folder = world().folder.join("interrupted");
    let _guard = Guard(&folder);
    for interruption in [Signal::INT, Signal::KILL] {
        let mut up =
            sandbox(&folder, &["up", "--clusters=1"]).stderr(Stdio::null()).spawn().unwrap();
        until(
            "an API server",
            async || processes(&folder),
            |all| all.iter().any(|line| line.contains("kube-apiserver")),
        )
        .await;
        signal(up.id().unwrap(), interruption);
        assert!(!up.wait().await.unwrap().success());
        if interruption == Signal::KILL {
            run(&mut sandbox(&folder, &["down"])).await.ok();
        }
        assert_eq!(processes(&folder), [""; 0]);
    }
}

#[tokio::test]
async fn a_failed_start_says_why_and_leaves_no_process() {
    let (assets, folder) = (scratch("broken-assets"), world().folder.join("failing"));
    let _guard = Guard(&folder);
    let up = async |folder: &Path| {
        run(sandbox(folder, &["up"]).env("KUBEBUILDER_ASSETS", &assets)).await
    };
    up(&folder).await.fails_with("lacks etcd, kube-apiserver");
    for (name, program) in [
        ("etcd", "etcd"),
        ("kubectl", "kubectl"),
        ("kube-apiserver", "kubectl"),
        ("kube-controller-manager", "kubectl"),
    ] {
        symlink(world().assets.program(program), assets.join(name)).unwrap();
    }
    up(&folder).await.fails_with("unknown flag: --bind-address");
    assert_eq!(processes(&folder), [""; 0]);

    up(&assets).await.fails_with("neither empty nor a sandbox");
    run(&mut sandbox(&assets, &["down", "--delete"])).await.ok();
    assert_eq!(fs::read_dir(&assets).unwrap().count(), 4);
}
