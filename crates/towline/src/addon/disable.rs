//! `addon disable`.

use std::time::Duration;

use anyhow::{Result, bail, ensure};
use futures::{StreamExt, stream};
use kube::Client;
use tokio::time::Instant;
use towline_api::addon::ManagedClusterAddOn;
use towline_control::{Key, Objects, Scope, Step};
use towline_hub::admin::addon;
use towline_inspect::addons::Installed;

use super::{clusters::Choice, lookup::view_of_any};
use crate::{flags, install::waiting, output::say, per_cluster::combine_failures};

const CONCURRENT_WRITES: usize = 16;

#[derive(clap::Args)]
pub(super) struct Args {
    #[command(flatten)]
    choice: Choice,
    /// Don't run a template's pre-delete hooks, or wait for those that run
    #[arg(long)]
    skip_hooks: bool,
    /// Show what would be removed, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Wait until the hooks have run
    #[arg(long)]
    wait: bool,
    /// How long to wait; 0 is for ever
    #[arg(long, value_name = "DURATION", default_value = "5m", value_parser = flags::timeout)]
    timeout: Duration,
}

/// Those of this name on these clusters, which are sorted.
async fn installed(client: &Client, name: &str, clusters: &[String]) -> Result<Vec<Installed>> {
    let mut all = Vec::new();
    let objects = Objects::of::<ManagedClusterAddOn>(client);
    let listed =
        objects.list(&Scope::named(&Key::global(name)), |it| all.extend(Installed::read(it))).await;
    listed.step("list the add-ons")?;
    all.retain(|addon| clusters.binary_search(&addon.cluster).is_ok());
    Ok(all)
}

impl Args {
    pub(super) async fn run(self, client: &Client) -> Result<()> {
        self.choice.check_is_complete()?;
        let clusters = self.choice.clusters(client).await?;
        let names = self.choice.addons();
        let mut due = Vec::new();
        for &name in &names {
            let view = view_of_any(client, name).await?;
            let present = installed(client, name, &clusters).await?;
            ensure!(
                view.definition().is_some() || !present.is_empty(),
                "the hub has no add-on {name:?}"
            );
            if present.is_empty() {
                say!("{name} is on none of these clusters.")?;
            }
            let placed = view.placed_clusters();
            let mut staying = present.iter().filter(|addon| !addon.is_removing);
            if let Some((cluster, placement)) =
                staying.find_map(|addon| placed.get_key_value(&addon.cluster))
            {
                bail!(
                    "Placement {placement} selects {cluster}, so the hub would install {name} there again. Change that \
                    Placement, or to remove the add-on everywhere, run: kubectl delete clustermanagementaddon {name}"
                );
            }
            due.extend(present.iter().map(|addon| Key::new(&addon.cluster, name)));
        }
        let disable = async |key: &Key| {
            if self.dry_run {
                return say!("{} would be removed from {}.", key.name, key.namespace);
            }
            addon::disable(client, key, self.skip_hooks).await?;
            say!("{} is being removed from {}.", key.name, key.namespace)
        };
        let outcomes = stream::iter(&due).map(disable).buffered(CONCURRENT_WRITES).collect().await;
        combine_failures(
            &due.iter().map(|key| key.namespace.clone()).collect::<Vec<_>>(),
            outcomes,
        )?;

        let deadline = Instant::now() + self.timeout;
        for name in names.into_iter().filter(|_| self.wait && !self.dry_run) {
            let gone = async || {
                let left = installed(client, name, &clusters)
                    .await?
                    .into_iter()
                    .find(|addon| addon.is_removing);
                Ok(left.map(|addon| {
                    format!("Waiting for {}. {}", addon.cluster, addon.message)
                        .trim_end()
                        .to_owned()
                }))
            };
            waiting::until(deadline, gone).await?;
            say!("{name} is removed.")?;
        }
        Ok(())
    }
}
