//! `kubeconfig`, which prints a kubeconfig that reaches clusters through the hub.

use anyhow::{Result, anyhow};
use towline_connect::Access;
use towline_inspect::member::{gate, probe, route_to};

use super::clusters::{self, Several, explained};
use crate::output::{note, say};

#[derive(clap::Args)]
#[command(group = clusters::one_or_several())]
pub(crate) struct Args {
    /// The cluster
    #[arg(value_name = "NAME", value_parser = clusters::name)]
    cluster: Option<String>,
    #[command(flatten)]
    several: Several,
}

impl Args {
    pub(crate) async fn run(self, access: &Access) -> Result<()> {
        let hub = &access.link().client();
        let Some(cluster) = self.cluster else {
            return say!("{}", document(access, &self.several.names(hub).await?)?.trim_end());
        };
        // A cluster that is away or refuses now may answer later, with the same kubeconfig.
        match probe(hub, &cluster).await {
            Err(error) if matches!(error.code(), Some(403 | 502 | 503)) => {
                note(&format!("warning: {}", gate::explain(hub, &cluster, &error).await));
            }
            probed => explained(hub, &cluster, probed).await?,
        }
        say!("{}", document(access, &[cluster])?.trim_end())
    }
}

/// It has the caller's own route and credentials, and a context for each cluster.
pub(super) fn document(hub: &Access, clusters: &[String]) -> Result<String> {
    if hub.route.has_proxy_headers() {
        note("warning: kubectl does not send the proxy headers of your kubeconfig.");
    }
    let routes: Result<Vec<_>, _> =
        clusters.iter().map(|cluster| route_to(&hub.route, cluster)).collect();
    let routes = routes.map_err(|problem| anyhow!("the hub's URL {problem}"))?;
    Ok(hub.credentials.kubeconfig(&format!("towline:{}", hub.route.name), &routes))
}
