//! The background process that owns a sandbox: it runs the proxy and the simulator of pods, starts
//! the other processes, and starts again any that ends.

use std::{
    cell::{Cell, RefCell},
    fs::File,
    io::Write,
    os::fd::AsFd,
    path::Path,
    time::Duration,
};

use anyhow::{Context, Result, bail};
use tokio::time::{Instant, sleep};
use towline_control::Backoff;

use super::{Folder, News, ProcessState, Running, provision};
use crate::{Assets, Group, Process, Program};

const TICK: Duration = Duration::from_millis(100);
/// A process that has run this long has not failed to start.
const STEADY: Duration = Duration::from_secs(60);

pub(super) struct Supervisor<'a> {
    pub(super) folder: &'a Folder,
    pub(super) assets: Assets,
    pub(super) towline: &'a Path,
    pub(super) members: Vec<String>,
    pub(super) proxy_url: RefCell<String>,
    /// Dropped before the group, so that each is reaped.
    children: RefCell<Vec<Child>>,
    group: Group,
    is_ready: Cell<bool>,
}

struct Child {
    process: Process,
    started: Instant,
    restart_at: Option<Instant>,
    restarts: u32,
    backoff: Backoff,
}

/// Runs until the sandbox is taken down, or the future is dropped. Its input must be the folder's
/// lock, and its output goes to `up`.
pub async fn supervise(folder: &Folder, towline: &Path) -> Result<()> {
    // Leaves the terminal, whose Ctrl-C and hang-up are meant for `up`.
    rustix::process::setsid().context("`sandbox supervise` is started by `sandbox up`")?;
    let outcome = async {
        let settings = folder.settings()?.context("the folder holds no sandbox")?;
        let lock = File::from(std::io::stdin().as_fd().try_clone_to_owned()?);
        let supervisor = Supervisor {
            folder,
            assets: Assets::locate(|_| {}).await?,
            towline,
            members: settings.members().collect(),
            proxy_url: RefCell::default(),
            children: RefCell::default(),
            group: Group::new(Some(lock))?,
            is_ready: Cell::new(false),
        };
        supervisor.publish()?;
        let serve = async {
            let _services = provision::run(&supervisor, settings).await?;
            supervisor.is_ready.set(true);
            supervisor.publish()?;
            tell(&News::Ready)?;
            std::future::pending().await
        };
        tokio::select! {
            failed = serve => failed,
            ended = supervisor.watch() => ended,
        }
    };
    outcome
        .await
        .inspect_err(|error: &anyhow::Error| drop(tell(&News::Failed(format!("{error:#}")))))
}

/// Fails if `up` has gone, which ends a start that nobody is waiting for.
pub(super) fn tell(news: &News) -> Result<()> {
    writeln!(std::io::stdout(), "{}", serde_json::to_string(news)?)
        .context("`sandbox up` was interrupted")
}

impl Supervisor<'_> {
    pub(super) fn start(&self, program: Program) -> Result<()> {
        let process = self.group.start(program)?;
        let child = Child {
            process,
            started: Instant::now(),
            restart_at: None,
            restarts: 0,
            backoff: Backoff::default(),
        };
        self.children.borrow_mut().push(child);
        self.publish()
    }

    /// Runs a program to its end.
    pub(super) async fn complete(&self, program: Program) -> Result<()> {
        let mut process = self.group.start(program)?;
        loop {
            match process.exit_status() {
                None => sleep(TICK).await,
                Some(status) if status.success() => return Ok(()),
                Some(status) => {
                    bail!("{} failed ({status}). {}", process.program.name, process.last_words())
                }
            }
        }
    }

    async fn watch(&self) -> Result<()> {
        loop {
            sleep(TICK).await;
            // With its folder gone, nothing could take the sandbox down.
            if self.group.has_ended() || !self.folder.holds_sandbox() {
                return Ok(());
            }
            let mut has_changed = false;
            for child in self.children.borrow_mut().iter_mut() {
                has_changed |= self.tend(child)?;
            }
            if has_changed {
                self.publish()?;
            }
        }
    }

    /// Says whether the child's state has changed.
    fn tend(&self, child: &mut Child) -> Result<bool> {
        match (child.process.exit_status(), child.restart_at) {
            (None, _) => return Ok(false),
            (Some(_), _) if self.group.has_ended() => return Ok(false),
            (Some(status), _) if !self.is_ready.get() => {
                bail!(
                    "{} ended ({status}). {}",
                    child.process.program.name,
                    child.process.last_words()
                );
            }
            (Some(_), None) => {
                if child.started.elapsed() > STEADY {
                    child.backoff = Backoff::default();
                }
                child.restart_at = Some(Instant::now() + child.backoff.next_wait());
            }
            (Some(_), Some(due)) if Instant::now() < due => return Ok(false),
            (Some(_), Some(_)) => {
                child.restart_at = None;
                // A program that is being rebuilt is missing for a moment; the next tick tries again.
                if let Ok(process) = self.group.start(child.process.program.clone()) {
                    (child.process, child.started, child.restarts) =
                        (process, Instant::now(), child.restarts + 1);
                }
            }
        }
        Ok(true)
    }

    fn publish(&self) -> Result<()> {
        let state = |child: &Child| ProcessState {
            name: child.process.program.name.clone(),
            pid: child.restart_at.is_none().then(|| child.process.id()),
            restarts: child.restarts,
        };
        self.folder.publish(&Running {
            group: self.group.id(),
            is_ready: self.is_ready.get(),
            kubectl: self.assets.program("kubectl"),
            proxy: self.proxy_url.borrow().clone(),
            members: self.members.clone(),
            processes: self.children.borrow().iter().map(state).collect(),
        })
    }
}
