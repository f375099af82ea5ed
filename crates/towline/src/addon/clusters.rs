//! The arguments that choose add-ons and clusters. clusteradm's `--clusters` is a list of names, and
//! that of our other commands a selector, so here it is either.

use anyhow::{Result, ensure};
use kube::Client;
use towline_api::names::is_dns_label;

use crate::{
    chosen::{Chosen, names_of},
    flags,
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
    #[arg(long, short, visible_alias = "cluster", value_name = "NAMES_OR_SELECTOR")]
    clusters: Vec<String>,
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
        self.all_clusters || !self.clusters.is_empty()
    }

    pub(super) fn check_is_complete(&self) -> Result<()> {
        ensure!(!self.addons().is_empty(), "name an add-on");
        ensure!(self.has_clusters(), "choose the clusters, with --clusters or --all-clusters");
        Ok(())
    }

    /// Fails if any name is unknown, so that a typo changes nothing.
    pub(super) async fn clusters(&self, client: &Client) -> Result<Vec<String>> {
        let given = self.clusters.join(",");
        let names: Vec<_> = given.split(',').map(|name| name.trim().to_owned()).collect();
        let mut chosen =
            Chosen { names: Vec::new(), clusters: None, all_clusters: self.all_clusters };
        if names.iter().all(|name| is_dns_label(name)) {
            chosen.names = names;
        } else if !self.all_clusters {
            ensure!(!given.trim().is_empty(), "--clusters is empty");
            chosen.clusters = Some(flags::selector(&given)?);
        }
        Ok(names_of(&chosen.members(client).await?))
    }
}
