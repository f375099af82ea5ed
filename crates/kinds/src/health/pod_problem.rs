//! Why one pod is not ready, and whether that makes its workload count as failed.

use serde_json::Value;
use towline_api::json::items;

use super::{Health, State};
use crate::conditions::{condition, is_true, reason_and_message};

/// The kubelet's reasons for an image that it cannot get.
const IMAGE_REASONS: [&str; 4] =
    ["ErrImageNeverPull", "ErrImagePull", "ImagePullBackOff", "InvalidImageName"];
const ORDINARY_WAITS: [&str; 2] = ["ContainerCreating", "PodInitializing"];
/// A container may well crash once or twice while what it needs is starting.
const RESTARTS_TO_FAIL: i64 = 3;

#[derive(Debug, PartialEq)]
pub(super) struct Problem {
    text: String,
    /// The problem is unlikely to pass by itself.
    pub(super) is_lasting: bool,
}

impl Problem {
    /// A container's problem comes before the pod's own, and a lasting one before the others.
    pub(super) fn of(pod: &Value) -> Option<Self> {
        let status = &pod["status"];
        if status["phase"] == "Succeeded" || is_true(pod, "Ready") {
            return None;
        }
        let title = title(pod);
        let containers = items(&status["initContainerStatuses"])
            .iter()
            .chain(items(&status["containerStatuses"]));
        let problems = containers.filter_map(|container| {
            let problem = Self::of_container(container)?;
            let name = container["name"].as_str().unwrap_or_default();
            Some(Self { text: format!("{title}, container {name}: {}", problem.text), ..problem })
        });
        if let Some(problem) = problems.min_by_key(|problem| !problem.is_lasting) {
            return Some(problem);
        }
        let scheduled = condition(pod, "PodScheduled");
        let cause = if status["phase"] == "Failed" {
            reason_and_message(status, "It has failed.")
        } else if scheduled["status"] == "False" {
            reason_and_message(scheduled, "It has no node.")
        } else {
            return None;
        };
        Some(Self { text: format!("{title}: {cause}"), is_lasting: false })
    }

    fn of_container(container: &Value) -> Option<Self> {
        let waiting = &container["state"]["waiting"];
        let reason = waiting["reason"].as_str().unwrap_or_default();

        let ended = &container["state"]["terminated"];
        let restarts = container["restartCount"].as_i64().unwrap_or(0);
        let has_failed = ended["exitCode"].as_i64().is_some_and(|code| code != 0);
        let has_completed = !ended.is_null() && !has_failed && restarts == 0;
        if container["ready"] == true || has_completed {
            return None;
        }
        if !["", "CrashLoopBackOff"].contains(&reason) && !ORDINARY_WAITS.contains(&reason) {
            return Some(Self {
                text: reason_and_message(waiting, ""),
                is_lasting: IMAGE_REASONS.contains(&reason),
            });
        }
        let last = &container["lastState"]["terminated"];
        let Some(exit) = [ended, last].into_iter().find(|exit| exit.is_object()) else {
            if reason != "CrashLoopBackOff" {
                return None;
            }
            return Some(Self { text: reason.to_owned(), is_lasting: true });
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

/// How a message refers to the pod. Only a StatefulSet's pods and lone pods are named. Other names
/// are random, and would keep one cause on many clusters from being shown as one.
fn title(pod: &Value) -> String {
    let metadata = &pod["metadata"];
    if items(&metadata["ownerReferences"]).iter().all(|owner| owner["kind"] == "StatefulSet") {
        format!("Pod {}", metadata["name"].as_str().unwrap_or_default())
    } else {
        "Its pod".to_owned()
    }
}

/// Whether a health message, or a text that quotes one, names a problem of a pod. A work's status
/// carries health only as text. This file writes that text, so only this file reads it.
pub fn mentions_pod(text: &str) -> bool {
    let follows_title = |rest: &str| rest.starts_with(": ") || rest.starts_with(", container ");
    let after_name =
        |rest: &str| follows_title(rest.trim_start_matches(|c: char| !":, ".contains(c)));
    text.split("Its pod").skip(1).any(follows_title) || text.split("Pod ").skip(1).any(after_name)
}

impl Health {
    /// Adds a pod's problem to its workload's health. A pod of an earlier template never fails the
    /// workload, since the present template may be the fix.
    pub(super) fn because_of(self, problem: &Problem, is_current: bool) -> Self {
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
