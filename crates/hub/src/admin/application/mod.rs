//! What `apply` and `delete` do at the hub.
//!
//! `apply` stores Bundles and Secrets that nothing refers to yet, and then writes the rollout. That one
//! write is the whole change, so an `apply` that is cut off or loses a race changes no cluster.

mod checks;
mod delete;
mod error;
mod losses;
mod release;
mod store;

pub use self::{
    checks::namesakes,
    delete::{OnDelete, delete, dependents},
    error::ApplyError,
    losses::{Loss, lost_objects},
    release::{Release, read_rollout},
    store::Written,
};
