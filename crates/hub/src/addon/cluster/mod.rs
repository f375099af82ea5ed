//! Looks after one add-on on one cluster: the fields of both API versions, its token account and its
//! `Progressing` condition. For a template it also writes the works and the role bindings, and runs the hooks.

mod controller;
mod hooks;
mod plan;
mod reconcile;
mod rights;
mod status;
mod works;

pub(super) use self::controller::ClusterAddOnController;
