//! Renewal: the agent asks for its next certificate or token with its present one.

use std::time::Duration;

use jiff::Timestamp;
use tokio::time::{Instant, sleep};
use towline_api::cluster::ManagedCluster;
use towline_connect::Link;
use towline_control::{Backoff, Failure, Objects};

use super::{manager::IdentityManager, request::Purpose};
use crate::{credential::Credential, identity::Identity, session::Session, wall_clock};

/// A certificate can be due at once, as when the hub's CA is about to expire.
const MIN_INTERVAL: Duration = Duration::from_secs(2);
const MAX_INTERVAL: Duration = Duration::from_secs(3600);
/// The rights of a first token arrive a moment after it does.
const ACCEPTED_WITHIN: Duration = Duration::from_secs(10);

impl IdentityManager<'_> {
    /// Waits until the credential is due, and returns the identity with a longer-lived one.
    pub(super) async fn renew_when_due(
        &self,
        session: &Session<'_>,
        identity: &Identity,
    ) -> Identity {
        sleep(MIN_INTERVAL).await;
        let old = &identity.credential;
        let changes_kind = old.kind() != self.kind;
        if !changes_kind {
            wall_clock::sleep_until(old.renewal_time()).await;
        }
        loop {
            let failure = match self.renew(session, identity).await {
                Ok(new) if changes_kind || new.expiry() > old.expiry() => {
                    return Identity { credential: new, ..identity.clone() };
                }
                Ok(new) => {
                    let _ = self.forget_request_key(Purpose::Renewal, &new.key).await;
                    let end = new.expiry();
                    let cause = format!(
                        "the hub's signer issues nothing that outlasts {end}; is its CA running out?"
                    );
                    Failure::new(&self.renewal_step(), cause)
                }
                Err(failure) => failure,
            };
            report_failure(session, failure);
            let left = Timestamp::now().duration_until(old.expiry()).unsigned_abs();
            sleep((left / 2).clamp(MIN_INTERVAL, MAX_INTERVAL)).await;
        }
    }

    /// Tries until the hub has issued a credential. Fails if the hub then does not accept it.
    pub(super) async fn renew(
        &self,
        session: &Session<'_>,
        identity: &Identity,
    ) -> Result<Credential, Failure> {
        let step = self.renewal_step();
        let report_unsigned = |problem: Option<String>| {
            if let Some(problem) = problem {
                report_failure(session, Failure::new(&step, problem));
            }
        };
        let Identity { cluster, agent, .. } = identity;
        let mut backoff = Backoff::default();
        let credential = loop {
            // From then on, the same key serves the request that recovers.
            if identity.credential.expiry() <= Timestamp::now() {
                return std::future::pending().await;
            }
            let issued = self.request_credential(
                Purpose::Renewal,
                &session.hub,
                cluster,
                agent,
                report_unsigned,
            );
            match issued.await {
                Ok(credential) => break credential,
                Err(failure) if backoff.is_news(&failure) => report_failure(session, failure),
                Err(_) => {}
            }
            sleep(backoff.next_wait()).await;
        };
        let Some(refusal) = refusal_of(session, identity, &credential).await else {
            return Ok(credential);
        };
        let _ = self.forget_request_key(Purpose::Renewal, &credential.key).await;
        let cause = format!(
            "the hub does not accept the new one, so the agent keeps the old one: {refusal}"
        );
        Err(Failure::new(&step, cause))
    }

    fn renewal_step(&self) -> String {
        format!("renew the {}", self.kind.word())
    }
}

/// A signer can have a CA that the API server does not trust yet.
async fn refusal_of(
    session: &Session<'_>,
    identity: &Identity,
    new: &Credential,
) -> Option<String> {
    let client = Link::new(identity.route.clone(), new.for_requests()).client();
    let started = Instant::now();
    let mut backoff = Backoff::default();
    loop {
        match Objects::of::<ManagedCluster>(&client).get(&session.cluster_key()).await {
            Ok(_) => return None,
            Err(error)
                if matches!(error.code(), Some(401 | 403))
                    && started.elapsed() > ACCEPTED_WITHIN =>
            {
                return Some(error.to_string());
            }
            Err(_) => sleep(backoff.next_wait()).await,
        }
    }
}

/// Tells the log now, and the hub with the next status.
pub(super) fn report_success(session: &Session<'_>, renewed: &Identity) {
    let kind = renewed.credential.kind();
    let expiry = renewed.credential.expiry();
    tracing::info!("The {} was renewed, and lasts until {expiry}.", kind.word());
    session.last_renewal.send_replace(Some(Ok((kind, expiry))));
}

fn report_failure(session: &Session<'_>, failure: Failure) {
    tracing::warn!("renewal: {failure}");
    session.last_renewal.send_replace(Some(Err(failure)));
}
