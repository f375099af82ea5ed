//! What the process says of itself: readiness and metrics. Labels come from fixed sets, never from
//! an object's name.

use std::{
    sync::{
        LazyLock,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use prometheus_client::{
    metrics::{
        counter::Counter,
        family::Family,
        gauge::Gauge,
        histogram::{Histogram, exponential_buckets},
        info::Info,
    },
    registry::Registry,
};
use towline_connect::RequestError;

type Labels<const N: usize> = [(&'static str, &'static str); N];

struct Metrics {
    registry: Registry,
    reconciles: Family<Labels<2>, Counter>,
    durations: Family<Labels<1>, Histogram>,
    depths: Family<Labels<1>, Gauge>,
    watch_failures: Family<Labels<1>, Counter>,
    leading: Gauge,
}

static READY: AtomicBool = AtomicBool::new(false);
static METRICS: LazyLock<Metrics> = LazyLock::new(|| {
    let mut metrics = Metrics {
        registry: Registry::with_prefix("towline"),
        reconciles: Family::default(),
        durations: Family::new_with_constructor(|| {
            Histogram::new(exponential_buckets(0.001, 4.0, 8))
        }),
        depths: Family::default(),
        watch_failures: Family::default(),
        leading: Gauge::default(),
    };
    let Metrics { registry, reconciles, durations, depths, watch_failures, leading } = &mut metrics;
    registry.register("build", "The release", Info::new([("version", env!("CARGO_PKG_VERSION"))]));
    registry.register("leader", "1 while this process runs its controllers", leading.clone());
    registry.register("reconciles", "Passes over an object", reconciles.clone());
    registry.register("reconcile_duration_seconds", "How long a pass took", durations.clone());
    registry.register("queue_depth", "Objects that wait for a pass", depths.clone());
    registry.register("watch_failures", "Failed lists and watches", watch_failures.clone());
    metrics
});

/// Ready means started, or standing by to take over. It never depends on a distant hub.
pub fn set_ready(is_ready: bool) {
    READY.store(is_ready, Relaxed);
}

pub fn set_leading(is_leading: bool) {
    METRICS.leading.set(is_leading.into());
}

pub(crate) fn is_ready() -> bool {
    READY.load(Relaxed)
}

pub(crate) fn note_reconcile(controller: &'static str, succeeded: bool, took: Duration) {
    let outcome = if succeeded { "success" } else { "failure" };
    METRICS.reconciles.get_or_create(&[("controller", controller), ("outcome", outcome)]).inc();
    METRICS.durations.get_or_create(&[("controller", controller)]).observe(took.as_secs_f64());
}

pub(crate) fn note_depth(controller: &'static str, depth: usize) {
    let depth = depth.try_into().unwrap_or(i64::MAX);
    METRICS.depths.get_or_create(&[("controller", controller)]).set(depth);
}

pub(crate) fn note_watch_failure(error: &RequestError) {
    METRICS.watch_failures.get_or_create(&[("hop", error.hop().name())]).inc();
}

/// In the OpenMetrics text format.
pub(crate) fn encode() -> String {
    let mut text = String::new();
    // Writing to a string cannot fail.
    let _ = prometheus_client::encoding::text::encode(&mut text, &METRICS.registry);
    text
}
