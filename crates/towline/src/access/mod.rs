//! The commands that reach clusters through the hub, and the hub's flags for that.

mod clusters;
pub(crate) mod kubeconfig;
pub(crate) mod kubectl;
pub(crate) mod listener;
pub(crate) mod logs;
pub(crate) mod search;
mod search_printer;
