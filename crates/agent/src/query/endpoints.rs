//! The endpoints that a Service has on this cluster.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::{Arc, Mutex},
};

use k8s_openapi::api::discovery::v1::EndpointSlice;
use kube::Client;
use serde_json::Value;
use towline_api::{
    multi_cluster_service::SLICE_MANAGER,
    query::{Endpoint, EndpointGroup, EndpointPort, MAX_ENDPOINTS, NamespacedName},
};
use towline_control::{Cache, Failure, Key, Objects, Queue, Scope, Step, json, lock};

const MAX_GROUPS: usize = 100;

/// By query. The hub names each query after its Service, so a watch never needs to change.
pub(super) struct EndpointWatches {
    local: Client,
    queue: Queue<Key>,
    watches: Mutex<HashMap<Key, Cache<EndpointGroup>>>,
}

pub(super) struct Found {
    pub(super) groups: Vec<EndpointGroup>,
    /// A sentence, if there are too many.
    pub(super) left_out: Option<String>,
}

impl EndpointWatches {
    pub(super) fn new(local: &Client, queue: &Queue<Key>) -> Self {
        Self { local: local.clone(), queue: queue.clone(), watches: Mutex::default() }
    }

    pub(super) fn forget(&self, query: &Key) {
        lock(&self.watches).remove(query);
    }

    pub(super) async fn of(&self, query: &Key, service: &NamespacedName) -> Result<Found, Failure> {
        let start = || self.start(query, service);
        let watch = lock(&self.watches).entry(query.clone()).or_insert_with(start).clone();
        watch.check_current().await.step("watch its EndpointSlices")?;
        Ok(merged(&watch.values()))
    }

    /// Slices that came from other clusters are left out, or they would go round for ever.
    fn start(&self, query: &Key, service: &NamespacedName) -> Cache<EndpointGroup> {
        let labels = format!(
            "kubernetes.io/service-name={},endpointslice.kubernetes.io/managed-by!={SLICE_MANAGER}",
            service.name
        );
        let scope = Scope { labels, ..Scope::namespace(&service.namespace) };
        let watch = Cache::start(Objects::of::<EndpointSlice>(&self.local), scope, |it| {
            Some(group_of(&it))
        });
        let queue = self.queue.clone();
        let query = query.clone();
        watch.on_later_change(move |_, _, _| queue.add(query.clone()));
        watch
    }
}

fn group_of(slice: &Value) -> EndpointGroup {
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    let port = |port: &Value| {
        Some(EndpointPort {
            name: text(&port["name"]),
            port: port["port"].as_i64()?.try_into().ok()?,
        })
    };
    let endpoint = |endpoint: &Value| {
        let conditions = &endpoint["conditions"];
        Endpoint {
            address: text(&endpoint["addresses"][0]),
            // A Service that publishes unready addresses calls them ready, though they don't serve.
            serving: conditions["ready"] != false || conditions["serving"] == true,
            terminating: conditions["terminating"] == true,
            hostname: text(&endpoint["hostname"]),
        }
    };
    let mut ports: Vec<_> = json::items(&slice["ports"]).iter().filter_map(port).collect();
    ports.sort();
    EndpointGroup {
        ports,
        endpoints: json::items(&slice["endpoints"]).iter().map(endpoint).collect(),
    }
}

/// Endpoints that don't serve are of no use to another cluster, and their changes would cost writes.
fn merged(slices: &[Arc<EndpointGroup>]) -> Found {
    let mut by_ports = BTreeMap::<_, BTreeSet<_>>::new();
    for slice in slices {
        by_ports
            .entry(&slice.ports)
            .or_default()
            .extend(slice.endpoints.iter().filter(|it| it.serving));
    }
    let total: usize = by_ports.values().map(BTreeSet::len).sum();
    let mut groups = Vec::new();
    let mut count = 0;
    for (ports, endpoints) in by_ports.into_iter().take(MAX_GROUPS) {
        let endpoints: Vec<_> =
            endpoints.into_iter().take(MAX_ENDPOINTS - count).cloned().collect();
        count += endpoints.len();
        if !endpoints.is_empty() {
            groups.push(EndpointGroup { ports: ports.clone(), endpoints });
        }
    }
    let left_out =
        (count < total).then(|| format!("it has over the limit of {MAX_ENDPOINTS} endpoints"));
    Found { groups, left_out }
}
