//! `apply --wait`: live progress on a terminal, and a line for each change in a pipe.

use std::{
    io::{self, IsTerminal},
    process::ExitCode,
    time::Duration,
};

use anyhow::Result;
use kube::Client;
use serde_json::Value;
use towline_api::replica_set::ManifestWorkReplicaSet;

use crate::{
    diff::TROUBLE,
    flags::Report,
    output::{note, say, unless_closed},
    rollout::{Ending, Follower, LiveDisplay, TIMED_OUT, within},
};

/// The display shows the time, so it is drawn again even if nothing else has changed.
const REDRAW_INTERVAL: Duration = Duration::from_secs(1);

pub(super) struct Ended {
    ending: Ending,
    follower: Follower,
}

enum Display {
    Live(LiveDisplay),
    /// With the text that was printed last.
    Lines(String),
    None,
}

pub(super) async fn wait(
    client: &Client,
    rollout: ManifestWorkReplicaSet,
    timeout: Duration,
    format: Report,
) -> Result<Ended> {
    let can_redraw =
        io::stdout().is_terminal() && std::env::var_os("TERM").is_none_or(|term| term != "dumb");
    let mut display = match format {
        Report::Json => Display::None,
        Report::Text if can_redraw => Display::Live(LiveDisplay::new()),
        Report::Text => Display::Lines(String::new()),
    };
    let mut follower = Follower::new(client, rollout);
    let ending = within(timeout, follow(&mut follower, &mut display))
        .await
        .unwrap_or(Ok(Ending::TimedOut))?;
    if let Display::Live(live) = &mut display {
        live.draw(&follower, true)?;
    }
    let words = ending.describe(&follower.key());
    match ending {
        Ending::RolledOut if format == Report::Text => unless_closed(say!("{words}"))?,
        Ending::RolledOut => {}
        _ => {
            if let Some(hint) = follower.logs_hint().await {
                note(&hint);
            }
            note(&format!("error: {words}"));
        }
    }
    Ok(Ended { ending, follower })
}

async fn follow(follower: &mut Follower, display: &mut Display) -> Result<Ending> {
    let template = follower.rollout.spec.manifest_work_template.clone();
    loop {
        if follower.rollout.spec.manifest_work_template != template {
            return Ok(Ending::Superseded);
        }
        match display {
            Display::Live(live) => live.draw(follower, false)?,
            Display::Lines(shown)
                if follower.progress().is_some() && *shown != follower.describe() =>
            {
                *shown = follower.describe();
                unless_closed(say!("{shown}"))?;
            }
            _ => {}
        }
        if let Some(ending) = follower.ending() {
            return Ok(ending);
        }
        if tokio::time::timeout(REDRAW_INTERVAL, follower.next()).await == Ok(false) {
            return Ok(Ending::Deleted);
        }
    }
}

impl Ended {
    pub(super) fn exit_code(&self) -> ExitCode {
        match self.ending {
            Ending::RolledOut => ExitCode::SUCCESS,
            Ending::Invalid => TROUBLE.into(),
            Ending::TimedOut => TIMED_OUT.into(),
            _ => ExitCode::FAILURE,
        }
    }

    pub(super) fn to_json(&self) -> Value {
        self.follower.to_json(Some(self.ending))
    }
}
