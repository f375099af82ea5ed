//! The agent on a managed cluster: it joins a hub, reports to it and has its work applied. This
//! crate knows nothing of scheduling.
//!
//! `join` gets an `identity` and keeps it valid. For each identity there is one `session` with the
//! hub, in which `serve` runs the `heartbeat`, the controllers `report`, `metadata` and `addon`, and
//! the delivery of works. The `connection` controller and the `tunnel` run with or without a session.

mod addon;
mod answers;
mod certificate_request;
mod compat;
mod connection;
mod credential;
mod events;
mod heartbeat;
mod hub_history;
mod identity;
mod join;
mod metadata;
mod options;
mod pairs;
mod pause;
mod pod_requests;
mod query;
mod report;
mod restore;
mod route_history;
mod run;
mod secret;
mod serve;
mod session;
mod tunnel;
mod wall_clock;

pub use options::{Bootstrap, ClaimOptions, Features, Options};
pub use pairs::Pairs;
pub use route_history::rerouted;
pub use run::{Error, run, run_with};
pub use towline_delivery::WorkOptions;
