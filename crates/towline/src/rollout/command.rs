//! `rollout`, whose verbs and flags follow kubectl's.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use clap::Subcommand;
use kube::{Client, ResourceExt};
use serde_json::{Value, json};
use towline_api::{
    application::{BundleReference, StandIn},
    replica_set::{ManifestWorkReplicaSet, PAUSED_ANNOTATION},
};
use towline_connect::Access;
use towline_control::{Key, Objects, Step};
use towline_hub::admin::application;
use towline_inspect::revisions;

use super::{
    addon,
    follow::{Ending, Follower, within},
    history,
};
use crate::{
    confirm,
    flags::{self, Report},
    output::say,
};

const TIMEOUT_MESSAGE: &str = "timed out waiting for the rollout";

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(subcommand)]
    verb: Verb,
}

#[derive(Subcommand)]
enum Verb {
    /// Follow a rollout group by group. Fails if it stops, or ends with failed or offline clusters
    Status {
        #[command(flatten)]
        subject: Subject,
        /// With false, show it once and don't wait
        #[arg(long, short, alias = "wait", value_name = "BOOL", default_value_t = true, action = clap::ArgAction::Set, num_args = 0..=1, require_equals = true, default_missing_value = "true")]
        watch: bool,
        /// How long to wait; 0 is for ever
        #[arg(long, value_name = "DURATION", default_value = "0", value_parser = flags::timeout)]
        timeout: Duration,
        /// json prints one object at the end
        #[arg(long, short, value_name = "FORMAT", default_value = "text")]
        output: Report,
    },
    /// Start on no further cluster
    Pause(Subject),
    /// Go on after a pause
    Resume {
        #[command(flatten)]
        subject: Subject,
        #[command(flatten)]
        wait: Wait,
    },
    /// List the templates that it has had
    History {
        #[command(flatten)]
        subject: Subject,
        /// json prints a list
        #[arg(long, short, value_name = "FORMAT", default_value = "text")]
        output: Report,
    },
    /// Roll out the previous template
    Undo {
        #[command(flatten)]
        subject: Subject,
        /// A number from `history`; 0 is the previous one
        #[arg(long, value_name = "N", default_value_t = 0)]
        to_revision: u64,
        /// Don't ask before deleting an application's Namespace, CRD or volume claim
        #[arg(long, short)]
        yes: bool,
        /// Say which revision it would go back to and what that deletes, and change nothing
        #[arg(long)]
        dry_run: bool,
        #[command(flatten)]
        wait: Wait,
    },
}

#[derive(clap::Args)]
#[group(id = "waiting")]
struct Wait {
    /// Then follow the rollout, as `rollout status` does
    #[arg(long)]
    wait: bool,
    /// How long to wait; 0 is for ever
    #[arg(long, value_name = "DURATION", default_value = "0", value_parser = flags::timeout, requires = "wait")]
    timeout: Duration,
}

#[derive(clap::Args)]
struct Subject {
    /// The application or ManifestWorkReplicaSet: `NAME`, `mwrs/NAME` or `mwrs NAME`. An add-on is `addon/NAME`
    #[arg(value_name = "NAME", num_args = 1..=2, required = true)]
    words: Vec<String>,
    #[command(flatten)]
    namespace: flags::Namespace,
}

impl Verb {
    /// The name of the add-on that it is about, if it is about one.
    fn addon(&self) -> Option<String> {
        let (Self::Status { subject, .. }
        | Self::Pause(subject)
        | Self::Resume { subject, .. }
        | Self::History { subject, .. }
        | Self::Undo { subject, .. }) = self;
        let words = subject.words.join("/");
        let (kind, name) = words.split_once('/')?;
        crate::addon::is_kind(kind).then(|| name.to_owned())
    }

    async fn run_for_addon(self, client: &Client, name: &str) -> Result<()> {
        match self {
            Self::Status { output: Report::Json, .. } => {
                bail!("for an add-on's rollout as JSON, run: towline explain addon {name} -o json")
            }
            Self::Status { watch, timeout, .. } => follow_addon(client, name, watch, timeout).await,
            Self::Pause(_) => addon::set_paused(client, name, true).await,
            Self::Resume { wait: Wait { wait, timeout }, .. } => {
                addon::set_paused(client, name, false).await?;
                if wait { follow_addon(client, name, true, timeout).await } else { Ok(()) }
            }
            Self::History { .. } | Self::Undo { .. } => {
                bail!(
                    "an add-on has no history. To go back, name its earlier template or config again"
                )
            }
        }
    }
}

impl Subject {
    async fn read(&self, access: &Access, client: &Client) -> Result<ManifestWorkReplicaSet> {
        let words = self.words.join("/");
        let (kind, name) = words.split_once('/').unwrap_or(("mwrs", &words));
        let short = kind.split('.').next().unwrap_or_default().to_lowercase();
        ensure!(
            ["mwrs", "manifestworkreplicaset", "manifestworkreplicasets", "app", "apps"]
                .contains(&&*short),
            "only a ManifestWorkReplicaSet has a rollout, or an add-on, and not {kind:?}"
        );
        let key = Key::new(self.namespace.or_that_of(access), name);
        match Objects::of::<ManifestWorkReplicaSet>(client).get_as(&key).await {
            Err(error) if error.is_not_found() => {
                bail!("this cluster is not a hub: it serves no manifestworkreplicasets")
            }
            found => {
                found.step(format_args!("read ManifestWorkReplicaSet {key}"))?.with_context(|| {
                    format!(
                        "there is no ManifestWorkReplicaSet {name} in namespace {}",
                        key.namespace
                    )
                })
            }
        }
    }
}

