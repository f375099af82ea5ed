//! Installs an add-on on the clusters of its Placements, and gives each its configs in its turn.

mod controller;
pub(super) mod install;
pub(super) mod plan;
pub(super) mod problems;
mod status;
mod stored;
#[cfg(test)]
mod tests;
mod update;

pub(super) use self::controller::AddOnRolloutController;
