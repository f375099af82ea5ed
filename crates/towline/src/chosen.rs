//! The arguments that choose the clusters which a command changes.

use anyhow::{Result, ensure};
use futures::{StreamExt, stream};
use kube::{Client, ResourceExt};
use towline_hub::admin::Member;

use crate::{flags, per_cluster::combine_failures};

const CONCURRENT_CLUSTERS: usize = 16;

#[derive(clap::Args)]
#[group(id = "chosen", required = true, multiple = false)]
pub(crate) struct Chosen {
    /// The clusters, by name
    #[arg(value_name = "NAME")]
    pub(crate) names: Vec<String>,
    /// The clusters with these labels, such as `env=prod,region in (eu,us)`
    #[arg(long, value_name = "SELECTOR", value_parser = flags::selector)]
    pub(crate) clusters: Option<String>,
    /// Every cluster
    #[arg(long)]
    pub(crate) all_clusters: bool,
}

impl Chosen {
    pub(crate) fn is_by_name(&self) -> bool {
        !self.names.is_empty()
    }

    /// Fails if any name is unknown, so that a typo changes nothing.
    pub(crate) async fn members(&self, hub: &Client) -> Result<Vec<Member>> {
        if !self.is_by_name() {
            let selector = self.clusters.as_deref().unwrap_or_default();
            let members = Member::list(hub, selector).await?;
            ensure!(
                !members.is_empty() || self.all_clusters,
                "no cluster has the labels {selector}"
            );
            ensure!(!members.is_empty(), "the hub has no cluster");
            return Ok(members);
        }
        let mut names = self.names.clone();
        names.sort();
        names.dedup();
        let reads = stream::iter(&names).map(|name| Member::read(hub, name));
        let mut members = Vec::new();
        let mut outcomes = Vec::new();
        for read in reads.buffered(CONCURRENT_CLUSTERS).collect::<Vec<_>>().await {
            outcomes.push(read.map(|member| members.push(member)).map_err(Into::into));
        }
        combine_failures(&names, outcomes)?;
        Ok(members)
    }
}

pub(crate) fn names_of(members: &[Member]) -> Vec<String> {
    members.iter().map(|member| member.cluster.name_any()).collect()
}

/// Acts on a few at a time. One cluster's failure holds up no other.
pub(crate) async fn for_each(
    members: &[Member],
    act: impl AsyncFn(&Member) -> Result<()>,
) -> Result<()> {
    let outcomes = stream::iter(members).map(|member| act(member)).buffered(CONCURRENT_CLUSTERS);
    combine_failures(&names_of(members), outcomes.collect().await)
}
