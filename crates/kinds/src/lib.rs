//! All that Towline knows about each kind of object: its health, its place in the order of creation,
//! its replicas, pods and dependencies, the fields that the cluster owns, and how statuses add up.
//! [`Kind`] is the table.
//!
//! This crate knows no clients, and not which delivery path asks.

pub mod bookkeeping;
mod conditions;
pub mod defaults;
pub mod dependencies;
pub mod health;
pub mod identity;
pub mod images;
mod ownership;
pub mod scope;
pub mod status;
mod table;
pub mod template;
pub mod workload;

pub use table::{Kind, Order};
