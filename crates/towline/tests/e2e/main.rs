//! Towline's own binary against real API servers, through real proxies. The tests share control
//! planes, and keep apart by their names.

#![expect(clippy::unwrap_used, reason = "a helper's failure is its test's failure")]

mod access;
mod addons;
mod admission;
mod agent_rights;
mod applications;
mod apply;
mod caches;
mod cel;
mod chaos;
mod cli;
mod cluster_managers;
mod control_planes;
mod credentials;
mod dashboard;
mod delivery;
mod drift;
mod election;
mod events;
mod executors;
mod faults;
mod feedback;
mod fleet;
mod hosts;
mod identity;
mod inspecting;
mod installing;
mod interpreting;
mod isolation;
mod joining;
mod klusterlets;
mod kubeconfigs;
mod large_works;
mod leaving;
mod limits;
mod liveness;
mod manual;
mod node;
mod ocm;
mod ownership;
mod placements;
mod propagation;
mod proxies;
mod rollouts;
mod routes;
mod sandbox;
mod sets;
mod simulated_pods;
mod slow_links;
mod strategies;
mod support;
mod swarm;
mod system;
mod transport;
mod trust;
mod work_conflicts;

const TOWLINE: &str = env!("CARGO_BIN_EXE_towline");
const IS_BENCHMARK: bool = false;
