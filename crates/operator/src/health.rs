//! How a Deployment or a StatefulSet fares, and if badly, why.

use std::borrow::Borrow;

use serde_json::Value;
use towline_api::abridge;
use towline_control::{Key, json};

const MAX_QUOTED_CHARS: usize = 400;

#[derive(Clone, Debug, PartialEq)]
pub struct Health {
    pub available: i64,
    pub desired: i64,
    /// Every pod is of the present spec, and available.
    pub is_rolled_out: bool,
    /// The count, and what keeps a pod from running.
    pub summary: String,
}

impl Health {
    /// `pods` may include those of other workloads.
    pub fn of(workload: &Value, pods: &[impl Borrow<Value>]) -> Self {
        let (key, status) = (Key::of_json(workload), &workload["status"]);
        let count = |field| status[field].as_i64().unwrap_or_default();
        let (available, desired) =
            (count("availableReplicas"), workload["spec"]["replicas"].as_i64().unwrap_or(1));
        let is_rolled_out = status["observedGeneration"] == workload["metadata"]["generation"]
            && [available, count("updatedReplicas"), count("replicas")] == [desired; 3];
        let is_its_own = |pod: &&Value| {
            json::metadata(pod, "namespace") == key.namespace
                && json::covers(
                    &pod["metadata"]["labels"],
                    &workload["spec"]["selector"]["matchLabels"],
                )
                && !json::is_terminating(pod)
        };
        let refusal = || {
            condition(workload, "ReplicaFailure", "True")
                .map(|cause| format!("no pod can be made: {cause}"))
        };
        let problem = pods
            .iter()
            .map(Borrow::borrow)
            .filter(is_its_own)
            .find_map(pod_problem)
            .or_else(refusal);
        let mut summary = format!("{key} has {available} of {desired} pod(s) available");
        match problem.filter(|_| !is_rolled_out) {
            Some(problem) => summary += &format!("; {problem}"),
            None if !is_rolled_out && available >= desired => summary += ", and is rolling out",
            None => {}
        }
        Self { available, desired, is_rolled_out, summary }
    }

    pub fn is_whole(&self) -> bool {
        self.available >= self.desired
    }
}

fn condition(object: &Value, type_: &str, status: &str) -> Option<String> {
    let conditions = json::items(&object["status"]["conditions"]);
    let found = conditions.iter().find(|c| c["type"] == type_ && c["status"] == status)?;
    Some(abridge(text(&found["message"]), MAX_QUOTED_CHARS))
}

fn pod_problem(pod: &Value) -> Option<String> {
    let name = json::metadata(pod, "name");
    if let Some(cause) = condition(pod, "PodScheduled", "False") {
        let claim = json::items(&pod["spec"]["volumes"])
            .iter()
            .find_map(|volume| volume["persistentVolumeClaim"]["claimName"].as_str());
        let advice = claim.filter(|_| cause.contains("unbound")).map(|claim| {
    format!(" `kubectl describe pvc {claim}` says why. If its storage class is wrong, delete this resource and that claim, then create the resource again")
});
        return Some(format!("pod {name} fits on no node: {cause}{}", advice.unwrap_or_default()));
    }
    json::items(&pod["status"]["containerStatuses"]).iter().find_map(|container| {
        let (state, image) = (&container["state"], text(&container["image"]));
        let ended = [&state["terminated"], &container["lastState"]["terminated"]]
            .into_iter()
            .find(|end| end.is_object());
        match (text(&state["waiting"]["reason"]), ended) {
            _ if container["ready"] == true => None,
            (
                reason @ ("ErrImagePull" | "ImagePullBackOff" | "ErrImageNeverPull"
                | "InvalidImageName"),
                _,
            ) => {
                let cause = abridge(text(&state["waiting"]["message"]), MAX_QUOTED_CHARS);
                Some(format!("pod {name} cannot pull image {image} ({reason}): {cause}"))
            }
            (_, Some(end)) => {
                let last_words =
                    text(&end["message"]).trim().lines().last().unwrap_or(text(&end["reason"]));
                Some(format!(
                    "pod {name} exited with code {}: {}",
                    end["exitCode"],
                    abridge(last_words, MAX_QUOTED_CHARS)
                ))
            }
            ("" | "ContainerCreating" | "PodInitializing", None) => None,
            (reason, None) => {
                let cause = abridge(text(&state["waiting"]["message"]), MAX_QUOTED_CHARS);
                Some(format!("pod {name} cannot start ({reason}): {cause}"))
            }
        }
    })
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
