//! Applies a hub's ManifestWorks to a cluster, keeps their objects as they should be, and removes
//! them when they are no longer wanted. This crate knows nothing of joining a hub.
//!
//! To follow a work from the watch to the write, read `controller.rs`, `plan.rs` and
//! `manifest/reconciler.rs`. Every condition comes from `status.rs`.
//!
//! ```text
//! ManifestWork ─► targets ─► AppliedManifestWork ─► each manifest ─► removals ─► status
//!      └─► an application's Bundles and Secrets ─► its manifests, which go the same way
//! object event ─► its manifest alone, if the work is settled ─► its entry in the status
//! ```

mod application;
mod applied_work;
mod cluster;
mod context;
mod controller;
mod events;
mod holds;
mod manifest;
mod merge;
mod metrics;
mod object;
mod options;
mod pending_write;
mod plan;
mod record_pages;
mod removal;
mod restore;
mod saved;
mod schema;
mod settled;
mod start;
mod status;
mod status_size;
mod status_summary;
mod status_update;
mod status_writer;
mod target;
mod triggers;
mod unused_options;
mod waves;
mod work_id;
mod works_by_object;

pub use self::{
    controller::run,
    options::{AgentIdentity, Oversight, WorkOptions},
    restore::{Difference, Heartbeat, RestoreGuard, RestoreState},
    saved::WorkSecrets,
};
