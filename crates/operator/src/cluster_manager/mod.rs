//! A ClusterManager becomes one hub Deployment, with the CRDs, policies and roles that a hub needs.

mod certificate;
mod controller;
mod plan;
mod replicas;
mod status;

pub(crate) use self::{
    controller::ClusterManagerController,
    plan::{HUB_POD_LABEL, Plan},
};
pub use self::{controller::remove_if_unused, plan::deployment_key};
