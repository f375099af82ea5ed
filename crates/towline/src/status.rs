//! The fleet on one screen, trouble first.

use std::sync::Arc;

use anyhow::{Result, bail};
use jiff::Timestamp;
use kube::ResourceExt;
use towline_api::{cluster::ManagedCluster, operation::FleetOperation};
use towline_connect::Access;
use towline_inspect::{
    addons::Summary,
    overview::{Cluster, Fleet, Overview, Tone, in_words, merged_by_cause},
    words::{age, count, relative},
};

use crate::{
    addon, flags,
    flags::Report,
    output::{one_line, paint, say, table},
};

/// How many rows of each list are shown without `--all`.
const DEFAULT_ROWS: usize = 5;
/// Without `--all`, tables get fewer rows if the whole would be longer than this.
const SCREEN_LINES: usize = 45;
const MAX_TROUBLE_CHARS: usize = 300;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Show every row, and not only the first of each list
    #[arg(long, short)]
    all: bool,
    /// Show only this namespace's rollouts and propagation, and the clusters that it may use
    #[arg(long, short, value_name = "NAME", value_parser = flags::namespace)]
    namespace: Option<String>,
    /// Show every namespace, which is the default
    #[arg(long = "all-namespaces", short = 'A', conflicts_with = "namespace")]
    _all_namespaces: bool,
    /// json has every row
    #[arg(long, short, value_name = "FORMAT", default_value = "text")]
    output: Report,
}

/// Adds advice to a failure to read the fleet.
pub(crate) fn explained<T>(outcome: Result<T, towline_control::Failure>) -> Result<T> {
    match outcome {
        Err(failure) if failure.cause.is_not_found() => bail!(
            "this cluster is not a hub: it serves no managedclusters. For its agent, run: towline doctor"
        ),
        Err(failure) => bail!("{failure}\nTo find the cause, run: towline doctor"),
        Ok(value) => Ok(value),
    }
}

impl Args {
    pub(crate) async fn run(self, access: &Access) -> Result<()> {
        let client = access.link().client();
        let fleet = match &self.namespace {
            Some(namespace) => Fleet::watch_namespace(&client, namespace).await,
            None => Fleet::watch(&client).await,
        };
        let fleet = explained(fleet)?;
        let status = Status::new(&fleet);
        match self.output {
            Report::Json => say!("{}", serde_json::to_string_pretty(&status)?),
            Report::Text => {
                let hub = access.route.to_string();
                let text = match self.all {
                    true => describe(&status, &hub, usize::MAX, usize::MAX),
                    false => fit_screen(|max_rows| describe(&status, &hub, DEFAULT_ROWS, max_rows)),
                };
                say!("{text}")
            }
        }
    }
}

#[derive(serde::Serialize)]
struct Status {
    #[serde(flatten)]
    overview: Overview,
    operations: Vec<Arc<FleetOperation>>,
    addons: Vec<Summary>,
    paused: Vec<String>,
    cordoned: Vec<String>,
    #[serde(skip)]
    lacks_works: bool,
}

impl Status {
    fn new(fleet: &Fleet) -> Self {
        let overview = fleet.overview();
        let names = |test: fn(&ManagedCluster) -> bool| {
            overview
                .clusters
                .iter()
                .filter(|it| test(&it.object))
                .map(|it| it.name.clone())
                .collect()
        };
        Self {
            paused: names(|cluster| cluster.pause().is_some()),
            cordoned: names(ManagedCluster::is_cordoned),
            overview,
            operations: fleet.operations(),
            addons: fleet.addons(),
            lacks_works: fleet.lacks_works(),
        }
    }

    /// Such as ` (2 paused, 1 cordoned)`.
    fn held_back(&self) -> String {
        let counts = [(self.paused.len(), "paused"), (self.cordoned.len(), "cordoned")];
        let parts: Vec<_> = counts
            .iter()
            .filter(|(count, _)| *count > 0)
            .map(|(count, word)| format!("{count} {word}"))
            .collect();
        if parts.is_empty() { String::new() } else { format!(" ({})", parts.join(", ")) }
    }
}

fn cluster_state(cluster: &Cluster) -> String {
    let paused = if cluster.object.pause().is_some() { ",Paused" } else { "" };
    let cordoned = if cluster.object.is_cordoned() { ",Cordoned" } else { "" };
    format!("{:?}{paused}{cordoned}", cluster.state)
}

