//! Gets and renews an add-on's certificate, one step in each reconcile.

use std::{
    collections::HashMap,
    sync::{Mutex, OnceLock},
    time::Duration,
};

use jiff::Timestamp;
use k8s_openapi::api::certificates::v1::CertificateSigningRequest;
use kube::ResourceExt;
use tokio::time::Instant;
use towline_api::names::{ADDON_NAME_LABEL, CLUSTER_NAME_LABEL};
use towline_control::{Cache, Failure, Key, Queue, Scope, Step, lock};
use towline_pki::{Certificate, PrivateKey};

use super::{
    plan::Credential,
    secrets::{CredentialSecrets, ISSUER_ANNOTATION},
};
use crate::{
    certificate_request::{self, Answer, KeyPair, RequestTemplate},
    secret::SecretContents,
    session::Session,
};

const MAX_PENDING_REQUESTS: usize = 10;
/// How long after a request its refusal stands, before we ask again with a new key.
const REFUSAL_LIFETIME: Duration = Duration::from_secs(600);
const REQUEST_STEP: &str = "ask for a certificate";

pub(super) struct Certificates<'a> {
    session: &'a Session<'a>,
    queue: Queue<String>,
    /// The watch starts with the first request, since most agents never need it.
    requests: OnceLock<Cache<CertificateSigningRequest>>,
    /// By the Secret that the certificate is for.
    pending: Mutex<HashMap<Key, PendingRequest>>,
}

struct PendingRequest {
    addon: String,
    template: RequestTemplate,
    key: PrivateKey,
    sent_at: Instant,
}

pub(super) enum CertificateState {
    /// The stored certificate is not due for renewal.
    Valid { expiry: Timestamp, renew_at: Timestamp },
    /// A request waits for its answer.
    Requested,
    /// A new certificate has just been stored.
    Issued { expiry: Timestamp },
}

impl<'a> Certificates<'a> {
    pub(super) fn new(session: &'a Session<'a>, queue: &Queue<String>) -> Self {
        Self { session, queue: queue.clone(), requests: OnceLock::new(), pending: Mutex::default() }
    }

    /// Forgets the add-on's pending requests, except those for the Secrets in `keep`.
    pub(super) fn forget_requests(&self, addon: &str, keep: &[Key]) {
        lock(&self.pending)
            .retain(|secret, pending| pending.addon != addon || keep.contains(secret));
    }

    pub(super) async fn ensure(
        &self,
        secrets: &CredentialSecrets<'_>,
        credential: &Credential,
        template: &RequestTemplate,
        with_kubeconfig: bool,
    ) -> Result<CertificateState, Failure> {
        let now = Timestamp::now();
        let identity = self.session.identity.borrow().clone();
        let store = async |pair: &KeyPair| {
            let kubeconfig =
                with_kubeconfig.then(|| certificate_request::kubeconfig(&identity.route));
            let data = vec![
                ("kubeconfig", kubeconfig.map(String::into_bytes)),
                ("tls.crt", Some(pair.certificate.pem().into())),
                ("tls.key", Some(pair.key.pem().into())),
                ("token", None),
            ];
            secrets.write(credential, &identity.hub_hash, None, data).await
        };

        let stored = secrets.read(&credential.secret).await?;
        let current = usable_key_pair(&stored, template, &identity.hub_hash, now);
        if let Some(current) = &current {
            // The route in its kubeconfig may have changed, or the Secret may lack our label.
            store(current).await?;
            let renew_at = certificate_request::renewal_time(&current.certificate, &current.key);
            if now < renew_at {
                lock(&self.pending).remove(&credential.secret);
                let expiry = current.certificate.not_after;
                return Ok(CertificateState::Valid { expiry, renew_at });
            }
        }

        let Some(issued) = self.request(credential, template).await? else {
            return Ok(CertificateState::Requested);
        };
        let expiry = issued.certificate.not_after;
        // A signer that shortens or renames what we ask for must not set off a flood of requests.
        let lasts_longer = current.is_none_or(|current| expiry > current.certificate.not_after);
        if issued.certificate.subject != template.subject || !lasts_longer {
            let reason = "the signer issued a certificate with another subject, or no more time";
            return Err(self.refusal(credential, reason));
        }
        store(&issued).await?;
        lock(&self.pending).remove(&credential.secret);
        Ok(CertificateState::Issued { expiry })
    }

