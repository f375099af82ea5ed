//! The cluster's certificate requests. A request's key is stored before the request is sent.

use std::{convert::Infallible, time::Duration};

use jiff::Timestamp;
use k8s_openapi::api::{certificates::v1::CertificateSigningRequest, core::v1::Namespace};
use kube::Client;
use towline_api::{
    credentials::{self, IdentityKind, TOKEN_SIGNER},
    names::{self, ALL_CLUSTERS_GROUP, CLIENT_SIGNER, CLUSTER_NAME_LABEL, CLUSTER_UID_ANNOTATION},
    signing::{self, UNSIGNED, WAY_OUT},
};
use towline_control::{Cache, Failure, Health, Key, Objects, Scope, Step, json};
use towline_pki::{PrivateKey, Subject};

use super::manager::{AGENT_NAME_NOTE, IdentityManager};
use crate::{
    certificate_request::{self, RequestTemplate},
    credential::Credential,
    secret::SecretPatch,
};

/// How long a refusal stands before we ask again, unless its request is deleted sooner.
const REFUSAL_LIFETIME: Duration = Duration::from_secs(600);
const PAUSE_BEFORE_NEXT_REQUEST: Duration = Duration::from_secs(1);

/// A join at a new hub and a renewal at the old one can be under way together.
#[derive(Clone, Copy)]
pub(super) enum Purpose {
    Join,
    Renewal,
}

impl Purpose {
    /// Where in the notes Secret the request's private key is.
    fn note(self) -> &'static str {
        match self {
            Self::Join => "join.key",
            Self::Renewal => "renewal.key",
        }
    }
}

