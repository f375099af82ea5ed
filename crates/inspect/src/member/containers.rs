//! As much of a pod as reading its logs needs.

use serde_json::Value;
use towline_control::{Key, json};

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Pod {
    pub(crate) key: Key,
    pub(crate) uid: String,
    /// It is empty unless a Job has made the pod.
    pub(crate) job: String,
    /// Init containers come first.
    pub(crate) containers: Vec<Container>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Container {
    pub(crate) name: String,
    pub(crate) restarts: i64,
    pub(crate) is_running: bool,
    /// It is ready, or has run to a good end.
    pub(crate) is_well: bool,
    pub(crate) has_log: bool,
    pub(crate) has_previous_log: bool,
    /// Why it does not run yet.
    pub(crate) waits_for: String,
}

impl Pod {
    pub(crate) fn read(pod: &Value) -> Self {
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
            is_well: status["ready"] == true || state["terminated"]["exitCode"] == 0,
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
