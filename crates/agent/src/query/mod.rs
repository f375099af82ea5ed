//! Answers the hub's ClusterQueries. `kinds`, `room`, `metrics` and `endpoints` each answer one kind
//! of question. Nothing here runs while the cluster has no query.

mod controller;
mod endpoints;
mod kinds;
mod metrics;
mod readings;
mod room;

pub(crate) use self::controller::run_while_asked;
