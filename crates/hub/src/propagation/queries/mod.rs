//! The hub's ClusterQueries. `store` writes them for any controller, `scheduling` keeps the
//! scheduler's, and `marker` tells each agent whether it has any.

mod marker;
mod scheduling;
pub(super) mod store;

pub(super) use self::{marker::MarkerController, scheduling::SchedulingQueryController};
