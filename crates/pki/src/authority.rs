//! A certificate authority, and the certificates that it issues.

use std::{collections::BTreeSet, net::IpAddr};

use jiff::{SignedDuration, Timestamp};
use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa,
    Issuer, KeyPair, KeyUsagePurpose, PKCS_ECDSA_P256_SHA256, PublicKeyData,
};
use time::OffsetDateTime;
use x509_parser::{extensions::GeneralName, pem::Pem, prelude::X509Certificate};

use crate::{Certificate, Error, PrivateKey, Subject, cannot_make, signer::Signer};

const TEN_YEARS: SignedDuration = SignedDuration::from_hours(3650 * 24);
/// Lets a machine with a slow clock use a new certificate.
pub(crate) const BACKDATE: SignedDuration = SignedDuration::from_hours(1);

/// A certificate authority.
pub struct Authority {
    issuer: Issuer<'static, Signer>,
    block: Pem,
    own: Issued,
    not_after: Timestamp,
}

/// A certificate and its key, in PEM.
#[derive(Clone)]
pub struct Issued {
    pub certificate: String,
    pub key: String,
}

/// Whom a certificate is for. One with hosts is a server's as well as a client's.
#[derive(Clone, Debug, PartialEq)]
pub struct Profile {
    pub name: String,
    pub group: Option<String>,
    /// Names in lower case, and addresses as Rust prints them.
    pub hosts: BTreeSet<String>,
}

impl Profile {
    pub fn client(user: &str, group: Option<&str>) -> Self {
        Self { name: user.into(), group: group.map(Into::into), hosts: BTreeSet::new() }
    }

    pub fn server(name: &str, hosts: impl IntoIterator<Item = String>) -> Self {
        Self { hosts: hosts.into_iter().collect(), ..Self::client(name, None) }
    }

    fn params(&self, now: Timestamp, lifetime: SignedDuration) -> Result<CertificateParams, Error> {
        let mut params = CertificateParams::new(Vec::from_iter(self.hosts.clone()))
            .map_err(cannot_make("certificate"))?;
        params.distinguished_name = DistinguishedName::new();
        params.distinguished_name.push(DnType::CommonName, &self.name);
        if let Some(group) = &self.group {
            params.distinguished_name.push(DnType::OrganizationName, group);
        }
        let after = |span: SignedDuration| {
            OffsetDateTime::from_unix_timestamp(now.as_second().saturating_add(span.as_secs()))
                .map_err(cannot_make("certificate"))
        };
        params.not_before = after(-BACKDATE)?;
        params.not_after = after(lifetime)?;
        Ok(params)
    }
}

