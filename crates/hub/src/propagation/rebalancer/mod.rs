//! WorkloadRebalancers: marks each listed object's binding to be scheduled afresh.

mod controller;
mod plan;

pub(super) use self::controller::RebalancerController;
