//! Watches the lease of each add-on, with one watch for each.

use std::{collections::HashMap, sync::Mutex};

use k8s_openapi::api::coordination::v1::Lease;
use kube::Client;
use serde_json::Value;
use towline_control::{Cache, Key, Objects, Queue, Scope, lock};

use super::plan::AddOnLease;

pub(super) struct LeaseWatches {
    queue: Queue<String>,
    /// By add-on name, which is also the lease's name.
    watches: Mutex<HashMap<String, LeaseWatch>>,
}

struct LeaseWatch {
    namespace: String,
    is_hosted: bool,
    cache: Cache<AddOnLease>,
}

impl LeaseWatches {
    pub(super) fn new(queue: &Queue<String>) -> Self {
        Self { queue: queue.clone(), watches: Mutex::default() }
    }

    /// Starts the watch if there is none, or if the add-on has moved to another namespace or cluster.
    pub(super) fn watch(&self, client: &Client, is_hosted: bool, key: &Key) -> Cache<AddOnLease> {
        let mut watches = lock(&self.watches);
        if let Some(watch) = watches.get(&key.name)
            && watch.namespace == key.namespace
            && watch.is_hosted == is_hosted
        {
            return watch.cache.clone();
        }
        let project = |lease: Value| {
            let renew_time = lease["spec"]["renewTime"].as_str().and_then(|time| time.parse().ok());
            Some(AddOnLease { renew_time })
        };
        let cache = Cache::start(Objects::of::<Lease>(client), Scope::named(key), project);
        let queue = self.queue.clone();
        cache.on_change(move |key, _, _| queue.add(key.name.clone()));
        let watch =
            LeaseWatch { namespace: key.namespace.clone(), is_hosted, cache: cache.clone() };
        watches.insert(key.name.clone(), watch);
        cache
    }

    pub(super) fn stop(&self, addon: &str) {
        lock(&self.watches).remove(addon);
    }
}
