//! Sends the hub's own objects to clusters, as Karmada's policies say. An object that a policy
//! selects is a template, its binding says where it goes, and each cluster's copy travels in a work.
//!
//! ```text
//! watches ─► controller ─► snapshot ─► plan: binding, scheduling, evictions, targets
//!                 │                       └─► render ─► writes: works, status
//!                 └─► reports: one copy's news, with no new plan
//! ```

mod accounts;
pub(crate) mod admission;
mod autoscaler;
mod binding;
mod caches;
mod contents;
mod controller;
mod cron;
mod defaulted;
mod dependencies;
mod descheduling;
mod evictions;
mod explain;
mod groups;
mod id;
mod identities;
mod images;
mod interpretation;
mod limits;
mod listing;
mod members;
mod memory;
mod moves;
mod namespaces;
mod plan;
mod policies;
mod policy_labels;
mod preserved_state;
mod preview;
mod queries;
mod questions;
mod queue;
mod quotas;
mod rebalancer;
mod render;
mod reports;
mod reservations;
mod run;
mod scale;
mod scheduling;
mod scoped;
mod service_policy;
mod services;
mod settings;
mod side_works;
mod snapshot;
mod state_rules;
mod status;
mod surroundings;
mod taints;
mod targets;
mod teams;
mod template_status;
mod templates;
#[cfg(test)]
mod tests;
mod turns;
mod usage;
mod watches;
mod work;
mod writes;

pub(crate) use self::run::run;
pub use self::{
    accounts::{Account, explain_resource},
    explain::{Destination, Propagation, explain_template, policy_of_binding, work_of_binding},
    preview::{Forecast, WorkChange, preview_propagation},
    scoped::global_kind,
};
