//! What proves to the hub who the agent is: a certificate, or a service account's token.

use base64::prelude::*;
use jiff::Timestamp;
use k8s_openapi::api::certificates::v1::CertificateSigningRequest;
use serde_json::json;
use towline_api::credentials::{IdentityKind, IssuedToken, TOKEN_KEY};
use towline_connect::{Credentials, Route, StoredUser};
use towline_pki::{Certificate, PrivateKey};

use crate::{
    certificate_request::{self, Answer, KeyPair, RequestFailure},
    secret::SecretContents,
};

const TOKEN_REQUEST_KEY: &str = "token-request.key";
/// When the token was issued and when it expires, as a JSON array.
const TOKEN_LIFETIME_KEY: &str = "token-lifetime";

#[derive(Clone, PartialEq)]
pub(crate) struct Credential {
    /// The key of the request that gave it.
    pub(crate) key: PrivateKey,
    proof: Proof,
}

#[derive(Clone, PartialEq)]
enum Proof {
    Certificate(Certificate),
    Token { text: String, issued: Timestamp, expiry: Timestamp },
}

impl Credential {
    /// What the request has given, or nothing while it is pending.
    pub(crate) fn in_request(
        request: &CertificateSigningRequest,
        key: &PrivateKey,
        now: Timestamp,
    ) -> Option<Result<Self, RequestFailure>> {
        let proof = match certificate_request::answer(request, key, now) {
            Answer::Issued(certificate) => Ok(Proof::Certificate(certificate)),
            Answer::Failed(failure) => Err(failure),
            Answer::Pending => open_token(IssuedToken::in_request(&json!(request))?, key, now),
        };
        Some(proof.map(|proof| Self { key: key.clone(), proof }))
    }

    pub(crate) fn in_secret(secret: &SecretContents) -> Option<Self> {
        if let Some(KeyPair { certificate, key }) = secret.key_pair() {
            return Some(Self { key, proof: Proof::Certificate(certificate) });
        }
        let [issued, expiry] = secret.json(TOKEN_LIFETIME_KEY)?;
        Some(Self {
            key: PrivateKey::from_pem(secret.bytes(TOKEN_REQUEST_KEY)).ok()?,
            proof: Proof::Token { text: secret.text(TOKEN_KEY)?.to_owned(), issued, expiry },
        })
    }

    /// The keys of the identity Secret, with no value for those of the other kind.
    pub(crate) fn secret_data(&self, route: &Route) -> Vec<(&'static str, Option<Vec<u8>>)> {
        let key = self.key.pem().as_bytes().to_vec();
        let present: Vec<(_, Vec<u8>)> = match &self.proof {
            Proof::Certificate(certificate) => vec![
                ("kubeconfig", certificate_request::kubeconfig(route).into()),
                ("tls.crt", certificate.pem().into()),
                ("tls.key", key),
            ],
            Proof::Token { text, issued, expiry } => vec![
                ("kubeconfig", route.kubeconfig(&StoredUser::TokenFile(TOKEN_KEY)).into()),
                (TOKEN_KEY, text.clone().into()),
                (TOKEN_LIFETIME_KEY, json!([issued, expiry]).to_string().into()),
                (TOKEN_REQUEST_KEY, key),
            ],
        };
        let all =
            ["kubeconfig", "tls.crt", "tls.key", TOKEN_KEY, TOKEN_LIFETIME_KEY, TOKEN_REQUEST_KEY];
        let value_of =
            |name| present.iter().find(|(own, _)| *own == name).map(|(_, it)| it.clone());
        all.map(|name| (name, value_of(name))).into()
    }

    pub(crate) fn kind(&self) -> IdentityKind {
        match self.proof {
            Proof::Certificate(_) => IdentityKind::Certificate,
            Proof::Token { .. } => IdentityKind::Token,
        }
    }

    /// A token is opaque, so only a certificate names its user.
    pub(crate) fn user(&self) -> Option<&str> {
        match &self.proof {
            Proof::Certificate(certificate) => Some(&certificate.subject.common_name),
            Proof::Token { .. } => None,
        }
    }

    pub(crate) fn for_requests(&self) -> Credentials {
        match &self.proof {
            Proof::Certificate(certificate) => {
                Credentials::certificate(certificate.pem(), self.key.pem())
            }
            Proof::Token { text, .. } => Credentials::token(text),
        }
    }

    pub(crate) fn expiry(&self) -> Timestamp {
        match &self.proof {
            Proof::Certificate(certificate) => certificate.not_after,
            Proof::Token { expiry, .. } => *expiry,
        }
    }

    pub(crate) fn renewal_time(&self) -> Timestamp {
        match &self.proof {
            Proof::Certificate(certificate) => {
                certificate_request::renewal_time(certificate, &self.key)
            }
            // A token is short-lived, so half of its life is kept for a hub that is away.
            Proof::Token { issued, expiry, .. } => {
                let share = 0.5 + 0.05 * certificate_request::jitter(&self.key);
                expiry.checked_sub(issued.duration_until(*expiry).mul_f64(share)).unwrap_or(*issued)
            }
        }
    }
}

fn open_token(
    answer: IssuedToken,
    key: &PrivateKey,
    now: Timestamp,
) -> Result<Proof, RequestFailure> {
    let IssuedToken { issued, expiry, sealed } = answer;
    if expiry <= now {
        return Err(RequestFailure::Expired(expiry));
    }
    let opened = BASE64_STANDARD.decode(sealed).ok().and_then(|sealed| key.unseal(&sealed).ok());
    let text =
        opened.and_then(|bytes| String::from_utf8(bytes).ok()).ok_or(RequestFailure::OtherKey)?;
    Ok(Proof::Token { text, issued, expiry })
}
