//! Approves the certificate requests of template add-ons, and signs those for a custom signer.

mod controller;
mod plan;

pub(super) use self::controller::CertificateController;
