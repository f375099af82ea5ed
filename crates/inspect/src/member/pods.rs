//! How pods stand on a cluster, and their Events.

use std::cmp::Reverse;

use jiff::Timestamp;
use kube::Client;
use serde_json::Value;
use towline_connect::RequestError;
use towline_control::{Key, Objects, Scope, json};
use towline_kinds::health::{Health, State};

use super::{
    containers::Pod,
    through_hub,
    workloads::{Subject, list_pods, selectors},
};

pub(crate) struct PodStatus {
    pub(crate) pod: Pod,
    pub(crate) health: Health,
    pub(crate) node: String,
    pub(crate) created: Option<Timestamp>,
}

pub(crate) struct PodEvent {
    pub(crate) is_warning: bool,
    pub(crate) reason: String,
    pub(crate) message: String,
    pub(crate) count: i64,
    pub(crate) last_seen: Option<Timestamp>,
}

/// The worst come first.
pub(crate) async fn pods_of(
    hub: &Client,
    subject: &Subject,
    cluster: &str,
) -> Result<Vec<PodStatus>, RequestError> {
    let workloads = subject.workloads_on(hub, cluster).await?.unwrap_or_default();
    let client = through_hub(hub, cluster);
    let pods = list_pods(&client, &selectors(&client, &workloads).await?).await?;
    let mut pods: Vec<_> = pods.iter().map(PodStatus::of).collect();
    pods.sort_by_key(|it| (it.health.state == State::Healthy, it.health.state != State::Failed));
    Ok(pods)
}

/// The newest comes first. The pod's name must be valid, since it goes into a selector.
pub(crate) async fn events_of(
    hub: &Client,
    cluster: &str,
    pod: &Key,
) -> Result<Vec<PodEvent>, RequestError> {
    let fields = format!("involvedObject.kind=Pod,involvedObject.name={}", pod.name);
    let scope = Scope { fields, ..Scope::namespace(&pod.namespace) };
    let mut events = Vec::new();
    let objects = Objects::new(&through_hub(hub, cluster), "", "v1", "events");
    objects.list(&scope, |event| events.push(PodEvent::of(&event))).await?;
    events.sort_by_key(|event| Reverse(event.last_seen));
    Ok(events)
}

impl PodStatus {
    fn of(pod: &Value) -> Self {
        // The items of a list have no kind.
        let mut typed = pod.clone();
        json::map_at(&mut typed, &[])
            .extend([("apiVersion".into(), "v1".into()), ("kind".into(), "Pod".into())]);
        Self {
            pod: Pod::read(pod),
            health: Health::of(&typed).unwrap_or(Health::new(State::Unknown, "")),
            node: text(&pod["spec"]["nodeName"]),
            created: json::metadata(pod, "creationTimestamp").parse().ok(),
        }
    }
}

impl PodEvent {
    fn of(event: &Value) -> Self {
        // Components fill in one of these, depending on which of the two Event APIs they use.
        let times = [
            &event["series"]["lastObservedTime"],
            &event["lastTimestamp"],
            &event["eventTime"],
            &event["metadata"]["creationTimestamp"],
        ];
        Self {
            is_warning: event["type"] == "Warning",
            reason: text(&event["reason"]),
            message: text(&event["message"]),
            count: event["series"]["count"].as_i64().or(event["count"].as_i64()).unwrap_or(1),
            last_seen: times.into_iter().find_map(|time| time.as_str()?.parse().ok()),
        }
    }
}

fn text(value: &Value) -> String {
    value.as_str().unwrap_or_default().to_owned()
}
