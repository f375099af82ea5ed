//! The arguments that choose the clusters which a command changes.

use anyhow::{Result, ensure};
use futures::{StreamExt, stream};
use kube::{Client, ResourceExt};
use towline_hub::admin::Member;

use crate::{
    flags::{self, Clusters},
    per_cluster::combine_failures,
};

const CONCURRENT_CLUSTERS: usize = 16;

#[derive(clap::Args)]
#[group(skip)]
pub(crate) struct Chosen {
    /// The clusters, by name
    #[arg(value_name = "NAME", required_unless_present = FLAGS, conflicts_with = FLAGS)]
    pub(crate) names: Vec<String>,
    #[command(flatten)]
    pub(crate) flags: ClusterFlags,
}

const FLAGS: &str = "cluster-flags";

#[derive(clap::Args, Clone, Default)]
#[group(id = FLAGS, multiple = false)]
pub(crate) struct ClusterFlags {
    /// Clusters by name, such as `edge1,edge2`, or by label, such as `env=prod,region in (eu,us)`
    #[arg(long, alias = "cluster", value_name = "NAMES|SELECTOR", value_parser = flags::clusters)]
    pub(crate) clusters: Option<Clusters>,
    /// Clusters by label. Here a bare word is a label that they must have
    #[arg(long, short = 'l', value_name = "SELECTOR", value_parser = flags::selector)]
    pub(crate) selector: Option<String>,
    /// Every cluster
    #[arg(long)]
    pub(crate) all_clusters: bool,
}

impl ClusterFlags {
    pub(crate) fn are_given(&self) -> bool {
        self.clusters.is_some() || self.selector.is_some() || self.all_clusters
    }
}

impl Chosen {
    pub(crate) fn by(clusters: Clusters) -> Self {
        let flags = ClusterFlags { clusters: Some(clusters), ..ClusterFlags::default() };
        Self { names: Vec::new(), flags }
    }

    /// An empty selector stands for every cluster.
    pub(crate) fn clusters(&self) -> Clusters {
        let ClusterFlags { clusters, selector, .. } = self.flags.clone();
        match clusters {
            _ if !self.names.is_empty() => Clusters::Names(self.names.clone()),
            Some(clusters) => clusters,
            None => Clusters::Selector(selector.unwrap_or_default()),
        }
    }

    pub(crate) fn is_by_name(&self) -> bool {
        matches!(self.clusters(), Clusters::Names(_))
    }

    /// Fails if any name is unknown, so that a typo changes nothing.
    pub(crate) async fn members(&self, hub: &Client) -> Result<Vec<Member>> {
        let mut names = match self.clusters() {
            Clusters::Names(names) => names,
            Clusters::Selector(selector) => {
                let members = Member::list(hub, &selector).await?;
                ensure!(
                    !members.is_empty() || selector.is_empty(),
                    "no cluster has the labels {selector}"
                );
                ensure!(!members.is_empty(), "the hub has no cluster");
                return Ok(members);
            }
        };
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
