//! The fleet on one screen, trouble first.

use anyhow::{Result, bail};
use towline_connect::Access;
use towline_inspect::{
    overview::{Cluster, Fleet, Overview, Tone, in_words},
    words::{age, count, relative},
};

use crate::{
    flags::Report,
    output::{one_line, paint, say, table},
};

/// Rows of each list.
const MOST: usize = 5;
const MAX_TROUBLE_CHARS: usize = 300;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Show every row, and not only the first of each list
    #[arg(long, short)]
    all: bool,
    /// json has every row
    #[arg(long, short, value_name = "FORMAT", default_value = "text")]
    output: Report,
}

/// With a word on what to do if there is no fleet to be seen.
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
        let overview = explained(Fleet::watch(&access.link().client()).await)?.overview();
        match self.output {
            Report::Json => say!("{}", serde_json::to_string_pretty(&overview)?),
            Report::Text => say!(
                "{}",
                describe(
                    &overview,
                    &access.route.to_string(),
                    if self.all { usize::MAX } else { MOST }
                )
            ),
        }
    }
}

fn describe(overview: &Overview, hub: &str, most: usize) -> String {
    let now = overview.time;
    let mut parts = vec![format!(
        "Hub       {hub}\nClusters  {}\nWorks     {}",
        in_words(&overview.cluster_counts()),
        in_words(&overview.works)
    )];
    let mut list = |text: String, total: usize, noun: &str| match total {
        0 => {}
        total if total > most => parts.push(format!(
            "{text}\n... and {}; --all shows them",
            count(total - most, &format!("more {noun}"))
        )),
        _ => parts.push(text),
    };
    let troubles = overview.troubles.iter().take(most).map(|trouble| {
        let label =
            paint(trouble.severity, if trouble.severity == Tone::Bad { "FAIL" } else { "WARN" });
        let advice = if trouble.advice.is_empty() {
            String::new()
        } else {
            format!("\n{:12}-> {}", "", one_line(&trouble.advice))
        };
        let text =
            towline_api::abridge(&trouble.text, most.saturating_mul(MAX_TROUBLE_CHARS / MOST));
        format!("{label} {:>5}  {}{advice}", age(trouble.since, now), one_line(&text))
    });
    match overview.troubles.len() {
        0 => list(paint(Tone::Good, "Nothing needs attention."), 1, ""),
        total => list(troubles.collect::<Vec<_>>().join("\n"), total, "problem"),
    }
    let routes = overview.routes.iter().take(most).map(|route| {
        vec![route.via.clone(), in_words(&route.clusters), age(route.last_heartbeat, now)]
    });
    list(table(&["ROUTE", "CLUSTERS", "HEARD"], routes), overview.routes.len(), "route");
    let row = |cluster: &Cluster| {
        let agent = cluster.agent.as_ref();
        vec![
            cluster.name.clone(),
            format!("{:?}", cluster.state),
            age(cluster.since, now),
            age(cluster.last_heartbeat, now),
            agent.map_or("-".into(), |agent| towline_api::abridge(&agent.version, 30)),
            agent
                .and_then(|agent| agent.certificate_expiry)
                .map_or("-".into(), |end| relative(end, now)),
            in_words(&cluster.work_counts),
        ]
    };
    let header = ["CLUSTER", "STATE", "FOR", "HEARD", "AGENT", "EXPIRES", "WORKS"];
    list(
        table(&header, overview.clusters.iter().take(most).map(row)),
        overview.clusters.len(),
        "cluster",
    );
    let rollouts = overview.rollouts.iter().take(most);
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
    parts.join("\n\n")
}
