//! A Job runs once for each manifest. These tests finish its pods themselves.

use super::*;

const JOB: Kind = Kind("batch/v1", "Job", "jobs");

fn job(path: &str, image: &str, ttl: Option<u8>) -> Value {
    let pod = json!({"restartPolicy": "Never", "containers": [{"name": "main", "image": image}]});
    let mut job = JOB.object(path, json!({"spec": {"backoffLimit": 0, "template": {"spec": pod}}}));
    if let Some(ttl) = ttl {
        job["spec"]["ttlSecondsAfterFinished"] = ttl.into();
    }
    job
}

impl Cluster<'_> {
    async fn end_pod(&self, phase: &str) {
        self.local.patch_status(POD, &self.until_open_pod().await, json!({"phase": phase})).await;
    }
}

#[tokio::test]
async fn a_job_with_a_ttl_runs_once_for_each_manifest_and_its_result_is_remembered() {
    let mut cluster = Cluster::joined("once", &[]).await;
    let path = "once/task";
    cluster.deliver("w", &[job(path, "one", Some(0))], json!({})).await;
    cluster.end_pod("Succeeded").await;
    cluster.local.until_gone(JOB, path).await;
    cluster.start(&[]);
    cluster
        .deliver("w", &[job(path, "one", Some(0)), config_map("once/beside", "1")], json!({}))
        .await;
    cluster.until_health("w", "Healthy").await;
    cluster.until_work("w", "Available", "True").await;
    cluster.deliver("heir", &[job(path, "one", Some(0))], json!({})).await;
    cluster.until_health("heir", "Healthy").await;
    cluster.withdraw("heir").await;
    assert_eq!(cluster.creations_of("jobs"), 1);

    cluster.deliver("w", &[job(path, "two", Some(0))], json!({})).await;
    cluster.end_pod("Failed").await;
    cluster.local.until_gone(JOB, path).await;
    cluster.start(&[]);
    cluster
        .deliver("w", &[job(path, "two", Some(0)), config_map("once/beside", "2")], json!({}))
        .await;
    assert_says(cluster.until_health("w", "Failed").await, "BackoffLimitExceeded");
    assert_eq!(cluster.creations_of("jobs"), 2);
}

#[tokio::test]
async fn a_job_that_finishes_while_the_agent_is_down_is_not_run_again() {
    let mut cluster = Cluster::joined("unseen", &[]).await;
    let path = "unseen/task";
    cluster.deliver("w", &[job(path, "one", Some(0))], forced(JOB, path)).await;
    cluster.agent = None;
    cluster.end_pod("Succeeded").await;
    cluster.local.until_condition(JOB, path, "Complete", "True").await;
    cluster.start(&[]);
    cluster.local.until_gone(JOB, path).await;
    cluster.until_health("w", "Healthy").await;

    // One that someone deletes in that time may have finished, or not.
    cluster.deliver("w", &[job(path, "two", None)], json!({})).await;
    cluster.agent = None;
    cluster.local.delete(JOB, path).await;
    cluster.start(&[]);
    assert_says(cluster.until_health("w", "Unknown").await, "is not run again");
    assert_eq!(cluster.local.get(JOB, path).await, Value::Null);
}

#[tokio::test]
async fn a_running_job_is_made_again_when_deleted_and_replaced_only_once_it_has_ended() {
    let cluster = Cluster::joined("rerun", &[]).await;
    let path = "rerun/task";
    cluster.deliver("w", &[job(path, "one", None)], json!({})).await;
    let first = cluster.local.get(JOB, path).await;
    let first_pod = cluster.until_open_pod().await;
    cluster.local.delete(JOB, path).await;
    cluster.local.until(JOB, path, |live| !live.is_null() && uid(live) != uid(&first)).await;
    cluster.local.until_gone(POD, &first_pod).await;

    cluster.local.until(JOB, path, |live| live["status"]["active"] == 1).await;
    cluster.send("w", &[job(path, "two", None)], json!({})).await;
    assert_says(
        text(&cluster.until_work("w", "Applied", "False").await["message"]),
        "is still running",
    );
    cluster.end_pod("Succeeded").await;
    cluster.until_health("w", "ProgressingWhileServing").await;
    cluster.local.until(JOB, path, |live| container(live)["image"] == "two").await;
}

#[tokio::test]
async fn a_job_whose_image_will_not_pull_gives_way_to_its_correction() {
    let (cluster, _pods) = with_pods("mended").await;
    cluster.deliver("w", &[job("mended/task", "task:simulate-pull-error", None)], json!({})).await;
    assert_says(cluster.until_health("w", "Failed").await, "ImagePullBackOff");
    cluster.send("w", &[job("mended/task", "task:1", None)], json!({})).await;
    cluster.until_health("w", "Healthy").await;
}

#[tokio::test]
async fn a_job_that_runs_no_pod_is_replaced_at_once_also_after_a_move_to_another_work() {
    let (cluster, _pods) = with_pods("stalled-job").await;
    let path = "stalled-job/task";
    let mut unschedulable = job(path, "task:1", None);
    unschedulable["spec"]["template"]["metadata"] =
        json!({"annotations": {towline_sandbox::SIMULATE_ANNOTATION: "unschedulable"}});
    cluster.deliver("a", &[unschedulable], json!({})).await;
    cluster
        .hub
        .until(WORK, "stalled-job/a", |work| work["status"].to_string().contains("Unschedulable"))
        .await;
    cluster.deliver("a", &[job(path, "task:2", None)], json!({})).await;
    cluster.until_health("a", "Healthy").await;

    cluster.send("b", &[job(path, "task:3", None)], json!({})).await;
    cluster.until_work("b", "Applied", "False").await;
    cluster.withdraw("a").await;
    cluster.local.until(JOB, path, |live| container(live)["image"] == "task:3").await;
}
