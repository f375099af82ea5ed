//! Certificates from the hub, for the cluster or an add-on: asking for one, and when to renew it.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::{
    ByteString,
    api::certificates::v1::{CertificateSigningRequest, CertificateSigningRequestSpec},
};
use kube::api::ObjectMeta;
use towline_connect::{Route, StoredUser};
use towline_control::json;
use towline_pki::{Certificate, PrivateKey, Request, Subject};

/// Signers date a certificate back by this much.
const BACKDATE: SignedDuration = SignedDuration::from_mins(5);

/// A certificate and its private key.
#[derive(Clone)]
pub(crate) struct KeyPair {
    pub(crate) certificate: Certificate,
    pub(crate) key: PrivateKey,
}

/// All of a certificate request except its key.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct RequestTemplate {
    pub(crate) name_prefix: String,
    pub(crate) labels: BTreeMap<String, String>,
    pub(crate) annotations: BTreeMap<String, String>,
    pub(crate) signer: String,
    pub(crate) subject: Subject,
    pub(crate) dns_name: Option<String>,
    pub(crate) seconds: Option<i32>,
}

impl RequestTemplate {
    /// The name follows from the key, so asking again, even after a restart, makes no second request.
    pub(crate) fn request_name(&self, key: &PrivateKey) -> String {
        let mut suffix =
            json::sha256_hex([&key.public_key(), self.subject.common_name.as_bytes()].concat());
        suffix.truncate(10);
        format!("{}{suffix}", self.name_prefix.chars().take(240).collect::<String>())
    }

    pub(crate) fn request(
        &self,
        key: &PrivateKey,
    ) -> Result<CertificateSigningRequest, towline_pki::Error> {
        let pem = Request::sign(key, &self.subject, self.dns_name.as_deref())?;
        Ok(CertificateSigningRequest {
            metadata: ObjectMeta {
                name: Some(self.request_name(key)),
                generate_name: Some(self.name_prefix.clone()),
                labels: Some(self.labels.clone()),
                annotations: Some(self.annotations.clone()),
                ..ObjectMeta::default()
            },
            spec: CertificateSigningRequestSpec {
                request: ByteString(pem.into()),
                signer_name: self.signer.clone(),
                usages: Some(
                    ["digital signature", "key encipherment", "client auth"]
                        .map(String::from)
                        .into(),
                ),
                expiration_seconds: self.seconds,
                ..CertificateSigningRequestSpec::default()
            },
            status: None,
        })
    }
}

#[derive(Debug, PartialEq)]
pub(crate) enum Answer {
    Pending,
    Issued(Certificate),
    /// This request will never give a usable certificate.
    Failed(RequestFailure),
}

/// Each message completes a sentence that starts with the request's name.
#[derive(Debug, PartialEq, thiserror::Error)]
pub(crate) enum RequestFailure {
    #[error("was denied: {0}")]
    Denied(String),
    #[error("failed at the signer: {0}")]
    SignerFailed(String),
    #[error("was made for another key")]
    OtherKey,
    #[error("gave a certificate that ran out at {0}")]
    Expired(Timestamp),
    #[error("gave something that is {0}")]
    Unreadable(towline_pki::Error),
}

pub(crate) fn answer(
    request: &CertificateSigningRequest,
    key: &PrivateKey,
    now: Timestamp,
) -> Answer {
    let status = request.status.clone().unwrap_or_default();
    for condition in status.conditions.unwrap_or_default() {
        let message = condition.message.unwrap_or_else(|| "no reason was given".into());
        match condition.type_.as_str() {
            "Denied" => return Answer::Failed(RequestFailure::Denied(message)),
            "Failed" => return Answer::Failed(RequestFailure::SignerFailed(message)),
            _ => {}
        }
    }
    let Some(pem) = status.certificate else { return Answer::Pending };
    match Certificate::from_pem(&pem.0) {
        Err(error) => Answer::Failed(RequestFailure::Unreadable(error)),
        Ok(certificate) if !certificate.is_for(key) => Answer::Failed(RequestFailure::OtherKey),
        Ok(certificate) if certificate.not_after <= now => {
            Answer::Failed(RequestFailure::Expired(certificate.not_after))
        }
        Ok(certificate) => Answer::Issued(certificate),
    }
}

/// The kubeconfig of a Secret that holds `tls.crt` and `tls.key`.
pub(crate) fn kubeconfig(route: &Route) -> String {
    route.kubeconfig(&StoredUser::CertificateFiles { certificate: "tls.crt", key: "tls.key" })
}

pub(crate) fn is_approved(request: &CertificateSigningRequest) -> bool {
    let mut conditions =
        request.status.iter().flat_map(|status| status.conditions.iter().flatten());
    conditions.any(|condition| condition.type_ == "Approved")
}

/// A certificate is renewed with 20 to 25 % of its lifetime left. The key picks the point, so a fleet
/// that joined together doesn't renew together, and a restart doesn't move it.
pub(crate) fn renewal_time(certificate: &Certificate, key: &PrivateKey) -> Timestamp {
    renew_between(certificate.not_before, certificate.not_after, jitter(key))
}

/// A number from 0 to 1.
pub(crate) fn jitter(key: &PrivateKey) -> f64 {
    f64::from(key.public_key().last().copied().unwrap_or_default()) / 256.0
}

fn renew_between(start: Timestamp, end: Timestamp, jitter: f64) -> Timestamp {
    // Counting the backdating would make a certificate of a minute due as soon as it is issued.
    let dated = start.duration_until(end);
    let lifetime = if dated > BACKDATE { dated - BACKDATE } else { dated };
    end.checked_sub(lifetime.mul_f64(0.20 + 0.05 * jitter)).unwrap_or(start)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn renewal_comes_with_a_fifth_to_a_quarter_left() {
        let at = |second| Timestamp::from_second(second).unwrap();
        assert_eq!(renew_between(at(-300), at(1000), 0.0), at(800));
        assert_eq!(renew_between(at(-300), at(1000), 1.0), at(750));
        assert_eq!(renew_between(at(-300), at(20), 1.0), at(15));
        assert_eq!(renew_between(at(0), at(100), 1.0), at(75));
    }
}
