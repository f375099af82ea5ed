//! The one way to write a controller: caches that follow a server, a [`Manager`] that runs each
//! [`Controller`], and writes that cannot overwrite what they haven't seen. This crate knows no
//! single controller.

mod backoff;
mod cache;
mod compat;
mod controller;
mod decode;
pub mod discovery;
pub mod events;
mod failure;
mod health;
pub mod install;
pub mod json;
mod key;
mod leader;
mod lock;
mod manifest;
pub mod metrics;
mod nesting;
mod objects;
pub mod occupancy;
mod paging;
mod panics;
mod partial;
pub mod policy;
mod probes;
mod queue;
mod rate_limit;
pub mod rbac;
mod scope;
mod server;
mod token;

pub use backoff::{Backoff, retry_forever};
pub use cache::{Cache, Indexed, Quiet, SharedList, WatchEvent};
#[expect(deprecated)]
pub use compat::{persist, vitals};
pub use controller::{
    Because, Controller, Manager, Next, Outcome, Unfinished, Watches, run_controller,
};
pub use decode::{is_outline, typed};
pub use failure::{Failure, Step};
pub use health::Health;
pub use key::{Key, shorten};
pub use leader::Election;
pub use lock::lock;
pub use manifest::{Kind, Manifest};
pub use objects::{ObjectRef, Objects};
pub use panics::{Panic, catch_panic};
pub use partial::{Partial, Unreadable};
pub use probes::serve_probes;
pub use queue::Queue;
pub use rate_limit::RateLimit;
pub use scope::Scope;
pub use server::serve_http;
pub use token::AccountToken;

/// Compiles the example controller in the guide for contributors.
#[cfg(doctest)]
#[doc = include_str!("../../../CONTRIBUTING.md")]
struct Contributing;
