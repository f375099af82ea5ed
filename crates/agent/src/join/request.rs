//! The cluster's certificate requests. A request's key is stored before the request is sent.

use std::{convert::Infallible, sync::Arc, time::Duration};

use jiff::Timestamp;
use k8s_openapi::api::{certificates::v1::CertificateSigningRequest, core::v1::Namespace};
use kube::Client;
use towline_api::{
    names::{self, ALL_CLUSTERS_GROUP, CLIENT_SIGNER, CLUSTER_NAME_LABEL, CLUSTER_UID_ANNOTATION},
    signing::{self, UNSIGNED, WAY_OUT},
};
use towline_control::{Cache, Failure, Health, Key, Objects, Scope, Step, json};
use towline_pki::{Certificate, PrivateKey, Subject};

use super::Membership;
use crate::{
    enrol::{self, Answer, Order},
    secret::Change,
};

/// How long a refusal stands before we ask again, unless its request is deleted sooner.
const AFTER_REFUSAL: Duration = Duration::from_secs(600);

/// A join at a new hub and a renewal at the old one can be under way together.
#[derive(Clone, Copy)]
pub(super) enum Purpose {
    Join,
    Renewal,
}

impl Purpose {
    fn note(self) -> &'static str {
        match self {
            Self::Join => "join.key",
            Self::Renewal => "renewal.key",
        }
    }
}

impl Membership<'_> {
    /// Asks for a certificate and waits for it, for as long as that takes. `report` is given
    /// the problem when an approved request stays unsigned, and `None` with each new request.
    pub(super) async fn certificate(
        &self,
        purpose: Purpose,
        hub: &Client,
        (cluster, agent): (&str, &str),
        report: impl Fn(Option<String>),
    ) -> Result<(Certificate, PrivateKey), Failure> {
        let order = self.order(cluster, agent).await?;
        loop {
            let key = self.request_key(purpose).await?;
            let name = Key::global(&order.request_name(&key));
            let request = order
                .request(&key)
                .map_err(|error| Failure::new("make a certificate request", error))?;
            let objects = Objects::of::<CertificateSigningRequest>(hub);
            let is_new =
                objects.create_if_absent(&request).await.step("ask the hub for a certificate")?;
            let mut was_pending = is_new;
            report(None);
            let requests = Cache::<CertificateSigningRequest>::of(hub, Scope::named(&name));

            let settled = |request: Option<Arc<_>>| match request
                .map(|r| enrol::answer(&r, &key, Timestamp::now()))
            {
                Some(Answer::Pending) => {
                    was_pending = true;
                    None
                }
                other => Some(other),
            };
            let explain_wait = async {
                let approval = |request: Option<Arc<CertificateSigningRequest>>| {
                    request.map(|request| enrol::is_approved(&request))
                };
                let is_approved = !is_new && requests.until(&name, approval).await;
                if !is_approved && matches!(purpose, Purpose::Join) {
                    tracing::info!(request = %name, "waiting for approval; on the hub, run: towline accept {cluster}");
                }
                report_if_unsigned(&requests, &name, &report).await
            };
            let answer = tokio::select! {
                answer = requests.until(&name, settled) => answer,
                never = explain_wait => match never {},
            };
            match answer {
                Some(Answer::Issued(certificate)) => return Ok((certificate, key)),
                Some(Answer::Dead(reason)) => {
                    tracing::warn!("certificate request {name} {reason}");
                    // A refusal from before this start, or long past, doesn't hold us up.
                    if was_pending {
                        let deleted =
                            requests.until(&name, |request| request.is_none().then_some(()));
                        let _ = tokio::time::timeout(AFTER_REFUSAL, deleted).await;
                    }
                    self.forget_request_for(purpose, &key).await?;
                    tokio::time::sleep(Duration::from_secs(1)).await;
                }
                // The hub clears away requests that nobody has answered for a day.
                _ => tokio::time::sleep(Duration::from_secs(1)).await,
            }
        }
    }

    async fn order(&self, cluster: &str, agent: &str) -> Result<Order, Failure> {
        let namespace = Objects::of::<Namespace>(self.local).get(&Key::global("kube-system")).await;
        let namespace = namespace.step("read namespace kube-system")?;
        let uid = namespace.map(|namespace| json::metadata(&namespace, "uid").to_owned());
        Ok(Order {
            name_prefix: format!("{cluster}-"),
            labels: [(CLUSTER_NAME_LABEL.into(), cluster.into())].into(),
            annotations: uid.map(|uid| (CLUSTER_UID_ANNOTATION.into(), uid)).into_iter().collect(),
            signer: CLIENT_SIGNER.into(),
            subject: Subject::new(
                &names::agent_user(cluster, agent),
                &[&names::cluster_group(cluster), ALL_CLUSTERS_GROUP],
            ),
            dns_name: None,
            seconds: self.options.certificate_seconds,
        })
    }

    fn noted_key(&self, purpose: Purpose) -> Option<PrivateKey> {
        PrivateKey::from_pem(self.notes.contents().bytes(purpose.note())).ok()
    }

    async fn request_key(&self, purpose: Purpose) -> Result<PrivateKey, Failure> {
        if let Some(key) = self.noted_key(purpose) {
            return Ok(key);
        }
        let key = PrivateKey::generate().map_err(|error| Failure::new("make a key", error))?;
        self.notes.write(&Change::data([(purpose.note(), Some(key.pem().into()))])).await?;
        Ok(key)
    }

    pub(super) async fn forget_request_for(
        &self,
        purpose: Purpose,
        key: &PrivateKey,
    ) -> Result<(), Failure> {
        match self.noted_key(purpose).as_ref() == Some(key) {
            true => self.notes.write(&Change::data([(purpose.note(), None)])).await,
            false => Ok(()),
        }
    }
}

async fn report_if_unsigned(
    requests: &Cache<CertificateSigningRequest>,
    name: &Key,
    report: impl Fn(Option<String>),
) -> Infallible {
    requests.until(name, |request| request.filter(|it| enrol::is_approved(it))).await;
    // The approval's own time is by the hub's clock.
    tokio::time::sleep(signing::PATIENCE).await;
    // While the hub is out of reach, we would not see the certificate.
    let _ = requests.health().wait_for(|health| matches!(health, Health::Live { .. })).await;
    report(Some(format!("certificate request {name} is {UNSIGNED}. {WAY_OUT}")));
    std::future::pending().await
}
