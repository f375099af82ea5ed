//! An application as ordinary works, for OCM's agent and for Towline's from before applications.
//!
//! Such an agent knows no waves, so the hub writes one at a time. An object keeps its earlier
//! manifest until its wave is reached, and it stays in the work that it is in.

pub(super) mod object;
pub(super) mod plan;
pub(super) mod spec;
pub(super) mod stored;
pub(super) mod sum;
pub(super) mod writer;
