//! A gateway before an API server: it ends the client's connection, and makes its own.

use std::{fs, net::SocketAddr, sync::Arc};

use rustls::{
    ClientConfig, RootCertStore, ServerConfig, SupportedProtocolVersion,
    pki_types::{CertificateDer, PrivateKeyDer, ServerName, pem::PemObject},
    server::WebPkiClientVerifier,
    sign::{CertifiedKey, SingleCertAndKey},
    version::TLS13,
};
use tokio::{
    io::{self, copy_bidirectional},
    net::{TcpListener, TcpStream},
    task::JoinHandle,
};
use tokio_rustls::{TlsAcceptor, TlsConnector};
use towline_connect::crypto_provider;
use towline_pki::Issued;

use crate::support::*;

pub(crate) struct Gateway {
    pub(crate) url: String,
    task: JoinHandle<()>,
}

impl Gateway {
    /// It asks for no client certificate, and passes tokens on.
    pub(crate) async fn ending_tls(plane: &Plane, certificates: &str, key: &str) -> Self {
        Self::start(plane, Some(serving(certificates, key, &TLS13, None)), None).await
    }

    /// As `kubectl proxy`: plain HTTP, which goes on with the administrator's certificate.
    pub(crate) async fn plain(plane: &Plane) -> Self {
        Self::start(plane, None, Some(&admin_of(plane))).await
    }

    /// It presents `identity` to the API server.
    pub(crate) async fn start(
        plane: &Plane,
        front: Option<ServerConfig>,
        identity: Option<&Issued>,
    ) -> Self {
        let back = ClientConfig::builder_with_provider(Arc::new(crypto_provider()))
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_root_certificates(roots(&fs::read_to_string(plane.pki("ca.crt")).unwrap()));
        let mut back = match identity {
            Some(own) => {
                back.with_client_auth_cert(chain(&own.certificate), private_key(&own.key)).unwrap()
            }
            None => back.with_no_client_auth(),
        };
        back.alpn_protocols = front.iter().flat_map(|front| front.alpn_protocols.clone()).collect();
        let front = front.map(|front| TlsAcceptor::from(Arc::new(front)));
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let scheme = if front.is_some() { "https" } else { "http" };
        let url = format!("{scheme}://{}", listener.local_addr().unwrap());
        let back = TlsConnector::from(Arc::new(back));
        let server = plane.address();
        let task = tokio::spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                tokio::spawn(relay(client, front.clone(), back.clone(), server));
            }
        });
        Self { url, task }
    }
}

impl Drop for Gateway {
    fn drop(&mut self) {
        self.task.abort();
    }
}

async fn relay(
    mut client: TcpStream,
    front: Option<TlsAcceptor>,
    back: TlsConnector,
    server: SocketAddr,
) -> io::Result<(u64, u64)> {
    let name = ServerName::from(server.ip());
    let mut server = back.connect(name, TcpStream::connect(server).await?).await?;
    match front {
        Some(front) => copy_bidirectional(&mut front.accept(client).await?, &mut server).await,
        None => copy_bidirectional(&mut client, &mut server).await,
    }
}

/// All are in PEM, and the key need not be the certificate's. With `client_ca`, a client must
/// present a certificate of that authority.
pub(crate) fn serving(
    certificates: &str,
    key: &str,
    version: &'static SupportedProtocolVersion,
    client_ca: Option<&str>,
) -> ServerConfig {
    let provider = Arc::new(crypto_provider());
    let key = provider.key_provider.load_private_key(private_key(key)).unwrap();
    let own = SingleCertAndKey::from(CertifiedKey::new(chain(certificates), key));
    let clients = client_ca.map_or_else(WebPkiClientVerifier::no_client_auth, |ca| {
        WebPkiClientVerifier::builder_with_provider(Arc::new(roots(ca)), provider.clone())
            .build()
            .unwrap()
    });
    let mut config = ServerConfig::builder_with_provider(provider)
        .with_protocol_versions(&[version])
        .unwrap()
        .with_client_cert_verifier(clients)
        .with_cert_resolver(Arc::new(own));
    config.alpn_protocols = vec![b"h2".to_vec()];
    config
}

pub(crate) fn admin_of(plane: &Plane) -> Issued {
    let read = |file| fs::read_to_string(plane.pki(file)).unwrap();
    Issued { certificate: read("admin.crt"), key: read("admin.key") }
}

fn chain(pem: &str) -> Vec<CertificateDer<'static>> {
    CertificateDer::pem_slice_iter(pem.as_bytes()).map(Result::unwrap).collect()
}

fn private_key(pem: &str) -> PrivateKeyDer<'static> {
    PrivateKeyDer::from_pem_slice(pem.as_bytes()).unwrap()
}

fn roots(pem: &str) -> RootCertStore {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(chain(pem));
    roots
}
