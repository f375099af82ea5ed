//! All that Towline knows about each kind of object: the order of creation, replicas, pods,
//! dependencies and how statuses add up. [`Kind`] is the table.
//!
//! This crate knows no clients, and not which delivery path asks.

pub mod bookkeeping;
pub mod dependencies;
pub mod identity;
pub mod images;
pub mod status;
mod table;
pub mod template;
pub mod workload;

pub use table::{Kind, Order};
