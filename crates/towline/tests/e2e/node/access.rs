//! Access with the hub in pods, to a real kubelet, where only proxies lead anywhere.

use std::{process::Stdio, time::Instant};

use tokio::io::{AsyncBufReadExt, BufReader};
use towline_connect::{Access, Kubeconfig, Route};
use towline_control::Scope;

use super::machine::*;
use crate::{apply::write_chart, support::*};

const HUB: &str = "open-cluster-management-hub";
const NODE: Kind = Kind("v1", "Node", "nodes");
const SCRIPT: &str = "mkdir -p /www; echo page > /www/index.html; httpd -p 8000 -h /www; \
    i=0; while true; do i=$((i+1)); echo tick $i; sleep 1; done";

#[tokio::test]
#[ignore = "needs root and a container runtime"]
async fn a_real_pod_is_debugged_through_a_hub_in_pods() {
    // The test's own network has no way out.
    template_programs();
    on_a_node(async |node| {
        let proxy = node.start_proxy("proxy").await;
        install(node, &proxy).await;
        for websockets in ["true", "false"] {
            enter_the_pod(node, "edge", websockets).await;
        }
        follow_the_log(node).await;
        read_the_log_in_the_dashboard(node).await;
        install_a_chart(node).await;
        lose_the_tunnels_holder(node).await;
        push(node, &proxy).await;
        turn_off_and_uninstall(node).await;
    })
    .await;
}

fn towline_with_kubectl(node: &Node, args: &[&str]) -> tokio::process::Command {
    let mut towline = command(TOWLINE);
    towline.arg("--kubeconfig").arg(&node.kubeconfig).args(args);
    towline
        .env("PATH", format!("{}:/usr/bin:/bin", template_programs().display()))
        .env("HOME", &world().folder);
    towline
}

async fn until_reached(node: &Node, cluster: &str) {
    let probe = async || {
        run(&mut towline_with_kubectl(node, &["kubectl", cluster, "--", "get", "nodes"])).await
    };
    until("access", probe, |ran| ran.code == Some(0)).await;
}

async fn install(node: &Node, proxy: &str) {
    // A node with no kubelet takes no pod, so both replicas run on the real one.
    node.api.create(NODE, "spare", json!({})).await;
    node.towline(&["init", IMAGE, "--access", "--wait"]).await.ok();
    let flags = Node::join_flags(&node.kubeconfig, "edge", proxy).await;
    // Only the right that consent adds lets a restricted agent act for users.
    let more = ["--access", "--restricted", "--wait"];
    node.towline(&flags.iter().map(String::as_str).chain(more).collect::<Vec<_>>()).await.ok();
    node.towline(&["accept", "edge", "--wait"]).await.ok();
    let user = format!("--user=towline:hub:{}", node.api.whoami().await.unwrap());
    node.kubectl(&[
        "create",
        "clusterrolebinding",
        "from-above",
        "--clusterrole=cluster-admin",
        &user,
    ])
    .await;
    until_reached(node, "edge").await;

    let mut ticker = sleeper("default/ticker");
    ticker["spec"]["template"]["spec"]["containers"][0]["args"] =
        json!(["sh", "-c", SCRIPT.replace('$', "$$")]);
    let file = write(world().folder.join("ticker.json"), ticker.to_string());
    node.towline(&["apply", "ticker", "-f", file.to_str().unwrap(), "--all-clusters", "--wait"])
        .await
        .ok();
}

