//! A local copy of some objects of one kind, kept current by a watch.
//!
//! ```text
//! relist, watch ─► projection ─► store ─► listeners
//! ```

mod handle;
mod index;
mod lines;
mod projection;
mod relist;
mod retries;
mod shared;
mod store;
mod unanswered;
mod value;
mod watch;
mod writes;

pub use self::{
    handle::{Cache, Quiet},
    index::Indexed,
    watch::WatchEvent,
};
