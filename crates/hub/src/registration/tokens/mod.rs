//! Answers each approved request for a token, as a signer answers one for a certificate.

mod controller;
mod plan;

pub(super) use self::controller::TokenController;
