//! The pure parts of a list across the fleet: what a request asks for, how the clusters' answers
//! become one page, and what is said of those that gave none.

pub(crate) mod page;
pub(crate) mod part;
pub(crate) mod query;
pub(crate) mod skipped;
pub(crate) mod versions;
