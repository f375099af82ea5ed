//! The state of the fleet at one moment. `status` prints it and the dashboard draws it.
//!
//! ```text
//! Fleet (watches) ─► Snapshot ─► build::overview ─► Overview
//! ```

mod addon_troubles;
mod build;
mod cluster;
mod cluster_troubles;
mod fleet;
mod heartbeat;
mod placement;
mod propagation_problem;
mod propagation_troubles;
mod propagation_watches;
mod rollout;
mod route;
mod scheduling_troubles;
mod snapshot;
mod states;
mod summary;
mod tally;
#[cfg(test)]
mod tests;
mod tone;
mod trouble;
mod upkeep_troubles;
mod watch_status;
mod work;
mod work_troubles;

pub use self::{
    cluster::{Cluster, ClusterState},
    fleet::Fleet,
    placement::Placement,
    rollout::{Group, Rollout},
    route::Route,
    states::states,
    summary::Overview,
    tally::{Tally, in_words, tally},
    tone::Tone,
    trouble::{Subject, Trouble},
    work::{Work, WorkState},
};
pub(crate) use self::{
    cluster::{DIRECT_ROUTE, UNKNOWN_ROUTE},
    cluster_troubles::idle_hub,
    fleet::HubOutage,
    heartbeat::{is_late, last_renewal},
    tally::group_by,
};
