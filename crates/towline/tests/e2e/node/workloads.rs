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
