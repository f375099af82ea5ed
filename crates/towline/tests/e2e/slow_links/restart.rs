//! An agent restarts behind a slow link. The tests judge the outcome, and the benchmark prints it.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering::Relaxed},
};

use tokio::time::{Instant, timeout};
use towline_control::{Cache, Scope};
use towline_sandbox::Proxy;

use crate::support::*;

/// The hub gives up on a cluster after five of these. A list of 1 MB takes longer.
const LEASE_SECONDS: u32 = 6;
const WORK_BYTES: usize = 100_000;

pub(crate) struct Outcome {
    /// Of the works' contents.
    pub(crate) stored_bytes: usize,
    /// Through the proxy, both ways.
    pub(crate) bytes: u64,
    /// Until the hub knows that a work from the agent's absence is applied.
    pub(crate) time: Duration,
    pub(crate) was_unreachable: bool,
}

/// 256 kbit/s each way, and a round trip of 600 ms.
pub(crate) fn slow_down(proxy: &Proxy) {
    proxy.throttle(256_000);
    proxy.delay(Duration::from_millis(600));
}

/// Pieces of the schemas that the API server publishes. They pack as the CRDs of a large chart do.
pub(crate) async fn schemas(api: &Api, bytes: usize) -> Vec<String> {
    let mut text = Vec::new();
    for kind in [POD, DEPLOYMENT, WORK] {
        text.extend(api.objects(kind).openapi().await.unwrap().into_bytes());
    }
    // As YAML has it: with no quotes that a work's JSON would have to escape.
    text.retain(|byte| byte.is_ascii() && !b"\"\\".contains(byte));
    let pieces = text.chunks_exact(WORK_BYTES).cycle().take(bytes / WORK_BYTES);
    pieces.map(|piece| String::from_utf8(piece.to_vec()).unwrap()).collect()
}

/// Delivers each of `contents` in a work of its own, at full speed, and then restarts the agent.
pub(crate) async fn run(cluster: &mut Cluster<'_>, contents: &[String]) -> Outcome {
    // This comes first, since the hub judges even the last heartbeat by the new lease.
    cluster.set_lease_seconds(LEASE_SECONDS).await;
    for (number, content) in contents.iter().enumerate() {
        let name = format!("w{number}");
        cluster.send(&name, &[config_map(&cluster.here(&name), content)], json!({})).await;
    }
    let is_applied = |work: Value| Some(condition(&work["status"], "Applied")["status"] == "True");
    let works =
        Cache::start(cluster.hub.objects(WORK), Scope::namespace(&cluster.name), is_applied);
    let applied = async || works.values().iter().filter(|is_applied| ***is_applied).count();
    until("the works", applied, |count| *count == contents.len()).await;

    cluster.hub.until_condition(CLUSTER, &cluster.name, AVAILABLE, "True").await;
    let is_available =
        |cluster: Value| Some(condition(&cluster["status"], AVAILABLE)["status"] == "True");
    let clusters =
        Cache::start(cluster.hub.objects(CLUSTER), Scope::named(&key(&cluster.name)), is_available);
    clusters.synced().await;
    let was_unreachable = Arc::<AtomicBool>::default();
    let flag = was_unreachable.clone();
    clusters.on_change(move |_, _, is_available| {
        flag.fetch_or(is_available != Some(&true), Relaxed);
    });

    cluster.agent = None;
    cluster.send("new", &[config_map(&cluster.here("new"), "new")], json!({})).await;
    slow_down(&cluster.way.proxy);
    let bytes_before = cluster.way.proxy.bytes();
    let started = Instant::now();
    cluster.start(&[]);
    let new = key(&cluster.there("new"));
    let caught_up = works.until(&new, |is_applied| is_applied.filter(|is_applied| **is_applied));
    assert!(timeout(4 * LIMIT, caught_up).await.is_ok(), "it has not caught up: {}", cluster.log());
    Outcome {
        time: started.elapsed(),
        bytes: cluster.way.proxy.bytes() - bytes_before,
        stored_bytes: contents.iter().map(String::len).sum(),
        was_unreachable: was_unreachable.load(Relaxed),
    }
}
