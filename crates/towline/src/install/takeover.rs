//! Runs the steps of `init --replace-ocm` and `uninstall --restore-ocm`, and says what each does.

use anyhow::{Context, Result};
use kube::Client;
use tokio::time::Instant;
use towline_api::cluster_manager::ClusterManager;
use towline_hub::admin::takeover::Difference;
use towline_operator::takeover::{BackStep, ForwardStep, HandBack, Takeover};

use super::{run_flags::RunFlags, waiting};
use crate::{
    confirm,
    output::{note, printable, say},
};

const HOW_TO_GO_ON: &str = "To go on, run the same command again";

pub(super) fn print_preview(differences: &[Difference]) -> Result<()> {
    say!("What would behave differently:")?;
    for difference in differences {
        let mark = if difference.is_disruptive { "Changes clusters at once: " } else { "" };
        say!("- {mark}{}", printable(&difference.text))?;
    }
    say!(
        "- docs/compatibility.md lists the differences that depend on no object of yours.\n\nThe steps:"
    )?;
    let before = ForwardStep::BEFORE_THE_HUB.map(ForwardStep::describe);
    let after = ["Start Towline's hub", ForwardStep::StopWebhooks.describe()];
    print_steps(["Install Towline's operator"].into_iter().chain(before).chain(after))
}

fn print_steps<'a>(steps: impl Iterator<Item = &'a str>) -> Result<()> {
    steps.zip(1..).try_for_each(|(step, number)| say!("{number:2}. {step}"))
}

pub(super) fn confirm(differences: &[Difference], is_agreed: bool) -> Result<()> {
    let disruptive = differences.iter().filter(|difference| difference.is_disruptive);
    confirm::warnings(&disruptive.map(|difference| &difference.text).collect::<Vec<_>>(), is_agreed)
}

pub(super) async fn take(
    takeover: &Takeover<'_>,
    steps: &[ForwardStep],
    deadline: Instant,
) -> Result<()> {
    for &step in steps {
        note(step.describe());
        let taken = waiting::until(deadline, async || Ok(takeover.take(step).await?)).await;
        taken.with_context(|| format!("the takeover has stopped. {HOW_TO_GO_ON}; to go back, run `towline uninstall --restore-ocm`"))?;
    }
    Ok(())
}

pub(super) async fn hand_back(
    client: &Client,
    manager: &ClusterManager,
    flags: &RunFlags,
    is_agreed: bool,
) -> Result<()> {
    if HandBack::is_done(client, manager).await? {
        return say!("This hub has been handed back to Open Cluster Management already.");
    }
    let hand_back = HandBack::prepare(client, manager).await?;
    let losses = hand_back.losses().await?;
    if flags.dry_run {
        losses.iter().try_for_each(|loss| say!("Warning: {loss}"))?;
        return print_steps(BackStep::ALL.map(BackStep::describe).into_iter());
    }
    confirm::warnings(&losses, is_agreed)?;
    let deadline = Instant::now() + flags.timeout;
    for step in BackStep::ALL {
        note(step.describe());
        let taken = waiting::until(deadline, async || Ok(hand_back.take(step).await?)).await;
        taken.with_context(|| format!("the way back has stopped. {HOW_TO_GO_ON}"))?;
    }
    say!(
        "Open Cluster Management runs this hub again. Towline's operator leaves it alone, and can stay."
    )
}
