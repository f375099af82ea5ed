//! A watch of what all the cluster's pods request. It runs only while something counts free room.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, Weak},
};

use k8s_openapi::api::core::v1::Pod;
use kube::Client;
use serde_json::Value;
use towline_api::capacity::Capacity;
use towline_control::{Cache, Objects, Scope, lock};

/// This is all that is kept of a pod. The requests are text, which takes the least memory.
#[derive(PartialEq)]
pub(crate) struct PodRequests {
    node: Box<str>,
    requests: Box<str>,
}

/// Its users share one watch, which stops when the last of them lets go.
#[derive(Default)]
pub(crate) struct SharedPodWatch(Mutex<Weak<Cache<PodRequests>>>);

impl SharedPodWatch {
    pub(crate) fn get(&self, local: &Client) -> Arc<Cache<PodRequests>> {
        let mut shared = lock(&self.0);
        let watch = shared.upgrade().unwrap_or_else(|| start(local).into());
        *shared = Arc::downgrade(&watch);
        watch
    }
}

fn start(local: &Client) -> Cache<PodRequests> {
    let project = |pod: Value| {
        Some(PodRequests {
            node: pod["spec"]["nodeName"].as_str().unwrap_or_default().into(),
            requests: Capacity::of_pod(&pod["spec"]).to_string().into(),
        })
    };
    let fields = "status.phase!=Succeeded,status.phase!=Failed".into();
    Cache::start(Objects::of::<Pod>(local), Scope { fields, ..Scope::default() }, project)
}

/// Takes each pod's requests from its node's capacity. Returns those of the pods that have no node yet.
pub(crate) fn subtract(
    by_node: &mut HashMap<String, Capacity>,
    pods: &Cache<PodRequests>,
) -> Capacity {
    let mut unscheduled = Capacity::default();
    pods.each(|_, pod| {
        if let Some(node) = by_node.get_mut(&*pod.node) {
            node.take(&Capacity::from_claim(&pod.requests));
        } else if pod.node.is_empty() {
            unscheduled.add(&Capacity::from_claim(&pod.requests));
        }
    });
    unscheduled
}
