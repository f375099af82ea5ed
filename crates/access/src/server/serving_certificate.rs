//! The listener's certificate.

use std::{
    io,
    path::{Path, PathBuf},
};

use jiff::{SignedDuration, Timestamp};
use towline_connect::read_limited;
use towline_pki::Authority;

use crate::installation::certificate_profile;

/// Nothing renews a certificate that a plain process has made for itself.
const OWN_LIFETIME: SignedDuration = SignedDuration::from_hours(3650 * 24);

/// All three are in PEM. It has no `Debug`, so that it cannot reach a log.
#[derive(Clone, PartialEq)]
pub struct ServingCertificate {
    pub certificate: String,
    pub key: String,
    /// It vouches for every replica's certificate.
    pub authority: String,
}

#[derive(Clone)]
#[non_exhaustive]
pub enum CertificateSource {
    Fixed(ServingCertificate),
    /// A folder with the files of [`ServingCertificate::files`]. Changes to them are followed.
    Folder(PathBuf),
}

#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum CertificateError {
    #[error("cannot read {}: {cause}", path.display())]
    Read { path: PathBuf, cause: io::Error },
    #[error("the access certificate cannot be used: {0}")]
    Unusable(Box<dyn std::error::Error + Send + Sync>),
}

impl CertificateError {
    pub(super) fn unusable(cause: impl std::error::Error + Send + Sync + 'static) -> Self {
        Self::Unusable(cause.into())
    }
}

impl ServingCertificate {
    /// Under a new authority, whose key is not kept.
    pub fn generate() -> Result<Self, towline_pki::Error> {
        let authority = Authority::generate("towline-access-ca")?;
        let issued = authority.issue(&certificate_profile(), Timestamp::now(), OWN_LIFETIME)?;
        let authority = authority.own().certificate.clone();
        Ok(Self { certificate: issued.certificate, key: issued.key, authority })
    }

    /// Each file's name and contents, as in a Secret of the type `kubernetes.io/tls`.
    pub fn files(&self) -> [(&'static str, &str); 3] {
        [("tls.crt", &self.certificate), ("tls.key", &self.key), ("ca.crt", &self.authority)]
    }

    fn read(folder: &Path) -> Result<Self, CertificateError> {
        let read = |name: &str| {
            let path = folder.join(name);
            match read_limited(&path) {
                Ok(bytes) => Ok(String::from_utf8_lossy(&bytes).replace('\u{feff}', "")),
                Err(cause) => Err(CertificateError::Read { path, cause }),
            }
        };
        Ok(Self {
            certificate: read("tls.crt")?,
            key: read("tls.key")?,
            authority: read("ca.crt")?,
        })
    }
}

impl CertificateSource {
    pub fn current(&self) -> Result<ServingCertificate, CertificateError> {
        match self {
            Self::Fixed(certificate) => Ok(certificate.clone()),
            Self::Folder(folder) => ServingCertificate::read(folder),
        }
    }
}
