//! The command line, and nothing else.

mod accept;
mod agent;
mod cli;
mod diff;
mod doctor;
mod documents;
mod explain;
mod flags;
mod get;
mod help;
mod hub;
mod install;
mod logs;
mod operator;
mod output;
mod remove;
mod rollout;
#[cfg(feature = "sandbox")]
mod sandbox;
mod service;
mod signals;
mod status;
mod ui;
mod unsigned;

use std::{io::Write, process::ExitCode};

use clap::FromArgMatches;

fn main() -> ExitCode {
    let cli = cli::Cli::from_arg_matches(&help::command().get_matches())
        .unwrap_or_else(|error| error.exit());
    let failure = cli.failure_code();
    // The work is waiting on servers, which one thread does with the least memory.
    let outcome = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .map_err(Into::into)
        .and_then(|runtime| {
            let outcome = runtime.block_on(cli.run());
            // A name lookup that hangs must not hold up the exit.
            runtime.shutdown_background();
            outcome
        });
    match outcome {
        Ok(code) => code,
        Err(error) if output::is_closed_pipe(&error) => ExitCode::SUCCESS,
        Err(error) => {
            let _ =
                writeln!(std::io::stderr(), "error: {}", output::printable(&format!("{error:#}")));
            failure
        }
    }
}
