//! All that Towline knows about each kind of object: its health, its place in the order of creation,
//! its replicas, pods and dependencies, the fields that the cluster owns, and how statuses add up.
//! [`Kind`] is the table, and [`interpreter`] puts users' scripts before it.
//!
//! This crate knows no clients, and not which delivery path asks.

pub mod bookkeeping;
mod conditions;
pub mod defaults;
pub mod dependencies;
pub mod health;
pub mod identity;
pub mod images;
pub mod interpreter;
pub mod lua;
mod ownership;
pub mod scope;
pub mod status;
mod table;
pub mod template;
pub mod third_party;
pub mod workload;

pub use table::{Kind, Order};
