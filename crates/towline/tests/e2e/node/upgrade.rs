//! `upgrade` of the cluster `edge`, to images that are broken and to one that works.

use std::time::Instant;

use towline_control::Key;

use super::machine::*;
use crate::support::*;

const GOOD: &str = "localhost/towline:1";
/// It has a shell and no Towline.
const CRASHING: &str = "localhost/busybox:local";
const OPERATOR: &str = "open-cluster-management/towline-operator";
const AGENT: &str = "open-cluster-management-agent/klusterlet-agent";

/// `TOWLINE_RELEASED` names the program of the first release.
#[tokio::test]
#[ignore = "needs root, a container runtime and TOWLINE_RELEASED"]
#[cfg(released)]
async fn the_first_release_is_upgraded_from_the_hub() {
    on_a_node(async |node| {
        let released = std::env::var("TOWLINE_RELEASED").unwrap();
        node.build_image(&released, "released").await;
        let proxy = node.start_proxy("proxy").await;
        // The released operator would run a released hub.
        let hub = towline_sandbox::Program::new("hub", TOWLINE, &world().folder)
            .args(["hub"])
            .flag("kubeconfig", &node.kubeconfig);
        let hub = world().group.start(hub).unwrap();
        until("the hub", async || hub.log(), |log| log.contains("the hub is running")).await;
        let flags = Node::join_flags(&node.kubeconfig, "edge", &proxy).await;
        let mut join = command(released);
        join.args(flags).args(["--image=localhost/towline:released", "--wait", "--kubeconfig"]);
        run(join.arg(&node.kubeconfig)).await.ok();
        node.towline(&["accept", "edge", "--wait"]).await.ok();
        node.towline(&["renew", "edge"]).await.exits(2, "its agent is too old");
        refuses_broken_images_and_takes_a_good_one(node, "localhost/towline:released", "proxy")
            .await;
        node.towline(&["renew", "edge", "--wait"]).await.ok();
    })
    .await;
}

/// `proxy` is the Service through which the agent reaches the hub.
pub(super) async fn refuses_broken_images_and_takes_a_good_one(
    node: &Node,
    old: &str,
    proxy: &str,
) {
    upgrade(node, "localhost/towline:missing", &["--deadline=10s"])
        .await
        .exits(1, "its installer cannot start");
    until_runs(node, old).await;
    let flags = ["--installer-image", GOOD, "--deadline=60s"];
    upgrade(node, CRASHING, &flags).await.exits(1, "It went back to its previous image");
    let ui = Ui::start("upgrade-ui", &node.kubeconfig, &[]).await;
    ui.until_says("?fleet", &[CRASHING, "1 failed", "It went back to its previous image"]).await;
    drop(ui);
    until_runs(node, old).await;

    goes_back_with_no_hub(node, proxy).await;
    until_runs(node, old).await;

    let started = Instant::now();
    let (ran, ()) = tokio::join!(upgrade(node, GOOD, &[]), kill_midway(node));
    ran.exits(0, "1 succeeded");
    report_time(
        "An upgrade from the hub, in which the installer and the agent were killed",
        started,
    );
    until_runs(node, GOOD).await;
    let manifests = [config_map("default/upgraded", "yes")];
    node.api
        .create(WORK, "edge/upgraded", json!({"spec": {"workload": {"manifests": manifests}}}))
        .await;
    node.api.until_present(CONFIG_MAP, "default/upgraded").await;
    node.api.until_gone(WORK, "edge/towline-upgrade").await;
}

async fn upgrade(node: &Node, image: &str, flags: &[&str]) -> Ran {
    node.towline(&[&["upgrade", "edge", "--wait", "--image", image], flags].concat()).await
}

/// The old agent keeps its open connection, but no new one gets through.
async fn goes_back_with_no_hub(node: &Node, proxy: &str) {
    let select = async |app: &str| {
        node.api
            .patch(
                SERVICE,
                &format!("default/{proxy}"),
                json!({"spec": {"selector": {"app": app}}}),
            )
            .await;
    };
    select("nothing").await;
    let mend = async {
        until_answers(node, "cannot reach the hub").await;
        select(proxy).await;
    };
    let (ran, ()) = tokio::join!(upgrade(node, GOOD, &["--deadline=80s"]), mend);
    ran.exits(1, "the new agent cannot reach the hub");
}

async fn kill_midway(node: &Node) {
    until_answers(node, "Running").await;
    for (namespace, start) in
        [(key(OPERATOR).namespace, "towline-upgrade-"), (key(AGENT).namespace, "klusterlet-agent-")]
    {
        for pod in node.pods(&namespace).await {
            let name = text(&pod["metadata"]["name"]);
            if name.starts_with(start) {
                node.api.delete(POD, &format!("{namespace}/{name}")).await;
            }
        }
    }
}

async fn until_answers(node: &Node, part: &str) {
    let answer = async || {
        node.api.get(DEPLOYMENT, OPERATOR).await["metadata"]["annotations"]["towline.dev/upgrade"]
            .take()
    };
    until(part, answer, |answer| text(answer).contains(part)).await;
}

async fn until_runs(node: &Node, image: &str) {
    for path in [OPERATOR, AGENT] {
        let images = async || {
            let Key { namespace, name } = key(path);
            let mut pods = node.pods(&namespace).await;
            pods.retain(|pod| text(&pod["metadata"]["name"]).starts_with(&name));
            let state = |pod: &Value| {
                json!([
                    pod["spec"]["containers"][0]["image"],
                    condition(&pod["status"], "Ready")["status"]
                ])
            };
            pods.iter().map(state).collect::<Vec<_>>()
        };
        until(path, images, |found| *found == [json!([image, "True"])]).await;
    }
}
