//! Sends the hub's own objects to clusters, as Karmada's policies say. An object that a policy
//! selects is a template, its binding says where it goes, and each cluster's copy travels in a work.
//!
//! ```text
//! watches ─► controller ─► snapshot ─► plan: binding, scheduling, evictions, targets
//!                 │                       └─► render ─► writes: works, status
//!                 └─► reports: one copy's news, with no new plan
//! ```

pub(crate) mod admission;
mod binding;
mod caches;
mod contents;
mod controller;
mod defaulted;
mod dependencies;
mod evictions;
mod explain;
mod id;
mod identities;
mod images;
mod interpretation;
mod listing;
mod members;
mod memory;
mod moves;
mod namespaces;
mod plan;
mod policies;
mod policy_labels;
mod preview;
mod queue;
mod render;
mod reports;
mod run;
mod scheduling;
mod scoped;
mod snapshot;
mod status;
mod targets;
mod teams;
mod template_status;
mod templates;
#[cfg(test)]
mod tests;
mod watches;
mod work;
mod writes;

pub(crate) use self::run::run;
pub use self::{
    explain::{Destination, Propagation, explain_template},
    preview::{Forecast, WorkChange, preview_propagation},
    scoped::global_kind,
};
