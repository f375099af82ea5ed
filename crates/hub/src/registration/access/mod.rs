//! Grants and withdraws a cluster's rights on the hub, and carries out its removal.

mod controller;
mod namespaces;
mod plan;
mod rights;
pub(super) mod status;

pub(super) use self::controller::AccessController;
