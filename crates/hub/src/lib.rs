//! The hub's controllers, and the decisions that people take at a hub. This crate does not know
//! how a cluster applies its work.

pub mod access;
pub mod addon;
pub mod admin;
mod bound_sets;
mod cluster_list;
mod cluster_profile;
mod compat;
mod fleet;
pub mod installation;
mod interpreters;
mod labels;
mod namespace;
mod operation;
mod options;
mod placement;
mod problem;
mod propagation;
mod proposal;
mod rbac_applier;
mod registration;
mod rollout;
mod run;
mod selection;
mod stored_addon;
mod work;

#[expect(deprecated)]
pub use compat::{Page, Shift};
pub use namespace::{NAMESPACE, hub_account};
pub use options::{Options, percent};
pub use placement::{
    decision::Decision,
    explain::{ExplainError, Explanation, PlacementFacts, Reasons, explain},
};
pub use propagation::{
    Account, Destination, Forecast, Propagation, WorkChange, explain_resource, explain_template,
    global_kind, policy_of_binding, preview_propagation, work_of_binding,
};
pub use proposal::Proposal;
pub use rollout::{
    application::preview::{ApplicationPreview, ClusterPreview, RolloutPreview, Unchanged},
    revision_key, template_digest, template_of_work,
};
pub use run::{run, run_with_access};
pub use selection::{Controller, Controllers};
pub use work::report::{manifest_report, work_report, work_waits_for};
