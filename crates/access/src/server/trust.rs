//! Who may call the listener: the hub's API server, and the hub's other replicas.

use std::{convert::Infallible, sync::Arc, time::Duration};

use k8s_openapi::api::core::v1::ConfigMap;
use kube::Client;
use rustls::{
    RootCertStore, ServerConfig,
    pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime, pem::PemObject},
    server::{ParsedCertificate, WebPkiClientVerifier, danger::ClientCertVerifier},
};
use tokio::{sync::watch, time::timeout};
use tokio_rustls::TlsAcceptor;
use towline_connect::crypto_provider;
use towline_control::{Backoff, Cache, Objects, Scope};

use super::{
    front_proxy::{FrontProxy, FrontProxyError},
    serving_certificate::{CertificateError, CertificateSource, ServingCertificate},
};
use crate::installation::{SERVER_NAME, front_proxy_key};

const REREAD_CERTIFICATE_AFTER: Duration = Duration::from_secs(5);

/// Who is at the other end of a connection.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Origin {
    ApiServer,
    Peer,
}

pub(super) struct Trust {
    pub(super) front_proxy: FrontProxy,
    pub(super) serving: ServingCertificate,
    pub(super) acceptor: TlsAcceptor,
    of_api_server: Arc<dyn ClientCertVerifier>,
    of_peers: Arc<dyn ClientCertVerifier>,
}

impl Trust {
    fn new(front_proxy: FrontProxy, serving: ServingCertificate) -> Result<Self, CertificateError> {
        let own_authorities = certificates(&serving.authority)?;
        let key = PrivateKeyDer::from_pem_slice(serving.key.as_bytes());
        let either = verifier(&[&*front_proxy.authorities, &own_authorities].concat())?;
        let mut config = ServerConfig::builder_with_provider(crypto_provider().into())
            .with_safe_default_protocol_versions()
            .map_err(CertificateError::unusable)?
            .with_client_cert_verifier(either)
            .with_single_cert(
                certificates(&serving.certificate)?,
                key.map_err(CertificateError::unusable)?,
            )
            .map_err(CertificateError::unusable)?;
        config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
        // Neither kind of caller resumes sessions with us.
        config.send_tls13_tickets = 0;
        Ok(Self {
            acceptor: Arc::new(config).into(),
            of_api_server: verifier(&front_proxy.authorities)?,
            of_peers: verifier(&own_authorities)?,
            front_proxy,
            serving,
        })
    }

    /// The handshake has shown only that the caller holds the key, and that one of the authorities
    /// vouches for it. Either may also have signed others.
    pub(super) fn origin(&self, chain: &[CertificateDer<'_>]) -> Option<Origin> {
        let (own, intermediates) = chain.split_first()?;
        let passes = |verifier: &dyn ClientCertVerifier| {
            verifier.verify_client_cert(own, intermediates, UnixTime::now()).is_ok()
        };
        if passes(&*self.of_api_server) && self.front_proxy.allows_name_in(own) {
            return Some(Origin::ApiServer);
        }
        let parsed = ParsedCertificate::try_from(own).ok()?;
        rustls::client::verify_server_name(&parsed, &ServerName::try_from(SERVER_NAME).ok()?)
            .ok()?;
        passes(&*self.of_peers).then_some(Origin::Peer)
    }
}

fn certificates(pem: &str) -> Result<Vec<CertificateDer<'static>>, CertificateError> {
    let read: Result<_, _> = CertificateDer::pem_slice_iter(pem.as_bytes()).collect();
    read.map_err(CertificateError::unusable)
}

fn verifier(
    authorities: &[CertificateDer<'static>],
) -> Result<Arc<dyn ClientCertVerifier>, CertificateError> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(authorities.iter().cloned());
    let builder =
        WebPkiClientVerifier::builder_with_provider(roots.into(), crypto_provider().into());
    builder.build().map_err(CertificateError::unusable)
}

/// Keeps `current` in step with the API server's ConfigMap and the certificate's files. It is
/// `None` while no caller could be believed.
pub(super) async fn follow(
    client: &Client,
    source: &CertificateSource,
    current: &watch::Sender<Option<Arc<Trust>>>,
) -> Infallible {
    let key = front_proxy_key();
    let read = |config_map| Some(FrontProxy::read(&config_map));
    let published = Cache::start(Objects::of::<ConfigMap>(client), Scope::named(&key), read);
    published.synced().await;
    let mut complaints = Backoff::default();
    loop {
        let seen = published.get(&key);
        match seen.as_deref().cloned().unwrap_or(Err(FrontProxyError::NoAuthority)) {
            Ok(front_proxy) => {
                // A certificate and its key are replaced one after the other, so the old pair stays in use.
                if let Err(error) = update(current, front_proxy, source)
                    && complaints.is_news(&error)
                {
                    tracing::warn!("{error}");
                }
            }
            Err(error) => {
                current.send_replace(None);
                if complaints.is_news(&error) {
                    tracing::error!("refusing to serve access: {error}");
                }
            }
        }
        let changed = published.until(&key, |now| (now != seen).then_some(()));
        let _ = timeout(REREAD_CERTIFICATE_AFTER, changed).await;
    }
}

/// A change of the front proxy takes effect even if the certificate's files are unusable.
fn update(
    current: &watch::Sender<Option<Arc<Trust>>>,
    front_proxy: FrontProxy,
    source: &CertificateSource,
) -> Result<(), CertificateError> {
    let old = current.borrow().clone();
    let switch_to = |serving: ServingCertificate| {
        if !old.as_ref().is_some_and(|old| old.front_proxy == front_proxy && old.serving == serving)
        {
            current.send_replace(Some(Trust::new(front_proxy.clone(), serving)?.into()));
        }
        Ok(())
    };
    let outcome = source.current().and_then(switch_to);
    if outcome.is_err()
        && let Some(old) = &old
        && switch_to(old.serving.clone()).is_err()
    {
        current.send_replace(None);
    }
    outcome
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use towline_pki::{Authority, Issued};

    use super::*;

    #[test]
    fn a_certificate_needs_both_the_right_authority_and_the_right_name() {
        let [front, own, other] =
            ["front", "own", "other"].map(|name| Authority::generate(name).unwrap());
        let front_proxy = FrontProxy::read(&json!({ "data": {
            "requestheader-client-ca-file": front.own().certificate,
            "requestheader-allowed-names": r#"["proxy"]"#,
            "requestheader-username-headers": r#"["X-Remote-User"]"#,
        } }));
        let Issued { certificate, key } = own.issue_server("a", &[SERVER_NAME]).unwrap();
        let serving =
            ServingCertificate { certificate, key, authority: own.own().certificate.clone() };
        let trust = Trust::new(front_proxy.unwrap(), serving).unwrap();
        for (issued, expected) in [
            (front.issue_client("proxy", "g"), Some(Origin::ApiServer)),
            (own.issue_server("a", &[SERVER_NAME]), Some(Origin::Peer)),
            (front.issue_client("agent", "g"), None),
            (front.issue_server("a", &[SERVER_NAME]), None),
            (own.issue_client("proxy", "g"), None),
            (other.issue_server("proxy", &[SERVER_NAME]), None),
        ] {
            assert_eq!(
                trust.origin(&certificates(&issued.unwrap().certificate).unwrap()),
                expected
            );
        }
    }
}
