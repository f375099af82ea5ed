//! `towline delete`.

use std::{process::ExitCode, time::Duration};

use anyhow::{Result, bail, ensure};
use kube::{Client, ResourceExt};
use towline_api::{
    application::{APPLICATION_LABEL, DELETING, Progress},
    replica_set::ManifestWorkReplicaSet,
};
use towline_connect::Access;
use towline_control::{Cache, Key, Objects, Scope, Step};
use towline_hub::admin::application::{self, OnDelete};
use towline_inspect::words::count;

use crate::{
    flags,
    output::{note, printable, say, unless_closed},
    rollout::{TIMED_OUT, within},
};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The application, also as app/NAME
    #[arg(value_parser = application_name)]
    name: String,
    #[command(flatten)]
    namespace: flags::Namespace,
    /// Leave all of its objects on the clusters
    #[arg(long)]
    keep_workloads: bool,
    /// Delete its CRDs, volume claims and Namespaces too, with all that is in them
    #[arg(long, conflicts_with = "keep_workloads")]
    purge: bool,
    /// Succeed if there is no such application
    #[arg(long)]
    ignore_not_found: bool,
    /// It never asks, so this changes nothing
    #[arg(long = "yes", short = 'y')]
    _yes: bool,
    /// Say what would happen, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Wait until every cluster that is online has removed it
    #[arg(long)]
    wait: bool,
    /// How long to wait; 0 is for ever. The exit code is then 3
    #[arg(long, value_name = "DURATION", default_value = "0", value_parser = flags::timeout, requires = "wait")]
    timeout: Duration,
}

fn application_name(text: &str) -> Result<String, &'static str> {
    flags::namespace(text.strip_prefix("app/").or(text.strip_prefix("apps/")).unwrap_or(text))
}

impl Args {
    pub(crate) async fn run(self, access: &Access) -> Result<ExitCode> {
        let client = &access.link().client();
        let key = Key::new(self.namespace.or_that_of(access), &self.name);
        let Some(rollout) = read(client, &key).await? else {
            ensure!(
                self.ignore_not_found,
                "there is no application {} in namespace {}; `towline get apps -A` lists them",
                key.name,
                key.namespace
            );
            return Ok(ExitCode::SUCCESS);
        };
        for dependent in application::dependents(client, &key).await.unwrap_or_default() {
            note(&format!(
                "Warning: {dependent} depends on it. It keeps running, and gets no update until {} is back.",
                key.name
            ));
        }
        let (on_delete, effect) = match (self.keep_workloads, self.purge) {
            (true, _) => (OnDelete::KeepWorkloads, "All of its objects stay there."),
            (_, true) => (
                OnDelete::Purge,
                "Its CRDs, volume claims and Namespaces go too, with all that is in them.",
            ),
            _ => (
                OnDelete::KeepData,
                "Its CRDs and volume claims stay, and so does any Namespace that is in use.",
            ),
        };
        let clusters = rollout.status.as_ref().map_or(0, |status| status.summary.desired_total);
        let effect =
            if clusters == 0 { "What it has left on earlier clusters stays." } else { effect };
        let clusters = count(clusters.try_into().unwrap_or(0), "cluster");
        if self.dry_run {
            say!("{} would be removed from {clusters}. {effect}", key.name)?;
            return Ok(ExitCode::SUCCESS);
        }
        application::delete(client, &rollout, on_delete).await?;
        unless_closed(say!("{} is being removed from {clusters}. {effect}", key.name))?;
        let progress = rollout.status.as_ref().and_then(Progress::of).unwrap_or_default();
        let offline = progress.unreachable();
        if offline > 0 {
            note(&format!(
                "Note: It stays on {} that cannot be reached, until the agent reconnects.",
                count(offline, "cluster")
            ));
        }
        if self.wait && within(self.timeout, follow(client, &rollout)).await.transpose()?.is_none()
        {
            note("error: timed out. The clusters go on removing it");
            return Ok(TIMED_OUT.into());
        }
        Ok(ExitCode::SUCCESS)
    }
}

async fn read(client: &Client, key: &Key) -> Result<Option<ManifestWorkReplicaSet>> {
    let found: Option<ManifestWorkReplicaSet> =
        match Objects::of::<ManifestWorkReplicaSet>(client).get_partial_as(key).await {
            Err(error) if error.is_not_found() => {
                bail!("this cluster is not a hub: it serves no manifestworkreplicasets")
            }
            found => found.step(format_args!("read rollout {key}"))?,
        };
    ensure!(
        found.as_ref().is_none_or(|rollout| rollout.labels().contains_key(APPLICATION_LABEL)),
        "{0} is a rollout that `apply` did not make. To delete it with all of its objects, run: kubectl delete mwrs {0} -n {1}",
        key.name,
        key.namespace
    );
    Ok(found)
}

async fn follow(client: &Client, rollout: &ManifestWorkReplicaSet) -> Result<()> {
    let key = Key::of(rollout);
    let cache = Cache::<ManifestWorkReplicaSet>::of(client, Scope::named(&key));
    let mut shown = String::new();
    loop {
        let next = cache.until(&key, |current| {
            let Some(current) = current.filter(|current| current.uid() == rollout.uid()) else {
                return Some(None);
            };
            let message = &current.status.as_ref()?.conditions.get(DELETING)?.message;
            (*message != shown).then(|| Some(message.clone()))
        });
        match next.await {
            Some(message) => shown = message,
            None => return unless_closed(say!("{} is deleted.", key.name)),
        }
        unless_closed(say!("{}", printable(&shown)))?;
    }
}
