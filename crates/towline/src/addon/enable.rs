//! `addon enable`.

use std::{path::PathBuf, time::Duration};

use anyhow::{Context, Result, bail, ensure};
use futures::{StreamExt, stream};
use kube::{Client, ResourceExt};
use serde_json::json;
use tokio::time::Instant;
use towline_api::{addon::ManagedClusterAddOn, names};
use towline_control::Key;
use towline_hub::{
    addon::AddOnView,
    admin::addon::{self, Settings},
};

use super::{clusters::Choice, config_file, lookup::view};
use crate::{
    flags,
    install::waiting,
    output::{note, print_yaml, say},
    per_cluster::combine_failures,
};

const CONCURRENT_WRITES: usize = 16;

#[derive(clap::Args)]
pub(super) struct Args {
    #[command(flatten)]
    choice: Choice,
    /// The namespace on the clusters, for an add-on with a manager of its own [default: open-cluster-management-agent-addon]
    #[arg(long, short, value_name = "NAME", value_parser = flags::namespace)]
    namespace: Option<String>,
    /// Annotations for each ManagedClusterAddOn
    #[arg(long, value_name = "KEY=VALUE,...", value_delimiter = ',', value_parser = annotation)]
    annotate: Vec<(String, String)>,
    /// Labels for each ManagedClusterAddOn
    #[arg(long, value_name = "KEY=VALUE,...", value_delimiter = ',', value_parser = flags::label)]
    labels: Vec<(String, String)>,
    /// Apply the objects in this file, such as an AddOnDeploymentConfig, and make them these clusters' own configs
    #[arg(long, value_name = "FILE")]
    config_file: Option<PathBuf>,
    /// Also write the objects to this file, as YAML
    #[arg(long, value_name = "FILE")]
    output_file: Option<PathBuf>,
    /// Print the objects as YAML, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Wait until the add-ons are healthy on these clusters
    #[arg(long)]
    wait: bool,
    /// How long to wait; 0 is for ever
    #[arg(long, value_name = "DURATION", default_value = "5m", value_parser = flags::timeout)]
    timeout: Duration,
}

fn annotation(text: &str) -> Result<(String, String), &'static str> {
    match text.trim().split_once('=') {
        Some((key, value)) if names::is_qualified_name(key) => Ok((key.into(), value.into())),
        _ => Err("expected KEY=VALUE"),
    }
}

impl Args {
    pub(super) async fn run(self, client: &Client) -> Result<()> {
        self.choice.check_is_complete()?;
        let clusters = self.choice.clusters(client).await?;
        let mut views = Vec::new();
        for name in self.choice.addons() {
            views.push((name, view(client, name).await?));
        }
        let configs = match &self.config_file {
            Some(path) => config_file::read(client, path, &views, &clusters).await?,
            None => Vec::new(),
        };
        let settings = Settings {
            namespace: self.namespace.clone(),
            labels: self.labels.iter().cloned().collect(),
            annotations: self.annotate.iter().cloned().collect(),
            configs: configs.iter().map(|config| config.reference.clone()).collect(),
        };
        let mut addons = Vec::new();
        for (name, view) in &views {
            let definition = view.definition().context("the add-on has been deleted")?;
            if definition.is_template() && self.namespace.is_some() {
                note(&format!(
                    "Warning: --namespace does not move {name}, which is a template. Set agentInstallNamespace in an AddOnDeploymentConfig."
                ));
            }
            let placed = view.placed_clusters();
            addons.extend(
                clusters.iter().map(|cluster| {
                    settings.addon(&definition, cluster, placed.contains_key(cluster))
                }),
            );
        }
        let objects = configs
            .iter()
            .map(|config| config.object.clone())
            .chain(addons.iter().map(|it| json!(it)));
        let objects: Vec<_> = objects.collect();
        if let Some(path) = &self.output_file {
            let documents = objects
                .iter()
                .map(|object| Ok(format!("---\n{}", towline_connect::to_yaml(object)?)));
            std::fs::write(path, documents.collect::<Result<String>>()?)
                .with_context(|| format!("cannot write {}", path.display()))?;
        }
        if self.dry_run {
            return print_yaml(objects);
        }

        for config in &configs {
            config.apply().await?;
        }
        write(client, &addons).await?;
        let deadline = Instant::now() + self.timeout;
        for (name, view) in views.iter().filter(|_| self.wait) {
            waiting::until(deadline, async || awaited(name, view, &clusters).await).await?;
            say!("{name} is healthy on {}.", towline_inspect::words::some_of(&clusters, 5))?;
        }
        Ok(())
    }
}

async fn write(client: &Client, addons: &[ManagedClusterAddOn]) -> Result<()> {
    let clusters: Vec<_> = addons.iter().map(|addon| Key::of(addon).namespace).collect();
    let enable = async |addon: &ManagedClusterAddOn| {
        let state =
            if addon::enable(client, addon).await? { "is enabled" } else { "stays enabled" };
        say!("{} {state} on {}.", addon.name_any(), Key::of(addon).namespace)
    };
    combine_failures(
        &clusters,
        stream::iter(addons).map(enable).buffered(CONCURRENT_WRITES).collect().await,
    )
}

async fn awaited(name: &str, view: &AddOnView, clusters: &[String]) -> Result<waiting::Pending> {
    let definition = view.definition().context("the add-on has been deleted")?;
    ensure!(definition.is_managed(), "--wait cannot follow {name}, whose own manager installs it");
    let explained = view.explain().await?;
    let mut pending = None;
    for cluster in clusters {
        let found = explained
            .binary_search_by_key(&cluster, |it| &it.name)
            .ok()
            .and_then(|index| explained.get(index));
        match found.map(|it| (it.state, &it.reason)) {
            Some(("succeeded" | "soaking", reason)) if reason.is_empty() => {}
            Some(("failed" | "timed out", reason)) => {
                bail!("{name} has failed on {cluster}: {reason}")
            }
            Some(("unchanged", _)) => pending = Some(format!("Waiting: {}", definition.causes())),
            Some((state, reason)) => {
                pending = pending.or(Some(
                    format!("Waiting for {cluster} ({state}). {reason}").trim_end().into(),
                ))
            }
            None => pending = pending.or(Some(format!("Waiting for {cluster}"))),
        }
    }
    Ok(pending)
}
