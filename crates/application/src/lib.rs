//! What `apply`, the hub and the agent must agree on about an application.
//!
//! ```text
//! input ─► import ─► bundle ─► the hub ─► download ─► render ─► one cluster's manifests
//! ```
//!
//! Only `download` has a client. This crate does not know how a rollout is paced, or how a cluster
//! applies its manifests.

pub mod bundle;
pub mod download;
pub mod hub_objects;
pub mod import;
pub mod limits;
pub mod needs;
pub mod object;
pub mod render;
pub mod settings;
pub mod values;
