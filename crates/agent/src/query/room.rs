//! How many more pods with some requirements fit, node by node.

use std::{
    collections::{BTreeMap, HashMap},
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use k8s_openapi::api::core::v1;
use serde::Deserialize;
use serde_json::Value;
use towline_api::{
    Freeform,
    capacity::Capacity,
    requirements::{NodeClaim, Requirements},
    selector::Requirement,
};
use towline_control::{Cache, Failure, Key, Objects, Scope, Step, json, lock};

use crate::{
    pod_requests::{self, PodRequests},
    session::Session,
};

const CORDON_TAINT: &str = "node.kubernetes.io/unschedulable";

type Room = BTreeMap<String, i32>;

/// By query. Each watches the nodes and pods until it is forgotten.
#[derive(Default)]
pub(super) struct Estimator(Mutex<HashMap<Key, Arc<Estimate>>>);

struct Estimate {
    nodes: Cache<Node>,
    pods: Arc<Cache<PodRequests>>,
    has_changed: Arc<AtomicBool>,
    last: Mutex<Room>,
}

#[derive(PartialEq)]
struct Node {
    name: String,
    labels: BTreeMap<String, String>,
    /// Those that keep pods out, each as its key, value and effect.
    taints: Vec<[String; 3]>,
    /// It is empty for a node that is not ready.
    allocatable: Capacity,
}

impl Estimator {
    /// Pods come and go all the time, and each new count is a write to the hub.
    pub(super) const INTERVAL: Duration = Duration::from_secs(5);

    pub(super) fn forget(&self, query: &Key) {
        lock(&self.0).remove(query);
    }

    pub(super) async fn room(
        &self,
        query: &Key,
        session: &Session<'_>,
        asked: &BTreeMap<String, Freeform>,
    ) -> Result<Room, Failure> {
        let start = || Estimate::start(session).into();
        let estimate = lock(&self.0).entry(query.clone()).or_insert_with(start).clone();
        estimate.nodes.check_current().await.step("watch the nodes")?;
        estimate.pods.check_current().await.step("watch the pods")?;
        let mut last = lock(&estimate.last);
        if estimate.has_changed.swap(false, Relaxed) || !last.keys().eq(asked.keys()) {
            *last = estimate.count(asked);
        }
        Ok(last.clone())
    }
}

impl Estimate {
    fn start(session: &Session<'_>) -> Self {
        let nodes = Cache::start(Objects::of::<v1::Node>(session.local), Scope::default(), |it| {
            Some(Node::of(&it))
        });
        let pods = session.pod_watch.get(session.local);
        let has_changed = Arc::new(AtomicBool::new(true));
        let flag = has_changed.clone();
        nodes.on_later_change(move |_, _, _| flag.store(true, Relaxed));
        let flag = has_changed.clone();
        pods.on_later_change(move |_, _, _| flag.store(true, Relaxed));
        Self { nodes, pods, has_changed, last: Mutex::default() }
    }

    fn count(&self, asked: &BTreeMap<String, Freeform>) -> Room {
        let nodes = self.nodes.values();
        let mut free = nodes.iter().map(|it| (it.name.clone(), it.allocatable.clone())).collect();
        pod_requests::subtract(&mut free, &self.pods);
        let room = |(key, stored): (&String, &Freeform)| {
            (key.clone(), fitting(&nodes, &free, &Requirements::stored(Some(stored))))
        };
        asked.iter().map(room).collect()
    }
}

fn fitting(nodes: &[Arc<Node>], free: &HashMap<String, Capacity>, needs: &Requirements) -> i32 {
    let requests = needs.requests();
    let usable = nodes.iter().filter(|node| node.admits(&needs.node_claim));
    let counts = usable.filter_map(|node| Some(u64::from(free.get(&node.name)?.fits(&requests))));
    counts.sum::<u64>().try_into().unwrap_or(i32::MAX)
}

impl Node {
    fn of(node: &Value) -> Self {
        let conditions = json::items(&node["status"]["conditions"]);
        let is_ready = conditions.iter().any(|it| it["type"] == "Ready" && it["status"] == "True");
        let taint =
            |taint: &Value| ["key", "value", "effect"].map(|field| text(&taint[field]).to_owned());
        let mut taints: Vec<_> = json::items(&node["spec"]["taints"]).iter().map(taint).collect();
        taints.retain(|[_, _, effect]| effect != "PreferNoSchedule");
        if node["spec"]["unschedulable"] == true {
            taints.push([CORDON_TAINT, "", "NoSchedule"].map(str::to_owned));
        }
        Self {
            name: json::metadata(node, "name").to_owned(),
            labels: Deserialize::deserialize(&node["metadata"]["labels"]).unwrap_or_default(),
            allocatable: Capacity::of(if is_ready {
                &node["status"]["allocatable"]
            } else {
                &Value::Null
            }),
            taints,
        }
    }

    fn admits(&self, claim: &NodeClaim) -> bool {
        let terms = json::items(&claim.hard_node_affinity["nodeSelectorTerms"]);
        claim.node_selector.iter().all(|(key, value)| self.labels.get(key) == Some(value))
            && (claim.hard_node_affinity.is_null() || terms.iter().any(|term| self.meets(term)))
            && self
                .taints
                .iter()
                .all(|taint| claim.tolerations.iter().any(|it| tolerates(it, taint)))
    }

    /// As in kube-scheduler, an empty term matches no node.
    fn meets(&self, term: &Value) -> bool {
        let on_labels = json::items(&term["matchExpressions"]);
        let on_name = json::items(&term["matchFields"]);
        let label = |test: &Value| self.labels.get(text(&test["key"])).map(String::as_str);
        on_labels.len() + on_name.len() > 0
            && on_labels.iter().all(|test| passes(test, label(test)))
            && on_name.iter().all(|test| passes(test, Some(&self.name)))
    }
}

fn passes(test: &Value, value: Option<&str>) -> bool {
    let number = |text: &str| text.parse::<i64>().ok();
    let compared = value.and_then(number).zip(number(text(&test["values"][0])));
    match text(&test["operator"]) {
        "Gt" => compared.is_some_and(|(value, bound)| value > bound),
        "Lt" => compared.is_some_and(|(value, bound)| value < bound),
        _ => Requirement::deserialize(test).is_ok_and(|test| test.is_met_by(value)),
    }
}

fn tolerates(toleration: &Value, [key, value, effect]: &[String; 3]) -> bool {
    let covers = |field: &str, actual: &str| ["", actual].contains(&text(&toleration[field]));
    covers("key", key)
        && covers("effect", effect)
        && (toleration["operator"] == "Exists" || text(&toleration["value"]) == value)
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_nodes_that_would_take_the_pod_count_and_each_on_its_own() {
        let node = |name: &str, cores: &str, spec: Value, ready: &str| {
            let status = json!({"allocatable": {"cpu": 3, "pods": 10}, "conditions": [{"type": "Ready", "status": ready}]});
            Arc::new(Node::of(
                &json!({"metadata": {"name": name, "labels": {"cores": cores}}, "spec": spec, "status": status}),
            ))
        };
        let tainted =
            |effect| json!({"taints": [{"key": "gpu", "value": "yes", "effect": effect}]});
        let nodes = [
            node("plain", "4", json!({}), "True"),
            node("preferring", "8", tainted("PreferNoSchedule"), "True"),
            node("tainted", "8", tainted("NoSchedule"), "True"),
            node("cordoned", "8", json!({"unschedulable": true}), "True"),
            node("dead", "8", json!({}), "Unknown"),
        ];
        let free = nodes.iter().map(|it| (it.name.clone(), it.allocatable.clone())).collect();
        let affinity = |term| json!({"hardNodeAffinity": {"nodeSelectorTerms": [term]}});
        for (claim, expected) in [
            (json!({}), 2),
            (json!({"nodeSelector": {"cores": "8"}}), 1),
            (json!({"tolerations": [{"key": "gpu", "value": "yes"}]}), 3),
            (json!({"tolerations": [{"key": "gpu", "value": "no"}]}), 2),
            (json!({"tolerations": [{"operator": "Exists"}]}), 4),
            (
                affinity(
                    json!({"matchExpressions": [{"key": "cores", "operator": "Gt", "values": ["4"]}]}),
                ),
                1,
            ),
            (
                affinity(
                    json!({"matchFields": [{"key": "metadata.name", "operator": "NotIn", "values": ["plain"]}]}),
                ),
                1,
            ),
            (affinity(json!({})), 0),
        ] {
            let needs = serde_json::from_value(
                json!({"resourceRequest": {"cpu": "2"}, "nodeClaim": claim}),
            )
            .unwrap();
            assert_eq!(fitting(&nodes, &free, &needs), expected, "{claim}");
        }
    }
}
