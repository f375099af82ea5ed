//! Renewal: the agent asks for its next certificate with its present one.

use std::time::Duration;

use towline_api::{Condition, cluster::CERTIFICATE_ROTATED};
use towline_control::{Backoff, Failure};

use super::{Identity, Membership, request::Purpose};
use crate::{enrol, session::Session};

/// A certificate can be due at once, as when the hub's CA is about to run out.
const LEAST_INTERVAL: Duration = Duration::from_secs(2);

impl Membership<'_> {
    pub(super) async fn renewed(&self, session: &Session<'_>, identity: &Identity) -> Identity {
        tokio::time::sleep(LEAST_INTERVAL).await;
        enrol::sleep_until(enrol::renewal_time(&identity.certificate, &identity.key)).await;
        let mut backoff = Backoff::default();
        let report = |unsigned: Option<String>| {
            if let Some(cause) = unsigned {
                announce(session, Err(&Failure::new("renew the certificate", cause)));
            }
        };
        loop {
            match self
                .certificate(
                    Purpose::Renewal,
                    &session.hub,
                    (&identity.cluster, &identity.agent),
                    report,
                )
                .await
            {
                Ok((certificate, key))
                    if certificate.not_after > identity.certificate.not_after =>
                {
                    return Identity { certificate, key, ..identity.clone() };
                }
                Ok((certificate, key)) => {
                    let end = certificate.not_after;
                    let cause = format!(
                        "the hub's signer issues nothing that outlasts {end}; is its CA running out?"
                    );
                    announce(session, Err(&Failure::new("renew the certificate", cause)));
                    let _ = self.forget_request_for(Purpose::Renewal, &key).await;
                    let left = jiff::Timestamp::now().duration_until(end).unsigned_abs();
                    tokio::time::sleep((left / 2).clamp(LEAST_INTERVAL, Duration::from_secs(3600)))
                        .await;
                }
                Err(failure) => {
                    if backoff.is_news(&failure) {
                        announce(session, Err(&failure));
                    }
                    tokio::time::sleep(backoff.next_wait()).await;
                }
            }
        }
    }
}

/// Tells the log now, and the hub with the next status.
pub(super) fn announce(session: &Session<'_>, outcome: Result<&Identity, &Failure>) {
    let condition = match outcome {
        Ok(identity) => {
            let message = format!(
                "The certificate was renewed, and lasts until {}.",
                identity.certificate.not_after
            );
            tracing::info!("{message}");
            Condition::new(CERTIFICATE_ROTATED, true, "ClientCertificateUpdated", message)
        }
        Err(failure) => {
            tracing::warn!("renewal: {failure}");
            Condition::new(
                CERTIFICATE_ROTATED,
                false,
                "ClientCertificateUpdateFailed",
                failure.to_string(),
            )
        }
    };
    session.rotation.send_replace(Some(condition));
}
