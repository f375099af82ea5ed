//! The agent's end: it keeps a tunnel open, and passes the hub's requests to its own API server.

mod connection;
mod dialer;
mod forward;
mod state;

pub use self::{
    dialer::{Hub, keep_tunnel_open},
    state::TunnelState,
};
