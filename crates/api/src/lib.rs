//! Wire types for the resources that Towline serves, and the CRDs generated from them.
//!
//! Names and fields are those of Open Cluster Management and Karmada. The types are lenient:
//! whatever a CRD admits must decode, or one cluster's status could hide its object from the hub.
//! This crate knows no clients and does no I/O.
//!
//! Doc comments on a type that derives `JsonSchema` become the descriptions in its CRD.

pub mod access;
pub mod addon;
pub mod addon_management;
mod addon_schemas;
pub mod addon_template;
pub mod addon_versions;
pub mod application;
pub mod autoscaling;
pub mod binding;
pub mod capacity;
pub mod cluster;
pub mod cluster_manager;
pub mod cluster_profile;
pub mod cluster_set;
pub mod cluster_states;
mod compat;
mod condition;
pub mod connection;
mod crds;
pub mod credentials;
pub mod cron_autoscaling;
pub mod duration;
mod freeform;
pub mod interpreter;
pub mod json;
pub mod json_limits;
pub mod karmada;
pub mod klusterlet;
pub mod maintenance;
pub mod multi_cluster_service;
pub mod names;
pub mod operation;
pub mod operator;
pub mod overrides;
pub mod placement;
pub mod propagation;
mod quantity;
pub mod query;
pub mod quota;
pub mod rebalancer;
pub mod replica_set;
pub mod requirements;
mod resource_identifier;
pub mod rollout;
mod rollout_phase;
pub mod selector;
pub mod signing;
pub mod taint_policy;
pub mod team;
mod time;
pub mod words;
pub mod work;
pub mod work_extension;
pub mod work_status;

pub use compat::room;
pub use condition::{Condition, ConditionStatus, Conditions};
pub use crds::{
    agent_crds, all_crds, cluster_profile_crd, hub_crds, interpreter_crd, karmada_crd,
    operator_crds, override_policy_crd, propagation_crds,
};
pub use freeform::Freeform;
pub use quantity::{Amount, Quantity, QuantityError};
pub use time::Time;
pub use words::abridge;

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
