//! What is wrong with a workload's pods. A workload's own status says only that it is late.

use serde_json::Value;

use super::{Health, State, condition, is_true, items, words};
use crate::Kind;

/// The kubelet's words for an image that it cannot get.
const IMAGE_REASONS: [&str; 4] =
    ["ErrImageNeverPull", "ErrImagePull", "ImagePullBackOff", "InvalidImageName"];
const ORDINARY_WAITS: [&str; 2] = ["ContainerCreating", "PodInitializing"];
/// A container may well crash once or twice while what it needs is starting.
const RESTARTS_TO_FAIL: i64 = 3;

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
}

#[derive(Debug, PartialEq)]
pub(crate) struct Problem {
    text: String,
    /// It will hardly pass by itself.
    is_lasting: bool,
}

impl Pod {
    pub fn of(pod: &Value) -> Self {
        let metadata = &pod["metadata"];
        let owner =
            items(&metadata["ownerReferences"]).iter().find(|owner| owner["controller"] == true);
        let owner = owner.unwrap_or(&Value::Null);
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
            problem: Problem::of(pod).filter(|_| metadata["deletionTimestamp"].is_null()),
        }
    }

    /// One with no problem may start at any moment.
    pub fn may_be_running(&self) -> bool {
        self.has_running_container || self.problem.is_none()
    }

    pub fn has_problem(&self) -> bool {
        self.problem.is_some()
    }

    /// Whether the workload's present template made it. Nothing for another workload's pod.
    fn is_current(&self, workload: &Value) -> Option<bool> {
        let metadata = &workload["metadata"];
        let kind = Kind::of(workload).name;
        if kind == "Deployment" {
            let (parent, _hash) = self.owner_name.rsplit_once('-')?;
            // The controller names its newest ReplicaSet nowhere else.
            let progress = text(&condition(workload, "Progressing")["message"]);
            let is_newest =
                !progress.contains('"') || progress.contains(&format!("\"{}\"", self.owner_name));
            return (metadata["name"] == parent).then_some(is_newest);
        }
        let revision = match kind {
            "StatefulSet" => text(&workload["status"]["updateRevision"]),
            "DaemonSet" => {
                text(&metadata["annotations"]["deprecated.daemonset.template.generation"])
            }
            _ => &self.revision,
        };
        (metadata["uid"] == *self.owner_uid).then_some(revision == self.revision)
    }
}

impl Problem {
    pub(crate) fn of(pod: &Value) -> Option<Self> {
        let status = &pod["status"];
        if status["phase"] == "Succeeded" || is_true(pod, "Ready") {
            return None;
        }
        // Other pods' names are random, and would keep one cause on many clusters from being shown as one.
        let is_named = items(&pod["metadata"]["ownerReferences"])
            .iter()
            .all(|owner| owner["kind"] == "StatefulSet");
        let title = if is_named {
            format!("Pod {}", text(&pod["metadata"]["name"]))
        } else {
            "Its pod".to_owned()
        };
        let containers = items(&status["initContainerStatuses"])
            .iter()
            .chain(items(&status["containerStatuses"]));
        let of_container = |container: &Value| {
            let Self { text: what, is_lasting } = Self::of_container(container)?;
            let text = format!("{title}, container {}: {what}", text(&container["name"]));
            Some(Self { text, is_lasting })
        };
        let scheduled = condition(pod, "PodScheduled");
        let of_pod = || {
            let what = match status["phase"] == "Failed" {
                true => words(status, "It has failed."),
                false if scheduled["status"] == "False" => words(scheduled, "It has no node."),
                false => return None,
            };
            Some(Self { text: format!("{title}: {what}"), is_lasting: false })
        };
        containers
            .filter_map(of_container)
            .min_by_key(|problem| !problem.is_lasting)
            .or_else(of_pod)
    }

    fn of_container(container: &Value) -> Option<Self> {
        let waiting = &container["state"]["waiting"];
        let reason = text(&waiting["reason"]);
        let has_failed = |exit: &&Value| exit["exitCode"].as_i64().is_some_and(|code| code != 0);
        let ended = &container["state"]["terminated"];
        let restarts = container["restartCount"].as_i64().unwrap_or(0);
        if container["ready"] == true || (!ended.is_null() && !has_failed(&ended) && restarts == 0)
        {
            return None;
        }
        if !["", "CrashLoopBackOff"].contains(&reason) && !ORDINARY_WAITS.contains(&reason) {
            return Some(Self {
                text: words(waiting, ""),
                is_lasting: IMAGE_REASONS.contains(&reason),
            });
        }
        let last = &container["lastState"]["terminated"];
        let Some(exit) = [ended, last].into_iter().find(|exit| exit.is_object()) else {
            let is_looping = reason == "CrashLoopBackOff";
            return is_looping.then(|| Self { text: reason.to_owned(), is_lasting: true });
        };
        // A crashing container goes round three states, and its text stays the same in all of them.
        // Its termination message is left out, since it can hold the application's secrets.
        let looping = if restarts > 0 || !reason.is_empty() { "CrashLoopBackOff: " } else { "" };
        let cause = exit["reason"].as_str().unwrap_or("Error");
        let text = format!("{looping}it last exited with code {} ({cause}).", exit["exitCode"]);
        // One that runs again may be on its way up, long after its earlier restarts.
        let is_running = container["state"]["running"].is_object();
        Some(Self { text, is_lasting: restarts >= RESTARTS_TO_FAIL && !is_running })
    }
}

impl Health {
    /// A workload's health, given the pods that [`selector`] selects.
    pub fn with_pods<'a>(self, workload: &Value, pods: impl IntoIterator<Item = &'a Pod>) -> Self {
        let observed = workload["status"]["observedGeneration"].as_i64();
        let is_observed =
            observed.is_none_or(|seen| Some(seen) >= workload["metadata"]["generation"].as_i64());
        let troubled = pods.into_iter().filter_map(|pod| {
            let is_current = pod.is_current(workload)? && is_observed;
            Some((pod.problem.as_ref()?, is_current))
        });
        match troubled.min_by_key(|(problem, is_current)| (!is_current, !problem.is_lasting)) {
            Some((problem, is_current)) => self.because_of(problem, is_current),
            None => self,
        }
    }

    /// A pod of an earlier template fails nothing, since the present one may be its remedy.
    pub(crate) fn because_of(self, problem: &Problem, is_current: bool) -> Self {
        match self.state {
            State::Healthy | State::Unknown => self,
            State::Progressing if problem.is_lasting && is_current => {
                Self::new(State::Failed, &problem.text)
            }
            State::Progressing | State::Failed => {
                let reason = format!("{}. {}", self.reason.trim_end_matches('.'), problem.text);
                Self { is_serving: self.is_serving, ..Self::new(self.state, &reason) }
            }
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
    // Where the selector has only expressions, the template's labels find the present pods.
    let selector = &workload["spec"]["selector"];
    let labels = selector["matchLabels"]
        .as_object()
        .or(workload["spec"]["template"]["metadata"]["labels"].as_object())?;
    let terms: Vec<_> =
        labels.iter().map(|(key, value)| format!("{key}={}", text(value))).collect();
    (!terms.is_empty()).then(|| terms.join(","))
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}
