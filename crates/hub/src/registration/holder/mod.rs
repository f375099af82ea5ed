//! Which agent holds each cluster name. The answer is stored in one ConfigMap for each name, which
//! outlives the ManagedCluster and its namespace because certificates do.

mod cache;
mod state;
pub(crate) mod store;

pub(super) use self::cache::HolderCache;
pub(crate) use self::{cache::watch, state::Holder};
