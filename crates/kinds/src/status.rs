//! What is asked of each copy's status, whether the copy is healthy, and the sum for the template.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde_json::{Map, Value, json};
use towline_api::Time;

use crate::Kind;

/// The name under which a kind that we don't know reports its whole status.
pub const WHOLE: &str = "*";

/// The fields that are added up, and the others that are read.
fn fields(kind: &str) -> Option<(&'static [&'static str], &'static [&'static str])> {
    let Kind { summed, read, .. } = Kind::named(kind);
    (summed.len() + read.len() > 0).then_some((*summed, *read))
}

/// Names, each with the JSONPath that gives its value. `kind` is empty unless it is built in.
pub fn questions(kind: &str) -> Vec<(&'static str, String)> {
    let Some((summed, others)) = fields(kind) else { return vec![(WHOLE, ".status".into())] };
    let question = |field: &'static str| match field.strip_prefix('?') {
        Some(type_) => (type_, format!(".status.conditions[?(@.type=='{type_}')].status")),
        None => (field, format!(".status.{field}")),
    };
    let mut all: Vec<_> = summed.iter().chain(others).copied().map(question).collect();
    if others.contains(&"observedGeneration") {
        all.extend([
            ("generation", ".metadata.generation".into()),
            ("desired", ".spec.replicas".into()),
        ]);
    }
    match kind {
        "Deployment" => {
            all.push(("progress", ".status.conditions[?(@.type=='Progressing')].reason".into()))
        }
        "Service" => all.push(("type", ".spec.type".into())),
        _ => {}
    }
    all
}

fn count(answers: &Value, field: &str) -> i64 {
    answers[field].as_i64().unwrap_or(0).clamp(0, i32::MAX.into())
}

fn is_observed(answers: &Value) -> bool {
    count(answers, "observedGeneration") >= count(answers, "generation").max(1)
}

/// By the answers to [`questions`]. A kind with no rule is healthy.
pub fn is_healthy(kind: &str, answers: &Value) -> bool {
    let rises = |fields: &[&str]| fields.iter().map(|field| count(answers, field)).is_sorted();
    match kind {
        "Deployment" | "StatefulSet" => {
            is_observed(answers) && rises(&["desired", "updatedReplicas", "availableReplicas"])
        }
        "ReplicaSet" => is_observed(answers) && rises(&["desired", "availableReplicas"]),
        "DaemonSet" => {
            is_observed(answers)
                && rises(&["desiredNumberScheduled", "updatedNumberScheduled", "numberAvailable"])
        }
        "Service" if answers["type"] != "LoadBalancer" => true,
        "Service" | "Ingress" => answers["loadBalancer"]["ingress"][0].is_object(),
        "Pod" => {
            answers["phase"] == "Succeeded"
                || (answers["phase"] == "Running" && answers["Ready"] == "True")
        }
        "PersistentVolumeClaim" => answers["phase"] == "Bound",
        "PodDisruptionBudget" => rises(&["desiredHealthy", "currentHealthy"]),
        _ => true,
    }
}

/// One of the object's clusters.
pub struct Copy<'a> {
    pub cluster: &'a str,
    /// Null for a copy that is not there, or whose cluster is down.
    pub answers: &'a Value,
    /// It is made from the template as that now is.
    pub is_current: bool,
}

