//! The installer of an upgrade that the hub has ordered. It runs as a pod beside the operator, changes
//! the operator's image, and takes it back unless the new agent reaches the hub.
//!
//! All of its state is in two annotations of the operator's Deployment, which change in the same write
//! as the image. So it can be killed at any step.

mod installer;
mod plan;

pub use self::installer::{Upgrade, install};
