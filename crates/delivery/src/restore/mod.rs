//! Keeps a hub that was restored from an older backup from taking the cluster back with it.

mod difference;
mod guard;
mod plan;

pub(crate) use self::plan::compare;
pub use self::{
    difference::Difference,
    guard::{Heartbeat, RestoreGuard, RestoreState},
};
