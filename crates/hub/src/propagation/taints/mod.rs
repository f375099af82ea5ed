//! ClusterTaintPolicies: adds and removes clusters' taints as their conditions change.

mod controller;
pub(super) mod plan;

pub(super) use self::controller::TaintController;
