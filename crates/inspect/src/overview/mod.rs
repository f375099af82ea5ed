//! The state of the fleet at one moment. `status` prints it and the dashboard draws it.
//!
//! ```text
//! Fleet (watches) ─► Snapshot ─► build::overview ─► Overview
//! ```

mod addon_troubles;
mod advice;
mod bound_sets;
mod build;
mod cause;
mod cluster;
mod cluster_troubles;
mod fleet;
mod heartbeat;
mod hub_contact;
mod open_request;
mod placement;
mod propagated;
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
mod targets;
#[cfg(test)]
mod tests;
mod tone;
mod trouble;
mod upkeep_troubles;
mod view;
mod watch_status;
mod work;
mod work_troubles;

pub(crate) use self::{
    advice::{Advice, advice_for},
    cause::targets_by_cause,
    cluster::{DIRECT_ROUTE, UNKNOWN_ROUTE},
    cluster_troubles::{EXPIRES_SOON, idle_hub},
    fleet::flag_changes,
    heartbeat::{is_late, last_renewal},
    propagated::{Binding, Propagated, copy_state},
    tally::group_by,
    view::{Gap, HubOutage, View},
    watch_status::{Unread, WatchStatus},
    work::ReportedWork,
};
pub use self::{
    cause::merged_by_cause,
    cluster::{Cluster, ClusterState},
    fleet::Fleet,
    placement::Placement,
    rollout::{Group, Rollout},
    route::Route,
    states::states,
    summary::Overview,
    tally::{Tally, in_words, tally},
    targets::{HubVerdicts, Target},
    tone::Tone,
    trouble::{Subject, Trouble},
    work::{Work, WorkState},
};