fn operation_row(operation: &FleetOperation, now: Timestamp) -> Vec<String> {
    let status = operation.status.as_ref();
    vec![
        operation.name_any(),
        status.map_or("Unseen".into(), |status| format!("{:?}", status.phase)),
        age(operation.sort_key().0, now),
        status.map(|status| status.summary.clone()).unwrap_or_default(),
        operation.spec.description.clone(),
    ]
}

/// `describe` is given the most rows that a table may have.
fn fit_screen(describe: impl Fn(usize) -> String) -> String {
    let mut longest_first = (2..=DEFAULT_ROWS).rev().map(&describe);
    longest_first.find(|text| text.lines().count() <= SCREEN_LINES).unwrap_or_else(|| describe(1))
}

fn describe(status: &Status, hub: &str, max_troubles: usize, max_rows: usize) -> String {
    let overview = &status.overview;
    let now = overview.time;
    let mut parts = vec![format!(
        "Hub       {hub}\nClusters  {}{}\nWorks     {}",
        in_words(&overview.cluster_counts()),
        status.held_back(),
        if status.lacks_works { "not visible to you".into() } else { in_words(&overview.works) }
    )];
    let mut list_up_to = |most: usize, text: String, total: usize, noun: &str| match total {
        0 => {}
        total if total > most => parts.push(format!(
            "{text}\n... and {}; --all shows them",
            count(total - most, &format!("more {noun}"))
        )),
        _ => parts.push(text),
    };
    let all_troubles = merged_by_cause(&overview.troubles);
    let troubles = all_troubles.iter().take(max_troubles).map(|trouble| {
        let label =
            paint(trouble.severity, if trouble.severity == Tone::Bad { "FAIL" } else { "WARN" });
        let advice = if trouble.advice.is_empty() {
            String::new()
        } else {
            format!("\n{:12}-> {}", "", one_line(&trouble.advice))
        };
        let text = towline_api::abridge(
            &trouble.text,
            max_troubles.saturating_mul(MAX_TROUBLE_CHARS / DEFAULT_ROWS),
        );
        format!("{label} {:>5}  {}{advice}", age(trouble.since, now), one_line(&text))
    });
    if overview.troubles.is_empty() {
        list_up_to(1, paint(Tone::Good, "Nothing needs attention."), 1, "");
    } else {
        let text = troubles.collect::<Vec<_>>().join("\n");
        list_up_to(max_troubles, text, all_troubles.len(), "problem");
    }
    let mut list = |text, total, noun| list_up_to(max_rows, text, total, noun);
    let operations = status.operations.iter().take(max_rows).map(|it| operation_row(it, now));
    let header = ["OPERATION", "STATE", "AGE", "CLUSTERS", "CHANGE"];
    list(table(&header, operations), status.operations.len(), "operation");

    let routes = overview.routes.iter().take(max_rows).map(|route| {
        vec![route.via.clone(), in_words(&route.clusters), age(route.last_heartbeat, now)]
    });
    list(table(&["ROUTE", "CLUSTERS", "HEARD"], routes), overview.routes.len(), "route");
    let row = |cluster: &Cluster| {
        let agent = cluster.agent.as_ref();
        vec![
            cluster.name.clone(),
            cluster_state(cluster),
            age(cluster.since, now),
            age(cluster.last_heartbeat, now),
            agent.map_or("-".into(), |agent| towline_api::abridge(&agent.version, 30)),
            agent
                .and_then(|agent| agent.certificate_expiry)
                .map_or("-".into(), |end| relative(end, now)),
            if status.lacks_works { "-".into() } else { in_words(&cluster.work_counts) },
        ]
    };
    let header = ["CLUSTER", "STATE", "FOR", "HEARD", "AGENT", "EXPIRES", "WORKS"];
    list(
        table(&header, overview.clusters.iter().take(max_rows).map(row)),
        overview.clusters.len(),
        "cluster",
    );
    let rollouts = overview.rollouts.iter().take(max_rows);
    let rollouts = rollouts.map(|rollout| {
        vec![
            rollout.key().to_string(),
            rollout.word(),
            age(rollout.since, now),
            in_words(&rollout.clusters),
        ]
    });
    list(
        table(&["ROLLOUT", "STATE", "FOR", "CLUSTERS"], rollouts),
        overview.rollouts.len(),
        "rollout",
    );
    list(addon::summary_table(status.addons.iter().take(max_rows)), status.addons.len(), "add-on");
    parts.join("\n\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tables_lose_only_as_many_rows_as_the_screen_needs() {
        let lines = |tables: usize| {
            fit_screen(|max_rows| "row\n".repeat(15 + tables * (3 + max_rows))).lines().count()
        };
        assert_eq!([lines(3), lines(4), lines(5)], [39, 43, 45]);
    }
}
