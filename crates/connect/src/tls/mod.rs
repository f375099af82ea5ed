//! TLS settings for either hop, and plain words for its failures.

mod curves;
mod identity;
mod pem;
mod verify;

use std::{
    io,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use rustls::{
    CertificateError, ClientConfig, SignatureScheme,
    client::ResolvesClientCert,
    crypto::CryptoProvider,
    sign::{CertifiedKey, SingleCertAndKey},
};
use x509_parser::{prelude::X509Certificate, public_key::PublicKey};

pub use self::pem::only_certificates;
use self::verify::{Verifier, WeakKey};
pub(crate) use self::{
    identity::identity,
    pem::{certificates, to_pem},
};

/// The cryptography behind all of Towline's TLS.
#[expect(
    deprecated,
    reason = "ring lacks post-quantum key exchange, but is small and builds anywhere"
)]
pub fn crypto_provider() -> CryptoProvider {
    rustls::crypto::ring::default_provider()
}

pub(crate) struct Trust<'a> {
    pub(crate) bundle: Option<&'a [u8]>,
    pub(crate) system_roots: bool,
    pub(crate) skip_verify: bool,
}

pub(crate) fn client_config(
    trust: &Trust<'_>,
    identity: Option<&Arc<CertifiedKey>>,
    protocols: &[&str],
) -> Result<Arc<ClientConfig>, rustls::Error> {
    let builder = ClientConfig::builder_with_provider(Arc::new(crypto_provider()))
        .with_safe_default_protocol_versions()?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(Verifier::new(trust)));
    let mut config = match identity {
        Some(key) => {
            builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(key.clone())))
        }
        None => builder.with_no_client_auth(),
    };
    config.alpn_protocols = protocols.iter().map(|name| name.as_bytes().to_vec()).collect();
    Ok(Arc::new(config))
}

/// Trusts any server and has no identity. The function then says whether the server asked for one.
pub(crate) fn onlooker() -> Result<(Arc<ClientConfig>, impl Fn() -> bool), rustls::Error> {
    let trust = Trust { bundle: None, system_roots: false, skip_verify: true };
    let (mut config, nobody) =
        (client_config(&trust, None, &["h2", "http/1.1"])?, Arc::<Nobody>::default());
    Arc::make_mut(&mut config).client_auth_cert_resolver = nobody.clone();
    Ok((config, move || nobody.was_asked.load(Relaxed)))
}

#[derive(Debug, Default)]
struct Nobody {
    was_asked: AtomicBool,
}

impl ResolvesClientCert for Nobody {
    fn resolve(&self, _: &[&[u8]], _: &[SignatureScheme]) -> Option<Arc<CertifiedKey>> {
        self.was_asked.store(true, Relaxed);
        None
    }

    fn has_certs(&self) -> bool {
        true
    }
}

pub(crate) fn of_peer(connection: &rustls::ClientConnection) -> Vec<u8> {
    connection.peer_certificates().and_then(<[_]>::first).map(to_pem).unwrap_or_default()
}

/// Nothing for a key of another kind.
fn rsa_bits(certificate: &X509Certificate<'_>) -> Option<usize> {
    let Ok(PublicKey::RSA(key)) = certificate.public_key().parsed() else { return None };
    let mut modulus = key.modulus.iter().skip_while(|byte| **byte == 0);
    let first = modulus.next()?;
    Some(modulus.count() * 8 + first.ilog2() as usize + 1)
}

/// Why the peer's certificate was refused, if that is what `error` is about.
pub(crate) fn certificate_problem(error: &io::Error) -> Option<String> {
    match error.get_ref()?.downcast_ref()? {
        rustls::Error::InvalidCertificate(problem) => Some(explain(problem)),
        _ => None,
    }
}

pub(crate) fn handshake_problem(error: &io::Error) -> String {
    match error.get_ref().and_then(|inner| inner.downcast_ref()) {
        Some(rustls::Error::InvalidMessage(_)) => {
            "its answer is not TLS; is the scheme in its URL right?".into()
        }
        _ => error.to_string(),
    }
}

fn explain(problem: &CertificateError) -> String {
    // rustls passes some on only as the debug text of its verifier's error.
    let detail = format!("{problem:?}");
    let reissue = "have it issued again";
    match problem {
        // A bad signature comes from an authority that only shares its name with a trusted one.
        CertificateError::UnknownIssuer | CertificateError::BadSignature => {
            "it is signed by an unknown authority; add that CA to the kubeconfig's certificate-authority-data".into()
        }
        CertificateError::ExpiredContext { .. } | CertificateError::NotValidYetContext { .. } => {
            format!("{problem}; if this machine's clock is right, {reissue}")
        }
        CertificateError::NotValidForNameContext { .. } => {
            format!("{problem}; {reissue} with that subjectAltName, or for an API server set tls-server-name")
        }
        CertificateError::InvalidPurpose | CertificateError::InvalidPurposeContext { .. } => {
            format!("it is not meant for a server; {reissue} with the extended key usage serverAuth")
        }
        CertificateError::UnsupportedSignatureAlgorithmContext { .. }
        | CertificateError::UnsupportedSignatureAlgorithmForPublicKeyContext { .. } => {
            format!("it is signed with an algorithm that is not supported, such as SHA-1; {reissue} with SHA-256")
        }
        CertificateError::Other(other) if other.0.is::<WeakKey>() => other.0.to_string(),
        _ if detail.contains("CaUsedAsEndEntity") => format!(
            "it is a CA certificate (CA:TRUE) used as a server's own, and no CA in the bundle issued it; add this very certificate to the kubeconfig's certificate-authority-data, or {reissue} with CA:FALSE"
        ),
        _ if detail.contains("UnsupportedCertVersion") => {
            format!("it is an X.509 version 1 certificate, which names no host; {reissue} with a subjectAltName")
        }
        _ if detail.contains("CriticalExtension") => {
            format!("it has a critical extension that is not known; {reissue} without that")
        }
        other => other.to_string(),
    }
}
