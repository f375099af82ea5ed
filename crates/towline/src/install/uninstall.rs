//! `uninstall`, which removes the hub from a cluster.

use anyhow::{Context, Result, bail, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::api::apps::v1::Deployment;
use kube::{Client, ResourceExt};
use serde_json::Value;
use tokio::time::{Instant, timeout_at};
use towline_api::{
    cluster::ManagedCluster, cluster_manager::ClusterManager, names::OPERATOR_NAMESPACE,
};
use towline_control::{Key, Kind, Objects, Step, json};
use towline_hub::admin::{self, Member, Removal};
use towline_operator::{cluster_manager, ocm};

use super::{
    objects::{delete_unused_namespaces, identity_only, list},
    operator::Purge,
    run_flags::RunFlags,
    takeover, waiting,
};
use crate::output::{note, print_yaml, say};

const CONCURRENCY: usize = 16;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// First remove the clusters that the hub still has, with their works. What was delivered stays on them
    #[arg(long)]
    force: bool,
    /// Hand the hub back to Open Cluster Management, after `init --replace-ocm`. No cluster is removed
    #[arg(long, conflicts_with = "force")]
    restore_ocm: bool,
    /// With --restore-ocm, go on even if something that is in use would stop working
    #[arg(long, short, requires = "restore_ocm")]
    yes: bool,
    #[command(flatten)]
    purge: Purge,
    #[command(flatten)]
    run_flags: RunFlags,
}

impl Args {
    pub(crate) async fn run(self, client: &Client) -> Result<()> {
        if self.restore_ocm {
            let managers: Vec<ClusterManager> = list::<ClusterManager, _>(client).await?;
            let manager = managers.iter().min_by_key(|manager| manager.creation_timestamp());
            let manager = manager.ok_or(towline_operator::takeover::Error::NotTakenOver)?;
            return takeover::hand_back(client, manager, &self.run_flags, self.yes).await;
        }
        let deadline = Instant::now() + self.run_flags.timeout;
        if let Some(evidence) = ocm::hub(client).await? {
            bail!(
                "this cluster is a hub of Open Cluster Management: {evidence}. Use its clusteradm clean"
            );
        }
        let managers: Vec<ClusterManager> = list::<ClusterManager, _>(client).await?;
        let clusters: Vec<Value> = list::<ManagedCluster, _>(client).await?;
        let clusters: Vec<_> =
            clusters.iter().map(|cluster| json::metadata(cluster, "name")).collect();
        ensure!(
            self.force || clusters.is_empty(),
            "the hub still has {} cluster(s): {}. Remove each with `towline remove NAME`, or add --force, which \
             deletes their works here and leaves the delivered objects on the clusters",
            clusters.len(),
            towline_api::abridge(&clusters.join(", "), 200)
        );
        if self.run_flags.dry_run {
            let clusters = clusters
                .iter()
                .map(|name| identity_only(&Kind::of::<ManagedCluster>(), &Key::global(name)));
            let hubs = managers
                .iter()
                .map(|manager| identity_only(&Kind::of::<ClusterManager>(), &Key::of(manager)));
            return print_yaml(
                clusters.chain(hubs).chain(self.purge.dry_run(client, managers.len()).await?),
            );
        }
        ensure!(
            clusters.is_empty() || has_running_hub(client, &managers).await?,
            "only a running hub can remove its clusters. Run towline init --wait first, or with a plain `towline hub`, towline remove"
        );
        let removals =
            stream::iter(clusters).map(Ok).try_for_each_concurrent(CONCURRENCY, async |name| {
                remove(client, name).await.context(name.to_owned())
            });
        timeout_at(deadline, removals)
            .await
            .ok()
            .context("timed out while removing the clusters; is the hub running?")??;
        for manager in &managers {
            waiting::delete::<ClusterManager>(client, &manager.name_any(), deadline).await?;
        }
        // This also removes what a plain `towline hub`, or a ClusterManager that had clusters, has
        // left.
        towline_hub::access::unregister(client).await?;
        cluster_manager::remove_if_unused(client).await?;
        let mut namespaces = admin::clear_records(client).await?;
        delete_unused_namespaces(client, &namespaces).await?;
        self.purge.run(client).await?;
        namespaces.push(OPERATOR_NAMESPACE.into());
        if self.run_flags.wait {
            waiting::for_namespaces(client, &namespaces, deadline).await?;
        }
        if managers.is_empty() {
            say!("This cluster has no ClusterManager, and now nothing of a hub but any CRDs.")
        } else {
            say!("The hub is removed. Its CRDs stay, with any resources that you made of them.")
        }
    }
}

async fn has_running_hub(client: &Client, managers: &[ClusterManager]) -> Result<bool> {
    for manager in managers {
        let hub = Objects::of::<Deployment>(client)
            .get(&cluster_manager::deployment_key(&manager.name_any()))
            .await
            .step("look for the hub")?;
        if hub.is_some_and(|hub| hub["status"]["availableReplicas"].as_u64() > Some(0)) {
            return Ok(true);
        }
    }
    Ok(false)
}

async fn remove(client: &Client, name: &str) -> Result<()> {
    let member = match Member::read(client, name).await {
        Err(admin::Error::NoSuchCluster) => return Ok(()),
        member => member?,
    };
    member.remove(Removal { keep_workloads: true, force: true }).await?;
    member.until_gone(|_| {}).await;
    note(&format!("Cluster {name} is removed"));
    Ok(())
}
