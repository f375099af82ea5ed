//! `kubectl`, which runs the user's kubectl against a cluster.

use std::{
    ffi::OsString,
    io::{self, ErrorKind, Write},
    os::unix::process::ExitStatusExt,
    process::{ExitCode, ExitStatus, Stdio},
    time::Duration,
};

use anyhow::{Context, Result, bail, ensure};
use futures::future::{FusedFuture, FutureExt};
use rustix::process::{Pid, Signal, kill_process};
use tokio::{
    io::AsyncReadExt,
    process::{Child, ChildStderr, Command},
    signal::unix::{SignalKind, signal},
    time::timeout,
};
use towline_connect::Access;
use towline_inspect::member::{gate, probe};

use super::{
    clusters::{self, explained},
    kubeconfig,
};
use crate::output::note;

/// A refusal is among kubectl's last words.
const KEPT_ERROR_BYTES: usize = 16 * 1024;
const LAST_WORDS_WITHIN: Duration = Duration::from_millis(500);
/// With one of these, kubectl would act on another cluster than the one that the user has named.
const REDIRECTING_FLAGS: [&str; 2] = ["--kubeconfig", "--server"];

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The cluster
    #[arg(value_name = "NAME", value_parser = clusters::name)]
    cluster: String,
    /// The arguments for kubectl
    #[arg(value_name = "ARGS", last = true, required = true)]
    args: Vec<OsString>,
}

impl Args {
    pub(crate) async fn run(self, access: &Access) -> Result<ExitCode> {
        let Self { cluster, args } = self;
        for arg in args.iter().take_while(|arg| *arg != "--") {
            let arg = arg.to_string_lossy();
            let flag = arg.split('=').next().unwrap_or_default();
            ensure!(
                !REDIRECTING_FLAGS.contains(&flag),
                "{flag} would take kubectl away from {cluster}. To choose the hub, put --kubeconfig before the --"
            );
        }
        // kubectl would print a failure of its discovery several times, and without the cause.
        let hub = &access.link().client();
        explained(hub, &cluster, probe(hub, &cluster).await).await?;

        // Only this user can read the file, and it is deleted when kubectl has ended.
        let mut file = tempfile::NamedTempFile::with_prefix("towline-")
            .context("cannot make a temporary file")?;
        file.write_all(kubeconfig::document(access, std::slice::from_ref(&cluster))?.as_bytes())?;
        let mut command = Command::new("kubectl");
        command.args(args).env("KUBECONFIG", file.path()).stderr(Stdio::piped());
        let (status, errors) = run(&mut command).await?;
        if !status.success()
            && let Some(advice) =
                gate::advise(hub, &cluster, &String::from_utf8_lossy(&errors)).await
        {
            note(&advice);
        }
        let code = status.code().or(status.signal().map(|signal| 128 + signal));
        Ok(code.and_then(|code| u8::try_from(code).ok()).map_or(ExitCode::FAILURE, ExitCode::from))
    }
}

/// Returns how kubectl ended, and the end of what it wrote to standard error.
async fn run(command: &mut Command) -> Result<(ExitStatus, Vec<u8>)> {
    let listen = |kind| signal(kind).context("cannot listen for signals");
    let mut interrupt = listen(SignalKind::interrupt())?;
    let mut terminate = listen(SignalKind::terminate())?;
    let mut hang_up = listen(SignalKind::hangup())?;
    let mut child = match command.spawn() {
        Err(error) if error.kind() == ErrorKind::NotFound => bail!(
            "kubectl is not on your PATH. Install it from https://kubernetes.io/docs/tasks/tools/ or with your package manager"
        ),
        started => started.context("cannot run kubectl")?,
    };
    let mut kept = Vec::new();
    let mut errors = Box::pin(pass_on_errors(child.stderr.take(), &mut kept).fuse());
    let status = async {
        loop {
            tokio::select! {
                status = child.wait() => return status,
                () = &mut errors => {}
                _ = interrupt.recv() => forward(&child, Signal::INT),
                _ = terminate.recv() => forward(&child, Signal::TERM),
                _ = hang_up.recv() => forward(&child, Signal::HUP),
            }
        }
    }
    .await?;
    // A program that kubectl has started, such as a login's browser, may keep the pipe open.
    if !errors.is_terminated() {
        let _ = timeout(LAST_WORDS_WITHIN, &mut errors).await;
    }
    drop(errors);
    Ok((status, kept))
}

fn forward(child: &Child, signal: Signal) {
    if let Some(pid) = child.id().and_then(|id| Pid::from_raw(id.try_into().ok()?)) {
        let _ = kill_process(pid, signal);
    }
}

async fn pass_on_errors(pipe: Option<ChildStderr>, kept: &mut Vec<u8>) {
    let Some(mut pipe) = pipe else { return };
    let mut chunk = Vec::with_capacity(KEPT_ERROR_BYTES);
    while pipe.read_buf(&mut chunk).await.is_ok_and(|count| count > 0) {
        let _ = io::stderr().write_all(&chunk);
        kept.append(&mut chunk);
        kept.drain(..kept.len().saturating_sub(KEPT_ERROR_BYTES));
    }
}
