//! Access to a cluster's own API through the hub, over the route that its agent already has. This
//! crate knows nothing of delivery.
//!
//! ```text
//! kubectl ─► hub's API server ─► `server` ◄══ `tunnel` ══ `agent` ─► the cluster's API server
//!              gate 1: reach                 gate 2: consent           gate 3: rights
//! ```
//!
//! The agent dials the tunnel, as an upgraded request to the hub's API server. Inside it the roles
//! are reversed: the hub is an HTTP/2 client, and each request of a user is one stream.

pub mod agent;
mod body_channel;
pub mod cluster_view;
mod headers;
mod identity;
pub mod installation;
mod path;
mod refusal;
mod search;
pub mod server;
mod tasks;
mod tunnel;
