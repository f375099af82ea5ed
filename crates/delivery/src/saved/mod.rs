//! A copy of the last works in the agent's own Secrets, from which it repairs drift after a restart
//! while the hub is away. Works can hold Secrets' data, so no other kind of object will do.

mod index;
mod store;

pub(crate) use store::is_from_copy;

pub use self::store::WorkSecrets;
pub(crate) use self::store::{SavedWork, SavedWorks};
