//! The hub's part in ManifestWork. All the rest is the agent's.

pub(crate) mod admission;
pub(crate) mod expiry;
pub(crate) mod feedback;
pub(crate) mod ownership;
pub(crate) mod report;
