//! What the process says of itself: readiness and metrics. Labels come from fixed sets, never from
//! an object's name.

use std::{
    sync::{
        LazyLock,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use jiff::Timestamp;
use prometheus_client::{
    metrics::{
        counter::Counter,
        family::Family,
        gauge::Gauge,
        histogram::{Histogram, exponential_buckets},
    },
    registry::Registry,
};
use towline_connect::{Hop, RequestError};

type Labels<const N: usize> = [(&'static str, &'static str); N];

struct Metrics {
    registry: Registry,
    reconciles: Family<Labels<2>, Counter>,
    durations: Family<Labels<1>, Histogram>,
    depths: Family<Labels<1>, Gauge>,
    panics: Family<Labels<1>, Counter>,
    watch_failures: Family<Labels<1>, Counter>,
    route_failures: Family<Labels<1>, Counter>,
    leading: Gauge,
    // Families, so that only the program that has them shows them.
    deliveries: Family<Labels<0>, Histogram>,
    unapplied: Family<Labels<0>, Gauge>,
    repairs: Family<Labels<1>, Counter>,
    clusters: Family<Labels<1>, Gauge>,
    expiries: Family<Labels<1>, Gauge>,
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
        panics: Family::default(),
        watch_failures: Family::default(),
        route_failures: Family::default(),
        leading: Gauge::default(),
        deliveries: Family::new_with_constructor(|| {
            Histogram::new(exponential_buckets(0.005, 3.0, 11))
        }),
        unapplied: Family::default(),
        repairs: Family::default(),
        clusters: Family::default(),
        expiries: Family::default(),
    };
    let Metrics {
        registry,
        reconciles,
        durations,
        depths,
        panics,
        watch_failures,
        route_failures,
        leading,
        deliveries,
        unapplied,
        repairs,
        clusters,
        expiries,
    } = &mut metrics;
    // A gauge, since promtool's check knows no info type.
    let build = Family::<Labels<1>, Gauge>::default();
    build.get_or_create(&[("version", env!("CARGO_PKG_VERSION"))]).set(1);
    registry.register("build_info", "The release", build);
    registry.register("leader", "1 while this process runs its controllers", leading.clone());
    registry.register("reconciles", "Passes over an object", reconciles.clone());
    registry.register("reconcile_duration_seconds", "How long a pass took", durations.clone());
    registry.register("queue_depth", "Objects that wait for a pass", depths.clone());
    registry.register("panics", "Internal errors that were caught", panics.clone());
    registry.register("watch_failures", "Failed lists and watches", watch_failures.clone());
    registry.register(
        "route_failures",
        "Requests that got no answer, or a 401 or 403",
        route_failures.clone(),
    );
    registry.register(
        "delivery_duration_seconds",
        "From a new version of a work until it is applied",
        deliveries.clone(),
    );
    registry.register(
        "unapplied_works",
        "Works whose latest version is not applied",
        unapplied.clone(),
    );
    registry.register("drift_repairs", "Objects that were put back", repairs.clone());
    registry.register("clusters", "The hub's clusters", clusters.clone());
    registry.register(
        "certificate_expiry_timestamp_seconds",
        "When the first one runs out",
        expiries.clone(),
    );
    // A series that starts at its first failure shows no increase.
    Hop::ALL.into_iter().for_each(|hop| drop(route_failures.get_or_create(&[("hop", hop.name())])));
    metrics
});

/// Ready means started, or standing by to take over. It never depends on a distant hub.
pub fn set_ready(is_ready: bool) {
    READY.store(is_ready, Relaxed);
}

pub fn set_leading(is_leading: bool) {
    METRICS.leading.set(is_leading.into());
    if !is_leading {
        METRICS.clusters.clear();
        METRICS.expiries.clear();
        METRICS.depths.clear();
        METRICS.unapplied.clear();
    }
}

pub(crate) fn is_ready() -> bool {
    READY.load(Relaxed)
}

pub(crate) fn note_reconcile(controller: &'static str, succeeded: bool, took: Duration) {
    let outcome = if succeeded { "success" } else { "failure" };
    METRICS.reconciles.get_or_create(&[("controller", controller), ("outcome", outcome)]).inc();
    METRICS.durations.get_or_create(&[("controller", controller)]).observe(took.as_secs_f64());
}

/// A count of zero starts the series, so that the first panic shows as an increase.
pub(crate) fn note_panics(controller: &'static str, count: u64) {
    METRICS.panics.get_or_create(&[("controller", controller)]).inc_by(count);
}

pub(crate) fn note_depth(controller: &'static str, depth: usize) {
    let depth = depth.try_into().unwrap_or(i64::MAX);
    METRICS.depths.get_or_create(&[("controller", controller)]).set(depth);
}

pub(crate) fn note_watch_failure(error: &RequestError) {
    METRICS.watch_failures.get_or_create(&[("hop", error.hop().name())]).inc();
}

pub(crate) fn note_request_failure(error: &RequestError) {
    if matches!(error, RequestError::Link(_)) || error.hop() != Hop::Server {
        METRICS.route_failures.get_or_create(&[("hop", error.hop().name())]).inc();
    }
}

pub fn note_delivery(took: Duration) {
    METRICS.deliveries.get_or_create(&[]).observe(took.as_secs_f64());
}

pub fn set_unapplied(works: usize) {
    METRICS.unapplied.get_or_create(&[]).set(works.try_into().unwrap_or(i64::MAX));
}

pub fn note_repairs(cause: &'static str, count: u64) {
    METRICS.repairs.get_or_create(&[("cause", cause)]).inc_by(count);
}

pub fn set_clusters(state: &'static str, count: i64) {
    METRICS.clusters.get_or_create(&[("state", state)]).set(count);
}

pub fn set_expiry(certificate: &'static str, first: Option<Timestamp>) {
    let labels = [("certificate", certificate)];
    match first {
        Some(time) => _ = METRICS.expiries.get_or_create(&labels).set(time.as_second()),
        None => _ = METRICS.expiries.remove(&labels),
    }
}

/// In the OpenMetrics text format.
pub(crate) fn encode() -> String {
    let mut text = String::new();
    // Writing to a string cannot fail.
    let _ = prometheus_client::encoding::text::encode(&mut text, &METRICS.registry);
    text
}
