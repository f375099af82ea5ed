//! Whether a Deployment or a StatefulSet is available, and if it is not, why.

use std::borrow::Borrow;

use serde_json::Value;
use towline_api::abridge;
use towline_control::{Key, json};

const MAX_QUOTED_CHARS: usize = 400;
const IMAGE_PULL_REASONS: [&str; 4] =
    ["ErrImagePull", "ImagePullBackOff", "ErrImageNeverPull", "InvalidImageName"];

#[derive(Clone, Debug, PartialEq)]
pub struct Health {
    pub available: i64,
    pub desired: i64,
    /// Every pod has the current spec and is available.
    pub is_rolled_out: bool,
    /// How many pods are available, and what keeps one from running.
    pub summary: String,
}

impl Health {
    /// `pods` may include those of other workloads.
    pub fn of(workload: &Value, pods: &[impl Borrow<Value>]) -> Self {
        let status = &workload["status"];
        let count = |field| status[field].as_i64().unwrap_or_default();
        let available = count("availableReplicas");
        let desired = workload["spec"]["replicas"].as_i64().unwrap_or(1);
        let is_rolled_out = status["observedGeneration"] == workload["metadata"]["generation"]
            && available == desired
            && count("updatedReplicas") == desired
            && count("replicas") == desired;
        let key = Key::of_json(workload);
        let mut summary = format!("{key} has {available} of {desired} pod(s) available");
        if !is_rolled_out {
            if let Some(problem) = workload_problem(workload, pods) {
                summary += &format!("; {problem}");
            } else if available >= desired {
                summary += ", and is rolling out";
            }
        }
        Self { available, desired, is_rolled_out, summary }
    }

    /// Whether as many pods are available as are wanted.
    pub fn is_whole(&self) -> bool {
        self.available >= self.desired
    }
}

pub(crate) fn workload_problem(workload: &Value, pods: &[impl Borrow<Value>]) -> Option<String> {
    for pod in pods {
        let pod: &Value = pod.borrow();
        if is_current_pod_of(workload, pod)
            && let Some(problem) = pod_problem(pod)
        {
            return Some(problem);
        }
    }
    let cause = condition_message(workload, "ReplicaFailure", "True")?;
    Some(format!("no pod can be made: {cause}"))
}

fn is_current_pod_of(workload: &Value, pod: &Value) -> bool {
    json::metadata(pod, "namespace") == json::metadata(workload, "namespace")
        && json::covers(&pod["metadata"]["labels"], &workload["spec"]["selector"]["matchLabels"])
        && !json::is_terminating(pod)
}

fn pod_problem(pod: &Value) -> Option<String> {
    let name = json::metadata(pod, "name");
    let containers = json::items(&pod["status"]["containerStatuses"]);
    let problem =
        scheduling_problem(pod).or_else(|| containers.iter().find_map(container_problem))?;
    Some(format!("pod {name} {problem}"))
}

fn scheduling_problem(pod: &Value) -> Option<String> {
    let cause = condition_message(pod, "PodScheduled", "False")?;
    let mut problem = format!("fits on no node: {cause}");
    let claim = json::items(&pod["spec"]["volumes"])
        .iter()
        .find_map(|volume| volume["persistentVolumeClaim"]["claimName"].as_str());
    if let Some(claim) = claim
        && cause.contains("unbound")
    {
        problem += &format!(
            " `kubectl describe pvc {claim}` says why. If its storage class is wrong, delete this \
             resource and that claim, then create the resource again"
        );
    }
    Some(problem)
}

fn container_problem(container: &Value) -> Option<String> {
    if container["ready"] == true {
        return None;
    }
    let waiting = &container["state"]["waiting"];
    let reason = text(&waiting["reason"]);
    let cause = abridge(text(&waiting["message"]), MAX_QUOTED_CHARS);
    if IMAGE_PULL_REASONS.contains(&reason) {
        let image = text(&container["image"]);
        return Some(format!("cannot pull image {image} ({reason}): {cause}"));
    }
    for state in ["state", "lastState"] {
        let exit = &container[state]["terminated"];
        if exit.is_object() {
            let last_line = text(&exit["message"]).trim().lines().last();
            let cause = abridge(last_line.unwrap_or(text(&exit["reason"])), MAX_QUOTED_CHARS);
            return Some(format!("exited with code {}: {cause}", exit["exitCode"]));
        }
    }
    match reason {
        "" | "ContainerCreating" | "PodInitializing" => None,
        _ => Some(format!("cannot start ({reason}): {cause}")),
    }
}

fn condition_message(object: &Value, type_: &str, status: &str) -> Option<String> {
    let conditions = json::items(&object["status"]["conditions"]);
    let found = conditions.iter().find(|c| c["type"] == type_ && c["status"] == status)?;
    Some(abridge(text(&found["message"]), MAX_QUOTED_CHARS))
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn summary(status: Value, pod_status: Value) -> (bool, String) {
        let spec = json!({"replicas": 1, "selector": {"matchLabels": {"app": "a"}}});
        let workload = json!({"metadata": {"namespace": "n", "name": "a", "generation": 2}, "spec": spec, "status": status});
        let pod = |app| json!({"metadata": {"namespace": "n", "name": app, "labels": {"app": app}}, "status": pod_status});
        let health = Health::of(&workload, &[pod("other"), pod("a")]);
        (health.is_rolled_out, health.summary)
    }

    #[test]
    fn an_old_pod_is_available_and_no_finished_rollout() {
        let status = |generation, replicas| json!({"observedGeneration": generation, "replicas": replicas, "updatedReplicas": 1, "availableReplicas": 1});
        assert_eq!(
            summary(status(2, 1), json!({})),
            (true, "n/a has 1 of 1 pod(s) available".into())
        );
        for status in [status(1, 1), status(2, 2)] {
            assert_eq!(
                summary(status, json!({})),
                (false, "n/a has 1 of 1 pod(s) available, and is rolling out".into())
            );
        }
    }

    #[test]
    fn the_cause_comes_from_the_workloads_own_pod() {
        let container = |status: Value| json!({"containerStatuses": [status]});
        for (status, cause) in [
            (
                json!({"conditions": [{"type": "PodScheduled", "status": "False", "message": "taints"}]}),
                "pod a fits on no node: taints",
            ),
            (
                container(
                    json!({"image": "x:1", "state": {"waiting": {"reason": "ErrImagePull", "message": "denied"}}}),
                ),
                "pod a cannot pull image x:1 (ErrImagePull): denied",
            ),
            (
                container(
                    json!({"lastState": {"terminated": {"exitCode": 2, "message": "starting\nerror: flag\n"}}}),
                ),
                "pod a exited with code 2: error: flag",
            ),
        ] {
            assert_eq!(
                summary(json!({}), status).1,
                format!("n/a has 0 of 1 pod(s) available; {cause}")
            );
        }
    }
}
