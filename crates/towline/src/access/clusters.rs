//! The flags that choose clusters.

use anyhow::{Result, anyhow, ensure};
use kube::Client;
use towline_api::{
    access::ALL_CLUSTERS,
    names::{self, ClusterNameError},
};
use towline_connect::RequestError;
use towline_inspect::member::{clusters_matching, denied_clusters, gate};

use crate::{flags, output::note};

#[derive(clap::Args)]
pub(super) struct Several {
    /// The clusters with these labels, such as `env=prod,region in (eu,us)`
    #[arg(long, value_name = "SELECTOR", value_parser = flags::selector)]
    clusters: Option<String>,
    /// Every cluster
    #[arg(long)]
    all_clusters: bool,
}

/// For a command that has the argument `cluster` beside [`Several`].
pub(super) fn one_or_several() -> clap::ArgGroup {
    clap::ArgGroup::new("which-clusters")
        .args(["cluster", "clusters", "all_clusters"])
        .required(true)
}

pub(super) fn name(text: &str) -> Result<String, ClusterNameError> {
    names::check_cluster_name(text)?;
    Ok(text.to_owned())
}

impl Several {
    pub(super) async fn names(&self, hub: &Client) -> Result<Vec<String>> {
        let selector = self.clusters.as_deref().unwrap_or_default();
        let names = explained(hub, ALL_CLUSTERS, clusters_matching(hub, selector).await).await?;
        // A caller who may not list ManagedClusters is not meant to know of these.
        let denied = denied_clusters(hub, selector).await.unwrap_or_default();
        if !denied.is_empty() {
            note(&format!("warning: left out, since they are denied: {}", denied.join(", ")));
        }
        ensure!(
            !names.is_empty() || self.all_clusters,
            "no accepted cluster has the labels {selector}"
        );
        ensure!(!names.is_empty(), "the hub has no accepted cluster");
        Ok(names)
    }
}

/// Adds to a failure which gate has refused, and what opens it.
pub(super) async fn explained<T>(
    hub: &Client,
    cluster: &str,
    outcome: Result<T, RequestError>,
) -> Result<T> {
    match outcome {
        Ok(value) => Ok(value),
        Err(error) => Err(anyhow!(gate::explain(hub, cluster, &error).await)),
    }
}