impl Args {
    pub(crate) async fn run(self, access: &Access) -> Result<()> {
        let client = &access.link().client();
        if let Some(name) = self.verb.addon() {
            return self.verb.run_for_addon(client, &name).await;
        }
        match self.verb {
            Verb::Status { subject, watch, timeout, output } => {
                follow(client, subject.read(access, client).await?, watch, timeout, output).await
            }
            Verb::Pause(subject) => {
                set_paused(client, &subject.read(access, client).await?, true).await
            }
            Verb::Resume { subject, wait } => {
                set_paused(client, &subject.read(access, client).await?, false).await?;
                wait.follow(access, client, &subject).await
            }
            Verb::History { subject, output } => {
                history::print(client, &subject.read(access, client).await?, output).await
            }
            Verb::Undo { subject, to_revision, yes, dry_run, wait } => {
                let rollout = subject.read(access, client).await?;
                undo(client, &rollout, to_revision, yes, dry_run).await?;
                if dry_run { Ok(()) } else { wait.follow(access, client, &subject).await }
            }
        }
    }
}

impl Wait {
    async fn follow(&self, access: &Access, client: &Client, subject: &Subject) -> Result<()> {
        if !self.wait {
            return Ok(());
        }
        follow(client, subject.read(access, client).await?, true, self.timeout, Report::Text).await
    }
}

async fn follow_addon(client: &Client, name: &str, watch: bool, timeout: Duration) -> Result<()> {
    within(timeout, addon::status(client, name, watch)).await.context(TIMEOUT_MESSAGE)?
}

async fn follow(
    client: &Client,
    rollout: ManifestWorkReplicaSet,
    watch: bool,
    timeout: Duration,
    format: Report,
) -> Result<()> {
    let mut follower = Follower::new(client, rollout);
    let ended = within(timeout, until_ended(&mut follower, watch, format)).await;
    let ending = ended.unwrap_or(Ok(Some(Ending::TimedOut)))?;
    if format == Report::Json {
        say!("{:#}", follower.to_json(ending))?;
    }
    match ending {
        Some(Ending::RolledOut) if format == Report::Text => {
            say!("{}", Ending::RolledOut.describe(&follower.key()))
        }
        Some(Ending::RolledOut) | None => Ok(()),
        Some(Ending::TimedOut) => bail!(TIMEOUT_MESSAGE),
        Some(other) => bail!("{}", other.describe(&follower.key())),
    }
}

/// Without `watch`, it returns `None` for a rollout that is still under way.
async fn until_ended(
    follower: &mut Follower,
    watch: bool,
    format: Report,
) -> Result<Option<Ending>> {
    let mut last_hint = None;
    loop {
        if format == Report::Text {
            say!("{}", follower.describe())?;
            let hint = follower.logs_hint().await;
            if let Some(hint) = hint.filter(|hint| last_hint.as_ref() != Some(hint)) {
                say!("{}", last_hint.insert(hint))?;
            }
        }
        if follower.ending().is_some() || !watch {
            return Ok(follower.ending());
        }
        if !follower.next().await {
            return Ok(Some(Ending::Deleted));
        }
    }
}

async fn set_paused(
    client: &Client,
    replica_set: &ManifestWorkReplicaSet,
    paused: bool,
) -> Result<()> {
    let name = replica_set.name_any();
    if replica_set.is_paused() == paused {
        return say!("{name} is {} paused.", if paused { "already" } else { "not" });
    }
    // In a merge patch, null removes the annotation.
    let value = if paused { json!("true") } else { Value::Null };
    let change = json!({ "metadata": { "annotations": { PAUSED_ANNOTATION: value } } });
    patch(client, replica_set, change).await?;
    say!("{name} is {}.", if paused { "paused" } else { "resumed" })
}

async fn patch(
    client: &Client,
    replica_set: &ManifestWorkReplicaSet,
    mut patch: Value,
) -> Result<()> {
    patch["metadata"]["uid"] = json!(replica_set.uid());
    let key = Key::of(replica_set);
    let written = Objects::of::<ManifestWorkReplicaSet>(client).merge(&key, &patch).await;
    written.step(format_args!("change ManifestWorkReplicaSet {key}"))?;
    Ok(())
}

async fn undo(
    client: &Client,
    replica_set: &ManifestWorkReplicaSet,
    wanted: u64,
    is_agreed: bool,
    is_dry_run: bool,
) -> Result<()> {
    let name = replica_set.name_any();
    let present = &replica_set.spec.manifest_work_template;

    let all = revisions::list(client, replica_set).await?;
    let found = all.iter().rfind(|(number, revision)| {
        if wanted == 0 { revision.spec.template != *present } else { *number == wanted }
    });
    let (number, revision) = found.with_context(|| match wanted {
        0 => format!("{name} has had no other template"),
        _ => format!("{name} has no revision {wanted}; `towline rollout history` lists them"),
    })?;
    let template = &revision.spec.template;
    if BundleReference::of(present).or(BundleReference::of(template)).is_some() {
        confirm::warnings(
            &application::lost_objects(client, replica_set, template).await?,
            is_agreed || is_dry_run,
        )?;
    }
    if template == present {
        return say!("{name} has revision {number} already.");
    }
    if is_dry_run {
        return say!("{name} would go back to revision {number}.");
    }
    patch(
        client,
        replica_set,
        json!({ "spec": { "manifestWorkTemplate": revision.spec.template.try_as_patch()? } }),
    )
    .await?;
    if replica_set.is_paused() {
        return say!(
            "{name} has revision {number} again. It is paused, so no cluster gets that before: towline rollout resume {name} -n {}",
            Key::of(replica_set).namespace
        );
    }
    say!("{name} is going back to revision {number}.")
}
