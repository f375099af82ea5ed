//! The verdicts on real pods, with the rights that `join` gives and through a proxy.

use super::machine::*;
use crate::support::*;

const JOB: Kind = Kind("batch/v1", "Job", "jobs");
const STATEFUL: Kind = Kind("apps/v1", "StatefulSet", "statefulsets");

#[tokio::test]
#[ignore = "needs root and a container runtime"]
async fn a_job_runs_once_a_stateful_set_is_healthy_and_a_bad_image_says_so() {
    on_a_node(async |node| {
        let proxy = node.start_proxy("proxy").await;
        node.towline(&["init", IMAGE, "--wait"]).await.ok();
        let flags = Node::join_flags(&node.kubeconfig, "edge", &proxy).await;
        node.towline(&flags.iter().map(String::as_str).chain(["--wait"]).collect::<Vec<_>>())
            .await
            .ok();
        node.towline(&["accept", "edge", "--wait"]).await.ok();
        node.api.create(NAMESPACE, "app", json!({})).await;
        run_a_job_once(node).await;
        update_part_of_a_stateful_set(node).await;
        fail_to_pull(node).await;
        ship_a_chart(node).await;
    })
    .await;
}

/// Sends a work of one object, and returns the reason once the object has this health.
async fn until_judged(node: &Node, manifest: Value, state: &str) -> String {
    let path = format!("edge/{}", text(&manifest["metadata"]["name"]));
    let work = WORK.object(&path, json!({"spec": {"workload": {"manifests": [manifest]}}}));
    let generation =
        node.api.objects(WORK).apply(&work, "test", true).await.unwrap()["metadata"]["generation"]
            .take();
    let verdict = |work: &Value| condition(manifest_status(work, 0), "towline.dev/Healthy").clone();
    let judged = node
        .api
        .until(WORK, &path, |work| {
            verdict(work)["reason"] == state && verdict(work)["observedGeneration"] == generation
        })
        .await;
    text(&verdict(&judged)["message"]).to_owned()
}

async fn run_a_job_once(node: &Node) {
    let job = |code: u8| {
        let container = json!({"name": "main", "image": "localhost/busybox:local", "args": ["sh", "-c", format!("exit {code}")]});
        let template = json!({"spec": {"restartPolicy": "Never", "containers": [container]}});
        JOB.object("app/once", json!({"spec": {"ttlSecondsAfterFinished": 0, "backoffLimit": 0, "template": template}}))
    };
    until_judged(node, job(0), "Healthy").await;
    node.api.until_gone(JOB, "app/once").await;
    assert_says(until_judged(node, job(3), "Failed").await, "exited with code 3");
    node.api.until_gone(JOB, "app/once").await;
    pause(3).await;
    let created = node
        .kubectl(&[
            "get",
            "events",
            "-n=app",
            "--field-selector=reason=SuccessfulCreate",
            "-o=name",
        ])
        .await;
    assert_eq!(created.lines().count(), 2, "{created}");
}

async fn update_part_of_a_stateful_set(node: &Node) {
    for version in ["1", "2"] {
        let mut spec = sleeper("app/db")["spec"].take();
        spec["replicas"] = 2.into();
        spec["updateStrategy"] = json!({"rollingUpdate": {"partition": 1}});
        spec["template"]["metadata"]["annotations"] = json!({"version": version});
        until_judged(node, STATEFUL.object("app/db", json!({"spec": spec})), "Healthy").await;
    }
    for (pod, version) in [("app/db-0", "1"), ("app/db-1", "2")] {
        let pod = node.api.get(POD, pod).await;
        assert_eq!(pod["metadata"]["annotations"]["version"], version);
        assert_eq!(condition(&pod["status"], "Ready")["status"], "True");
    }
}

async fn fail_to_pull(node: &Node) {
    let reason = until_judged(node, deployment("app/web", "localhost/absent:1"), "Failed").await;
    assert_says(&reason, "ImagePull");
    assert_says(node.towline(&["status", "--all"]).await.ok(), "localhost/absent:1");
    until_judged(node, sleeper("app/web"), "Healthy").await;
}

async fn ship_a_chart(node: &Node) {
    let chart = crate::apply::write_chart(&world().folder);
    let apply = async |flags: &[&str]| {
        let mut apply = command(TOWLINE);
        apply
            .args([
                "apply",
                "till",
                "--target-namespace=till",
                "--all-clusters",
                "--wait",
                "--helm",
            ])
            .arg(&chart);
        run(apply.args(flags).env("KUBECONFIG", &node.kubeconfig).env("PATH", template_programs()))
            .await
    };
    let running = async || -> Vec<_> {
        let pods =
            node.pods("till").await.into_iter().filter(|pod| pod["status"]["phase"] == "Running");
        pods.map(|pod| pod["spec"]["containers"][0]["env"][0]["value"].clone()).collect()
    };
    apply(&[]).await.ok();
    assert_eq!(running().await, ["1"]);
    let first_migration = node.api.get(JOB, "till/migrate").await;
    assert_eq!(first_migration["status"]["succeeded"], 1);

    apply(&["--set=version=2"]).await.ok();
    assert_ne!(uid(&node.api.get(JOB, "till/migrate").await), uid(&first_migration));
    apply(&["--set=version=3,image=localhost/absent:1"]).await.exits(1, "ImagePull");
    node.towline(&["rollout", "undo", "till"]).await.ok();
    node.towline(&["rollout", "status", "till"]).await.ok();
    until("the second version alone", running, |versions| *versions == ["2"]).await;
    node.towline(&["delete", "till", "--wait"]).await.ok();
}
