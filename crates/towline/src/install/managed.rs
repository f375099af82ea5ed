//! The flags of `join` that say how a hosted agent reaches the cluster that it manages.

use std::path::PathBuf;

use anyhow::{Context, Result, anyhow, ensure};
use towline_connect::{Kubeconfig, ProxyHeaders, Selection};

use super::{from_karmada::KarmadaCluster, route};
use crate::output::note;

// Headers are parsed after clap, whose errors quote the value.
#[derive(clap::Args)]
#[command(next_help_heading = "The cluster that a hosted or push agent manages")]
#[group(id = "managed")]
pub(super) struct Args {
    /// That cluster, as the operator's pod reaches it
    #[arg(long, value_name = "FILE", requires = "mode")]
    managed_cluster_kubeconfig: Option<PathBuf>,
    /// A header for CONNECT to that kubeconfig's proxy-url (repeatable). It never reaches the cluster
    #[arg(long, value_name = "NAME=VALUE", requires = "mode", allow_hyphen_values = true)]
    managed_cluster_proxy_header: Vec<String>,
    /// Take the cluster's address, token, labels and taints from the Karmada of this context
    #[arg(long, value_name = "CONTEXT", requires_all = ["mode", "cluster_name"], conflicts_with = "managed_cluster_kubeconfig")]
    from_karmada: Option<String>,
}

#[derive(Default)]
pub(super) struct Managed {
    /// In a form that works in a pod. It is `None` if no flag gives one.
    pub(super) kubeconfig: Option<String>,
    pub(super) in_karmada: Option<KarmadaCluster>,
}

impl Args {
    pub(super) fn is_given(&self) -> bool {
        self.managed_cluster_kubeconfig.is_some() || self.is_from_karmada()
    }

    pub(super) fn is_from_karmada(&self) -> bool {
        self.from_karmada.is_some()
    }

    pub(super) async fn read(&self, selection: &Selection, cluster: &str) -> Result<Managed> {
        let headers = self.headers()?;
        let mut in_karmada = None;
        let (origin, mut access) = if let Some(path) = &self.managed_cluster_kubeconfig {
            (format!("kubeconfig {}", path.display()), Kubeconfig::read(path)?.access(None)?)
        } else if let Some(context) = &self.from_karmada {
            let karmada = Selection {
                kubeconfig: selection.kubeconfig.clone(),
                context: Some(context.clone()),
            };
            let karmada = karmada.load()?.link().client();
            let found = in_karmada.insert(KarmadaCluster::read(&karmada, cluster).await?);
            (format!("Karmada's cluster {cluster}"), found.access(&karmada).await?)
        } else {
            ensure!(
                headers.is_empty(),
                "--managed-cluster-proxy-header needs --managed-cluster-kubeconfig"
            );
            return Ok(Managed::default());
        };
        if !headers.is_empty() {
            access.route = access
                .route
                .with_proxy_headers(&headers)
                .context("--managed-cluster-proxy-header")?;
        }
        route::warn_of_loopback(&access.route, "the managed cluster");
        if access.route.insecure_skip_tls_verify {
            note(
                "warning: the managed cluster's kubeconfig skips TLS verification, and so will the agent.",
            );
        }
        let kubeconfig = access
            .to_self_contained_kubeconfig()
            .map_err(|problem| anyhow!("{origin}: {problem}"))?;
        Ok(Managed { kubeconfig: Some(kubeconfig), in_karmada })
    }

    fn headers(&self) -> Result<ProxyHeaders> {
        let mut headers = ProxyHeaders::new();
        for given in &self.managed_cluster_proxy_header {
            let (name, value) = given
                .split_once('=')
                .context("--managed-cluster-proxy-header: expected NAME=VALUE")?;
            headers
                .entry(name.trim().to_owned())
                .or_default()
                .push(value.trim_matches(' ').to_owned());
        }
        Ok(headers)
    }
}
