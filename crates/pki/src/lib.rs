//! Keys, certificate requests and certificates. This crate knows nothing of Kubernetes.

mod authority;
mod certificate;
mod key;
mod request;
mod subject;

pub use authority::{Authority, Issued};
pub use certificate::Certificate;
pub use key::PrivateKey;
pub use request::Request;
pub use subject::Subject;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("not a P-256 private key in PEM")]
    UnreadableKey,
    #[error("not a certificate in PEM")]
    UnreadableCertificate,
    #[error("not a certificate request in PEM")]
    UnreadableRequest,
    #[error("the request is not signed by its own key")]
    ForgedRequest,
    #[error("cannot make a {what}: {cause}")]
    Make { what: &'static str, cause: String },
}

fn making<E: std::fmt::Display>(what: &'static str) -> impl Fn(E) -> Error {
    move |cause| Error::Make { what, cause: cause.to_string() }
}
