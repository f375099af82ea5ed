//! A template's status on the hub, from those of its copies.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde_json::{Map, Value, json};
use towline_api::{Time, json::items};

use super::feedback::is_healthy_with;
use crate::Kind;

const SUCCESS_CRITERIA_MET: &str = "SuccessCriteriaMet";

/// The template's copy on one cluster.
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
    let Kind { summed, read, .. } = Kind::named(kind);
    if summed.is_empty() && read.is_empty() {
        return None;
    }
    let mut total = Total { kind, template, copies, is_scheduled, now, status: Map::new() };
    for field in *summed {
        total.set(field, total.sum(field));
    }
    match kind {
        "Deployment" | "StatefulSet" | "ReplicaSet" | "DaemonSet" => total.workload(summed),
        // The server holds a Job's status to its own controller's order of events.
        "Job" if template["status"]["conditions"][0].is_object() => return None,
        "Job" => total.job(),
        "CronJob" => total.cron_job(),
        "Service" if template["spec"]["type"] != "LoadBalancer" => return None,
        "Service" | "Ingress" => total.addresses(),
        "Pod" => total.pod(),
        "PersistentVolume" | "PersistentVolumeClaim" => total.phase(),
        _ => {}
    }
    Some(total.status)
}

/// Another form of a status that the server has refused, if there is one. Kubernetes 1.30 refuses
/// the condition that later versions demand before a Job is complete.
pub fn for_older_server(status: &Value) -> Option<Value> {
    let mut older = status.clone();
    let conditions = older.get_mut("conditions")?.as_array_mut()?;
    conditions.retain(|condition| condition["type"] != SUCCESS_CRITERIA_MET);
    if older == *status { None } else { Some(older) }
}

/// A condition for the template, which keeps its time while its status stays.
pub(crate) fn condition_since(
    template: &Value,
    type_: &str,
    holds: bool,
    reason: &str,
    message: &str,
    now: Timestamp,
) -> Value {
    let status = if holds { "True" } else { "False" };
    let known = items(&template["status"]["conditions"])
        .iter()
        .find(|known| known["type"] == type_ && known["status"] == status);
    let since =
        known.map_or_else(|| json!(Time::from(now)), |known| known["lastTransitionTime"].clone());
    json!({ "type": type_, "status": status, "reason": reason, "message": message, "lastTransitionTime": since })
}

fn count(answers: &Value, field: &str) -> i64 {
    answers[field].as_i64().unwrap_or(0).clamp(0, i32::MAX.into())
}

fn is_observed(answers: &Value) -> bool {
    count(answers, "observedGeneration") >= count(answers, "generation").max(1)
}

struct Total<'a> {
    kind: &'a str,
    template: &'a Value,
    copies: &'a [Copy<'a>],
    is_scheduled: bool,
    now: Timestamp,
    status: Map<String, Value>,
}

impl<'a> Total<'a> {
    fn set(&mut self, field: &str, value: impl Into<Value>) {
        self.status.insert(field.into(), value.into());
    }

    fn sum(&self, field: &str) -> i64 {
        self.copies.iter().map(|copy| count(copy.answers, field)).sum::<i64>().min(i32::MAX.into())
    }

