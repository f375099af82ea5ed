//! `rollout`, whose verbs and flags follow kubectl's.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use clap::Subcommand;
use kube::{Client, ResourceExt};
use serde_json::{Value, json};
use towline_api::{
    application::{APPLICATION_LABEL, BundleReference, StandIn},
    replica_set::{ManifestWorkReplicaSet, PAUSED_ANNOTATION, TemplateRevision},
};
use towline_connect::Access;
use towline_control::{Key, Objects, Step};
use towline_hub::admin::application;
use towline_inspect::revisions;

use super::{
    addon,
    follow::{Ending, Follower, within},
};
use crate::{
    confirm, flags,
    output::{say, table},
};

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
        #[arg(long, short, value_name = "BOOL", default_value_t = true, action = clap::ArgAction::Set, num_args = 0..=1, require_equals = true, default_missing_value = "true")]
        watch: bool,
        /// How long to wait; 0 is for ever
        #[arg(long, value_name = "DURATION", default_value = "0", value_parser = flags::duration)]
        timeout: Duration,
    },
    /// Start on no further cluster
    Pause(Subject),
    /// Go on after a pause
    Resume(Subject),
    /// List the templates that it has had
    History(Subject),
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
    },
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
        | Self::Resume(subject)
        | Self::History(subject)
        | Self::Undo { subject, .. }) = self;
        let words = subject.words.join("/");
        let (kind, name) = words.split_once('/')?;
        crate::addon::is_kind(kind).then(|| name.to_owned())
    }

    async fn run_for_addon(self, client: &Client, name: &str) -> Result<()> {
        match self {
            Self::Status { watch, timeout, .. } => {
                within(timeout, addon::status(client, name, watch))
                    .await
                    .context("timed out waiting for the rollout")?
            }
            Self::Pause(_) => addon::set_paused(client, name, true).await,
            Self::Resume(_) => addon::set_paused(client, name, false).await,
            Self::History(_) | Self::Undo { .. } => {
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
            Verb::Status { subject, watch, timeout } => {
                let mut follower = Follower::new(client, subject.read(access, client).await?);
                let followed = within(timeout, status(&mut follower, watch)).await;
                followed.context("timed out waiting for the rollout")?
            }
            Verb::Pause(subject) => {
                set_paused(client, &subject.read(access, client).await?, true).await
            }
            Verb::Resume(subject) => {
                set_paused(client, &subject.read(access, client).await?, false).await
            }
            Verb::History(subject) => history(client, &subject.read(access, client).await?).await,
            Verb::Undo { subject, to_revision, yes } => {
                undo(client, &subject.read(access, client).await?, to_revision, yes).await
            }
        }
    }
}

async fn status(follower: &mut Follower, watch: bool) -> Result<()> {
    let mut last_hint = None;
    loop {
        say!("{}", follower.describe())?;
        if let Some(hint) =
            follower.logs_hint().await.filter(|hint| last_hint.as_ref() != Some(hint))
        {
            say!("{}", last_hint.insert(hint))?;
        }
        match follower.ending() {
            Some(Ending::RolledOut) => {
                return say!("{}", Ending::RolledOut.describe(&follower.key()));
            }
            Some(other) => bail!("{}", other.describe(&follower.key())),
            None if !watch => return Ok(()),
            None => {}
        }
        if !follower.next().await {
            bail!("{}", Ending::Deleted.describe(&follower.key()));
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

async fn history(client: &Client, replica_set: &ManifestWorkReplicaSet) -> Result<()> {
    let is_application = replica_set.labels().contains_key(APPLICATION_LABEL);
    let row = |(number, revision): (u64, TemplateRevision)| {
        let is_present = revision.spec.template == replica_set.spec.manifest_work_template;
        let created =
            revision.creation_timestamp().map(|time| time.0.to_string()).unwrap_or_default();
        let mut cells = vec![
            format!("{number}{}", if is_present { " (present)" } else { "" }),
            created,
            revision.name_any(),
        ];
        if let Some(Ok(reference)) =
            BundleReference::of(&revision.spec.template).filter(|_| is_application)
        {
            cells.extend([reference.objects.to_string(), reference.chart]);
        }
        cells
    };
    let rows = revisions::list(client, replica_set).await?.into_iter().map(row);
    let mut header = vec!["REVISION", "FIRST USED", "TEMPLATEREVISION"];
    if is_application {
        header.extend(["OBJECTS", "CHART"]);
    }
    say!("{}", table(&header, rows))
}

async fn undo(
    client: &Client,
    replica_set: &ManifestWorkReplicaSet,
    wanted: u64,
    is_agreed: bool,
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
            is_agreed,
        )?;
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
