//! The flags that choose clusters.

use anyhow::{Result, anyhow, ensure};
use kube::Client;
use towline_api::{
    access::ALL_CLUSTERS,
    names::{self, ClusterNameError},
};
use towline_connect::RequestError;
use towline_inspect::member::{clusters_matching, denied_clusters, gate};

use crate::{
    flags::{self, Clusters},
    output::note,
};

#[derive(clap::Args)]
pub(super) struct Several {
    /// Clusters by name, such as `edge1,edge2`, or by label, such as `env=prod,region in (eu,us)`
    #[arg(long, value_name = "NAMES|SELECTOR", value_parser = flags::clusters)]
    clusters: Option<Clusters>,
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
        let selector = match &self.clusters {
            Some(Clusters::Names(names)) => return known(hub, names).await,
            Some(Clusters::Selector(selector)) => selector,
            None => "",
        };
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

/// Fails if one of them is no accepted cluster, so that a typo does not pass for an empty answer.
pub(super) async fn known(hub: &Client, names: &[String]) -> Result<Vec<String>> {
    let mut all = match clusters_matching(hub, "").await {
        // Someone may be allowed to reach clusters, and not to list them.
        Err(error) if error.code() == Some(403) => return Ok(names.to_vec()),
        listed => explained(hub, ALL_CLUSTERS, listed).await?,
    };
    for name in names {
        ensure!(all.contains(name), "the hub has no accepted cluster {name}");
    }
    all.retain(|name| names.contains(name));
    Ok(all)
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
