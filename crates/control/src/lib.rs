//! What every controller shares: caches that follow a server, a queue that paces reconciles, and
//! writes that cannot overwrite what they haven't seen. This crate knows no single controller.

mod allowance;
mod backoff;
mod cache;
mod decode;
pub mod discovery;
pub mod events;
mod failure;
mod follow;
mod index;
pub mod install;
pub mod json;
mod key;
mod leader;
mod manifest;
mod nesting;
mod objects;
pub mod occupancy;
mod paging;
mod panics;
mod partial;
pub mod policy;
mod probes;
mod projection;
mod queue;
pub mod rbac;
mod relist;
mod server;
mod store;
pub mod vitals;
mod writes;

pub use allowance::Allowance;
pub use backoff::{Backoff, persist};
pub use cache::{Cache, Health, Quiet, Scope};
pub use decode::{is_outline, typed};
pub use failure::{Failure, Step};
pub use index::Indexed;
pub use key::{Key, shorten};
pub use leader::Election;
pub use manifest::{Kind, Manifest};
pub use objects::Objects;
pub use panics::{Panic, catch_panic};
pub use partial::{Partial, Unreadable};
pub use probes::serve_probes;
pub use queue::{Next, Queue};
pub use server::serve_http;

/// Ignores poisoning: our locks guard nothing that a panic could leave half-made.
pub fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
