//! `explain addon`: which configs each cluster gets, from where, and how it stands with them.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, ensure};
use kube::Client;
use serde_json::json;
use towline_control::Key;
use towline_hub::addon::{ChosenConfig, ClusterExplanation, Definition};
use towline_inspect::words::some_of;

use super::format::{Format, json_list, with_table};
use crate::{addon, output::say};

const MAX_NAMED_CLUSTERS: usize = 5;

pub(super) async fn run(client: &Client, name: &str, format: Format) -> Result<()> {
    ensure!(!name.is_empty(), "name the add-on");
    let view = addon::view(client, name).await?;
    let clusters = view.explain().await?;
    let definition = view.definition().context("the add-on has been deleted")?;
    match format {
        Format::Table => say!("{}", describe(name, &definition, &clusters)),
        Format::Json => {
            let explanation = json!({ "rollout": definition.rollout(), "clusters": clusters });
            say!("{:#}", json_list("ClusterManagementAddOn", &Key::global(name), explanation))
        }
    }
}

fn describe(name: &str, definition: &Definition, clusters: &[ClusterExplanation]) -> String {
    let mut lines = vec![match definition.rollout() {
        _ if !definition.is_managed() => {
            format!("Add-on {name} is left to its own manager, as its annotation `lifecycle` asks.")
        }
        Some(rollout) => {
            format!("The rollout of add-on {name} is {}.", rollout.reason.to_lowercase())
        }
        None => format!("The hub has not seen the present spec of add-on {name}."),
    }];
    lines.extend(definition.causes().lines().map(str::to_owned));
    if clusters.is_empty() {
        lines.push("It is on no cluster.".into());
    }

    // Clusters that get the same configs from the same places are listed together.
    let mut groups = BTreeMap::<Vec<String>, Vec<&str>>::new();
    for cluster in clusters {
        groups
            .entry(cluster.configs.iter().map(config_line).collect())
            .or_default()
            .push(&cluster.name);
    }
    for (configs, names) in groups.into_iter().filter(|(configs, _)| !configs.is_empty()) {
        lines.extend([
            String::new(),
            format!("Configs for {}:", some_of(&names, MAX_NAMED_CLUSTERS)),
        ]);
        lines.extend(configs);
    }
    let warnings: BTreeSet<_> = clusters.iter().flat_map(|cluster| &cluster.warnings).collect();
    lines.extend(warnings.into_iter().map(|warning| format!("Warning: {warning}")));

    let row = |cluster: &ClusterExplanation| {
        let configs = match &cluster.configs {
            all if all.iter().all(|config| config.is_applied) => "applied",
            all if all.iter().all(|config| config.is_given) => "given",
            _ => "not given",
        };
        let placement = cluster.placement.clone().unwrap_or("-".into());
        vec![
            cluster.name.clone(),
            placement,
            configs.into(),
            cluster.state.into(),
            cluster.reason.clone(),
        ]
    };
    with_table(
        &lines,
        &["CLUSTER", "PLACEMENT", "CONFIGS", "STATE", "REASON"],
        clusters.iter().map(row).collect(),
    )
}

fn config_line(config: &ChosenConfig) -> String {
    let hash = match config.version.spec_hash.as_str() {
        "" => "no hash".into(),
        hash => format!("hash {hash:.8}"),
    };
    let replaced = config
        .last_applied
        .as_ref()
        .map(|old| format!(", in place of {} (hash {:.8})", old.name, old.spec_hash));
    format!("  {} ({hash}), from {}{}", config.title, config.source, replaced.unwrap_or_default())
}
