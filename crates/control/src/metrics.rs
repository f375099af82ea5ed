//! The process's readiness and metrics. A metric is a constant beside the code that sets it, and
//! appears at its first use. Labels come from fixed sets, never from an object's name.

use std::{
    collections::HashMap,
    sync::{
        LazyLock, Mutex,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use jiff::Timestamp;
use prometheus_client::{
    metrics::{counter, family::Family, gauge, histogram},
    registry::Registry,
};
use towline_connect::{Hop, RequestError};

use crate::lock;

type Label = (&'static str, &'static str);
type Series<M> = Family<Vec<Label>, M>;
/// The first bound in seconds, the factor between bounds, and their number.
type Buckets = (f64, f64, u16);

const PANICS: Counter = Counter::new("panics", "Internal errors that were caught");
const WATCH_FAILURES: Counter = Counter::new("watch_failures", "Failed lists and watches");
const ROUTE_FAILURES: Counter =
    Counter::new("route_failures", "Requests that got no answer, or a 401 or 403");
const EXPIRIES: Gauge =
    Gauge::new("certificate_expiry_timestamp_seconds", "When the first one runs out");

static READY: AtomicBool = AtomicBool::new(false);
static STAYS_READY: AtomicBool = AtomicBool::new(false);
static METRICS: LazyLock<Mutex<Metrics>> = LazyLock::new(|| Mutex::new(Metrics::new()));

struct Metrics {
    registry: Registry,
    leading: gauge::Gauge,
    counters: HashMap<&'static str, Series<counter::Counter>>,
    gauges: HashMap<&'static str, Series<gauge::Gauge>>,
    histograms: HashMap<&'static str, Family<Vec<Label>, histogram::Histogram, Bounds>>,
}

impl Metrics {
    fn new() -> Self {
        let mut registry = Registry::with_prefix("towline");
        // It is a gauge, since promtool's check knows no info type.
        let build = Series::<gauge::Gauge>::default();
        build.get_or_create(&vec![("version", env!("CARGO_PKG_VERSION"))]).set(1);
        registry.register("build_info", "The release", build);
        let leading = gauge::Gauge::default();
        registry.register("leader", "1 while this process runs its controllers", leading.clone());
        let mut metrics = Self {
            registry,
            leading,
            counters: HashMap::new(),
            gauges: HashMap::new(),
            histograms: HashMap::new(),
        };
        for hop in Hop::ALL {
            ROUTE_FAILURES.add_to(&mut metrics, &[("hop", hop.name())], 0);
        }
        metrics
    }
}

pub struct Counter {
    name: &'static str,
    help: &'static str,
}

impl Counter {
    pub const fn new(name: &'static str, help: &'static str) -> Self {
        Self { name, help }
    }

    /// Adding zero starts the series, so that its first real count shows as an increase.
    pub fn add(&self, labels: &[Label], count: u64) {
        self.add_to(&mut lock(&METRICS), labels, count);
    }

    fn add_to(&self, metrics: &mut Metrics, labels: &[Label], count: u64) {
        let series = metrics.counters.entry(self.name).or_insert_with(|| {
            let series = Series::default();
            metrics.registry.register(self.name, self.help, series.clone());
            series
        });
        series.get_or_create(&labels.to_vec()).inc_by(count);
    }
}

/// Its series are dropped when the process stops leading, since they would go stale.
pub struct Gauge {
    name: &'static str,
    help: &'static str,
}

impl Gauge {
    pub const fn new(name: &'static str, help: &'static str) -> Self {
        Self { name, help }
    }

    pub fn set(&self, labels: &[Label], value: impl TryInto<i64>) {
        self.series().get_or_create(&labels.to_vec()).set(value.try_into().unwrap_or(i64::MAX));
    }

    pub fn add(&self, labels: &[Label], change: i64) {
        self.series().get_or_create(&labels.to_vec()).inc_by(change);
    }

    fn series(&self) -> Series<gauge::Gauge> {
        let metrics = &mut *lock(&METRICS);
        let series = metrics.gauges.entry(self.name).or_insert_with(|| {
            let series = Series::default();
            metrics.registry.register(self.name, self.help, series.clone());
            series
        });
        series.clone()
    }
}

/// A histogram of durations.
pub struct Histogram {
    name: &'static str,
    help: &'static str,
    bounds: Bounds,
}

#[derive(Clone, Copy)]
struct Bounds(Buckets);

impl prometheus_client::metrics::family::MetricConstructor<histogram::Histogram> for Bounds {
    fn new_metric(&self) -> histogram::Histogram {
        let (first, factor, count) = self.0;
        histogram::Histogram::new(histogram::exponential_buckets(first, factor, count))
    }
}

impl Histogram {
    /// `buckets` are the first bound in seconds, the factor between bounds, and their number.
    pub const fn new(name: &'static str, help: &'static str, buckets: Buckets) -> Self {
        Self { name, help, bounds: Bounds(buckets) }
    }

    pub fn observe(&self, labels: &[Label], took: Duration) {
        let metrics = &mut *lock(&METRICS);
        let series = metrics.histograms.entry(self.name).or_insert_with(|| {
            let series = Family::new_with_constructor(self.bounds);
            metrics.registry.register(self.name, self.help, series.clone());
            series
        });
        series.get_or_create(&labels.to_vec()).observe(took.as_secs_f64());
    }
}

/// Ready means started, or standing by to take over. It never depends on a distant hub.
pub fn set_ready(is_ready: bool) {
    if is_ready || !STAYS_READY.load(Relaxed) {
        READY.store(is_ready, Relaxed);
    }
}

/// From now on, a process that has been ready stays so through any change of leader. It is for one
/// that serves requests, which would otherwise drop out of its Service.
pub fn stay_ready() {
    STAYS_READY.store(true, Relaxed);
}

pub(crate) fn is_ready() -> bool {
    READY.load(Relaxed)
}

pub fn set_leading(is_leading: bool) {
    let metrics = lock(&METRICS);
    metrics.leading.set(is_leading.into());
    if !is_leading {
        metrics.gauges.values().for_each(Family::clear);
    }
}

/// Says when the first certificate of a sort runs out. Hub, agent and operator all have some.
pub fn set_expiry(certificate: &'static str, first: Option<Timestamp>) {
    let labels = [("certificate", certificate)];
    match first {
        Some(time) => EXPIRIES.set(&labels, time.as_second()),
        None => _ = EXPIRIES.series().remove(&labels.to_vec()),
    }
}

pub(crate) fn count_panics(controller: &'static str, count: u64) {
    PANICS.add(&[("controller", controller)], count);
}

pub(crate) fn count_watch_failure(error: &RequestError) {
    WATCH_FAILURES.add(&[("hop", error.hop().name())], 1);
}

pub(crate) fn count_request_failure(error: &RequestError) {
    if matches!(error, RequestError::Link(_)) || error.hop() != Hop::Server {
        ROUTE_FAILURES.add(&[("hop", error.hop().name())], 1);
    }
}

/// In the OpenMetrics text format.
pub(crate) fn encode() -> String {
    let mut text = String::new();
    // Writing to a string cannot fail.
    let _ = prometheus_client::encoding::text::encode(&mut text, &lock(&METRICS).registry);
    text
}
