//! CronFederatedHPAs: scales a workload, or changes a FederatedHPA's bounds, when a rule is due.

mod controller;
mod plan;

pub(super) use self::controller::CronController;
