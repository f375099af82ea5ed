//! Commands, run to their end.

use std::{ffi::OsStr, path::Path, process::Stdio};

use tokio::process::Command;

use super::{TOWLINE, assert_says, limit, world};

#[derive(Debug)]
pub(crate) struct Ran {
    pub(crate) code: Option<i32>,
    pub(crate) out: String,
    pub(crate) err: String,
}

impl Ran {
    /// Its output.
    #[track_caller]
    pub(crate) fn ok(self) -> String {
        assert_eq!(self.code, Some(0), "{}{}", self.out, self.err);
        self.out
    }

    /// Its output and its error together.
    #[track_caller]
    pub(crate) fn exits(self, code: i32, part: &str) -> String {
        let all = format!("{}{}", self.out, self.err);
        assert_eq!(self.code, Some(code), "{all}");
        assert_says(&all, part);
        all
    }

    /// Its error.
    #[track_caller]
    pub(crate) fn fails_with(self, part: &str) -> String {
        assert_eq!(self.code, Some(1), "{self:?}");
        assert_says(&self.err, part);
        self.err
    }
}

/// With nothing of the caller's cluster or proxy in its environment.
pub(crate) fn command(program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new(program);
    for name in [
        "KUBECONFIG",
        "KUBERNETES_SERVICE_HOST",
        "HTTPS_PROXY",
        "HTTP_PROXY",
        "NO_PROXY",
        "TOWLINE_SANDBOX",
        "TOWLINE_IMAGE",
        "TOWLINE_HUB_TOKEN",
    ] {
        command.env_remove(name).env_remove(name.to_lowercase());
    }
    command.stdin(Stdio::null()).kill_on_drop(true);
    command
}

pub(crate) async fn run(command: &mut Command) -> Ran {
    // Into files, so that a command that hangs can still be quoted.
    let [out, err] = [(); 2].map(|()| tempfile::NamedTempFile::new().unwrap());
    let status = command.stdout(out.reopen().unwrap()).stderr(err.reopen().unwrap()).status();
    let status = tokio::time::timeout(limit() * 2, status).await;
    let [out, err] =
        [out, err].map(|file| String::from_utf8_lossy(&std::fs::read(file).unwrap()).into_owned());
    assert!(status.is_ok(), "gave up on a command that said: {out}{err}");
    Ran { code: status.unwrap().unwrap().code(), out, err }
}

pub(crate) async fn towline(kubeconfig: &Path, args: &[&str]) -> Ran {
    run(command(TOWLINE).args(args).arg("--kubeconfig").arg(kubeconfig)).await
}

pub(crate) async fn kubectl(kubeconfig: &Path, args: &[&str]) -> Ran {
    let mut kubectl = command(world().assets.program("kubectl"));
    run(kubectl
        .arg("--kubeconfig")
        .arg(kubeconfig)
        .arg("--cache-dir")
        .arg(world().folder.join("kubectl"))
        .args(args))
    .await
}
