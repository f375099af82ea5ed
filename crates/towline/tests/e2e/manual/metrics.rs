//! Generates docs/metrics.md from what a hub, an agent and an operator serve.

use std::collections::{BTreeMap, BTreeSet};

use towline_sandbox::free_port;

use super::{assert_current, read};
use crate::support::*;

const PAGE: &str = "docs/metrics.md";

#[derive(Default)]
struct Metric {
    type_: String,
    help: String,
    labels: BTreeSet<String>,
    programs: BTreeSet<&'static str>,
}

/// A metric is served only once it has a value, so the programs are first given some work and
/// then an outage.
#[tokio::test]
async fn the_page_of_metrics_is_current() {
    let hub = Hub::bare_for_access("manual-metrics-hub", YEAR, &[]).await;
    let operator = hub.plane.run_operator().await;
    let controllers = hub.run_replicas(1).await.remove(0);
    hub.api().until_present(SET, "global").await;
    let mut cluster = Cluster::on(&hub, member(), "manual-metrics").await;
    let agent_port = free_port(None).unwrap();
    cluster.join(&[&format!("--listen=127.0.0.1:{agent_port}")]).await;
    cluster.prove_delivery("counted").await;
    hub.towline(&["search", "pods"]).await.fails_with("no consent");

    let of_hub = async || controllers.fetch("/metrics").await;
    let of_agent = async || http_get(agent_port, "localhost", "/metrics").await;
    let mut metrics = BTreeMap::new();
    for part in ["state=\"available\"} 1", "certificate=\"fleet\"", "access_tunnels"] {
        collect(&mut metrics, "hub", &until(part, &of_hub, |all| all.contains(part)).await);
    }
    for part in ["delivery_duration", "unapplied_works", "certificate=\"agent\""] {
        collect(&mut metrics, "agent", &until(part, &of_agent, |all| all.contains(part)).await);
    }
    hub.plane.stop();
    let has_failed = |all: &String| all.contains("watch_failures");
    collect(&mut metrics, "hub", &until("a failed watch", &of_hub, has_failed).await);
    collect(&mut metrics, "agent", &until("a failed watch", &of_agent, has_failed).await);
    assert_current(PAGE, &table(&metrics));

    // The page says that the operator serves just those metrics that hub and agent share.
    let mut of_operator = BTreeMap::new();
    collect(&mut of_operator, "operator", &operator.fetch("/metrics").await);
    assert!(of_operator.contains_key("towline_build_info"));
    for name in of_operator.keys() {
        assert!(metrics.get(name).is_some_and(|metric| metric.programs.len() == 2), "{name}");
    }

    let page = read(PAGE);
    for label in metrics.values().flat_map(|metric| &metric.labels) {
        assert!(page.contains(&format!("\n| `{label}` |")), "explain `{label}` in {PAGE}");
    }
}

/// Adds what one answer from `/metrics` says.
fn collect(metrics: &mut BTreeMap<String, Metric>, program: &'static str, answer: &str) {
    for section in answer.split("# HELP ").skip(1) {
        let mut lines = section.lines();
        let (name, help) = lines.next().unwrap().split_once(' ').unwrap();
        let (_, type_) = lines.next().unwrap().rsplit_once(' ').unwrap();
        let suffix = if type_ == "counter" { "_total" } else { "" };
        let metric = metrics.entry(format!("{name}{suffix}")).or_default();
        metric.type_ = type_.into();
        metric.help = help.into();
        metric.programs.insert(program);
        metric.labels.extend(lines.flat_map(label_names));
    }
}

/// Leaves out `le`, which every histogram has.
fn label_names(sample: &str) -> Vec<String> {
    let Some((_, labels)) = sample.split_once('{') else { return Vec::new() };
    let between_values = labels.split('"').step_by(2);
    let names = between_values.filter_map(|part| part.trim_start_matches(',').strip_suffix('='));
    names.filter(|name| *name != "le").map(str::to_owned).collect()
}

fn table(metrics: &BTreeMap<String, Metric>) -> String {
    let mut table =
        "| Metric | Type | Served by | Labels | Meaning |\n|---|---|---|---|---|\n".to_owned();
    for (name, Metric { type_, help, labels, programs }) in metrics {
        let served_by = if programs.len() == 1 { programs.first().unwrap() } else { "all" };
        let labels: Vec<_> = labels.iter().map(|label| format!("`{label}`")).collect();
        table +=
            &format!("| `{name}` | {type_} | {served_by} | {} | {help} |\n", labels.join(", "));
    }
    table
}
