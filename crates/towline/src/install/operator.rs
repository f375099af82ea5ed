//! Installing and removing the operator, which a hub and any agents in one cluster share.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::{apps::v1::Deployment, coordination::v1::Lease, core::v1::Secret};
use kube::Client;
use serde_json::Value;
use towline_api::{
    cluster_manager::ClusterManager, klusterlet::Klusterlet, names::OPERATOR_NAMESPACE,
    operator::PULL_SECRET,
};
use towline_control::{Key, Kind, Manifest, Objects, Step, install, json};
use towline_operator::{
    namespaces,
    secrets::Data,
    setup::{self, MANAGED_BY, Setting},
};

use super::{is_marked, list, marked, outline, put, take};
use crate::{flags, output::note};

const NO_IMAGE: &str = "pass --image. No Towline image is published: build one from the Containerfile and \
    push it to a registry that this cluster can reach, as docs/install.md shows";

#[derive(clap::Args)]
#[group(id = "operator")]
pub(super) struct Args {
    /// The Towline image to run. Naming another upgrades this cluster's operator, hub and agents
    /// [default: the one that runs]
    #[arg(long, env = "TOWLINE_IMAGE", value_parser = flags::image)]
    image: Option<String>,
    /// A Docker config.json with the login for the image's registry
    #[arg(long, value_name = "FILE")]
    image_pull_credential_file: Option<PathBuf>,
}

impl Args {
    /// All that `install` makes in an empty cluster.
    pub(super) fn objects(&self) -> Result<Vec<Value>> {
        let pull_secret = self.pull_secret()?;
        let image = self.image.clone().context(NO_IMAGE)?;
        let setting =
            Setting { image, has_pull_secret: pull_secret.is_some(), assigns_users: false };
        let crds = towline_api::operator_crds()
            .iter()
            .map(install::stamped)
            .collect::<Result<Vec<_>, _>>()?;
        let rest = [install::new_namespace(OPERATOR_NAMESPACE)]
            .into_iter()
            .chain(pull_secret)
            .chain(setup::manifests(&setting));
        Ok(crds.into_iter().chain(rest.map(|manifest| manifest.body)).collect())
    }

    pub(super) async fn install(&self, client: &Client) -> Result<()> {
        let (running, pull_secret) = (deployment(client).await?, self.pull_secret()?);
        let present = running.as_ref().and_then(image_of);
        let image = self.image.as_deref().or(present).context(NO_IMAGE)?.to_owned();
        let keeper = running
            .as_ref()
            .filter(|live| !is_marked(live))
            .map(|live| json::label(live, MANAGED_BY).unwrap_or("someone else"));
        if let Some(keeper) = keeper {
            ensure!(
                present == Some(&image),
                "{keeper} manages the operator here; change its image there, and leave out --image"
            );
        }
        install::namespace(client, OPERATOR_NAMESPACE).await?;
        if let Some(secret) = &pull_secret {
            put(client, secret).await?;
        }
        if let Some(keeper) = keeper {
            note(&format!("Using the operator that {keeper} manages"));
            return Ok(());
        }
        install::crds(client, &towline_api::operator_crds()).await?;
        let stored = Objects::of::<Secret>(client)
            .get(&pull_secret_key())
            .await
            .step("look for the pull secret")?;
        let setting = Setting {
            image,
            has_pull_secret: stored.is_some(),
            assigns_users: setup::assigns_users(client).await?,
        };
        for manifest in setup::manifests(&setting) {
            put(client, &manifest).await?;
        }
        Ok(())
    }

    fn pull_secret(&self) -> Result<Option<Manifest>> {
        let Some(path) = &self.image_pull_credential_file else { return Ok(None) };
        let text = flags::read_text(path)?;
        let config: Value = serde_json::from_str(&text).unwrap_or_default();
        ensure!(
            config["auths"].is_object(),
            "{} is not a Docker config.json: it has no \"auths\"",
            path.display()
        );
        let mut data = Data::default();
        data.set(".dockerconfigjson", serde_json::json!({ "auths": config["auths"] }).to_string());
        Ok(Some(marked(
            data.into_secret_of_type(&pull_secret_key(), "kubernetes.io/dockerconfigjson"),
        )))
    }
}

fn pull_secret_key() -> Key {
    Key::new(OPERATOR_NAMESPACE, PULL_SECRET)
}

pub(super) async fn deployment(client: &Client) -> Result<Option<Value>> {
    Ok(Objects::of::<Deployment>(client).get(&setup::key()).await.step("look for the operator")?)
}

pub(super) fn image_of(deployment: &Value) -> Option<&str> {
    deployment["spec"]["template"]["spec"]["containers"][0]["image"].as_str()
}

#[derive(clap::Args)]
#[group(id = "purge")]
pub(super) struct Purge {
    /// Remove the operator too, unless something else needs it or Helm installed it
    #[arg(long, value_name = "BOOL", default_value_t = true, action = clap::ArgAction::Set, num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    purge_operator: bool,
}

impl Purge {
    /// What would go once `leaving` more of the operator's resources have.
    pub(super) async fn outlines(&self, client: &Client, leaving: usize) -> Result<Vec<Value>> {
        let goes = self.purge_operator
            && users(client).await? <= leaving
            && deployment(client).await?.is_some_and(|live| is_marked(&live));
        Ok(places().iter().filter(|_| goes).map(|(kind, key)| outline(kind, key)).collect())
    }

    /// Returns the namespace if that is being deleted.
    pub(super) async fn run(&self, client: &Client) -> Result<Option<String>> {
        let running = deployment(client).await?;
        if !self.purge_operator
            || running.as_ref().is_some_and(|live| !is_marked(live))
            || users(client).await? > 0
        {
            if running.is_some() {
                note("The operator stays.");
            }
            return Ok(None);
        }
        for (kind, key) in places() {
            take(client, &kind, &key).await?;
        }
        take(client, &Kind::of::<Secret>(), &pull_secret_key()).await?;
        Objects::of::<Lease>(client)
            .delete(&setup::key(), Value::Null)
            .await
            .step("delete the operator's lease")?;
        let is_going = namespaces::remove_if_empty(client, OPERATOR_NAMESPACE).await?;
        Ok(is_going.then(|| OPERATOR_NAMESPACE.into()))
    }
}

/// The rights go before the pod, which could otherwise write its lease again.
fn places() -> Vec<(Kind, Key)> {
    setup::manifests(&Setting::default())
        .into_iter()
        .map(|manifest| (manifest.kind.clone(), manifest.key()))
        .collect()
}

async fn users(client: &Client) -> Result<usize> {
    Ok(list::<ClusterManager, Value>(client).await?.len()
        + list::<Klusterlet, Value>(client).await?.len())
}
