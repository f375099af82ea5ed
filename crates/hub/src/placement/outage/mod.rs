//! Decides which unreachable clusters Placements may let go, and templates may fail over from. Until
//! it has, both stay.

mod controller;
pub(crate) mod holds;
mod plan;

pub(crate) use self::controller::run;
pub(super) use self::holds::{Hold, Holds, is_denied, is_silent};
