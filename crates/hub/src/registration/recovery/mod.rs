//! Gives each agent a lasting token that may only ask for a new credential. With it, a cluster that
//! was offline for longer than its credential lasts comes back with no visit.

mod controller;
mod plan;

pub(super) use self::controller::RecoveryController;
