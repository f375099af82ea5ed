//! Reads a workload's pods, and their samples from the cluster's metrics APIs.

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Pod;
use kube::Client;
use serde_json::Value;
use towline_api::{
    abridge,
    autoscaling::{CustomMetric, Metric, ObjectName},
    json::group_and_version,
    query::{MetricsQuestion, Reading},
    selector::LabelSelector,
};
use towline_connect::RequestError;
use towline_control::{Failure, Key, Objects, Scope, Step, discovery, json};

use super::readings;

const CUSTOM_GROUP: &str = "custom.metrics.k8s.io";
const MAX_ERROR_CHARS: usize = 300;

struct Workload<'a> {
    local: &'a Client,
    namespace: &'a str,
    /// It selects the pods.
    selector: String,
}

/// One reading for each metric. A metric that fails spoils no other.
pub(super) async fn read(
    local: &Client,
    question: &MetricsQuestion,
) -> Result<Vec<Reading>, Failure> {
    let namespace = &question.autoscaler.namespace;
    let (group, version) = group_and_version(&question.api_version);
    let key = Key::new(namespace, &question.name);
    let objects = Objects::new(local, group, version, &question.resource);
    let scale = objects.get_below(&key, &["scale"], &[]).await.step("read the workload's scale")?;
    let selector = scale["status"]["selector"].as_str().filter(|selector| !selector.is_empty());
    let selector =
        selector.ok_or_else(|| Failure::new("find its pods", "its scale has no selector"))?;
    let workload = Workload { local, namespace, selector: selector.into() };
    let pods = workload.list(Objects::of::<Pod>(local)).await.step("list its pods")?;

    let mut all = Vec::new();
    for metric in &question.metrics {
        let reading = match metric.read::<Metric>() {
            Ok(metric) => workload.read(&metric, &pods).await,
            Err(error) => Err(Failure::new("understand the metric", error)),
        };
        all.push(reading.unwrap_or_else(|failure| Reading {
            error: abridge(&failure.to_string(), MAX_ERROR_CHARS),
            ..Reading::default()
        }));
    }
    Ok(all)
}

impl Workload<'_> {
    async fn list(&self, objects: Objects) -> Result<Vec<Value>, RequestError> {
        let scope = Scope { labels: self.selector.clone(), ..Scope::namespace(self.namespace) };
        let mut all = Vec::new();
        objects.list(&scope, |object| all.push(object)).await?;
        Ok(all)
    }

    async fn read(&self, metric: &Metric, pods: &[Value]) -> Result<Reading, Failure> {
        let now = Timestamp::now();
        let step = format!("read the metric {}", metric.name());
        let reading = if let Some(object) = &metric.object {
            let values =
                self.of_object(&object.described_object, &object.custom).await.step(&step)?;
            readings::of_object(&values, pods, now)
        } else if let Some(custom) = &metric.pods {
            let values = self.custom("pods", "*", custom, &self.selector).await.step(&step)?;
            readings::of_pods(metric, pods, &readings::custom_samples(&values), now)
        } else {
            let usage =
                self.list(Objects::new(self.local, "metrics.k8s.io", "v1beta1", "pods")).await;
            let usage = usage
                .map_err(|error| explained(error, "metrics.k8s.io; is metrics-server installed?"));
            let samples = readings::resource_samples(metric, &usage.step(&step)?);
            readings::of_pods(metric, pods, &samples, now)
        };
        reading.map_err(|why| Failure::new(&step, why))
    }

    async fn of_object(
        &self,
        object: &ObjectName,
        metric: &CustomMetric,
    ) -> Result<Vec<Value>, RequestError> {
        // The only namespace that a workload may ask about is its own.
        if object.kind == "Namespace" {
            let namespaces = Key::global(self.namespace);
            return self
                .request("namespaces", &namespaces, &["metrics", &metric.metric.name], metric, "")
                .await;
        }
        let api_version = if object.api_version.is_empty() { "v1" } else { &object.api_version };
        let (group, version) = group_and_version(api_version);
        let kinds = discovery::kinds(self.local, group, version).await?;
        let served = kinds.iter().find(|served| served.kind == object.kind).ok_or_else(|| {
            RequestError::Other(format!(
                "the cluster serves no kind {} in {api_version}",
                object.kind
            ))
        })?;
        let resource = format!("{}.{group}", served.plural);
        self.custom(resource.trim_end_matches('.'), &object.name, metric, "").await
    }

    async fn custom(
        &self,
        resource: &str,
        name: &str,
        metric: &CustomMetric,
        selector: &str,
    ) -> Result<Vec<Value>, RequestError> {
        self.request(
            resource,
            &Key::new(self.namespace, name),
            &[&metric.metric.name],
            metric,
            selector,
        )
        .await
    }

    /// Adapters serve either of two versions, which differ in nothing that is read here.
    async fn request(
        &self,
        resource: &str,
        key: &Key,
        path: &[&str],
        metric: &CustomMetric,
        selector: &str,
    ) -> Result<Vec<Value>, RequestError> {
        let series = metric.metric.selector.as_ref().map(as_text).unwrap_or_default();
        let query = [("labelSelector", selector), ("metricLabelSelector", &series)];
        let ask = async |version| {
            Objects::new(self.local, CUSTOM_GROUP, version, resource)
                .get_below(key, path, &query)
                .await
        };
        let answer = match ask("v1beta2").await {
            Err(error) if error.is_not_found() => ask("v1beta1").await,
            answer => answer,
        };
        let answer =
            answer.map_err(|error| explained(error, "such metric in custom.metrics.k8s.io"))?;
        Ok(json::items(&answer["items"]).to_vec())
    }
}

fn explained(error: RequestError, what: &str) -> RequestError {
    if error.is_not_found() {
        RequestError::Other(format!("the cluster serves no {what}"))
    } else {
        error
    }
}

fn as_text(selector: &LabelSelector) -> String {
    let equal = selector.match_labels.iter().map(|(key, value)| format!("{key}={value}"));
    let others = selector.match_expressions.iter().map(|term| match &*term.operator {
        "Exists" => term.key.clone(),
        "DoesNotExist" => format!("!{}", term.key),
        operator => format!("{} {} ({})", term.key, operator.to_lowercase(), term.values.join(",")),
    });
    equal.chain(others).collect::<Vec<_>>().join(",")
}
