//! Sums a metric's samples over a workload's pods, as Kubernetes' autoscaler sorts those pods.

use std::collections::HashMap;

use jiff::{SignedDuration, Timestamp};
use serde_json::Value;
use towline_api::{
    Amount,
    autoscaling::{Metric, TargetType},
    duration,
    query::Reading,
};
use towline_control::json;

/// A metrics API that has stopped collecting may go on serving its last samples.
const MAX_SAMPLE_AGE: SignedDuration = SignedDuration::from_mins(3);
/// A pod burns CPU while it starts.
const STARTUP: SignedDuration = SignedDuration::from_mins(5);
const FIRST_READINESS_DELAY: SignedDuration = SignedDuration::from_secs(30);

pub(super) struct Sample {
    millis: i64,
    time: Timestamp,
    window: SignedDuration,
}

/// By pod.
pub(super) type Samples = HashMap<String, Sample>;

#[derive(Debug, PartialEq, thiserror::Error)]
pub(super) enum Unusable {
    #[error("container {container} requests no {resource}, so it has no utilisation")]
    NoRequest { container: String, resource: String },
    #[error("its pods have no container {0}")]
    NoContainer(String),
    #[error("it has no sample from the last {} minutes", MAX_SAMPLE_AGE.as_mins())]
    Stale,
}

fn millis(quantity: &Value) -> Option<i64> {
    quantity.as_str()?.parse::<Amount>().ok()?.millis().try_into().ok()
}

fn time(value: &Value) -> Option<Timestamp> {
    value.as_str()?.parse().ok()
}

fn is_counted(metric: &Metric, container: &Value) -> bool {
    metric.container_resource.as_ref().is_none_or(|only| container["name"] == *only.container)
}

/// From the items of `metrics.k8s.io`.
pub(super) fn resource_samples(metric: &Metric, usage: &[Value]) -> Samples {
    let sample = |pod: &Value| {
        let containers = json::items(&pod["containers"]).iter().filter(|it| is_counted(metric, it));
        let amounts = containers.map(|it| millis(&it["usage"][metric.name()]));
        let millis =
            amounts.collect::<Option<Vec<_>>>()?.into_iter().reduce(i64::saturating_add)?;
        let window = pod["window"].as_str().and_then(duration::parse).unwrap_or_default();
        let sample =
            Sample { millis, time: time(&pod["timestamp"])?, window: window.try_into().ok()? };
        Some((json::metadata(pod, "name").to_owned(), sample))
    };
    usage.iter().filter_map(sample).collect()
}

/// From the items of `custom.metrics.k8s.io`.
pub(super) fn custom_samples(values: &[Value]) -> Samples {
    let sample = |item: &Value| {
        let millis = millis(&item["value"])?;
        let sample =
            Sample { millis, time: time(&item["timestamp"])?, window: SignedDuration::ZERO };
        Some((item["describedObject"]["name"].as_str().unwrap_or_default().to_owned(), sample))
    };
    values.iter().filter_map(sample).collect()
}

pub(super) fn of_object(
    values: &[Value],
    pods: &[Value],
    now: Timestamp,
) -> Result<Reading, Unusable> {
    let samples = custom_samples(values);
    let sample = samples.values().find(|sample| sample.is_recent(now));
    let ready =
        pods.iter().filter(|pod| is_alive(pod) && readiness(pod)["status"] == "True").count();
    Ok(Reading {
        usage: sample.ok_or(Unusable::Stale)?.millis,
        ready: ready.try_into().unwrap_or(i32::MAX),
        ..Reading::default()
    })
}

pub(super) fn of_pods(
    metric: &Metric,
    pods: &[Value],
    samples: &Samples,
    now: Timestamp,
) -> Result<Reading, Unusable> {
    let needs_requests = metric.target().is_some_and(|it| it.type_ == TargetType::Utilization);
    let is_cpu = metric.as_resource().is_some_and(|resource| resource.name == "cpu");
    let mut reading = Reading::default();
    for pod in pods.iter().filter(|pod| is_alive(pod)) {
        let requests = if needs_requests { requests(metric, pod)? } else { 0 };
        match samples.get(json::metadata(pod, "name")).filter(|sample| sample.is_recent(now)) {
            _ if pod["status"]["phase"] == "Pending" => reading.unready += 1,
            None => reading.missing += 1,
            Some(sample) if is_cpu && is_starting(pod, sample, now) => reading.unready += 1,
            Some(sample) => {
                reading.ready += 1;
                reading.usage = reading.usage.saturating_add(sample.millis);
                reading.requests = reading.requests.saturating_add(requests);
            }
        }
    }
    if reading.ready == 0 && reading.missing > 0 { Err(Unusable::Stale) } else { Ok(reading) }
}

impl Sample {
    fn is_recent(&self, now: Timestamp) -> bool {
        now.duration_since(self.time) < MAX_SAMPLE_AGE
    }
}

