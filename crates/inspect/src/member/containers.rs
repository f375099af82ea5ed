//! As much of a pod as reading its logs needs.

use serde_json::Value;
use towline_control::{Key, json};

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Pod {
    pub(super) key: Key,
    pub(super) uid: String,
    /// It is empty unless a Job has made the pod.
    pub(super) job: String,
    /// Init containers come first.
    pub(super) containers: Vec<Container>,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Container {
    pub(super) name: String,
    pub(super) restarts: i64,
    pub(super) is_running: bool,
    pub(super) has_log: bool,
    pub(super) has_previous_log: bool,
    /// Why it does not run yet.
    pub(super) waits_for: String,
}

impl Pod {
    pub(super) fn read(pod: &Value) -> Self {
        let listed = |part: &str, lists: [&str; 2]| {
            lists.into_iter().flat_map(|list| json::items(&pod[part][list])).collect::<Vec<_>>()
        };
        let statuses = listed("status", ["initContainerStatuses", "containerStatuses"]);
        let container = |spec: &Value| {
            let status = statuses.iter().find(|status| status["name"] == spec["name"]);
            Container::read(spec, status.unwrap_or(&&Value::Null))
        };
        Self {
            key: Key::of_json(pod),
            uid: json::metadata(pod, "uid").to_owned(),
            job: json::label(pod, "job-name").unwrap_or_default().to_owned(),
            containers: listed("spec", ["initContainers", "containers"])
                .into_iter()
                .map(container)
                .collect(),
        }
    }
}

impl Container {
    fn read(spec: &Value, status: &Value) -> Self {
        let state = &status["state"];
        let is_running = state["running"].is_object();
        let has_previous_log = status["lastState"]["terminated"].is_object();
        let words = [&state["waiting"]["reason"], &state["waiting"]["message"]];
        let words: Vec<_> = words.into_iter().filter_map(Value::as_str).collect();
        Self {
            name: spec["name"].as_str().unwrap_or_default().to_owned(),
            restarts: status["restartCount"].as_i64().unwrap_or(0),
            is_running,
            // While a container waits to restart, the kubelet gives the log of its last run.
            has_log: is_running || state["terminated"].is_object() || has_previous_log,
            has_previous_log,
            waits_for: if words.is_empty() {
                "its pod is pending".into()
            } else {
                words.join(": ")
            },
        }
    }
}
