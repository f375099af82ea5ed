//! Gets each add-on its credentials for the hub, and reports whether the add-on is alive.

mod certificates;
mod controller;
mod hosted;
mod leases;
mod plan;
mod restarts;
mod secrets;
mod status;
mod tokens;

pub(crate) use self::controller::AddOnController;
