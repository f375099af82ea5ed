//! Turns each Placement into PlacementDecisions. The choice itself is `towline-schedule`'s.
//!
//! ```text
//! changes ─► controller ─► snapshot ─► plan ─► decisions, status
//! ```

mod changes;
mod controller;
pub(crate) mod decision;
mod decision_writer;
pub(crate) mod explain;
mod expressions;
pub(crate) mod outage;
mod plan;
mod snapshot;
pub(crate) mod status;
mod usage;

pub(crate) use self::controller::run;