impl IdentityManager<'_> {
    /// Asks for a credential and waits for it, for as long as that takes. `report_unsigned` is given
    /// the problem when an approved request stays unsigned, and `None` with each new request.
    pub(super) async fn request_credential(
        &self,
        purpose: Purpose,
        hub: &Client,
        cluster: &str,
        agent: &str,
        report_unsigned: impl Fn(Option<String>),
    ) -> Result<Credential, Failure> {
        let template = self.request_template(cluster, agent).await?;
        let objects = Objects::of::<CertificateSigningRequest>(hub);
        loop {
            let key = self.stored_or_new_key(purpose).await?;
            let name = Key::global(&template.request_name(&key));
            let request = template
                .request(&key)
                .map_err(|error| Failure::new("make a certificate request", error))?;
            let is_new =
                objects.create_if_absent(&request).await.step("ask the hub for a certificate")?;
            report_unsigned(None);
            let requests = Cache::<CertificateSigningRequest>::of(hub, Scope::named(&name));

            let mut was_pending = is_new;
            let answered = requests.until(&name, |request| {
                let Some(request) = request else { return Some(None) };
                let answer = Credential::in_request(&request, &key, Timestamp::now());
                was_pending |= answer.is_none();
                answer.map(Some)
            });
            let explain_wait = async {
                let is_approved = !is_new && is_approved(&requests, &name).await;
                if !is_approved && matches!(purpose, Purpose::Join) {
                    tracing::info!(request = %name, "waiting for approval; on the hub, run: towline accept {cluster}");
                }
                report_if_unsigned(&requests, &name, self.kind, &report_unsigned).await
            };
            let answer = tokio::select! {
                answer = answered => answer,
                never = explain_wait => match never {},
            };
            match answer {
                Some(Ok(credential)) => return Ok(credential),
                Some(Err(reason)) => {
                    tracing::warn!("certificate request {name} {reason}");
                    // A refusal from before this start may be long past, so it does not delay us.
                    if was_pending {
                        let deleted =
                            requests.until(&name, |request| request.is_none().then_some(()));
                        let _ = tokio::time::timeout(REFUSAL_LIFETIME, deleted).await;
                    }
                    self.forget_request_key(purpose, &key).await?;
                }
                // The request is gone. The hub deletes those that nobody has answered for a day.
                None => {}
            }
            tokio::time::sleep(PAUSE_BEFORE_NEXT_REQUEST).await;
        }
    }

    async fn request_template(
        &self,
        cluster: &str,
        agent: &str,
    ) -> Result<RequestTemplate, Failure> {
        let namespace = Objects::of::<Namespace>(self.local).get(&Key::global("kube-system")).await;
        let namespace = namespace.step("read namespace kube-system")?;
        let uid = namespace.map(|namespace| json::metadata(&namespace, "uid").to_owned());
        let user = names::agent_user(cluster, agent);
        let (signer, subject) = match self.kind {
            IdentityKind::Certificate => (
                CLIENT_SIGNER,
                Subject::new(&user, &[&names::cluster_group(cluster), ALL_CLUSTERS_GROUP]),
            ),
            IdentityKind::Token => {
                let account = credentials::agent_account(&user);
                let account = account.ok_or_else(|| {
                    Failure::new(
                        "ask for a token",
                        format!("no account can be named after agent {agent:?}"),
                    )
                })?;
                (TOKEN_SIGNER, Subject::new(&account, &[]))
            }
        };
        Ok(RequestTemplate {
            name_prefix: format!("{cluster}-"),
            labels: [(CLUSTER_NAME_LABEL.into(), cluster.into())].into(),
            annotations: uid.map(|uid| (CLUSTER_UID_ANNOTATION.into(), uid)).into_iter().collect(),
            signer: signer.into(),
            subject,
            dns_name: None,
            seconds: self.options.certificate_seconds,
        })
    }

    /// The agent name of a join whose request is still pending.
    pub(super) fn pending_agent_name(&self) -> Option<String> {
        let notes = self.notes.contents();
        if notes.bytes(Purpose::Join.note()).is_empty() {
            return None;
        }
        notes.text(AGENT_NAME_NOTE).map(str::to_owned)
    }

    fn stored_key(&self, purpose: Purpose) -> Option<PrivateKey> {
        PrivateKey::from_pem(self.notes.contents().bytes(purpose.note())).ok()
    }

    async fn stored_or_new_key(&self, purpose: Purpose) -> Result<PrivateKey, Failure> {
        if let Some(key) = self.stored_key(purpose) {
            return Ok(key);
        }
        let key = PrivateKey::generate().map_err(|error| Failure::new("make a key", error))?;
        self.notes.write(&SecretPatch::set(purpose.note(), key.pem())).await?;
        Ok(key)
    }

    /// Forgets the stored key if it is this one, so that the next request has a new key.
    pub(super) async fn forget_request_key(
        &self,
        purpose: Purpose,
        key: &PrivateKey,
    ) -> Result<(), Failure> {
        if self.stored_key(purpose).as_ref() != Some(key) {
            return Ok(());
        }
        self.notes.write(&SecretPatch::remove(purpose.note())).await
    }
}

/// Waits until the watch has the request.
async fn is_approved(requests: &Cache<CertificateSigningRequest>, name: &Key) -> bool {
    let request = requests.until(name, |request| request).await;
    certificate_request::is_approved(&request)
}

async fn report_if_unsigned(
    requests: &Cache<CertificateSigningRequest>,
    name: &Key,
    kind: IdentityKind,
    report: impl Fn(Option<String>),
) -> Infallible {
    requests.until(name, |request| request.filter(|it| certificate_request::is_approved(it))).await;
    // The wait starts now, since the time on the approval comes from the hub's clock.
    tokio::time::sleep(signing::PATIENCE).await;
    // While the hub is out of reach, we would not see the certificate.
    let _ = requests.health().wait_for(|health| matches!(health, Health::Live { .. })).await;
    report(Some(match kind {
        IdentityKind::Certificate => format!("certificate request {name} is {UNSIGNED}. {WAY_OUT}"),
        IdentityKind::Token => format!(
            "request {name} is approved, but has no token. Is the hub running, and new enough to issue one?"
        ),
    }));
    std::future::pending().await
}
