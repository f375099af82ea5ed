//! A local copy of some objects of one kind, kept current by a watch.
//!
//! ```text
//! relist, watch ─► projection ─► store ─► listeners
//! ```

mod handle;
mod index;
mod lifetime;
mod lines;
mod projection;
mod relist;
mod retries;
mod shared;
mod shared_list;
mod store;
mod unanswered;
mod value;
mod watch;
mod writes;

pub(crate) use self::lifetime::with_own_caches;
pub use self::{
    handle::{Cache, Quiet},
    index::Indexed,
    shared_list::SharedList,
    watch::WatchEvent,
};
