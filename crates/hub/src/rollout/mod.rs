//! Keeps one work for each cluster of a ManifestWorkReplicaSet's Placements, and paces their changes.
//!
//! ```text
//! decisions ─► targets ─► plan ─► works, status
//! ```
//!
//! A rollout may be an application. `application` then works out what each cluster gets, and `parts`
//! splits that into ordinary works for an agent that cannot expand it. `access` lets agents read its
//! Bundles and Secrets, and `cleanup` deletes those that nothing refers to.

mod access;
pub(crate) mod application;
pub(crate) mod blocked;
mod cleanup;
mod cluster_states;
mod controller;
mod health_scripts;
mod history;
mod parts;
mod plan;
mod progress;
mod run;
pub(crate) mod set_aside;
mod status;
pub(crate) mod tally;
pub(crate) mod targets;
mod template;
mod unwritable;
mod work;

pub(crate) use self::run::run;
pub use self::{history::revision_key, template::template_digest, work::template_of_work};
