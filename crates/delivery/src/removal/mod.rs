//! Removing the objects that a work no longer wants.

pub(crate) mod blocker;
mod claims;
pub(crate) mod eviction;
mod namespaces;
mod plan;
pub(crate) mod remover;
