//! Empties the namespace of a cluster that leaves: add-ons first, then works, each by priority.
//! The `access` controller takes these steps, and `towline remove` asks for them.

mod cleanup;
mod options;
mod plan;

pub(super) use self::cleanup::take_next_step;
pub use self::options::Removal;
pub(crate) use self::{cleanup::list_remaining, plan::Remaining};
