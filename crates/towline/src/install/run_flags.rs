//! `--wait`, `--timeout` and `--dry-run`, which the commands that install and uninstall share.

use std::time::Duration;

use crate::flags;

#[derive(clap::Args)]
#[group(id = "run-flags")]
pub(super) struct RunFlags {
    /// Wait until it is done
    #[arg(long)]
    pub(super) wait: bool,
    /// How long to wait; 0 is for ever
    #[arg(long, value_name = "DURATION", default_value = "5m", value_parser = flags::timeout)]
    pub(super) timeout: Duration,
    /// Print the objects as YAML, and change nothing
    #[arg(long)]
    pub(super) dry_run: bool,
}
