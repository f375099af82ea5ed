//! PEM as people save it. As in Go, text around the blocks and a damaged block are passed over.

use std::collections::{BTreeMap, HashSet};

use base64::{Engine, prelude::BASE64_STANDARD};
use pem::{EncodeConfig, LineEnding, Pem};
use rustls::pki_types::CertificateDer;
use sha2::{Digest, Sha256};

/// A bundle's certificates in clean PEM, each once, without any key that was saved with them.
pub fn only_certificates(bundle: &[u8]) -> Result<Vec<u8>, &'static str> {
    let all = certificates(bundle)?;
    let mut seen = HashSet::new();
    let blocks: Vec<_> = all
        .iter()
        .filter(|der| seen.insert(*der))
        .map(|der| Pem::new("CERTIFICATE", der.to_vec()))
        .collect();
    let config = EncodeConfig::new().set_line_ending(LineEnding::LF);
    Ok(pem::encode_many_config(&blocks, config).into())
}

/// Each certificate of a bundle in PEM, by the start of its SHA-256 in hexadecimal.
pub fn certificates_by_fingerprint(bundle: &[u8]) -> BTreeMap<String, Vec<u8>> {
    let entry = |der: &CertificateDer<'_>| (hex::encode(&Sha256::digest(der)[..8]), to_pem(der));
    certificates(bundle).unwrap_or_default().iter().map(entry).collect()
}

/// The server's own certificate in PEM. It is empty if the server sent none.
pub(crate) fn peer_certificate(connection: &rustls::ClientConnection) -> Vec<u8> {
    let chain = connection.peer_certificates().unwrap_or_default();
    chain.first().map(to_pem).unwrap_or_default()
}

pub(crate) fn to_pem(certificate: &CertificateDer<'_>) -> Vec<u8> {
    pem::encode(&Pem::new("CERTIFICATE", certificate.to_vec())).into()
}

pub(crate) fn certificates(pem: &[u8]) -> Result<Vec<CertificateDer<'static>>, &'static str> {
    let blocks = blocks(pem, |label| label == "CERTIFICATE");
    if blocks.is_empty() {
        return Err("holds no certificate in PEM; if it is DER, convert it with openssl x509");
    }
    let whole: Vec<_> = blocks.into_iter().flatten().map(CertificateDer::from).collect();
    if whole.is_empty() {
        return Err("holds a damaged PEM block; copy it again");
    }
    Ok(whole)
}

/// The first private key, in DER. Its label may name the wrong format, so callers try each.
pub(super) fn private_key(pem: &[u8]) -> Option<Vec<u8>> {
    let is_key = |label: &str| label.ends_with("PRIVATE KEY") && !label.starts_with("ENCRYPTED");
    blocks(pem, is_key).into_iter().flatten().next()
}

/// The contents of each block with such a label, or nothing for one that is damaged.
fn blocks(pem: &[u8], is_wanted: impl Fn(&str) -> bool) -> Vec<Option<Vec<u8>>> {
    // Editors add byte order marks, and `cat` joins blocks with no line between them.
    let text = format!("\n{}", String::from_utf8_lossy(pem))
        .replace('\u{feff}', "")
        .replace('\r', "\n")
        .replace("----------BEGIN", "-----\n-----BEGIN");
    let contents = |rest: &str| {
        let (body, _) = rest.split_once("-----END ")?;
        BASE64_STANDARD.decode(body.replace(char::is_whitespace, "")).ok()
    };
    text.split("\n-----BEGIN ")
        .skip(1)
        .filter_map(|block| block.split_once("-----"))
        .filter(|(label, _)| is_wanted(label))
        .map(|(_, rest)| contents(rest))
        .collect()
}
