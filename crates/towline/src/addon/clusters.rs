//! The arguments that choose add-ons and clusters. As in clusteradm, `--clusters` may be repeated.

use anyhow::{Result, ensure};
use kube::Client;

use crate::{
    chosen::{Chosen, names_of},
    flags::{self, Clusters},
};

#[derive(clap::Args)]
#[group(id = "addons-and-clusters")]
pub(super) struct Choice {
    /// The add-ons
    #[arg(value_name = "NAME")]
    addons: Vec<String>,
    /// The same, as clusteradm takes them
    #[arg(long, value_name = "NAME,...", value_delimiter = ',')]
    names: Vec<String>,
    /// Clusters by name, such as `edge1,edge2`, or by label, such as `env=prod`
    #[arg(long, short, visible_alias = "cluster", value_name = "NAMES|SELECTOR")]
    clusters: Vec<String>,
    /// Clusters by label. Here a bare word is a label that they must have
    #[arg(long, short = 'l', value_name = "SELECTOR", value_parser = flags::selector, conflicts_with_all = ["clusters", "all_clusters"])]
    selector: Option<String>,
    /// Every cluster
    #[arg(long, conflicts_with = "clusters")]
    all_clusters: bool,
}

impl Choice {
    pub(super) fn addons(&self) -> Vec<&str> {
        let mut names: Vec<_> =
            self.addons.iter().chain(&self.names).map(|name| name.trim()).collect();
        names.sort_unstable();
        names.dedup();
        names
    }

    pub(super) fn has_clusters(&self) -> bool {
        self.all_clusters || self.selector.is_some() || !self.clusters.is_empty()
    }

    pub(super) fn check_is_complete(&self) -> Result<()> {
        ensure!(!self.addons().is_empty(), "name an add-on");
        ensure!(self.has_clusters(), "choose the clusters, with --clusters or --all-clusters");
        Ok(())
    }

    /// Fails if any name is unknown, so that a typo changes nothing.
    pub(super) async fn clusters(&self, client: &Client) -> Result<Vec<String>> {
        let given = self.clusters.join(",");
        let clusters = if self.clusters.is_empty() {
            Clusters::Selector(self.selector.clone().unwrap_or_default())
        } else {
            ensure!(!given.trim().is_empty(), "--clusters is empty");
            flags::clusters(&given)?
        };
        Ok(names_of(&Chosen::by(clusters).members(client).await?))
    }
}
