//! The commands that put Towline into a cluster and take it out. Each can be run again.

mod agent_report;
mod from_karmada;
mod gateway;
pub(crate) mod init;
pub(crate) mod join;
mod managed;
mod objects;
mod operator;
mod push;
mod route;
mod run_flags;
mod takeover;
pub(crate) mod token;
pub(crate) mod uninstall;
pub(crate) mod unjoin;
pub(crate) mod waiting;
