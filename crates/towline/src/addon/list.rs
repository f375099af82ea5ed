//! `addon list`.

use std::sync::Arc;

use anyhow::{Result, ensure};
use jiff::Timestamp;
use kube::{Client, ResourceExt};
use serde_json::Value;
use towline_api::addon::ManagedClusterAddOn;
use towline_control::{Objects, Scope, Step};
use towline_hub::addon::Definition;
use towline_inspect::{
    addons::{self, Installed, Summary},
    overview::in_words,
    words::age,
};

use super::clusters::Choice;
use crate::{
    flags::Report,
    output::{say, table},
    status::explained,
};

#[derive(clap::Args)]
pub(super) struct Args {
    #[command(flatten)]
    choice: Choice,
    /// json has the same rows
    #[arg(long, short, value_name = "FORMAT", default_value = "text")]
    output: Report,
}

async fn read_all<T>(objects: Objects, read: fn(Value) -> Option<T>) -> Result<Vec<Arc<T>>> {
    let mut all = Vec::new();
    let listed =
        objects.list(&Scope::default(), |object| all.extend(read(object).map(Arc::new))).await;
    explained(listed.step(format_args!("list {}", objects.plural())))?;
    Ok(all)
}

impl Args {
    pub(super) async fn run(self, client: &Client) -> Result<()> {
        let definitions = read_all(Objects::of::<Definition>(client), Definition::read).await?;
        let mut installed =
            read_all(Objects::of::<ManagedClusterAddOn>(client), Installed::read).await?;
        let names = self.choice.addons();
        if names.is_empty() && !self.choice.has_clusters() {
            let summaries = addons::summaries(&definitions, &installed);
            return match self.output {
                Report::Json => say!("{}", serde_json::to_string_pretty(&summaries)?),
                Report::Text if summaries.is_empty() => say!(
                    "The hub has no add-on. To make one, run: towline addon create NAME -f FILE"
                ),
                Report::Text => say!("{}", summary_table(summaries.iter())),
            };
        }
        for name in &names {
            let is_known = definitions.iter().any(|it| it.name_any() == *name)
                || installed.iter().any(|it| it.name == *name);
            ensure!(is_known, "the hub has no add-on {name:?}");
        }
        installed.retain(|addon| names.is_empty() || names.contains(&addon.name.as_str()));
        if self.choice.has_clusters() {
            let clusters = self.choice.clusters(client).await?;
            installed.retain(|addon| clusters.binary_search(&addon.cluster).is_ok());
        }
        match self.output {
            Report::Json => say!("{}", serde_json::to_string_pretty(&installed)?),
            Report::Text if installed.is_empty() => {
                say!("No such add-on is on any of these clusters.")
            }
            Report::Text => say!("{}", cluster_table(&installed)),
        }
    }
}

pub(crate) fn summary_table<'a>(summaries: impl Iterator<Item = &'a Summary>) -> String {
    let row = |summary: &Summary| {
        vec![
            summary.name.clone(),
            summary.manager.into(),
            if summary.placements.is_empty() {
                "by hand".into()
            } else {
                summary.placements.join(", ")
            },
            summary.rollout.clone().unwrap_or("-".into()),
            in_words(&summary.clusters),
        ]
    };
    table(&["ADD-ON", "RUN BY", "INSTALLED", "ROLLOUT", "CLUSTERS"], summaries.map(row))
}

fn cluster_table(installed: &[Arc<Installed>]) -> String {
    let now = Timestamp::now();
    let row = |addon: &Arc<Installed>| {
        let Installed { cluster, name, namespace, state, since, message, .. } = &**addon;
        vec![
            cluster.clone(),
            name.clone(),
            namespace.clone(),
            format!("{state:?}"),
            age(*since, now),
            message.clone(),
        ]
    };
    table(&["CLUSTER", "ADD-ON", "NAMESPACE", "STATE", "FOR", "MESSAGE"], installed.iter().map(row))
}