    /// Whether every copy passes the test. It is false while the set of copies is not final.
    fn all(&self, test: impl Fn(&Copy<'_>) -> bool) -> bool {
        self.is_scheduled && !self.copies.is_empty() && self.copies.iter().all(test)
    }

    fn texts(&self, field: &'a str) -> impl Iterator<Item = &'a str> + use<'a> {
        self.copies.iter().filter_map(move |copy| copy.answers[field].as_str())
    }

    /// The first few clusters that give this answer for the present template.
    fn clusters_with(&self, field: &str, value: &str) -> String {
        let copies =
            self.copies.iter().filter(|copy| copy.is_current && copy.answers[field] == value);
        copies.map(|copy| copy.cluster).take(5).collect::<Vec<_>>().join(", ")
    }

    fn condition(&self, type_: &str, holds: bool, reason: &str, message: &str) -> Value {
        condition_since(self.template, type_, holds, reason, message, self.now)
    }

    fn workload(&mut self, counts: &[&str]) {
        let all_observed = self.all(|copy| copy.is_current && is_observed(copy.answers));
        let is_healthy =
            self.all(|copy| is_healthy_with(self.kind, &self.template["spec"], copy.answers));
        let wanted = count(&self.template["spec"], "replicas");
        let desired = self.sum("desired");
        if desired > wanted || (all_observed && (1..wanted).contains(&desired)) {
            self.scale(counts, wanted, desired);
        }

        // The counts can look complete while a cluster is silent, and kubectl would report the
        // rollout as finished. Holding `observedGeneration` back makes it wait.
        let shown = |field: &str| self.status.get(field).and_then(Value::as_i64).unwrap_or(0);
        let reads_as_done = match self.kind {
            "Deployment" => {
                let updated = shown("updatedReplicas");
                updated >= wanted.max(shown("replicas")) && shown("availableReplicas") >= updated
            }
            "StatefulSet" => wanted <= shown("readyReplicas"),
            _ => false,
        };
        let has_all_pods = match self.kind {
            "StatefulSet" => self
                .all(|copy| count(copy.answers, "readyReplicas") >= count(copy.answers, "desired")),
            _ => is_healthy,
        };
        let generation = self.template["metadata"]["generation"].as_i64().unwrap_or(0);
        let earlier =
            count(&self.template["status"], "observedGeneration").min(generation - 1).max(0);
        let is_stuck = !self.clusters_with("progress", "ProgressDeadlineExceeded").is_empty();
        let may_report_generation = all_observed && (!reads_as_done || has_all_pods || is_stuck);
        self.set("observedGeneration", if may_report_generation { generation } else { earlier });
        match self.kind {
            "Deployment" => self.deployment_conditions(all_observed, is_healthy),
            "StatefulSet" => {
                // kubectl takes equal revisions for a finished update.
                self.set("currentRevision", if is_healthy { "current" } else { "earlier" });
                self.set("updateRevision", "current");
            }
            _ => {}
        }
    }

    /// Helm and kubectl compare the counts with the template's `spec.replicas`. Whole copies on
    /// several clusters, or autoscaled ones, add up to another number. So each count becomes its
    /// proportion of `wanted`, which it reaches only when every copy has all of its pods.
    fn scale(&mut self, counts: &[&str], wanted: i64, desired: i64) {
        for field in counts {
            let within =
                |copy: &Copy<'_>| count(copy.answers, field).min(count(copy.answers, "desired"));
            let have = self.copies.iter().map(within).sum::<i64>().min(desired);
            let has_surplus = *field == "replicas" && self.sum(field) > have;
            self.set(
                field,
                (wanted * have / desired + i64::from(has_surplus)).min(i32::MAX.into()),
            );
        }
    }

    fn deployment_conditions(&mut self, all_observed: bool, is_healthy: bool) {
        let available = if self.all(|copy| copy.answers["Available"] == "True") {
            let message = "It is available on every cluster.";
            self.condition("Available", true, "MinimumReplicasAvailable", message)
        } else {
            let message = "It is not available on every cluster.";
            self.condition("Available", false, "MinimumReplicasUnavailable", message)
        };
        let mut conditions = vec![available];
        let stuck = self.clusters_with("progress", "ProgressDeadlineExceeded");
        if all_observed && !stuck.is_empty() {
            let message = format!("It has timed out on {stuck}.");
            conditions.push(self.condition(
                "Progressing",
                false,
                "ProgressDeadlineExceeded",
                &message,
            ));
        } else if all_observed && is_healthy {
            // Helm waits for this reason.
            let message = "It is rolled out on every cluster.";
            conditions.push(self.condition("Progressing", true, "NewReplicaSetAvailable", message));
        }
        self.set("conditions", conditions);
    }

    fn job(&mut self) {
        let old = &self.template["status"];
        for field in ["succeeded", "failed"] {
            self.set(field, self.sum(field).max(count(old, field)));
        }
        let start = old["startTime"].as_str().or(self.texts("startTime").min());
        self.set("startTime", start);
        if start.is_none() || self.sum("active") > 0 {
            return;
        }
        let failed = self.clusters_with("Failed", "True");
        if self.all(|copy| copy.is_current && copy.answers["Complete"] == "True") {
            let message = "It is complete on every cluster.";
            let conditions = [SUCCESS_CRITERIA_MET, "Complete"]
                .map(|type_| self.condition(type_, true, "Completed", message));
            self.set("completionTime", self.texts("completionTime").max().max(start));
            self.set("conditions", conditions);
        } else if !failed.is_empty() {
            let message = format!("It has failed on {failed}.");
            let conditions = ["FailureTarget", "Failed"]
                .map(|type_| self.condition(type_, true, "JobFailed", &message));
            self.set("conditions", conditions);
        }
    }

    fn cron_job(&mut self) {
        let active: Value =
            self.copies.iter().flat_map(|copy| items(&copy.answers["active"])).cloned().collect();
        self.set("active", active);
        for field in ["lastScheduleTime", "lastSuccessfulTime"] {
            self.set(field, self.texts(field).max());
        }
    }

    fn addresses(&mut self) {
        let entries =
            self.copies.iter().flat_map(|copy| items(&copy.answers["loadBalancer"]["ingress"]));
        let entries: BTreeMap<_, _> = entries
            .map(|entry| ([&entry["hostname"], &entry["ip"]].map(Value::as_str), entry))
            .collect();
        self.set("loadBalancer", json!({ "ingress": entries.into_values().collect::<Vec<_>>() }));
    }

    fn pod(&mut self) {
        self.phase();
        let ready = if self.all(|copy| copy.answers["Ready"] == "True") {
            self.condition("Ready", true, "Ready", "It is ready on every cluster.")
        } else {
            self.condition("Ready", false, "NotReady", "It is not ready on every cluster.")
        };
        self.set("conditions", [ready]);
    }

    fn phase(&mut self) {
        let worst_first =
            ["Failed", "Lost", "Pending", "Available", "Running", "Bound", "Released", "Succeeded"];
        let has = |phase: &&str| {
            self.copies
                .iter()
                .any(|copy| copy.answers["phase"].as_str().unwrap_or("Pending") == *phase)
        };
        self.set("phase", worst_first.into_iter().find(has).unwrap_or("Pending"));
    }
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

    fn copy(desired: u32, pods: u32) -> Value {
        json!({"generation": 1, "observedGeneration": 1, "desired": desired, "replicas": pods, "updatedReplicas": pods, "availableReplicas": pods})
    }

    #[test]
    fn the_counts_meet_the_templates_replicas_only_when_every_copy_is_whole() {
        for (replicas, answers, expected) in [
            // Divided.
            (4, [copy(2, 2), copy(2, 0)], "2 of 2, generation 5"),
            (4, [copy(2, 2), copy(2, 2)], "4 of 4, generation 5"),
            // Duplicated.
            (2, [copy(2, 2), copy(2, 2)], "2 of 2, generation 5"),
            (2, [copy(2, 2), copy(2, 1)], "1 of 1, generation 5"),
            (2, [copy(2, 3), copy(2, 2)], "2 of 3, generation 5"),
            (2, [copy(2, 2), Value::Null], "2 of 2, generation 4"),
            // Autoscaled on each cluster.
            (1, [copy(3, 3), copy(7, 7)], "1 of 1, generation 5"),
            (1, [copy(3, 3), copy(7, 6)], "0 of 0, generation 5"),
            (9, [copy(1, 1), copy(2, 2)], "9 of 9, generation 5"),
        ] {
            let status = summed("Deployment", replicas, &answers);
            let [available, all, generation] =
                ["availableReplicas", "replicas", "observedGeneration"].map(|field| &status[field]);
            assert_eq!(
                format!("{available} of {all}, generation {generation}"),
                expected,
                "{answers:?}"
            );
        }
    }

    #[test]
    fn a_job_ends_only_when_no_cluster_runs_it() {
        let ended = |type_: &str| json!({type_: "True", "startTime": "2030-01-01T00:00:00Z"});
        let last = |answers: &[Value]| summed("Job", 0, answers)["conditions"][1]["type"].clone();
        assert_eq!(last(&[ended("Complete"), ended("Complete")]), "Complete");
        assert_eq!(last(&[ended("Complete"), Value::Null]), Value::Null);
        assert_eq!(last(&[ended("Failed"), json!({"active": 1})]), Value::Null);
        assert_eq!(last(&[ended("Failed"), ended("Complete")]), "Failed");

        let older = for_older_server(&summed("Job", 0, &[ended("Complete")])).unwrap();
        assert_eq!(
            items(&older["conditions"]).iter().map(|c| &c["type"]).collect::<Vec<_>>(),
            ["Complete"]
        );
        assert_eq!(for_older_server(&summed("Job", 0, &[ended("Failed")])), None);
    }
}
