//! The operator turns resources into pods. It builds typed objects and never text templates. Of the
//! hub and the agent it knows only their flags, and what the hub says that it needs.
//!
//! ```text
//! resource ─► plan (pure) ─► manifests ─► `cluster`: write what differs, prune the rest ─► status
//! ```
//!
//! There are three controllers: [`cluster_manager`], [`klusterlet`] and [`control_plane`].

mod access_listener;
mod api_services;
mod cluster;
pub mod cluster_manager;
mod context;
pub mod control_plane;
mod feature_gates;
pub mod health;
pub mod klusterlet;
pub mod namespaces;
pub mod ocm;
mod owner;
mod pod;
mod queues;
mod run;
pub mod secrets;
pub mod setup;
mod status;
pub mod takeover;
pub mod upgrade;

pub use self::{context::Options, run::run};