fn is_alive(pod: &Value) -> bool {
    !json::is_terminating(pod) && pod["status"]["phase"] != "Failed"
}

fn readiness(pod: &Value) -> &Value {
    let conditions = json::items(&pod["status"]["conditions"]);
    conditions.iter().find(|condition| condition["type"] == "Ready").unwrap_or(&Value::Null)
}

fn is_starting(pod: &Value, sample: &Sample, now: Timestamp) -> bool {
    let ready = readiness(pod);
    let times = time(&pod["status"]["startTime"]).zip(time(&ready["lastTransitionTime"]));
    let Some((started, changed)) = times else { return true };
    let is_unready = ready["status"] == "False";
    if now.duration_since(started) < STARTUP {
        is_unready || sample.time.duration_since(changed) < sample.window
    } else {
        is_unready && changed.duration_since(started) < FIRST_READINESS_DELAY
    }
}

fn requests(metric: &Metric, pod: &Value) -> Result<i64, Unusable> {
    let spec = &pod["spec"];
    let resource = metric.name();
    let of_whole_pod = millis(&spec["resources"]["requests"][resource]);
    if let Some(requests) = of_whole_pod.filter(|_| metric.container_resource.is_none()) {
        return Ok(requests);
    }
    let sidecars =
        json::items(&spec["initContainers"]).iter().filter(|it| it["restartPolicy"] == "Always");
    let containers = json::items(&spec["containers"]).iter().chain(sidecars);
    let mut sum = None;
    for container in containers.filter(|container| is_counted(metric, container)) {
        let own = millis(&container["resources"]["requests"][resource]).filter(|own| *own > 0);
        let own = own.ok_or_else(|| Unusable::NoRequest {
            container: container["name"].as_str().unwrap_or_default().into(),
            resource: resource.into(),
        })?;
        sum = Some(own.saturating_add(sum.unwrap_or(0)));
    }
    let named = metric.container_resource.as_ref().map(|only| only.container.clone());
    sum.ok_or_else(|| Unusable::NoContainer(named.unwrap_or_default()))
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    fn ago(seconds: i64) -> Timestamp {
        Timestamp::from_second(1_800_000_000 - seconds).unwrap()
    }

    /// Each time is in seconds before now.
    fn sorted(
        resource: &str,
        phase: &str,
        started: i64,
        ready: (&str, i64),
        sampled: i64,
    ) -> Result<[i32; 3], Unusable> {
        let metric = json!({"type": "Resource", "resource": {"name": resource, "target": {"type": "Utilization", "averageUtilization": 50}}});
        let metric = from_value(metric).unwrap();
        let pod = |name: &str, phase: &str, started, (ready, since): (&str, i64)| {
            let ready = json!({"type": "Ready", "status": ready, "lastTransitionTime": ago(since).to_string()});
            let containers =
                json!([{"name": "main", "resources": {"requests": {"cpu": "1", "memory": "1"}}}]);
            json!({"metadata": {"name": name}, "spec": {"containers": containers}, "status": {"phase": phase, "startTime": ago(started).to_string(), "conditions": [ready]}})
        };
        let usage = |name: &str, sampled| json!({"metadata": {"name": name}, "timestamp": ago(sampled).to_string(), "window": "15.2s", "containers": [{"usage": {"cpu": "5000000n", "memory": "1Ki"}}]});
        let samples = resource_samples(&metric, &[usage("steady", 0), usage("it", sampled)]);
        let pods = [pod("steady", "Running", 999, ("True", 990)), pod("it", phase, started, ready)];
        of_pods(&metric, &pods, &samples, ago(0)).map(|it| [it.ready - 1, it.unready, it.missing])
    }

    #[test]
    fn a_pod_counts_as_ready_unready_missing_or_not_at_all() {
        let [ready, unready, missing] = [[1, 0, 0], [0, 1, 0], [0, 0, 1]];
        for (case, found, expected) in [
            ("running", sorted("cpu", "Running", 60, ("True", 50), 0), ready),
            ("failed", sorted("cpu", "Failed", 60, ("False", 50), 0), [0; 3]),
            ("pending", sorted("memory", "Pending", 60, ("False", 50), 0), unready),
            ("sampled while it started", sorted("cpu", "Running", 60, ("True", 10), 0), unready),
            ("the same for memory", sorted("memory", "Running", 60, ("True", 10), 0), ready),
            ("never ready", sorted("cpu", "Running", 600, ("False", 590), 0), unready),
            ("no longer ready", sorted("cpu", "Running", 600, ("False", 100), 0), ready),
            ("an old sample", sorted("cpu", "Running", 600, ("True", 590), 200), missing),
        ] {
            assert_eq!(found, Ok(expected), "{case}");
        }
        let unrequested = sorted("a.io/gpu", "Running", 60, ("True", 50), 0).unwrap_err();
        assert_eq!(
            unrequested.to_string(),
            "container main requests no a.io/gpu, so it has no utilisation"
        );
    }
}
