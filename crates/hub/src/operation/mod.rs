//! Carries out FleetOperations: upgrades, changes of route and renewals, at a rollout's pace.
//!
//! An order is an annotation on the ManagedCluster, which the agent watches anyway, and its answer is
//! a claim. An upgrade must also reach agents that know no orders, so a ManifestWork carries it.

mod controller;
mod plan;
mod progress;
mod status;
mod upgrade_work;

pub(crate) use self::controller::run;
