//! Follows and pauses the rollout of an add-on.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use kube::Client;
use serde_json::json;
use towline_api::replica_set::{PAUSED_ANNOTATION, Phase};
use towline_control::{Key, Objects, Step};
use towline_hub::addon::Definition;

use super::follow::UNSEEN;
use crate::{
    addon,
    output::{printable, say},
};

/// The view is kept current by watches, so a look at it costs no request.
const LOOK_EVERY: Duration = Duration::from_millis(200);

pub(super) async fn status(client: &Client, name: &str, watch: bool) -> Result<()> {
    let view = addon::view(client, name).await?;
    let mut last = String::new();
    loop {
        let definition =
            view.definition().with_context(|| format!("add-on {name} has been deleted"))?;
        ensure!(
            definition.is_managed(),
            "add-on {name} has no rollout, since its own manager installs it"
        );
        let observed = view.observed();
        let rollout = observed.as_deref().and_then(Definition::rollout);
        let text = rollout
            .map_or(UNSEEN.into(), |it| format!("{}. {}", it.reason, printable(&it.message)));
        if text != last && (rollout.is_some() || last.is_empty()) {
            say!("{text}")?;
            last = text;
        }
        match observed.and_then(|definition| definition.phase()) {
            Some(Phase::Complete) if view.has_clusters() => {
                return say!("Add-on {name} is rolled out.");
            }
            Some(Phase::Complete) => bail!("add-on {name} is on no cluster"),
            Some(Phase::Stopped) => bail!(
                "the rollout of add-on {name} has stopped. For each cluster, run: towline explain addon {name}"
            ),
            Some(Phase::Incomplete) => bail!(
                "the rollout of add-on {name} has ended with clusters that failed, are offline or are paused"
            ),
            Some(Phase::Invalid) => bail!("add-on {name} cannot be rolled out as it is"),
            _ if !watch => return Ok(()),
            _ => tokio::time::sleep(LOOK_EVERY).await,
        }
    }
}

pub(super) async fn set_paused(client: &Client, name: &str, paused: bool) -> Result<()> {
    let definition =
        addon::view(client, name).await?.definition().context("the add-on has been deleted")?;
    if paused && definition.placements().is_empty() {
        crate::output::note(&format!(
            "Warning: a pause holds only the clusters of Placements, and add-on {name} has none."
        ));
    }
    if definition.is_paused() == paused {
        return say!("Add-on {name} is {} paused.", if paused { "already" } else { "not" });
    }
    let patch =
        json!({ "metadata": { "annotations": { PAUSED_ANNOTATION: paused.then_some("true") } } });
    let written = Objects::of::<Definition>(client).merge(&Key::global(name), &patch).await;
    written.step(format_args!("change ClusterManagementAddOn {name}"))?;
    say!("Add-on {name} is {}.", if paused { "paused" } else { "resumed" })
}
