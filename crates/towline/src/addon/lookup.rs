//! Finds the add-on that a command names.

use anyhow::{Result, bail, ensure};
use kube::Client;
use towline_api::names::is_dns_subdomain;
use towline_hub::addon::AddOnView;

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
