//! Whether an object does its job. The agent judges each object here, and the hub and the command
//! line read that verdict from the work's status.

pub mod cel;
pub(crate) mod conventions;
mod judge;
mod pod_problem;
pub mod pods;
pub(crate) mod resources;
#[cfg(test)]
mod tests;
mod verdict;
pub(crate) mod workloads;

pub use pod_problem::mentions_pod;
pub use verdict::{CONDITION, Health, State};
