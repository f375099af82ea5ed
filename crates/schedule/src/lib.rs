//! Where work goes and how fast, as pure functions. This crate knows no clients and no clocks: the
//! time is an argument.

pub mod autoscaling;
mod compat;
pub mod cron;
pub mod outage;
pub mod placement;
pub mod propagation;
pub mod quota;
pub mod rollout;
mod share;
mod toleration;
