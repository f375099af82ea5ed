//! `label`, which sets and removes clusters' labels.

use std::collections::BTreeMap;

use anyhow::{Result, anyhow, ensure};
use kube::{Client, ResourceExt};
use serde_json::{Map, Value};
use towline_api::names;
use towline_hub::admin::Member;

use crate::{
    chosen::{self, Chosen, ClusterFlags},
    flags,
    output::say,
    per_cluster::combine_failures,
};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The clusters' names, and then KEY=VALUE to set a label or KEY- to remove one
    #[arg(value_name = "NAME|KEY=VALUE|KEY-", required = true)]
    words: Vec<String>,
    #[command(flatten)]
    clusters: ClusterFlags,
    /// Change a label that has another value
    #[arg(long)]
    overwrite: bool,
    /// Show what would change, and change nothing
    #[arg(long)]
    dry_run: bool,
}

/// A null value removes its label.
type Edits = Map<String, Value>;

impl Args {
    pub(crate) async fn run(self, hub: &Client) -> Result<()> {
        let (names, edits) = parse(&self.words)?;
        ensure!(!edits.is_empty(), "say what to change, as KEY=VALUE or KEY-");
        ensure!(
            names.is_empty() == self.clusters.are_given(),
            "give either the clusters' names, --clusters or --all-clusters"
        );
        let chosen = Chosen { names, flags: self.clusters.clone() };
        let members = chosen.members(hub).await?;
        if !self.overwrite {
            let checks = members.iter().map(|member| check_free(member.cluster.labels(), &edits));
            combine_failures(&chosen::names_of(&members), checks.collect())?;
        }
        chosen::for_each(&members, async |member| self.label(member, &edits).await).await
    }

    async fn label(&self, member: &Member, edits: &Edits) -> Result<()> {
        let name = member.cluster.name_any();
        let labels = member.cluster.labels();
        if edits.iter().all(|(key, value)| labels.get(key).map(String::as_str) == value.as_str()) {
            return say!("{name} is unchanged.");
        }
        if self.dry_run {
            return say!("{name} would be labelled.");
        }
        member.label(edits).await?;
        say!("{name} is labelled.")
    }
}

/// No cluster's name holds an equals sign or ends in a hyphen.
fn parse(words: &[String]) -> Result<(Vec<String>, Edits)> {
    let mut clusters = Vec::new();
    let mut edits = Edits::new();
    for word in words {
        let (key, value) = if word.contains('=') {
            let (key, value) =
                flags::label(word).map_err(|problem| anyhow!("{word}: {problem}"))?;
            (key, value.into())
        } else if let Some(key) = word.strip_suffix('-') {
            ensure!(names::is_qualified_name(key), "{word}: no label can have that key");
            (key.to_owned(), Value::Null)
        } else {
            clusters.push(word.clone());
            continue;
        };
        ensure!(!edits.contains_key(&key), "the label {key} is given twice");
        edits.insert(key, value);
    }
    Ok((clusters, edits))
}

fn check_free(labels: &BTreeMap<String, String>, edits: &Edits) -> Result<()> {
    for (key, new) in edits {
        if let (Some(old), Some(new)) = (labels.get(key), new.as_str()) {
            ensure!(old == new, "it has {key}={old}, so no cluster was changed; pass --overwrite");
        }
    }
    Ok(())
}
