//! What an application adds to a rollout.
//!
//! ```text
//! Bundles, OverridePolicies, Secrets ─► prepare ─► inputs for each cluster ─► works
//! ```

pub(super) mod bundles;
mod contents;
pub(super) mod dependencies;
pub(super) mod inputs;
mod namespace_watches;
pub(super) mod placement;
pub(super) mod prepare;
pub(crate) mod preview;
mod template;
pub(super) mod withdrawal;
pub(super) mod works;
