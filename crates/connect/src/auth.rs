//! Turns credentials into what a request presents, and keeps that fresh.

use std::{sync::Arc, time::Duration};

use base64::{Engine, prelude::BASE64_STANDARD};
use http::{HeaderMap, HeaderValue, header::AUTHORIZATION};
use jiff::Timestamp;
use rustls::sign::CertifiedKey;
use tokio::{sync::Mutex, time::Instant};

use crate::{ClientCertificate, Credentials, LinkError, Material, Route, tls};

const REREAD_FILES_AFTER: Duration = Duration::from_secs(2);
/// A plugin's credentials are renewed this long before they run out.
const EXPIRY_MARGIN: Duration = Duration::from_secs(10);

pub(crate) struct Authenticator {
    credentials: Credentials,
    /// Locked while a plugin runs, so that it runs once for all who wait.
    current: Mutex<Option<Current>>,
}

struct Current {
    presented: Arc<Presented>,
    stale_at: Option<Instant>,
}

#[derive(Default)]
pub(crate) struct Presented {
    pub(crate) headers: HeaderMap,
    pub(crate) identity: Option<Arc<CertifiedKey>>,
}

impl Authenticator {
    pub(crate) fn new(credentials: Credentials) -> Self {
        Self { credentials, current: Mutex::default() }
    }

    pub(crate) async fn presented(&self, route: &Route) -> Result<Arc<Presented>, LinkError> {
        // As in client-go, credentials never travel in the clear. Impersonation does: `kubectl proxy`
        // adds its own credentials, and without it we would get all their rights.
        if !route.server.tls {
            let headers = self.credentials.impersonation.clone();
            return Ok(Arc::new(Presented { headers, identity: None }));
        }
        let mut current = self.current.lock().await;
        let fresh = |current: &&Current| current.stale_at.is_none_or(|at| Instant::now() < at);
        if let Some(current) = current.as_ref().filter(fresh) {
            return Ok(current.presented.clone());
        }
        match (self.load(route).await, current.as_ref()) {
            (Ok(loaded), _) => Ok(current.insert(loaded).presented.clone()),
            // A certificate and its key are replaced one after the other, so a bad read can pass.
            (Err(cause), Some(last)) if self.credentials.exec.is_none() => {
                tracing::debug!("keeping the credentials read before: {cause}");
                Ok(last.presented.clone())
            }
            (Err(cause), _) => Err(LinkError::Credentials(cause)),
        }
    }

    /// After a 401. Says whether asking again could give something else.
    pub(crate) async fn rejected(&self, presented: &Arc<Presented>) -> bool {
        let mut current = self.current.lock().await;
        if let Some(current) = current.as_mut().filter(|c| Arc::ptr_eq(&c.presented, presented)) {
            current.stale_at = Some(Instant::now());
        }
        self.credentials.exec.is_some() || self.reads_files()
    }

    fn reads_files(&self) -> bool {
        let Credentials { certificate, token, .. } = &self.credentials;
        let pair = certificate.iter().flat_map(|pair| [&pair.certificate, &pair.key]);
        pair.chain(token).any(|material| matches!(material, Material::File(_)))
    }

    async fn load(&self, route: &Route) -> Result<Current, String> {
        let mut credentials = self.credentials.clone();
        let mut lifetime = self.reads_files().then_some(REREAD_FILES_AFTER);
        if let Some(plugin) = &self.credentials.exec {
            let issued = plugin.run(route).await?;
            let inline = |text: String| Material::Inline(text.into_bytes());
            credentials.token = issued.token.map(inline);
            credentials.certificate = issued.client_certificate_data.map(|pem| ClientCertificate {
                certificate: inline(pem),
                key: inline(issued.client_key_data.unwrap_or_default()),
            });
            let expiry = issued.expiration_timestamp.and_then(|time| time.parse().ok());
            lifetime = expiry.map(|expiry| {
                let left = Duration::try_from(Timestamp::now().duration_until(expiry));
                left.unwrap_or_default().saturating_sub(EXPIRY_MARGIN)
            });
        }
        Ok(Current {
            presented: Arc::new(present(&credentials)?),
            stale_at: lifetime.and_then(|lifetime| Instant::now().checked_add(lifetime)),
        })
    }
}

/// Reads the credentials as they are now. Plugins are not run.
pub(crate) fn present(credentials: &Credentials) -> Result<Presented, String> {
    let mut headers = credentials.impersonation.clone();
    let authorization = match (&credentials.token, &credentials.basic) {
        (Some(token), _) => Some(bearer(token)?),
        (None, Some((user, password))) => {
            Some(secret_header("Basic", &BASE64_STANDARD.encode(format!("{user}:{password}")))?)
        }
        (None, None) => None,
    };
    headers.extend(authorization.map(|value| (AUTHORIZATION, value)));
    let identity = credentials.certificate.as_ref().map(identity).transpose()?;
    Ok(Presented { headers, identity })
}

pub(crate) fn identity(pair: &ClientCertificate) -> Result<Arc<CertifiedKey>, String> {
    tls::identity(&pair.certificate.read()?, &pair.key.read()?).map_err(|error| error.to_string())
}

pub(crate) fn bearer(token: &Material) -> Result<HeaderValue, String> {
    match String::from_utf8_lossy(&token.read()?).trim_start_matches('\u{feff}').trim() {
        "" => Err("the token is empty".into()),
        token => secret_header("Bearer", token),
    }
}

fn secret_header(scheme: &str, value: &str) -> Result<HeaderValue, String> {
    let mut header = HeaderValue::try_from(format!("{scheme} {value}"))
        .map_err(|_| "the token holds a line break or a control character")?;
    header.set_sensitive(true);
    Ok(header)
}