/// The fields to write to the template's status. `is_scheduled` says that these are all of its copies.
pub fn total(
    kind: &str,
    template: &Value,
    copies: &[Copy<'_>],
    is_scheduled: bool,
    now: Timestamp,
) -> Option<Map<String, Value>> {
    let ((summed, _), old) = (fields(kind)?, &template["status"]);
    let sum = |field| {
        copies.iter().map(|copy| count(copy.answers, field)).sum::<i64>().min(i32::MAX.into())
    };
    let mut status: Map<_, _> =
        summed.iter().map(|&field| (field.to_owned(), sum(field).into())).collect();
    let all = |test: &dyn Fn(&Copy<'_>) -> bool| {
        is_scheduled && !copies.is_empty() && copies.iter().all(test)
    };
    let texts =
        |field: &'static str| copies.iter().filter_map(move |copy| copy.answers[field].as_str());
    let having = |field: &str, value: &str| {
        copies
            .iter()
            .filter(|copy| copy.answers[field] == value)
            .map(|copy| copy.cluster)
            .take(5)
            .collect::<Vec<_>>()
            .join(", ")
    };
    let condition = |type_: &str, holds: bool, reason: &str, message: String| {
        let status = if holds { "True" } else { "False" };
        let known = old["conditions"]
            .as_array()
            .into_iter()
            .flatten()
            .find(|known| known["type"] == type_ && known["status"] == status);
        let since = known
            .map_or_else(|| json!(Time::from(now)), |known| known["lastTransitionTime"].clone());
        json!({ "type": type_, "status": status, "reason": reason, "message": message, "lastTransitionTime": since })
    };
    let mut set = |field: &str, value: Value| _ = status.insert(field.into(), value);
    match kind {
        "Deployment" | "StatefulSet" | "ReplicaSet" | "DaemonSet" => {
            let generation = template["metadata"]["generation"].as_i64().unwrap_or(0);
            let is_seen = all(&|copy| copy.is_current && is_observed(copy.answers));
            // kubectl holds the sums against `spec.replicas`, which one of several full copies meets alone.
            let wanted = count(&template["spec"], "replicas");
            let reads_as_done = match kind {
                "Deployment" => {
                    [wanted.max(sum("replicas")), sum("updatedReplicas"), sum("availableReplicas")]
                        .is_sorted()
                }
                "StatefulSet" => wanted <= sum("readyReplicas"),
                _ => false,
            };
            let has_all_pods = |copy: &Copy<'_>| match kind {
                "StatefulSet" => {
                    count(copy.answers, "readyReplicas") >= count(copy.answers, "desired")
                }
                _ => is_healthy(kind, copy.answers),
            };
            let is_true = is_seen && (!reads_as_done || all(&has_all_pods));
            set(
                "observedGeneration",
                if is_true {
                    generation
                } else {
                    count(old, "observedGeneration").min(generation - 1).max(0)
                }
                .into(),
            );
            if kind == "StatefulSet" {
                // kubectl takes equal revisions for a finished update.
                set(
                    "currentRevision",
                    if all(&|copy| is_healthy(kind, copy.answers)) { "current" } else { "earlier" }
                        .into(),
                );
                set("updateRevision", "current".into());
            }
            if kind == "Deployment" {
                let mut conditions = vec![match all(&|copy| copy.answers["Available"] == "True") {
                    true => condition(
                        "Available",
                        true,
                        "MinimumReplicasAvailable",
                        "It is available on every cluster.".into(),
                    ),
                    false => condition(
                        "Available",
                        false,
                        "MinimumReplicasUnavailable",
                        "It is not available on every cluster.".into(),
                    ),
                }];
                let stuck = having("progress", "ProgressDeadlineExceeded");
                conditions.extend((is_seen && !stuck.is_empty()).then(|| {
                    condition(
                        "Progressing",
                        false,
                        "ProgressDeadlineExceeded",
                        format!("It has timed out on {stuck}."),
                    )
                }));
                set("conditions", conditions.into());
            }
        }
        // The server holds a Job's status to its own controller's order of events.
        "Job" if old["conditions"][0].is_object() => return None,
        "Job" => {
            ["succeeded", "failed"]
                .into_iter()
                .for_each(|field| set(field, sum(field).max(count(old, field)).into()));
            let start = old["startTime"].as_str().or(texts("startTime").min());
            set("startTime", start.into());
            let (failed, is_over) =
                (having("Failed", "True"), start.is_some() && sum("active") == 0);
            if is_over && all(&|copy| copy.answers["Complete"] == "True") {
                set("completionTime", texts("completionTime").max().max(start).into());
                set(
                    "conditions",
                    ["SuccessCriteriaMet", "Complete"]
                        .map(|type_| {
                            condition(
                                type_,
                                true,
                                "Completed",
                                "It is complete on every cluster.".into(),
                            )
                        })
                        .into(),
                );
            } else if is_over && !failed.is_empty() {
                set(
                    "conditions",
                    ["FailureTarget", "Failed"]
                        .map(|type_| {
                            condition(
                                type_,
                                true,
                                "JobFailed",
                                format!("It has failed on {failed}."),
                            )
                        })
                        .into(),
                );
            }
        }
        "CronJob" => {
            set(
                "active",
                copies
                    .iter()
                    .filter_map(|copy| copy.answers["active"].as_array())
                    .flatten()
                    .cloned()
                    .collect(),
            );
            ["lastScheduleTime", "lastSuccessfulTime"]
                .into_iter()
                .for_each(|field| set(field, texts(field).max().into()));
        }
        "Service" if template["spec"]["type"] != "LoadBalancer" => return None,
        "Service" | "Ingress" => {
            let entries = copies
                .iter()
                .filter_map(|copy| copy.answers["loadBalancer"]["ingress"].as_array())
                .flatten();
            let entries: BTreeMap<_, _> = entries
                .map(|entry| ([&entry["hostname"], &entry["ip"]].map(Value::as_str), entry))
                .collect();
            set("loadBalancer", json!({ "ingress": entries.into_values().collect::<Vec<_>>() }));
        }
        "Pod" | "PersistentVolume" | "PersistentVolumeClaim" => {
            let worst_first = [
                "Failed",
                "Lost",
                "Pending",
                "Available",
                "Running",
                "Bound",
                "Released",
                "Succeeded",
            ];
            let has = |phase: &&str| {
                copies
                    .iter()
                    .any(|copy| copy.answers["phase"].as_str().unwrap_or("Pending") == *phase)
            };
            set("phase", worst_first.into_iter().find(has).unwrap_or("Pending").into());
        }
        _ => {}
    }
    Some(status)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn summed(kind: &str, replicas: u32, answers: &[Value]) -> Value {
        let template = json!({"metadata": {"generation": 5}, "spec": {"replicas": replicas}, "status": {"observedGeneration": 5}});
        let copies: Vec<_> = answers
            .iter()
            .map(|answers| Copy { cluster: "c", answers, is_current: true })
            .collect();
        total(kind, &template, &copies, true, Timestamp::UNIX_EPOCH).unwrap().into()
    }

    #[test]
    fn one_healthy_copy_of_two_does_not_read_as_rolled_out() {
        let copy = |pods: u32| json!({"generation": 1, "observedGeneration": 1, "desired": 2, "replicas": pods, "updatedReplicas": pods, "availableReplicas": pods});
        let observed = |replicas, answers: &[Value]| {
            summed("Deployment", replicas, answers)["observedGeneration"].clone()
        };
        assert_eq!(observed(2, &[copy(2), copy(2)]), 5);
        assert_eq!(observed(2, &[copy(2), copy(0)]), 4);
        assert_eq!(observed(2, &[copy(2), Value::Null]), 4);
        assert_eq!(observed(4, &[copy(2), copy(0)]), 5);
    }

    #[test]
    fn a_job_ends_only_when_no_cluster_runs_it() {
        let ended = |type_: &str| json!({type_: "True", "startTime": "2030-01-01T00:00:00Z"});
        let last = |answers: &[Value]| summed("Job", 0, answers)["conditions"][1]["type"].clone();
        assert_eq!(last(&[ended("Complete"), ended("Complete")]), "Complete");
        assert_eq!(last(&[ended("Complete"), Value::Null]), Value::Null);
        assert_eq!(last(&[ended("Failed"), json!({"active": 1})]), Value::Null);
        assert_eq!(last(&[ended("Failed"), ended("Complete")]), "Failed");
    }
}
