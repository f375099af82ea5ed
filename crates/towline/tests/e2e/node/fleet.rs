use std::time::Instant;

use towline_connect::{Access, Kubeconfig, Route};

use super::machine::*;
use crate::support::*;

const AGENT: &str = "open-cluster-management-agent";
const ADDONS: &str = "open-cluster-management-agent-addon";
const HUB: &str = "open-cluster-management-hub";
const NOTE: &str = "a, \"b\" $(HOSTNAME) $$ 東京\nc=d";

#[tokio::test]
#[ignore = "needs root and a container runtime"]
async fn a_fleet_lives_its_whole_life_in_pods() {
    on_a_node(async |node| {
        let (first_proxy, second_proxy) =
            (node.start_proxy("first").await, node.start_proxy("second").await);
        install_and_deliver(node, &first_proxy).await;
        let workload = node.pods("app").await;
        let addon_pod = install_addon(node).await;
        change_proxy(node, &second_proxy).await;
        follow_with_the_addon(node, &addon_pod).await;
        replace_the_leader(node).await;
        host_an_agent(node, &second_proxy).await;
        upgrade(node).await;
        upgrade_from_the_hub(node).await;
        leave(node).await;
        assert_eq!(node.pods("app").await, workload);
    })
    .await;
}

async fn join(node: &Node, cluster: &str, proxy: &str, more: &[&str]) {
    let flags = Node::join_flags(&node.kubeconfig, cluster, proxy).await;
    node.towline(&flags.iter().map(String::as_str).chain(more.iter().copied()).collect::<Vec<_>>())
        .await
        .ok();
}

async fn deliver(node: &Node, work: &str, manifests: &[Value]) {
    node.api.create(WORK, work, json!({"spec": {"workload": {"manifests": manifests}}})).await;
    node.api.until_condition(WORK, work, "Available", "True").await;
}

async fn install_and_deliver(node: &Node, proxy: &str) {
    let started = Instant::now();
    node.towline(&["init", IMAGE, "--wait"]).await.ok();
    join(node, "edge", proxy, &["--klusterlet-annotation", &format!("note={NOTE}"), "--wait"])
        .await;
    node.towline(&["accept", "edge", "--wait"]).await.ok();
    deliver(node, "edge/app", &[NAMESPACE.object("app", json!({})), sleeper("app/web")]).await;
    node.api.until(DEPLOYMENT, "app/web", |web| web["status"]["readyReplicas"] == 1).await;
    report_time("From an empty cluster to a delivered pod that runs", started);
    assert_eq!(
        node.api.get(CLUSTER, "edge").await["metadata"]["annotations"]["agent.open-cluster-management.io/note"],
        NOTE
    );
    assert_says(node.kubectl(&["logs", "first"]).await, "CONNECT hidden.invalid:6443");
    let pods = node.pods(AGENT).await;
    let metrics = format!(
        "/api/v1/namespaces/{AGENT}/pods/{}:8080/proxy/metrics",
        text(&pods[0]["metadata"]["name"])
    );
    assert_says(
        node.kubectl(&["get", "--raw", &metrics]).await,
        r#"towline_reconciles_total{controller="work""#,
    );
}

/// The add-on is Towline's own `get --watch`. Only the proxy can resolve the address in its kubeconfig.
async fn install_addon(node: &Node) -> String {
    let mut watcher = deployment("watcher", "localhost/towline:1");
    let pod = &mut watcher["spec"]["template"]["spec"];
    pod["containers"][0]["args"] =
        json!(["get", "works", "-n={{CLUSTER_NAME}}", "-w", "--kubeconfig={{HUB_KUBECONFIG}}"]);
    pod["terminationGracePeriodSeconds"] = 0.into();
    let file = write(world().folder.join("watcher.json"), watcher.to_string());
    let reading = rule(&[WORK.group()], &[WORK.2], &["get", "list", "watch"]);
    node.api.create(CLUSTER_ROLE, "watcher", json!({"rules": [reading]})).await;
    node.towline(&[
        "addon",
        "create",
        "watcher",
        "-f",
        file.to_str().unwrap(),
        "--cluster-role-bind=watcher",
    ])
    .await
    .ok();
    node.towline(&["addon", "enable", "watcher", "--clusters=edge", "--wait"]).await.ok();
    until_addon_sees(node, "addon-watcher-deploy-0").await
}

/// Returns the name of its pod.
async fn until_addon_sees(node: &Node, work: &str) -> String {
    let logs = async || {
        kubectl(&node.kubeconfig, &["logs", "--prefix", "-l", "app=watcher", "-n", ADDONS])
            .await
            .out
    };
    let logs = until("the add-on's log", logs, |logs| logs.contains(work)).await;
    logs.lines().find(|line| line.contains(work)).unwrap().split('/').nth(1).unwrap().to_owned()
}

async fn follow_with_the_addon(node: &Node, first_pod: &str) {
    assert_ne!(until_addon_sees(node, "moved").await, first_pod);
    node.api.delete(DEFINITION, "watcher").await;
    node.api.until_gone(DEPLOYMENT, &format!("{ADDONS}/watcher")).await;
}

