use anyhow::{Result, bail, ensure};
use clap::Subcommand;
use kube::Client;
use towline_api::names::is_dns_subdomain;
use towline_connect::Selection;
use towline_hub::addon::AddOnView;

use super::{create, disable, enable, list};

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(subcommand)]
    verb: Verb,
}

#[derive(Subcommand)]
enum Verb {
    /// Show each add-on, or how some stand on each cluster
    List(list::Args),
    /// Make an add-on from manifests, or a new version of one
    Create(create::Args),
    /// Install add-ons on clusters
    Enable(enable::Args),
    /// Remove add-ons from clusters, after their pre-delete hooks
    Disable(disable::Args),
}

impl Args {
    pub(crate) async fn run(self, selection: &Selection) -> Result<()> {
        let client = &selection.load()?.link().client();
        match self.verb {
            Verb::List(args) => args.run(client).await,
            Verb::Create(args) => args.run(client).await,
            Verb::Enable(args) => args.run(client).await,
            Verb::Disable(args) => args.run(client).await,
        }
    }
}

/// Whether a word names add-ons, as in `explain addon NAME`.
pub(crate) fn is_kind(word: &str) -> bool {
    let word = word.split('.').next().unwrap_or_default().to_lowercase();
    ["addon", "add-on", "cma", "clustermanagementaddon"].contains(&word.trim_end_matches('s'))
}

/// The add-on may have no ClusterManagementAddOn.
pub(super) async fn view_of_any(client: &Client, name: &str) -> Result<AddOnView> {
    ensure!(is_dns_subdomain(name), "{name:?} is not the name of an add-on");
    match AddOnView::watch(client, name).await {
        Err(failure) if failure.cause.is_not_found() => {
            bail!("this cluster is not a hub, or its hub is too old for this: {failure}")
        }
        view => Ok(view?),
    }
}

pub(crate) async fn view(client: &Client, name: &str) -> Result<AddOnView> {
    let view = view_of_any(client, name).await?;
    ensure!(
        view.definition().is_some(),
        "the hub has no add-on {name:?}; `towline addon list` shows those that it has"
    );
    Ok(view)
}
