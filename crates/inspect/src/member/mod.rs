//! Looking into clusters through the hub's access API.

mod containers;
pub mod gate;
pub mod hint;
mod log_stream;
pub mod logs;
pub(crate) mod pods;
mod reach;
pub mod search;
pub mod workloads;

pub use self::reach::{clusters_matching, denied_clusters, probe, route_to, through_hub};
