//! A hub and its members in one folder, kept running by a supervisor in the background.
//!
//! Every process of a sandbox holds the folder's lock. So a locked folder is a running sandbox,
//! and `down` knows that it is done when the lock is free.

mod access;
mod agent_account;
mod background;
mod folder;
mod message;
mod provision;
mod supervisor;

use std::{
    fs::File,
    path::Path,
    process::Stdio,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail, ensure};
use tokio::io::{AsyncBufReadExt, BufReader};

use self::message::Message;
pub use self::{
    background::supervise,
    folder::{Folder, ProcessState, Running},
};
use crate::{Assets, Group};

/// Each control plane takes about 400 MB.
pub const MAX_CLUSTERS: u8 = 20;
const DEFAULT_CLUSTERS: u8 = 2;
const STOP_LIMIT: Duration = Duration::from_secs(20);

/// What to change about a sandbox. Whatever is left out stays as it was.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Options {
    pub clusters: Option<u8>,
    pub simulate_pods: Option<bool>,
}

/// Starts the sandbox, or the one that the folder holds already, and returns once its clusters
/// have joined. `towline` is the program whose `sandbox supervise` calls [`supervise`].
pub async fn up(
    folder: &Folder,
    clusters: Option<u8>,
    towline: &Path,
    progress: impl Fn(&str),
) -> Result<()> {
    up_with(folder, Options { clusters, ..Options::default() }, towline, progress).await
}

/// The same as [`up`], with more to choose.
pub async fn up_with(
    folder: &Folder,
    options: Options,
    towline: &Path,
    progress: impl Fn(&str),
) -> Result<()> {
    let Options { clusters, simulate_pods } = options;
    let stored = folder.settings()?;
    if folder.is_running()? {
        let running = stored.map(|settings| settings.clusters);
        ensure!(
            clusters.is_none() || clusters == running,
            "the sandbox is running with another number of clusters; run `sandbox down` first"
        );
        ensure!(
            simulate_pods.is_none_or(|wanted| wanted == folder.simulates_pods()),
            "the sandbox is running {} simulated pods; run `sandbox down` first",
            if folder.simulates_pods() { "with" } else { "without" }
        );
        ensure!(
            folder.running().is_some_and(|running| running.is_ready),
            "the sandbox is still being started by another command"
        );
        progress("The sandbox is already running");
        return Ok(());
    }
    Assets::locate(&progress).await?;
    let mut settings = stored.unwrap_or_default();
    settings.clusters = clusters.unwrap_or(if settings.clusters == 0 {
        DEFAULT_CLUSTERS
    } else {
        settings.clusters
    });
    settings.simulate_pods = simulate_pods.unwrap_or(settings.simulate_pods);
    let lock = folder.acquire(&settings)?;

    let mut supervisor = tokio::process::Command::new(towline)
        .args(["sandbox", "supervise", "--dir"])
        .arg(folder.path())
        .stdin(lock)
        .stdout(Stdio::piped())
        .stderr(File::create(folder.logs().join("supervisor.log"))?)
        .spawn()
        .context("cannot start the supervisor")?;
    let mut lines =
        BufReader::new(supervisor.stdout.take().context("the supervisor has no output")?).lines();
    let mut reason = "the sandbox was stopped while it was starting".to_owned();
    while let Some(line) = lines.next_line().await? {
        match serde_json::from_str(&line)? {
            Message::Progress(text) => progress(&text),
            Message::Ready => return Ok(()),
            Message::Failed(text) => reason = text,
        }
    }
    supervisor.wait().await?;
    bail!(reason)
}

/// Ends every process of the sandbox and keeps its data. Says whether there were any.
pub async fn down(folder: &Folder) -> Result<bool> {
    let started = Instant::now();
    let was_running = folder.is_running()?;
    while folder.is_running()? {
        ensure!(
            started.elapsed() < STOP_LIMIT,
            "some process still holds {}",
            folder.lock_path().display()
        );
        // etcd's log makes a kill safe, and the rest keep no state.
        if let Some(running) = folder.running() {
            Group::kill(running.group);
        }
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
    Ok(was_running)
}
