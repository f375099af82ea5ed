//! TLS settings for either hop, and plain words for its failures.

use std::{
    io,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme,
    client::{
        ResolvesClientCert,
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
    },
    crypto::{CryptoProvider, WebPkiSupportedAlgorithms},
    pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime, pem::PemObject},
    sign::{CertifiedKey, SingleCertAndKey},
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
    let provider = Arc::new(crypto_provider());
    let algorithms = provider.signature_verification_algorithms;
    let builder =
        ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions()?;
    let builder = if trust.skip_verify {
        builder.dangerous().with_custom_certificate_verifier(Arc::new(AnyCertificate(algorithms)))
    } else {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(
            certificates(trust.bundle.unwrap_or_default()).unwrap_or_default(),
        );
        if trust.system_roots {
            // A minimal image has none, and needs none if the bundle vouches for the peer.
            roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
        }
        builder.with_root_certificates(roots)
    };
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

pub(crate) fn to_pem(certificate: &CertificateDer<'_>) -> Vec<u8> {
    pem::encode(&pem::Pem::new("CERTIFICATE", certificate.to_vec())).into()
}

/// A bundle's certificates in clean PEM, each once, without any key that was saved with them.
pub fn only_certificates(bundle: &[u8]) -> Result<Vec<u8>, &'static str> {
    let (all, mut seen) = (certificates(bundle)?, std::collections::HashSet::new());
    let blocks: Vec<_> = all
        .iter()
        .filter(|der| seen.insert(*der))
        .map(|der| pem::Pem::new("CERTIFICATE", der.to_vec()))
        .collect();
    Ok(pem::encode_many_config(
        &blocks,
        pem::EncodeConfig::new().set_line_ending(pem::LineEnding::LF),
    )
    .into())
}

pub(crate) fn certificates(pem: &[u8]) -> Result<Vec<CertificateDer<'static>>, &'static str> {
    match CertificateDer::pem_slice_iter(&plain(pem)).collect::<Result<Vec<_>, _>>() {
        Ok(found) if found.is_empty() => Err("holds no certificate in PEM"),
        Ok(found) => Ok(found),
        Err(_) => Err("holds a damaged PEM block"),
    }
}

/// Undoes what editors and `cat` do to PEM: byte order marks, and blocks with no line between.
fn plain(pem: &[u8]) -> Vec<u8> {
    let text = String::from_utf8_lossy(pem).replace('\u{feff}', "");
    text.replace("----------BEGIN", "-----\n-----BEGIN").into_bytes()
}

pub(crate) fn identity(certificate: &[u8], key: &[u8]) -> Result<Arc<CertifiedKey>, String> {
    let chain =
        certificates(certificate).map_err(|cause| format!("the client certificate {cause}"))?;
    let key = PrivateKeyDer::from_pem_slice(&plain(key))
        .map_err(|_| "the client key holds no unencrypted private key in PEM")?;
    CertifiedKey::from_der(chain, key, &crypto_provider()).map(Arc::new).map_err(
        |error| match error {
            rustls::Error::InconsistentKeys(_) => {
                "the client key does not match the certificate".into()
            }
            rustls::Error::InvalidCertificate(problem) => {
                format!("the client certificate is unusable: {}", explain(&problem))
            }
            other => format!("the client key is unusable: {other}"),
        },
    )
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
    // rustls passes these two on only as the debug text of its verifier's error.
    let detail = format!("{problem:?}");
    match problem {
        // A bad signature comes from an authority that only shares its name with a trusted one.
        CertificateError::UnknownIssuer | CertificateError::BadSignature => {
            "it is signed by an unknown authority; add that CA to the kubeconfig's certificate-authority-data".into()
        }
        _ if detail.contains("CaUsedAsEndEntity") => {
            "it is a CA certificate (CA:TRUE) used as a server's own; issue one with CA:FALSE".into()
        }
        _ if detail.contains("UnsupportedCertVersion") => {
            "it is an X.509 version 1 certificate; issue a version 3 one".into()
        }
        other => other.to_string(),
    }
}

/// For `insecure-skip-tls-verify`.
#[derive(Debug)]
struct AnyCertificate(WebPkiSupportedAlgorithms);

impl ServerCertVerifier for AnyCertificate {
    fn verify_server_cert(
        &self,
        _: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        rustls::crypto::verify_tls12_signature(message, certificate, signature, &self.0)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        rustls::crypto::verify_tls13_signature(message, certificate, signature, &self.0)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.supported_schemes()
    }
}
