//! Karmada's `Cluster`, as a view of an accepted ManagedCluster. All of it is pure functions.

pub(crate) mod edit;
pub(crate) mod format;
pub(crate) mod object;
mod taints;

pub use self::taints::{ClusterTaint, Effect, TaintError, add_taints};