async fn change_proxy(node: &Node, proxy: &str) {
    let before = node.pods(AGENT).await;
    node.api.delete(POD, "default/first").await;
    let degraded =
        node.api.until_condition(KLUSTERLET, "klusterlet", "HubConnectionDegraded", "True").await;
    assert_says(text(&degraded["message"]), "proxy http://first.default.svc:8888");
    node.towline(&["join", "--proxy-url", proxy, "--wait"]).await.ok();
    deliver(node, "edge/moved", &[config_map("app/moved", "yes")]).await;
    assert_eq!(node.pods(AGENT).await, before, "the agent's pod is untouched");
}

async fn replace_the_leader(node: &Node) {
    // A node with no kubelet takes no pod, so both replicas run on the real one.
    let spare = Kind("v1", "Node", "nodes");
    node.api.create(spare, "spare", json!({})).await;
    node.api.until(DEPLOYMENT, HUB_PODS, |hub| hub["status"]["readyReplicas"] == 2).await;
    let lease = format!("{HUB}/towline-hub");
    let leader = node.api.get(LEASE, &lease).await["spec"]["holderIdentity"].take();
    let pod =
        node.api.get(POD, &format!("{HUB}/{}", text(&leader).split('_').next().unwrap())).await;
    let container = text(&pod["status"]["containerStatuses"][0]["containerID"])
        .trim_start_matches("containerd://");
    let killed = Instant::now();
    node.ctr(&["tasks", "kill", "--signal=KILL", container]).await;
    node.api.delete(SET, "global").await;
    node.api.until_present(SET, "global").await;
    report_time("From the kill of the hub's leader to its successor's first repair", killed);
    assert_ne!(node.api.get(LEASE, &lease).await["spec"]["holderIdentity"], leader);
    node.api.delete(spare, "spare").await;
}

/// For this same cluster, which the agent and the operator then reach only through the proxy.
async fn host_an_agent(node: &Node, proxy: &str) {
    let admin = Kubeconfig::read(&node.kubeconfig).unwrap().access(None).unwrap();
    let (server, tls_server_name) = (HIDDEN_SERVER.parse().unwrap(), Some("kubernetes".into()));
    let route = Route { server, tls_server_name, proxy: proxy.parse().ok(), ..admin.route.clone() };
    let managed = write(
        world().folder.join("managed.kubeconfig"),
        Access { route, ..admin }.to_self_contained_kubeconfig().unwrap(),
    );
    join(
        node,
        "guest",
        proxy,
        &["--mode=hosted", "--managed-cluster-kubeconfig", managed.to_str().unwrap(), "--wait"],
    )
    .await;
    node.towline(&["accept", "guest", "--wait"]).await.ok();
    deliver(node, "guest/hosted", &[config_map("app/hosted", "yes")]).await;
}

async fn upgrade(node: &Node) {
    let namespaces = ["open-cluster-management", HUB, AGENT, "klusterlet-guest"];
    node.kubectl(
        &[
            &["label", "namespace"],
            &namespaces[..],
            &["pod-security.kubernetes.io/enforce=restricted"],
        ]
        .concat(),
    )
    .await;
    let requests = node.api.list(CSR, Default::default()).await;
    node.towline(&["init", "--image=localhost/towline:2", "--wait"]).await.ok();
    for cluster in ["edge", "guest"] {
        node.towline(&["join", "--cluster-name", cluster, "--wait"]).await.ok();
        deliver(
            node,
            &format!("{cluster}/{cluster}-upgraded"),
            &[config_map(&format!("app/{cluster}"), "2")],
        )
        .await;
    }
    for namespace in namespaces {
        let pods = node.pods(namespace).await;
        let status = &pods[0]["status"]["containerStatuses"][0];
        assert_eq!(
            json!([pods.len(), pods[0]["spec"]["containers"][0]["image"], status["restartCount"]]),
            json!([1, "localhost/towline:2", 0])
        );
    }
    assert_eq!(node.api.list(CSR, Default::default()).await, requests);
}

async fn upgrade_from_the_hub(node: &Node) {
    let order = ["upgrade", "--all-clusters", "--image=localhost/towline:1", "--wait"];
    let said = node.towline(&order).await.exits(1, "its operator also runs a hub");
    assert_says(said, "guest is skipped");
    let pinned = json!({"metadata": {"annotations": {"towline.dev/image": "localhost/towline:2"}}});
    node.api.patch(MANAGER, "cluster-manager", pinned).await;
    super::upgrade::refuses_broken_images_and_takes_a_good_one(
        node,
        "localhost/towline:2",
        "second",
    )
    .await;
}

async fn leave(node: &Node) {
    for cluster in ["guest", "edge"] {
        node.towline(&["unjoin", "--cluster-name", cluster, "--wait"]).await.ok();
    }
    node.towline(&["uninstall", "--force", "--wait"]).await.ok();
    assert_eq!(traces(&node.kubeconfig).await, [""; 0]);
    for kind in [RECORD, WORK, CLUSTER, SET, MANAGER, KLUSTERLET] {
        assert!(node.api.list(kind, Default::default()).await.is_empty(), "{kind:?}");
    }
    assert!(!node.api.get(CONFIG_MAP, "app/hosted").await.is_null());
}
