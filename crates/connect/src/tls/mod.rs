//! TLS for the connection to a proxy and to a server.

mod config;
mod curves;
mod explain;
mod identity;
mod pem;
mod provider;
mod rsa;
mod verify;

pub(crate) use self::{
    config::{client_config, inspection_config},
    explain::{certificate_problem, handshake_problem},
    identity::{IdentityError, identity},
    pem::{certificates, peer_certificate, to_pem},
    verify::Trust,
};
pub use self::{
    pem::{certificates_by_fingerprint, only_certificates},
    provider::crypto_provider,
};
