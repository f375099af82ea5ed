use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa,
    Issuer, KeyPair, KeyUsagePurpose, PKCS_ECDSA_P256_SHA256,
};
use time::{Duration, OffsetDateTime};

use crate::{Error, making};

const LIFETIME: Duration = Duration::days(3650);
/// Lets a machine with a slow clock use a new certificate.
const BACKDATE: Duration = Duration::hours(1);

/// A self-signed certificate authority.
pub struct Authority {
    issuer: Issuer<'static, KeyPair>,
    own: Issued,
}

/// A certificate and its key, in PEM.
#[derive(Clone)]
pub struct Issued {
    pub certificate: String,
    pub key: String,
}

impl Authority {
    pub fn generate(name: &str) -> Result<Self, Error> {
        let key = KeyPair::generate_for(&PKCS_ECDSA_P256_SHA256).map_err(making("key"))?;
        let mut params = params(name, &[])?;
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::DigitalSignature];
        let certificate = params.self_signed(&key).map_err(making("certificate"))?.pem();
        let own = Issued { certificate, key: key.serialize_pem() };
        Ok(Self { issuer: Issuer::new(params, key), own })
    }

    /// The authority's own certificate and key.
    pub fn own(&self) -> &Issued {
        &self.own
    }

    /// A certificate for these host names and addresses. It also serves as a client's, which
    /// etcd's members need.
    pub fn issue_server(&self, name: &str, hosts: &[&str]) -> Result<Issued, Error> {
        let mut params = params(name, hosts)?;
        params.extended_key_usages.push(ExtendedKeyUsagePurpose::ServerAuth);
        self.issue(params)
    }

    pub fn issue_client(&self, user: &str, group: &str) -> Result<Issued, Error> {
        let mut params = params(user, &[])?;
        params.distinguished_name.push(DnType::OrganizationName, group);
        self.issue(params)
    }

    fn issue(&self, mut params: CertificateParams) -> Result<Issued, Error> {
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages.push(ExtendedKeyUsagePurpose::ClientAuth);
        params.use_authority_key_identifier_extension = true;
        let key = KeyPair::generate_for(&PKCS_ECDSA_P256_SHA256).map_err(making("key"))?;
        let certificate = params.signed_by(&key, &self.issuer).map_err(making("certificate"))?;
        Ok(Issued { certificate: certificate.pem(), key: key.serialize_pem() })
    }
}

fn params(name: &str, hosts: &[&str]) -> Result<CertificateParams, Error> {
    let hosts: Vec<String> = hosts.iter().map(|&host| host.to_owned()).collect();
    let mut params = CertificateParams::new(hosts).map_err(making("certificate"))?;
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, name);
    params.not_before = OffsetDateTime::now_utc() - BACKDATE;
    params.not_after = params.not_before + LIFETIME;
    Ok(params)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Certificate, PrivateKey, Subject};

    #[test]
    fn an_issued_certificate_names_its_subject_and_matches_only_its_key() {
        let issued = Authority::generate("ca").unwrap().issue_client("ada", "admins").unwrap();
        let certificate = Certificate::from_pem(issued.certificate.as_bytes()).unwrap();
        let key = PrivateKey::from_pem(issued.key.as_bytes()).unwrap();
        let other = PrivateKey::from_pem(PrivateKey::generate().unwrap().pem().as_bytes()).unwrap();
        assert_eq!(certificate.subject, Subject::new("ada", &["admins"]));
        assert!(certificate.is_for(&key));
        assert!(!certificate.is_for(&other));
    }
}
