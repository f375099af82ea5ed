//! The cluster's free capacity, while the hub asks for it.

use std::{
    collections::HashMap,
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use k8s_openapi::api::core::v1::Pod;
use kube::Client;
use serde_json::Value;
use tokio::time::Instant;
use towline_api::{
    cluster::{ManagedClusterStatus, ReportedClaim},
    room::{FREE_CLAIM, Room},
};
use towline_control::{Cache, Health, Next, Objects, Queue, Scope, lock};

use super::{STATUS, nodes::Nodes};

/// Pods come and go all the time, and each report is a write to the hub.
const AT_MOST_EVERY: Duration = Duration::from_secs(5);
const WHILE_LISTING: Duration = Duration::from_millis(200);

pub(super) struct FreeRoom {
    local: Client,
    queue: Queue<&'static str>,
    watch: Mutex<Option<Watch>>,
}

struct Watch {
    pods: Cache<Use>,
    /// The queue has been told of a change since the last count.
    is_stale: Arc<AtomicBool>,
    last: Option<(Instant, String)>,
}

/// All that is kept of a pod, as text, which is the smallest.
#[derive(PartialEq)]
struct Use {
    node: Box<str>,
    asked: Box<str>,
}

impl FreeRoom {
    pub(super) fn new(local: &Client, queue: &Queue<&'static str>) -> Self {
        Self { local: local.clone(), queue: queue.clone(), watch: Mutex::default() }
    }

    fn start(&self) -> Watch {
        let read = |pod: Value| {
            Some(Use {
                node: pod["spec"]["nodeName"].as_str().unwrap_or_default().into(),
                asked: Room::of_pod(&pod["spec"]).to_string().into(),
            })
        };
        let unfinished = Scope {
            fields: "status.phase!=Succeeded,status.phase!=Failed".into(),
            ..Scope::default()
        };
        let (pods, is_stale) = (
            Cache::start(Objects::of::<Pod>(&self.local), unfinished, read),
            Arc::new(AtomicBool::new(true)),
        );
        let (queue, flag) = (self.queue.clone(), is_stale.clone());
        pods.on_change(move |_, _, _| {
            if !flag.swap(true, Relaxed) {
                queue.add(STATUS);
            }
        });
        Watch { pods, is_stale, last: None }
    }

    /// `stated` is what the hub has now, which stands until there is a new count.
    pub(super) fn report(
        &self,
        is_wanted: bool,
        stated: Option<&str>,
        nodes: &Nodes,
        status: &mut ManagedClusterStatus,
    ) -> Next {
        status.cluster_claims.retain(|claim| claim.name != FREE_CLAIM);
        let mut watch = lock(&self.watch);
        if !is_wanted {
            *watch = None;
            return Next::Idle;
        }
        let watch = watch.get_or_insert_with(|| self.start());
        let rest = watch.last.as_ref().and_then(|(at, _)| AT_MOST_EVERY.checked_sub(at.elapsed()));
        let next = match (rest, watch.pods.health().borrow().clone(), nodes.usable()) {
            (Some(rest), ..) => Next::After(rest),
            (_, Health::Live { .. }, Some(nodes)) => {
                watch.is_stale.store(false, Relaxed);
                watch.last = Some((Instant::now(), free(nodes, &watch.pods.values()).to_string()));
                Next::Idle
            }
            (_, Health::Starting, _) => Next::After(WHILE_LISTING),
            _ => Next::After(AT_MOST_EVERY),
        };
        let value = watch.last.as_ref().map(|(_, value)| &**value).or(stated);
        status.cluster_claims.extend(
            value.map(|value| ReportedClaim { name: FREE_CLAIM.into(), value: value.into() }),
        );
        next
    }
}

/// Pods that have no node yet will take theirs from somewhere.
fn free(mut nodes: HashMap<String, Room>, pods: &[Arc<Use>]) -> Room {
    let (mut total, mut pending) = (Room::default(), Room::default());
    for Use { node, asked } in pods.iter().map(|pod| &**pod) {
        match nodes.get_mut(&**node) {
            Some(room) => room.take(&Room::from_claim(asked)),
            None if node.is_empty() => pending.add(&Room::from_claim(asked)),
            None => {}
        }
    }
    nodes.values().for_each(|room| total.add(room));
    total.take(&pending);
    total
}
