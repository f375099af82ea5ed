//! MultiClusterServices: asks the providers for a Service's endpoints, and gives them to the
//! consumers. The Service itself travels as a template, by `service_policy.rs`.

mod controller;
pub(super) mod plan;
mod slices;

pub(super) use self::controller::ServiceController;
