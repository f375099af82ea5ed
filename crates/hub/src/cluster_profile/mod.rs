//! Keeps a ClusterProfile for each cluster in each namespace that its sets are bound to.

mod controller;
mod plan;

pub(crate) use self::controller::run;
