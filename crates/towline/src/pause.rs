//! `pause` and `resume`.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use jiff::Timestamp;
use kube::{Client, ResourceExt};
use towline_api::{
    cluster::{ClusterPhase, ManagedCluster},
    maintenance::{HUB_RESTORED, PAUSED, Pause},
};
use towline_hub::admin::Member;

use crate::{
    chosen::{self, Chosen},
    flags,
    output::{note, one_line, say},
};

const MAX_REASON_CHARS: usize = 500;

#[derive(clap::Args)]
pub(crate) struct PauseArgs {
    #[command(flatten)]
    chosen: Chosen,
    /// Why, for whoever sees it in `status`
    #[arg(long, value_name = "TEXT", default_value = "", hide_default_value = true, value_parser = reason)]
    reason: String,
    /// Resume by itself after this long [default: only with `resume`]
    #[arg(long = "for", value_name = "DURATION", value_parser = flags::period)]
    length: Option<Duration>,
    /// It always waits, so this changes nothing
    #[arg(long = "wait")]
    _wait: bool,
    /// How long to wait for each agent to confirm it; 0 is for ever
    #[arg(long, value_name = "DURATION", default_value = "15s", value_parser = flags::timeout)]
    timeout: Duration,
    /// Show what would be paused, and change nothing
    #[arg(long)]
    dry_run: bool,
}

#[derive(clap::Args)]
pub(crate) struct ResumeArgs {
    #[command(flatten)]
    chosen: Chosen,
    /// Show what would be resumed and released, and change nothing
    #[arg(long)]
    dry_run: bool,
}

fn reason(text: &str) -> Result<String, &'static str> {
    if text.chars().count() > MAX_REASON_CHARS {
        return Err("it may have at most 500 characters");
    }
    Ok(text.trim().to_owned())
}

impl PauseArgs {
    pub(crate) async fn run(self, hub: &Client) -> Result<()> {
        let now = Timestamp::now();
        let mut pause = Pause::default();
        pause.reason.clone_from(&self.reason);
        pause.since = Some(now);
        pause.until = self.length.map(|length| now.checked_add(length)).transpose()?;
        let members = self.chosen.members(hub).await?;
        chosen::for_each(&members, async |member| self.pause(member, &pause).await).await
    }

    async fn pause(&self, member: &Member, pause: &Pause) -> Result<()> {
        let name = member.cluster.name_any();
        let pause = &mut pause.clone();
        if let Some(earlier) = member.cluster.pause() {
            note(&format!("{name} was {}", one_line(&earlier.describe())));
            if pause.reason.is_empty() {
                pause.reason = earlier.reason;
            }
        }
        let state = one_line(&pause.describe());
        match member.cluster.why_takes_no_orders() {
            Some(why) if self.chosen.is_by_name() => bail!("it cannot be paused, because {why}"),
            Some(why) => {
                note(&format!("{name} is skipped: {why}"));
                return Ok(());
            }
            None if self.dry_run => return say!("{name} would be {state}"),
            None => member.pause(pause).await?,
        }
        if member.cluster.phase() != ClusterPhase::Available {
            return say!("{name} does not report now. From when it does, it is {state}");
        }
        // Whoever pauses a cluster is about to edit it, and must know that the agent has stopped.
        let is_confirmed = |cluster: &ManagedCluster| cluster.conditions().is_true(PAUSED);
        let confirmed =
            member.until(|cluster| cluster.is_none_or(|it| is_confirmed(&it)).then_some(()));
        tokio::time::timeout(self.timeout, confirmed).await.ok().context(
            "its agent has not confirmed the pause, and may go on writing until it reaches the hub",
        )?;
        say!("{name} is {state}")
    }
}

impl ResumeArgs {
    pub(crate) async fn run(self, hub: &Client) -> Result<()> {
        let mut members = self.chosen.members(hub).await?;
        let is_held = |member: &Member| {
            member.cluster.pause().is_some() || member.cluster.conditions().is_true(HUB_RESTORED)
        };
        for member in
            members.extract_if(.., |member| !is_held(member)).filter(|_| self.chosen.is_by_name())
        {
            say!("{} is not paused.", member.cluster.name_any())?;
        }
        if members.is_empty() && !self.chosen.is_by_name() {
            return say!("None of those clusters is paused, or held after a restore.");
        }
        chosen::for_each(&members, async |member| self.resume(member).await).await
    }

    async fn resume(&self, member: &Member) -> Result<()> {
        if !self.dry_run {
            member.resume().await?;
        }
        let verb = if self.dry_run { "would resume" } else { "resumes" };
        let mut text = format!("{} {verb}.", member.cluster.name_any());
        if let Some(held) = member.cluster.conditions().get(HUB_RESTORED) {
            text += &format!(" It goes back to what the hub has.\n  {}", one_line(&held.message));
        }
        say!("{text}")
    }
}
