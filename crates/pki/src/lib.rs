//! Keys, certificate requests and certificates. This crate knows nothing of Kubernetes.

mod authority;
mod certificate;
mod key;
mod request;
mod seal;
mod signer;
mod signing;
mod subject;

pub use authority::{Authority, Issued, Profile};
pub use certificate::Certificate;
pub use key::PrivateKey;
pub use request::Request;
pub use seal::{SealError, seal};
pub use subject::Subject;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("not a P-256 private key in PEM")]
    UnreadableKey,
    #[error(
        "its key is not an unencrypted RSA (2048 to 4096 bits), P-256, P-384 or Ed25519 key in PEM"
    )]
    UnreadableAuthorityKey,
    #[error("its key belongs to none of its certificates")]
    KeyMismatch,
    #[error("its certificate is not an authority's")]
    NoAuthority,
    #[error("the authority's name repeats an attribute, which is not supported")]
    RepeatedAttribute,
    #[error("not a certificate in PEM")]
    UnreadableCertificate,
    #[error("not a certificate request in PEM")]
    UnreadableRequest,
    #[error("the request is not signed by its own key")]
    ForgedRequest,
    #[error("cannot make a {what}: {cause}")]
    Make { what: &'static str, cause: String },
}

/// For `map_err`: says what could not be made.
fn cannot_make<E: std::fmt::Display>(what: &'static str) -> impl Fn(E) -> Error {
    move |cause| Error::Make { what, cause: cause.to_string() }
}