    /// Sends the request unless it exists, and returns the certificate once it has been issued.
    async fn request(
        &self,
        credential: &Credential,
        template: &RequestTemplate,
    ) -> Result<Option<KeyPair>, Failure> {
        let requests = self.requests.get_or_init(|| self.watch_requests());
        if !requests.is_current().await {
            return Err(Failure::new(
                REQUEST_STEP,
                "the hub's certificate requests cannot be read",
            ));
        }
        let key = self.pending_or_new_key(credential, template)?;
        let name = Key::global(&template.request_name(&key));
        let Some(request) = requests.get(&name) else {
            self.send(requests, credential, template, key).await?;
            return Ok(None);
        };
        match certificate_request::answer(&request, &key, Timestamp::now()) {
            Answer::Pending => Ok(None),
            Answer::Issued(certificate) => Ok(Some(KeyPair { certificate, key })),
            Answer::Failed(reason) => {
                Err(self.refusal(credential, &format!("request {name} {reason}")))
            }
        }
    }

    fn pending_or_new_key(
        &self,
        credential: &Credential,
        template: &RequestTemplate,
    ) -> Result<PrivateKey, Failure> {
        if let Some(pending) = lock(&self.pending).get(&credential.secret)
            && pending.template == *template
        {
            return Ok(pending.key.clone());
        }
        PrivateKey::generate().map_err(|error| Failure::new(REQUEST_STEP, error))
    }

    async fn send(
        &self,
        requests: &Cache<CertificateSigningRequest>,
        credential: &Credential,
        template: &RequestTemplate,
        key: PrivateKey,
    ) -> Result<(), Failure> {
        let user = self.session.user();
        let mut unanswered = requests.values();
        unanswered.retain(|request| is_unanswered(request, &credential.addon, &user));
        if unanswered.len() >= MAX_PENDING_REQUESTS {
            let cause = format!("{MAX_PENDING_REQUESTS} earlier requests still wait for approval");
            return Err(Failure::new(REQUEST_STEP, cause));
        }
        let request = template.request(&key).map_err(|error| Failure::new(REQUEST_STEP, error))?;
        let pending = PendingRequest {
            addon: credential.addon.clone(),
            template: template.clone(),
            key,
            sent_at: Instant::now(),
        };
        lock(&self.pending).insert(credential.secret.clone(), pending);
        requests.create(&request).await.step(REQUEST_STEP)?;
        Ok(())
    }

    /// The request's key is kept for a while, so that each retry finds the same refusal.
    fn refusal(&self, credential: &Credential, reason: &str) -> Failure {
        let mut pending = lock(&self.pending);
        let request = pending.get(&credential.secret);
        if request.is_some_and(|request| request.sent_at.elapsed() >= REFUSAL_LIFETIME) {
            pending.remove(&credential.secret);
        }
        Failure::new("get a certificate", reason)
    }

    fn watch_requests(&self) -> Cache<CertificateSigningRequest> {
        let cluster = &self.session.cluster_name;
        let scope = Scope::labels(format!("{CLUSTER_NAME_LABEL}={cluster},{ADDON_NAME_LABEL}"));
        let requests = Cache::<CertificateSigningRequest>::of(&self.session.hub, scope);
        let queue = self.queue.clone();
        requests.on_change(move |_, old, new| {
            if let Some(request) = new.or(old)
                && let Some(addon) = request.labels().get(ADDON_NAME_LABEL)
            {
                queue.add(addon.clone());
            }
        });
        requests
    }
}

/// The stored certificate, unless it has expired or is for another key, subject or hub.
fn usable_key_pair(
    stored: &SecretContents,
    template: &RequestTemplate,
    hub_hash: &str,
    now: Timestamp,
) -> Option<KeyPair> {
    let pair = stored.key_pair()?;
    let Certificate { subject, not_after, .. } = &pair.certificate;
    let is_from_this_hub =
        stored.annotations.get(ISSUER_ANNOTATION).is_none_or(|it| it == hub_hash);
    let is_usable = is_from_this_hub && *subject == template.subject && now < *not_after;
    is_usable.then_some(pair)
}

fn is_unanswered(request: &CertificateSigningRequest, addon: &str, user: &str) -> bool {
    let conditions = request.status.as_ref().and_then(|status| status.conditions.as_ref());
    request.labels().get(ADDON_NAME_LABEL).is_some_and(|name| name == addon)
        && request.spec.username.as_deref() == Some(user)
        && conditions.is_none_or(Vec::is_empty)
}
