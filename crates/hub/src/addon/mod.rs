//! The add-on manager. It installs every add-on and paces the changes of its configs. For an add-on
//! that is a template, it also does what others leave to a manager of their own.
//!
//! ```text
//! ClusterManagementAddOn ─► wanted ─► rollout ─► a ManagedClusterAddOn with its configs, on each cluster
//! ManagedClusterAddOn ─► cluster ─► template ─► works, role bindings, conditions
//! CertificateSigningRequest ─► certificates ─► approval, signature
//! ```
//!
//! The references in an add-on's status are all the state that a rollout has. Admission keeps the
//! cluster from changing them, and `revisions` keeps the contents that their hashes stand for.

pub(crate) mod account;
pub(crate) mod admission;
mod caches;
mod certificates;
mod cluster;
mod config;
mod definition;
mod hash;
mod progress;
mod revisions;
mod rollout;
mod run;
mod template;
mod view;
mod wanted;
mod work;

pub(crate) use self::{
    config::is_template, definition::default_configs, run::run,
    template::registration::TEMPLATE_LABEL,
};
pub use self::{
    definition::{Definition, in_v1alpha1, with_both_defaults},
    template::{RenderError, check as check_template},
    view::{AddOnView, ChosenConfig, ClusterExplanation},
};
