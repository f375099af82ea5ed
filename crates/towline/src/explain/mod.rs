//! `towline explain`, with one file for each thing that it explains.

mod account;
mod addon;
mod cluster;
mod command;
mod format;
mod placement;
mod rollout;
mod template;

pub(crate) use self::command::Args;
