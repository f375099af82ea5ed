//! `grant` and `revoke`. They write ordinary namespaces, RBAC and one rollout, so no controller takes part.

mod objects;
mod store;

pub use self::store::{GrantError, Team};
