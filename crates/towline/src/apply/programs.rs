//! Runs the user's own Helm and kustomize. Their messages go straight to the terminal.

use std::{
    ffi::OsStr,
    io::ErrorKind,
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use anyhow::{Context, Result, bail, ensure};

use super::files;

const HEADING: &str = "Helm";

#[derive(clap::Args)]
pub(super) struct Helm {
    /// The chart's version [default: the latest]
    #[arg(long, requires = "helm", help_heading = HEADING)]
    version: Option<String>,
    /// The repository that has the chart
    #[arg(long, value_name = "URL", requires = "helm", help_heading = HEADING)]
    repo: Option<String>,
    /// A file of values for the chart. It repeats
    #[arg(long, value_name = "FILE", requires = "helm", help_heading = HEADING)]
    values: Vec<PathBuf>,
    /// A value for the chart, as in Helm. It repeats
    #[arg(long, value_name = "KEY=VALUE", requires = "helm", help_heading = HEADING)]
    set: Vec<String>,
    /// The same, for a value that must stay text
    #[arg(long, value_name = "KEY=VALUE", requires = "helm", help_heading = HEADING)]
    set_string: Vec<String>,
    /// The clusters' version of Kubernetes, for a chart that asks [default: Helm's]
    #[arg(long, value_name = "VERSION", requires = "helm", help_heading = HEADING)]
    kube_version: Option<String>,
    /// An API that the clusters serve, for a chart that asks. It repeats
    #[arg(long, value_name = "GROUP/VERSION", requires = "helm", help_heading = HEADING)]
    api_versions: Vec<String>,
}

impl Helm {
    pub(super) fn template(
        &self,
        release: &str,
        chart: &str,
        namespace: &str,
        messages: Stdio,
    ) -> Result<Vec<u8>> {
        let mut command = Command::new("helm");
        command.args(["template", "--include-crds", "--skip-tests", "--namespace", namespace]);
        let mut flag = |name: &str, value: &OsStr| _ = command.arg(name).arg(value);
        for (name, values) in [
            ("--version", self.version.as_slice()),
            ("--repo", self.repo.as_slice()),
            ("--kube-version", self.kube_version.as_slice()),
            ("--api-versions", &self.api_versions),
            ("--set", &self.set),
            ("--set-string", &self.set_string),
        ] {
            values.iter().for_each(|value| flag(name, value.as_ref()));
        }
        self.values.iter().for_each(|file| flag("--values", file.as_ref()));
        command.args(["--", release, chart]).stderr(messages);
        output(&mut command, "helm template")?.context(
            "--helm needs the program helm, which is not on your PATH. Install it from https://helm.sh/docs/intro/install/ or with your package manager",
        )
    }

    /// A pipe gives its values only once.
    pub(super) fn can_run_twice(&self) -> bool {
        self.values.iter().all(|file| file.is_file() || file.to_string_lossy().contains("://"))
    }
}

pub(super) fn kustomize(folder: &Path) -> Result<Vec<u8>> {
    for (program, verb) in [("kustomize", "build"), ("kubectl", "kustomize")] {
        let mut command = Command::new(program);
        command.args([verb, "--"]).arg(folder).stdin(Stdio::null());
        if let Some(bytes) = output(&mut command, &format!("{program} {verb}"))? {
            return Ok(bytes);
        }
    }
    bail!(
        "-k needs the program kustomize or kubectl, and neither is on your PATH. Install one from https://kubernetes.io/docs/tasks/tools/ or with your package manager"
    )
}

/// Nothing if there is no such program. No message repeats its arguments, which may hold a password.
fn output(command: &mut Command, title: &str) -> Result<Option<Vec<u8>>> {
    let mut child = match command.stdout(Stdio::piped()).spawn() {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        started => started.with_context(|| format!("cannot run {title}"))?,
    };
    let bytes = child.stdout.take().map(files::read_limited).transpose();
    if bytes.is_err() {
        let _ = child.kill();
    }
    let status = child.wait()?;
    let bytes = bytes.with_context(|| format!("cannot read the output of {title}"))?;
    ensure!(status.success(), "{title} failed ({status})");
    Ok(bytes)
}
