//! The cluster's capacity, from its nodes.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use k8s_openapi::api::core::v1::Node;
use kube::Client;
use serde_json::Value;
use tokio::sync::watch;
use towline_api::{Amount, Quantity, cluster::ManagedClusterStatus, room::Room};
use towline_control::{Cache, Health, Objects, Queue, Scope, json};

pub(super) struct Nodes(Cache<Resources>);

/// All that is kept of a node, so its heartbeats are no events.
#[derive(PartialEq)]
struct Resources {
    capacity: Vec<(String, Amount)>,
    allocatable: Vec<(String, Amount)>,
    is_ready: bool,
}

impl Resources {
    fn of(node: &Value) -> Self {
        let amounts = |field: &str| {
            let entries = node["status"][field].as_object().into_iter().flatten();
            entries
                .filter_map(|(name, amount)| Some((name.clone(), amount.as_str()?.parse().ok()?)))
                .collect()
        };
        let is_schedulable = node["spec"]["unschedulable"] != true;
        Self {
            is_ready: json::items(&node["status"]["conditions"])
                .iter()
                .any(|c| c["type"] == "Ready" && c["status"] == "True"),
            capacity: amounts("capacity"),
            allocatable: if is_schedulable { amounts("allocatable") } else { Vec::new() },
        }
    }
}

impl Nodes {
    pub(super) fn watch(local: &Client, queue: &Queue<&'static str>) -> Self {
        let cache = Cache::start(Objects::of::<Node>(local), Scope::default(), |node| {
            Some(Resources::of(&node))
        });
        super::wake(queue, &cache);
        Self(cache)
    }

    pub(super) fn health(&self) -> watch::Receiver<Health> {
        self.0.health()
    }

    /// What each ready node offers to pods, if that is known.
    pub(super) fn usable(&self) -> Option<HashMap<String, Room>> {
        let ready = self.0.all().into_iter().filter(|(_, node)| node.is_ready);
        let offer = |node: &Resources| {
            node.allocatable.iter().map(|(name, amount)| (&**name, *amount)).collect()
        };
        self.0.live_since().map(|_| ready.map(|(key, node)| (key.name, offer(&node))).collect())
    }

    pub(super) async fn report(&self, status: &mut ManagedClusterStatus) {
        if self.0.is_current().await {
            let nodes: Vec<_> = self.0.all().into_iter().map(|(_, node)| node).collect();
            add_up(&nodes, status);
        }
    }
}

/// Others may add keys to `capacity`, so those that no node reports are kept.
fn add_up(nodes: &[Arc<Resources>], status: &mut ManagedClusterStatus) {
    let sum = |field: fn(&Resources) -> &[(String, Amount)]| {
        let mut totals = BTreeMap::<&String, Amount>::new();
        for (name, amount) in nodes.iter().flat_map(|node| field(node)) {
            let total = totals.entry(name).or_default();
            *total = total.plus(*amount);
        }
        totals.into_iter().map(|(name, total)| (name.clone(), Quantity::Text(total.to_string())))
    };
    status.capacity.extend(sum(|node| &node.capacity));
    status.allocatable = sum(|node| &node.allocatable).collect();
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_cordoned_node_adds_capacity_but_nothing_allocatable() {
        let node = |unschedulable: bool| {
            let status =
                json!({"capacity": {"cpu": "2", "memory": "1Gi"}, "allocatable": {"cpu": "1500m"}});
            Arc::new(Resources::of(
                &json!({"spec": {"unschedulable": unschedulable}, "status": status}),
            ))
        };
        let mut status =
            serde_json::from_value(json!({"capacity": {"sockets": 4, "cpu": "9"}})).unwrap();
        add_up(&[node(false), node(true)], &mut status);
        let expected = json!({"capacity": {"cpu": "4", "memory": "2Gi", "sockets": 4}, "allocatable": {"cpu": "1500m"}});
        assert_eq!(json!(status), expected);
    }
}
