//! The command line, and nothing else.

mod accept;
mod access;
mod addon;
mod agent;
mod apply;
mod chosen;
mod cli;
mod confirm;
mod cordon;
mod delete;
mod deny;
mod diff;
mod doctor;
mod documents;
mod explain;
mod flags;
mod get;
mod help;
mod hub;
mod install;
mod interpret;
mod label;
mod logs;
mod operation;
mod operator;
mod output;
mod pace;
mod pause;
mod per_cluster;
mod remove;
mod rollout;
#[cfg(feature = "sandbox")]
mod sandbox;
mod service;
mod signals;
mod status;
mod team;
mod ui;
mod unsigned;

use std::{io::Write, process::ExitCode};

use clap::FromArgMatches;

use crate::cli::Cli;

fn main() -> ExitCode {
    let matches = Cli::with_help().get_matches();
    let cli = Cli::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    let failure = cli.failure_code();
    match run(cli) {
        Ok(code) => code,
        Err(error) if output::is_closed_pipe(&error) => ExitCode::SUCCESS,
        Err(error) => {
            let _ =
                writeln!(std::io::stderr(), "error: {}", output::printable(&format!("{error:#}")));
            failure
        }
    }
}

fn run(cli: Cli) -> anyhow::Result<ExitCode> {
    // Most of the work is waiting for servers, which one thread does with the least memory.
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let outcome = runtime.block_on(cli.run());
    // A name lookup that hangs must not hold up the exit.
    runtime.shutdown_background();
    outcome
}
