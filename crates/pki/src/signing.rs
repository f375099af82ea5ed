//! Answers a certificate request with an authority's signature. rcgen keeps one value for each
//! attribute of a name, and a subject may have several groups, so this builds with x509-cert.

use std::time::SystemTime;

use jiff::{SignedDuration, Timestamp};
use p256::ecdsa::signature::Keypair;
use rcgen::{PublicKeyData, SigningKey};
use sha2::{Digest, Sha256};
use x509_cert::{
    TbsCertificate,
    builder::{self, Builder, CertificateBuilder, profile::BuilderProfile},
    der::{
        Any, Decode, DecodePem, Document, EncodePem,
        asn1::{BitString, Ia5String},
        oid::db::{rfc5280, rfc5912, rfc8410},
        pem::LineEnding,
    },
    ext::{
        Extension,
        pkix::{
            AuthorityKeyIdentifier, ExtendedKeyUsage, KeyUsage, KeyUsages, SubjectAltName,
            SubjectKeyIdentifier, name::GeneralName,
        },
    },
    name::Name,
    request::CertReq,
    serial_number::SerialNumber,
    spki::{
        self, AlgorithmIdentifierOwned, DynSignatureAlgorithmIdentifier, EncodePublicKey,
        SubjectPublicKeyInfoRef,
    },
    time::{Time, Validity},
};
use x509_parser::pem::parse_x509_pem;

use crate::{Authority, Error, Request, authority::BACKDATE, cannot_make, signer::Signer};

impl Authority {
    /// Issues a certificate, for a client or a server, for the key and the subject of a request.
    /// It names the one host `dns_name`, whatever else the request asks for.
    pub fn sign(
        &self,
        request: &[u8],
        dns_name: &str,
        now: Timestamp,
        lifetime: SignedDuration,
    ) -> Result<String, Error> {
        let subject = Request::from_pem(request)?.subject.to_name()?;
        let (_, block) = parse_x509_pem(request).map_err(|_| Error::UnreadableRequest)?;
        let request = CertReq::from_der(&block.contents).map_err(|_| Error::UnreadableRequest)?;
        let own = x509_cert::Certificate::from_pem(&self.own().certificate)
            .map_err(|_| Error::UnreadableCertificate)?;
        let key = Signer::from_pem(self.own().key.as_bytes());
        let key = AuthorityKey(key.ok_or(Error::UnreadableAuthorityKey)?);

        let end = now.checked_add(lifetime).map_err(cannot_make("certificate"))?;
        let validity = Validity::new(time(now - BACKDATE)?, time(end.min(self.not_after()))?);
        let digest = Sha256::new().chain_update(&block.contents).chain_update(now.to_string());
        let serial = SerialNumber::new(&digest.finalize()[..16]);
        let names = Names { subject, issuer: own.tbs_certificate().subject().clone() };
        let serial = serial.map_err(cannot_make("certificate"))?;
        let builder = CertificateBuilder::new(names, serial, validity, request.info.public_key);
        let mut builder = builder.map_err(cannot_make("certificate"))?;
        add_extensions(&mut builder, dns_name, own.tbs_certificate())
            .map_err(cannot_make("certificate"))?;

        let unsigned = builder.finalize(&key).map_err(cannot_make("certificate"))?;
        let signature = key.0.sign(&unsigned).map_err(cannot_make("signature"))?;
        let signature = BitString::from_bytes(&signature).map_err(cannot_make("signature"))?;
        let signed = builder.assemble(signature, &key).map_err(cannot_make("certificate"))?;
        signed.to_pem(LineEnding::LF).map_err(cannot_make("certificate"))
    }
}

fn time(time: Timestamp) -> Result<Time, Error> {
    Time::try_from(SystemTime::from(time)).map_err(cannot_make("certificate"))
}

fn add_extensions(
    builder: &mut CertificateBuilder<Names>,
    dns_name: &str,
    issuer: &TbsCertificate,
) -> x509_cert::der::Result<()> {
    builder.add_extension(&KeyUsage(KeyUsages::DigitalSignature | KeyUsages::KeyEncipherment))?;
    let uses = vec![rfc5280::ID_KP_SERVER_AUTH, rfc5280::ID_KP_CLIENT_AUTH];
    builder.add_extension(&ExtendedKeyUsage(uses))?;
    builder
        .add_extension(&SubjectAltName(vec![GeneralName::DnsName(Ia5String::new(dns_name)?)]))?;
    if let Some((_, SubjectKeyIdentifier(id))) = issuer.get_extension()? {
        let key_identifier = Some(id);
        builder.add_extension(&AuthorityKeyIdentifier { key_identifier, ..Default::default() })?;
    }
    Ok(())
}

struct Names {
    subject: Name,
    issuer: Name,
}

impl BuilderProfile for Names {
    fn get_issuer(&self, _: &Name) -> Name {
        self.issuer.clone()
    }

    fn get_subject(&self) -> Name {
        self.subject.clone()
    }

    fn build_extensions(
        &self,
        _: SubjectPublicKeyInfoRef<'_>,
        _: SubjectPublicKeyInfoRef<'_>,
        _: &TbsCertificate,
    ) -> builder::Result<Vec<Extension>> {
        Ok(Vec::new())
    }
}

/// A key of any kind, as x509-cert wants to see it.
struct AuthorityKey(Signer);

#[derive(Clone)]
struct PublicKeyInfo(Vec<u8>);

impl Keypair for AuthorityKey {
    type VerifyingKey = PublicKeyInfo;

    fn verifying_key(&self) -> PublicKeyInfo {
        PublicKeyInfo(self.0.subject_public_key_info())
    }
}

impl EncodePublicKey for PublicKeyInfo {
    fn to_public_key_der(&self) -> spki::Result<Document> {
        Ok(Document::from_der(&self.0)?)
    }
}

impl DynSignatureAlgorithmIdentifier for AuthorityKey {
    fn signature_algorithm_identifier(&self) -> spki::Result<AlgorithmIdentifierOwned> {
        let known = [
            (&rcgen::PKCS_ECDSA_P256_SHA256, rfc5912::ECDSA_WITH_SHA_256, None),
            (&rcgen::PKCS_ECDSA_P384_SHA384, rfc5912::ECDSA_WITH_SHA_384, None),
            (&rcgen::PKCS_RSA_SHA256, rfc5912::SHA_256_WITH_RSA_ENCRYPTION, Some(Any::null())),
            (&rcgen::PKCS_ED25519, rfc8410::ID_ED_25519, None),
        ];
        let found = known.into_iter().find(|(algorithm, ..)| *algorithm == self.0.algorithm());
        let (_, oid, parameters) = found.ok_or(spki::Error::KeyMalformed)?;
        Ok(AlgorithmIdentifierOwned { oid, parameters })
    }
}
