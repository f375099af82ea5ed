//! Counts the cluster's free capacity. That needs a watch of all pods, so it runs only while the hub
//! asks for the figure.

use std::{
    collections::HashMap,
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use kube::ResourceExt;
use tokio::time::Instant;
use towline_api::{
    capacity::{Capacity, FREE_CLAIM, WANTED_ANNOTATION},
    cluster::ManagedCluster,
};
use towline_control::{Cache, Health, Next, lock};

use super::{nodes::Nodes, trigger::Trigger};
use crate::{
    pod_requests::{self, PodRequests},
    session::Session,
};

/// Pods come and go all the time, and each new count is a write to the hub.
const MIN_INTERVAL: Duration = Duration::from_secs(5);
const RECHECK_FIRST_LIST: Duration = Duration::from_millis(200);

pub(super) struct FreeCapacity {
    trigger: Trigger,
    counter: Mutex<Option<Counter>>,
}

impl FreeCapacity {
    pub(super) fn new(trigger: &Trigger) -> Self {
        Self { trigger: trigger.clone(), counter: Mutex::default() }
    }

    /// The value of the claim, if the hub wants one, and when to count again.
    pub(super) fn claim_value(
        &self,
        session: &Session<'_>,
        cluster: &ManagedCluster,
        nodes: &Nodes,
    ) -> (Option<String>, Next) {
        let mut counter = lock(&self.counter);
        if !cluster.annotations().contains_key(WANTED_ANNOTATION) {
            *counter = None;
            return (None, Next::Idle);
        }
        let counter = counter.get_or_insert_with(|| Counter::start(session, &self.trigger));
        let next = counter.count_if_due(nodes);
        let value = match &counter.last_count {
            Some(count) => Some(count.value.clone()),
            // What the hub has now stands until there is a new count.
            None => cluster.claim(FREE_CLAIM).map(str::to_owned),
        };
        (value, next)
    }
}

struct Counter {
    pods: Arc<Cache<PodRequests>>,
    /// A report has been triggered since the last count, so further changes need trigger none.
    is_triggered: Arc<AtomicBool>,
    last_count: Option<Count>,
}

struct Count {
    time: Instant,
    value: String,
}

impl Counter {
    fn start(session: &Session<'_>, trigger: &Trigger) -> Self {
        let pods = session.pod_watch.get(session.local);
        let is_triggered = Arc::new(AtomicBool::new(true));
        let flag = is_triggered.clone();
        let trigger = trigger.clone();
        pods.on_change(move |_, _, _| {
            if !flag.swap(true, Relaxed) {
                trigger.fire();
            }
        });
        Self { pods, is_triggered, last_count: None }
    }

    /// Returns when to try again, if it could not count now.
    fn count_if_due(&mut self, nodes: &Nodes) -> Next {
        if let Some(last) = &self.last_count
            && let Some(wait) = MIN_INTERVAL.checked_sub(last.time.elapsed())
        {
            return Next::After(wait);
        }
        match *self.pods.health().borrow() {
            Health::Starting => return Next::After(RECHECK_FIRST_LIST),
            Health::Failing(_) => return Next::After(MIN_INTERVAL),
            Health::Live { .. } => {}
        }
        let Some(allocatable) = nodes.allocatable_when_ready() else {
            return Next::After(MIN_INTERVAL);
        };
        self.is_triggered.store(false, Relaxed);
        let value = free(allocatable, &self.pods).to_string();
        self.last_count = Some(Count { time: Instant::now(), value });
        Next::Idle
    }
}

fn free(mut by_node: HashMap<String, Capacity>, pods: &Cache<PodRequests>) -> Capacity {
    let unscheduled = pod_requests::subtract(&mut by_node, pods);
    let mut total = Capacity::default();
    for node in by_node.values() {
        total.add(node);
    }
    // Pods that have no node yet will take their share from some node.
    total.take(&unscheduled);
    total
}