impl Authority {
    /// Makes a self-signed authority that is valid for ten years.
    pub fn generate(name: &str) -> Result<Self, Error> {
        let key = KeyPair::generate_for(&PKCS_ECDSA_P256_SHA256).map_err(cannot_make("key"))?;
        let mut params = Profile::client(name, None).params(Timestamp::now(), TEN_YEARS)?;
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::DigitalSignature];
        let certificate = params.self_signed(&key).map_err(cannot_make("certificate"))?.pem();
        Self::load(certificate.as_bytes(), key.serialize_pem().as_bytes())
    }

    /// Of a chain it keeps only the key's own certificate, so that nothing above it is trusted.
    pub fn load(certificates: &[u8], key: &[u8]) -> Result<Self, Error> {
        let plain = |pem| String::from_utf8_lossy(pem).replace(['\u{feff}', '\r'], "");
        let certificates = plain(certificates);
        let key = plain(key);
        let signer = Signer::from_pem(key.as_bytes()).ok_or(Error::UnreadableAuthorityKey)?;
        let blocks: Vec<Pem> =
            Pem::iter_from_buffer(certificates.as_bytes()).map_while(Result::ok).collect();
        let matches_key = |block: &&Pem| {
            block.parse_x509().is_ok_and(|parsed| {
                parsed.public_key().subject_public_key.data == signer.der_bytes()
            })
        };
        let missing =
            if blocks.is_empty() { Error::UnreadableCertificate } else { Error::KeyMismatch };
        let block = blocks.iter().find(matches_key).ok_or(missing)?.clone();
        let parsed = block.parse_x509().map_err(|_| Error::UnreadableCertificate)?;
        if !parsed.is_ca() {
            return Err(Error::NoAuthority);
        }
        let not_after = Timestamp::from_second(parsed.validity().not_after.timestamp())
            .unwrap_or(Timestamp::MAX);
        let issuer = Issuer::from_ca_cert_der(&block.contents.as_slice().into(), signer)
            .map_err(cannot_make("issuer"))?;
        let config = pem::EncodeConfig::new().set_line_ending(pem::LineEnding::LF);
        let certificate =
            pem::encode_config(&pem::Pem::new("CERTIFICATE", block.contents.clone()), config);
        Ok(Self { issuer, block, own: Issued { certificate, key }, not_after })
    }

    /// The authority's own certificate and key.
    pub fn own(&self) -> &Issued {
        &self.own
    }

    pub fn not_after(&self) -> Timestamp {
        self.not_after
    }

    /// Issues a server's certificate that is valid for ten years.
    pub fn issue_server(&self, name: &str, hosts: &[&str]) -> Result<Issued, Error> {
        self.issue(
            &Profile::server(name, hosts.iter().map(|&host| host.into())),
            Timestamp::now(),
            TEN_YEARS,
        )
    }

    /// Issues a client's certificate that is valid for ten years.
    pub fn issue_client(&self, user: &str, group: &str) -> Result<Issued, Error> {
        self.issue(&Profile::client(user, Some(group)), Timestamp::now(), TEN_YEARS)
    }

    /// A server's certificate also serves as a client's, which etcd's members need.
    pub fn issue(
        &self,
        profile: &Profile,
        now: Timestamp,
        lifetime: SignedDuration,
    ) -> Result<Issued, Error> {
        let mut params = profile.params(now, lifetime)?;
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        if !profile.hosts.is_empty() {
            params.extended_key_usages.push(ExtendedKeyUsagePurpose::ServerAuth);
        }
        params.extended_key_usages.push(ExtendedKeyUsagePurpose::ClientAuth);
        params.use_authority_key_identifier_extension = true;
        let key = KeyPair::generate_for(&PKCS_ECDSA_P256_SHA256).map_err(cannot_make("key"))?;
        let certificate =
            params.signed_by(&key, &self.issuer).map_err(cannot_make("certificate"))?;
        let issued = Issued { certificate: certificate.pem(), key: key.serialize_pem() };
        // rcgen keeps one value for each attribute of the issuer's name, and such a chain would not verify.
        if self.vouches_until(&issued, profile).is_none() {
            return Err(Error::RepeatedAttribute);
        }
        Ok(issued)
    }

    /// When the certificate expires. Returns `None` unless it matches its key, was signed by this
    /// authority, and has exactly the subject and hosts of `profile`.
    pub fn vouches_until(&self, issued: &Issued, profile: &Profile) -> Option<Timestamp> {
        let certificate = Certificate::from_pem(issued.certificate.as_bytes()).ok()?;
        let block = Pem::iter_from_buffer(issued.certificate.as_bytes()).next()?.ok()?;
        let leaf = block.parse_x509().ok()?;
        let own = self.block.parse_x509().ok()?;
        let is_valid = certificate.is_for(&PrivateKey::from_pem(issued.key.as_bytes()).ok()?)
            && certificate.subject
                == Subject::new(&profile.name, profile.group.as_deref().as_slice())
            && hosts(&leaf) == profile.hosts
            && leaf.issuer().as_raw() == own.subject().as_raw()
            && leaf.verify_signature(Some(own.public_key())).is_ok();
        if is_valid { Some(certificate.not_after) } else { None }
    }
}

fn hosts(certificate: &X509Certificate<'_>) -> BTreeSet<String> {
    let host = |name: &GeneralName<'_>| match *name {
        GeneralName::DNSName(name) => Some(name.to_owned()),
        GeneralName::IPAddress(bytes) => {
            let address = <[u8; 4]>::try_from(bytes)
                .map(IpAddr::from)
                .or_else(|_| <[u8; 16]>::try_from(bytes).map(IpAddr::from));
            address.ok().map(|address| address.to_string())
        }
        _ => None,
    };
    let extension = certificate.subject_alternative_name().ok().flatten();
    extension.iter().flat_map(|names| &names.value.general_names).filter_map(host).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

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

    #[test]
    fn an_authority_vouches_only_for_its_own_certificate_with_the_same_hosts() {
        let authority = Authority::generate("ca").unwrap();
        let namesake = Authority::generate("ca").unwrap();
        let profile =
            |hosts: &[&str]| Profile::server("api", hosts.iter().map(|&host| host.into()));
        let all = profile(&["*.example", "192.0.2.1", "2001:db8::1"]);
        let now = Timestamp::from_second(1_800_000_000).unwrap();
        let issued = authority.issue(&all, now, SignedDuration::from_secs(60)).unwrap();
        assert_eq!(
            authority.vouches_until(&issued, &all),
            Timestamp::from_second(1_800_000_060).ok()
        );
        assert_eq!(authority.vouches_until(&issued, &profile(&["*.example"])), None);
        assert_eq!(namesake.vouches_until(&issued, &all), None);
    }

    #[test]
    fn an_authority_is_loaded_from_a_chain_as_people_save_it() {
        let own = Authority::generate("ca").unwrap();
        let other = Authority::generate("ca").unwrap();
        let Issued { certificate, key } = own.own();
        let leaf = own.issue_client("a", "b").unwrap();
        let chain =
            format!("\u{feff}{}{certificate}", other.own().certificate).replace('\n', "\r\n");
        let load = |certificate: &str, key: &str| {
            Authority::load(certificate.as_bytes(), key.as_bytes())
                .map(|loaded| loaded.own.certificate)
        };
        assert_eq!(load(&chain, key).as_ref(), Ok(certificate));
        assert_eq!(load(&other.own().certificate, key), Err(Error::KeyMismatch));
        assert_eq!(load(&leaf.certificate, &leaf.key), Err(Error::NoAuthority));
        assert_eq!(load("", key), Err(Error::UnreadableCertificate));
        assert_eq!(load(certificate, certificate), Err(Error::UnreadableAuthorityKey));
    }
}
