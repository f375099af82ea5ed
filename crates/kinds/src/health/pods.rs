//! What is wrong with a workload's pods. A workload's own status says only that it is late.

use serde_json::Value;
use towline_api::json::items;

use super::{Health, pod_problem::Problem};
use crate::{Kind, conditions::condition};

/// As much of a pod as its workload's health needs.
#[derive(Debug, PartialEq)]
pub struct Pod {
    /// The name of its ReplicaSet, Job or the like.
    owner_name: String,
    owner_uid: String,
    /// The label by which a StatefulSet or DaemonSet tells which template made it.
    revision: String,
    problem: Option<Problem>,
    has_running_container: bool,
    is_unschedulable: bool,
}

impl Pod {
    pub fn of(pod: &Value) -> Self {
        let metadata = &pod["metadata"];
        let owner =
            items(&metadata["ownerReferences"]).iter().find(|owner| owner["controller"] == true);
        let owner = owner.unwrap_or(&Value::Null);
        let is_terminating = !metadata["deletionTimestamp"].is_null();
        let label = if owner["kind"] == "DaemonSet" {
            "pod-template-generation"
        } else {
            "controller-revision-hash"
        };
        Self {
            owner_name: text(&owner["name"]).to_owned(),
            owner_uid: text(&owner["uid"]).to_owned(),
            revision: text(&metadata["labels"][label]).to_owned(),
            has_running_container: ["initContainerStatuses", "containerStatuses"]
                .iter()
                .flat_map(|list| items(&pod["status"][list]))
                .any(|container| container["state"]["running"].is_object()),
            is_unschedulable: !is_terminating
                && condition(pod, "PodScheduled")["reason"] == "Unschedulable",
            problem: if is_terminating { None } else { Problem::of(pod) },
        }
    }

    /// A pod with no problem may start at any moment.
    pub fn may_be_running(&self) -> bool {
        self.has_running_container || self.problem.is_none()
    }

    pub fn has_problem(&self) -> bool {
        self.problem.is_some()
    }

    /// Whether the workload's present template made it. Returns `None` for another workload's pod.
    fn is_current(&self, workload: &Value) -> Option<bool> {
        let metadata = &workload["metadata"];
        let kind = Kind::of(workload).name;
        if kind == "Deployment" {
            let (parent, _hash) = self.owner_name.rsplit_once('-')?;
            if metadata["name"] != parent {
                return None;
            }
            // The controller names its newest ReplicaSet nowhere else.
            let progress = text(&condition(workload, "Progressing")["message"]);
            let is_newest =
                !progress.contains('"') || progress.contains(&format!("\"{}\"", self.owner_name));
            return Some(is_newest);
        }
        if metadata["uid"] != *self.owner_uid {
            return None;
        }
        let revision = match kind {
            "StatefulSet" => text(&workload["status"]["updateRevision"]),
            "DaemonSet" => {
                text(&metadata["annotations"]["deprecated.daemonset.template.generation"])
            }
            _ => &self.revision,
        };
        Some(revision == self.revision)
    }
}

/// What a Deployment's status last said, and of which template. After a return to an earlier
/// template, the status names the abandoned ReplicaSet until that has lost a pod.
#[derive(Default)]
pub struct LastProgress(Option<Box<(Value, String)>>);

impl LastProgress {
    pub fn is_empty(&self) -> bool {
        self.0.is_none()
    }

    /// Returns whether the status is about the present template, and if so remembers both.
    fn update(&mut self, workload: &Value) -> bool {
        let observed = workload["status"]["observedGeneration"].as_i64();
        if observed.is_some() && observed < workload["metadata"]["generation"].as_i64() {
            return false;
        }
        let template = &workload["spec"]["template"];
        let progress = text(&condition(workload, "Progressing")["message"]);
        if Kind::of(workload).name != "Deployment" || !progress.contains('"') {
            return true;
        }
        if let Some((last_template, last_progress)) = self.0.as_deref()
            && last_progress == progress
        {
            return last_template == template;
        }
        self.0 = Some((template.clone(), progress.to_owned()).into());
        true
    }
}

impl Health {
    /// A workload's health, given the pods that [`selector`] selects. `last` is for a caller that
    /// judges one workload again and again.
    pub fn with_pods_after<'a>(
        self,
        last: &mut LastProgress,
        workload: &Value,
        pods: impl IntoIterator<Item = &'a Pod>,
    ) -> Self {
        let is_observed = last.update(workload);
        let troubled = pods.into_iter().filter_map(|pod| {
            let is_current = pod.is_current(workload)? && is_observed;
            Some((pod.problem.as_ref()?, is_current))
        });
        // A current pod's problem comes first, and among those a lasting one.
        match troubled.min_by_key(|(problem, is_current)| (!is_current, !problem.is_lasting)) {
            Some((problem, is_current)) => self.because_of(problem, is_current),
            None => self,
        }
    }
}

/// The label selector for a workload's pods, if it has any now.
pub fn selector(workload: &Value) -> Option<String> {
    let counts = ["replicas", "currentNumberScheduled", "active", "failed"];
    let has_pods = counts.iter().any(|field| workload["status"][field].as_i64() > Some(0));
    if !has_pods || Kind::of(workload).pod_spec != Some("/spec/template/spec") {
        return None;
    }
    selector_of_any_kind(workload)
}

/// The same for a custom resource, if it is laid out like a Deployment.
pub fn selector_of_any_kind(workload: &Value) -> Option<String> {
    // Where the selector has only expressions, the template's labels find the present pods.
    let selector = &workload["spec"]["selector"];
    let labels = selector["matchLabels"]
        .as_object()
        .or(workload["spec"]["template"]["metadata"]["labels"].as_object())?;
    let terms: Vec<_> =
        labels.iter().map(|(key, value)| format!("{key}={}", text(value))).collect();
    if terms.is_empty() { None } else { Some(terms.join(",")) }
}

/// How many of the workload's present pods no node has room for.
pub fn count_unschedulable<'a>(workload: &Value, pods: impl IntoIterator<Item = &'a Pod>) -> u32 {
    // A custom resource may make its pods through ReplicaSets, as a Deployment does.
    let is_through_replica_set = |pod: &Pod| {
        let parent = pod.owner_name.rsplit_once('-').map(|(parent, _hash)| parent);
        !Kind::of(workload).is_known() && parent == workload["metadata"]["name"].as_str()
    };
    let is_own =
        |pod: &&Pod| pod.is_current(workload).unwrap_or_else(|| is_through_replica_set(pod));
    let count = pods.into_iter().filter(|pod| pod.is_unschedulable).filter(is_own).count();
    count.try_into().unwrap_or(u32::MAX)
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}