/// Runs `exec`, `cp` and `port-forward`, over WebSocket or over SPDY.
async fn enter_the_pod(node: &Node, cluster: &str, websockets: &str) {
    let kubectl = |args: &[&str]| {
        let mut command = towline_with_kubectl(node, &[&["kubectl", cluster, "--"], args].concat());
        command
            .env("KUBECTL_REMOTE_COMMAND_WEBSOCKETS", websockets)
            .env("KUBECTL_PORT_FORWARD_WEBSOCKETS", websockets);
        command
    };
    let ran = run(&mut kubectl(&[
        "exec",
        "-v=7",
        "deploy/ticker",
        "--",
        "sh",
        "-c",
        "echo inside; exit 7",
    ]))
    .await;
    // kubectl falls back to SPDY in silence, and opens that with a POST.
    assert_eq!(ran.err.contains(r#"verb="POST""#), websockets == "false", "{}", ran.err);
    assert_eq!((ran.code, &*ran.out), (Some(7), "inside\n"), "{}", ran.err);

    let pod = run(&mut kubectl(&[
        "get",
        "pods",
        "-l=app=ticker",
        "-o=jsonpath={.items[0].metadata.name}",
    ]))
    .await
    .ok();
    let contents: Vec<u8> = std::iter::repeat_with(|| fastrand::u8(..)).take(3 << 20).collect();
    let sent = write(world().folder.join("sent"), &contents);
    let back = world().folder.join(format!("back-{cluster}-{websockets}"));
    run(&mut kubectl(&["cp", sent.to_str().unwrap(), &format!("{pod}:/www/file")])).await.ok();
    run(&mut kubectl(&["cp", &format!("{pod}:/www/file"), back.to_str().unwrap()])).await.ok();
    assert!(std::fs::read(back).unwrap() == contents);

    let port = towline_sandbox::free_port(None).unwrap();
    let mut forward = kubectl(&["port-forward", &pod, &format!("{port}:8000")]);
    let mut forward = forward.stdout(Stdio::null()).spawn().unwrap();
    until(
        "the page",
        async || http_get(port, "pod", "/").await,
        |answer| answer.ends_with("page\n"),
    )
    .await;
    // A signal to the command ends kubectl too.
    let id = rustix::process::Pid::from_raw(forward.id().unwrap().try_into().unwrap()).unwrap();
    rustix::process::kill_process(id, rustix::process::Signal::TERM).unwrap();
    forward.wait().await.unwrap();
    assert_eq!(http_get(port, "pod", "/").await, "");
}

/// Both `kubectl logs -f` and ours show new lines, and ours loses and repeats none when the link breaks.
async fn follow_the_log(node: &Node) {
    let ours = ["logs", "ticker", "--cluster=edge", "-f", "--tail=1"];
    let kubectls = [
        "kubectl",
        "edge",
        "--",
        "logs",
        "deploy/ticker",
        "-f",
        "--tail=1",
        "--request-timeout=20s",
    ];
    for (args, is_cut) in [(&kubectls[..], false), (&ours, true)] {
        let mut follow = towline_with_kubectl(node, args).stdout(Stdio::piped()).spawn().unwrap();
        let mut lines = BufReader::new(follow.stdout.take().unwrap()).lines();
        let mut next = async || {
            let line =
                tokio::time::timeout(limit(), lines.next_line()).await.unwrap().unwrap().unwrap();
            line.rsplit_once("tick ").unwrap().1.parse::<u32>().unwrap()
        };
        let first = next().await;
        if is_cut {
            node.kubectl(&["delete", "pods", "-n=open-cluster-management-agent", "--all"]).await;
        }
        for count in 1..if is_cut { 15 } else { 4 } {
            assert_eq!(next().await, first + count);
        }
    }
}

async fn read_the_log_in_the_dashboard(node: &Node) {
    let pods = node.api.list(POD, Scope::namespace("default")).await;
    let mut names = pods.iter().map(|pod| text(&pod["metadata"]["name"]));
    let pod = names.find(|name| name.starts_with("ticker-")).unwrap();
    let ui = Ui::start("ticker-ui", &node.kubeconfig, &[]).await;
    let parts = ["It is ready", "Started", "tick 2 tick 3"];
    ui.until_says(&format!("?pod=default/{pod}&cluster=edge"), &parts).await;
}

async fn install_a_chart(node: &Node) {
    let kubeconfig = write(
        world().folder.join("edge.kubeconfig"),
        node.towline(&["kubeconfig", "edge"]).await.ok(),
    );
    let chart = write_chart(&world().folder);
    let mut helm = command(template_programs().join("helm"));
    helm.env("HOME", &world().folder).env("KUBECONFIG", kubeconfig);
    run(helm.args(["install", "till", "-n=shop", "--create-namespace", "--wait"]).arg(chart))
        .await
        .exits(0, "STATUS: deployed");
}

async fn lose_the_tunnels_holder(node: &Node) {
    let mut holders = Vec::new();
    for pod in node.pods(HUB).await {
        let metrics = format!(
            "/api/v1/namespaces/{HUB}/pods/{}:8080/proxy/metrics",
            text(&pod["metadata"]["name"])
        );
        if node.kubectl(&["get", "--raw", &metrics]).await.contains("towline_access_tunnels 1") {
            holders.push(pod);
        }
    }
    assert_eq!((holders.len(), node.pods(HUB).await.len()), (1, 2));
    let container = text(&holders[0]["status"]["containerStatuses"][0]["containerID"]);
    node.ctr(&["tasks", "kill", "--signal=KILL", container.trim_start_matches("containerd://")])
        .await;
    let killed = Instant::now();
    until_reached(node, "edge").await;
    report_time("From the kill of the pod that holds a tunnel to the next kubectl get", killed);
}

/// The same cluster again, under another name, which its agent reaches only through the proxy.
async fn push(node: &Node, proxy: &str) {
    let admin = Kubeconfig::read(&node.kubeconfig).unwrap().access(None).unwrap();
    let route = Route {
        server: HIDDEN_SERVER.parse().unwrap(),
        tls_server_name: Some("kubernetes".into()),
        proxy: proxy.parse().ok(),
        ..admin.route.clone()
    };
    let managed = write(
        world().folder.join("managed"),
        Access { route, ..admin }.to_self_contained_kubeconfig().unwrap(),
    );
    let managed = format!("--managed-cluster-kubeconfig={}", managed.display());
    node.towline(&["delete", "ticker", "--keep-workloads", "--wait"]).await.ok();
    node.towline(&["join", "--mode=push", "--cluster-name=pushed", &managed, "--access"])
        .await
        .exits(0, "pushed has joined");
    until_reached(node, "pushed").await;
    enter_the_pod(node, "pushed", "true").await;
}

async fn turn_off_and_uninstall(node: &Node) {
    node.towline(&["join", "--cluster-name=edge", "--access=false", "--wait"]).await.ok();
    let probe =
        async || run(&mut towline_with_kubectl(node, &["kubectl", "edge", "--", "version"])).await;
    until("the refusal", probe, |ran| ran.err.contains("has not consented")).await;
    for cluster in ["pushed", "edge"] {
        node.towline(&["unjoin", "--cluster-name", cluster, "--wait"]).await.ok();
    }
    node.towline(&["uninstall", "--force", "--wait"]).await.ok();
    assert_eq!(traces(&node.kubeconfig).await, [""; 0]);
    for name in ACCESS_SERVICES {
        assert!(node.api.get(API_SERVICE, name).await.is_null());
    }
}
