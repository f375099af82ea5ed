//! Keeps a hub that was restored from an older backup from taking the cluster back with it.

mod guard;
mod plan;

pub(crate) use self::plan::compare;
pub use self::{
    guard::{Heartbeat, RestoreGuard, RestoreState},
    plan::Difference,
};
