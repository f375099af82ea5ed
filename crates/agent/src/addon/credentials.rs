//! Obtains and renews one credential of an add-on, a step at a time.

use std::{
    collections::HashMap,
    sync::{Mutex, OnceLock},
    time::Duration,
};

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::{certificates::v1::CertificateSigningRequest, core::v1::ServiceAccount};
use kube::ResourceExt;
use serde_json::json;
use tokio::time::Instant;
use towline_api::{
    Condition, Conditions,
    cluster::CERTIFICATE_ROTATED,
    names::{ADDON_NAME_LABEL, CLUSTER_NAME_LABEL},
};
use towline_connect::StoredUser;
use towline_control::{Cache, Failure, Key, Next, Objects, Queue, Scope, Step, lock};
use towline_pki::{Certificate, PrivateKey};

use super::wanted::{self, Credential, Kind};
use crate::{
    enrol::{self, Answer, Order},
    join::certificate_kubeconfig,
    secret::{self, Change, Contents},
    session::Session,
};

/// On the Secret, so that it is found even if its add-on goes while the agent is down.
const CLUSTER_LABEL: &str = "towline.dev/addon-of-cluster";
const ADDON_ANNOTATION: &str = "towline.dev/addon";
/// Who issued the credential: it is useless at another hub, or for another service account.
const ISSUER_ANNOTATION: &str = "towline.dev/issued-by";
const RENEW_ANNOTATION: &str = "towline.dev/renew-at";
const MAX_PENDING_REQUESTS: usize = 10;
const AFTER_REFUSAL: Duration = Duration::from_secs(600);
const LEAST_INTERVAL: Duration = Duration::from_secs(2);

pub(super) struct Issuer<'a> {
    session: &'a Session<'a>,
    queue: Queue<String>,
    pub(super) secrets: Cache<Contents>,
    /// Watched from the first request on.
    requests: OnceLock<Cache<CertificateSigningRequest>>,
    pending: Mutex<HashMap<Key, Pending>>,
}

#[derive(Clone)]
struct Pending {
    addon: String,
    order: Order,
    key: PrivateKey,
    since: Instant,
}

pub(super) fn addon_of(secret: &Contents) -> Option<&str> {
    secret.annotations.get(ADDON_ANNOTATION).map(String::as_str)
}

impl<'a> Issuer<'a> {
    pub(super) fn new(session: &'a Session<'a>, queue: &Queue<String>) -> Self {
        let secrets = secret::watch(
            session.local,
            Scope::labels(format!("{CLUSTER_LABEL}={}", session.name)),
        );
        let waker = queue.clone();
        secrets.on_change(move |_, old, new| {
            [old, new]
                .into_iter()
                .flatten()
                .filter_map(addon_of)
                .for_each(|addon| waker.add(addon.to_owned()));
        });
        Self {
            session,
            queue: queue.clone(),
            secrets,
            requests: OnceLock::new(),
            pending: Mutex::default(),
        }
    }

    pub(super) fn forget_requests(&self, addon: &str, keep: &[Key]) {
        lock(&self.pending)
            .retain(|secret, pending| pending.addon != addon || keep.contains(secret));
    }

    /// Takes the next step, and notes in `conditions` what came of it.
    pub(super) async fn keep(
        &self,
        credential: &Credential,
        conditions: &mut Conditions,
    ) -> Result<Next, Failure> {
        let (type_, failed, outcome) = match &credential.kind {
            Kind::Certificate { order, kubeconfig } => {
                let outcome = self.certificate(credential, order, *kubeconfig, conditions).await;
                (CERTIFICATE_ROTATED, "ClientCertificateUpdateFailed", outcome)
            }
            Kind::Token => {
                ("TokenRefreshed", "TokenCreationFailed", self.token(credential, conditions).await)
            }
        };
        if let Err(failure) = &outcome {
            conditions
                .set(Condition::new(type_, false, failed, failure.to_string()), Timestamp::now());
        }
        outcome
    }

    async fn certificate(
        &self,
        credential: &Credential,
        order: &Order,
        with_kubeconfig: bool,
        conditions: &mut Conditions,
    ) -> Result<Next, Failure> {
        let (now, identity) = (Timestamp::now(), self.session.identity.borrow().clone());
        let stored = self.stored(&credential.secret).await?;
        let held = Certificate::from_pem(stored.bytes("tls.crt"))
            .ok()
            .zip(PrivateKey::from_pem(stored.bytes("tls.key")).ok());
        let is_from_this_hub =
            stored.annotations.get(ISSUER_ANNOTATION).is_none_or(|hub| *hub == identity.hub_hash);
        let held = held.filter(|(c, key)| {
            c.is_for(key) && c.subject == order.subject && now < c.not_after && is_from_this_hub
        });
        let store = async |(certificate, key): &(Certificate, PrivateKey)| {
            let mut change = self.change(credential, &identity.hub_hash, None);
            change.data.extend([
                (
                    "kubeconfig",
                    with_kubeconfig.then(|| certificate_kubeconfig(&identity.route).into()),
                ),
                ("tls.crt", Some(certificate.pem().into())),
                ("tls.key", Some(key.pem().into())),
                ("token", None),
            ]);
            change.write(&self.secrets, &credential.secret).await
        };
        if let Some(held) = &held {
            store(held).await?;
            let due = enrol::renewal_time(&held.0, &held.1);
            if now < due {
                lock(&self.pending).remove(&credential.secret);
                let message = format!("The certificate lasts until {}.", held.0.not_after);
                if !conditions.is_true(CERTIFICATE_ROTATED) {
                    conditions.set(
                        Condition::new(
                            CERTIFICATE_ROTATED,
                            true,
                            "ClientCertificateUpdated",
                            message,
                        ),
                        now,
                    );
                }
                return Ok(Next::After(enrol::time_to(due)));
            }
        }
        let Some(issued) = self.request(credential, order).await? else {
            return Ok(Next::Idle);
        };
        // A signer that shortens or renames what we ask for must not set off a flood of requests.
        let is_better = issued.0.subject == order.subject
            && held.is_none_or(|held| issued.0.not_after > held.0.not_after);
        if !is_better {
            return self.refused(
                credential,
                "the signer issued a certificate with another subject, or no more time",
            );
        }
        store(&issued).await?;
        lock(&self.pending).remove(&credential.secret);
        let message = format!("The certificate lasts until {}.", issued.0.not_after);
        conditions.set(
            Condition::new(CERTIFICATE_ROTATED, true, "ClientCertificateUpdated", message),
            now,
        );
        Ok(Next::After(LEAST_INTERVAL))
    }

    /// The certificate, once the request for it has been answered.
    async fn request(
        &self,
        credential: &Credential,
        order: &Order,
    ) -> Result<Option<(Certificate, PrivateKey)>, Failure> {
        let (requests, step) = (self.requests().await?, "ask for a certificate");
        let known = lock(&self.pending)
            .get(&credential.secret)
            .filter(|p| p.order == *order)
            .map(|p| p.key.clone());
        let key = known
            .map_or_else(PrivateKey::generate, Ok)
            .map_err(|error| Failure::new(step, error))?;
        let name = Key::global(&order.request_name(&key));
        match requests.get(&name).map(|request| enrol::answer(&request, &key, Timestamp::now())) {
            Some(Answer::Issued(certificate)) => return Ok(Some((certificate, key))),
            Some(Answer::Dead(reason)) => {
                return self.refused(credential, &format!("request {name} {reason}"));
            }
            Some(Answer::Pending) => return Ok(None),
            None => {}
        }
        let user = self.session.identity.borrow().user();
        let is_ours_and_open = |request: &CertificateSigningRequest| {
            request.labels().get(ADDON_NAME_LABEL) == Some(&credential.addon)
                && request.spec.username.as_ref() == Some(&user)
                && request
                    .status
                    .as_ref()
                    .and_then(|status| status.conditions.as_ref())
                    .is_none_or(Vec::is_empty)
        };
        if requests.all().iter().filter(|(_, request)| is_ours_and_open(request)).count()
            >= MAX_PENDING_REQUESTS
        {
            return Err(Failure::new(
                step,
                format!("{MAX_PENDING_REQUESTS} earlier requests still wait for approval"),
            ));
        }
        let request = order.request(&key).map_err(|error| Failure::new(step, error))?;
        let pending = Pending {
            addon: credential.addon.clone(),
            order: order.clone(),
            key,
            since: Instant::now(),
        };
        lock(&self.pending).insert(credential.secret.clone(), pending);
        requests.create(&request).await.step(step).map(|_| None)
    }

    fn refused<T>(&self, credential: &Credential, reason: &str) -> Result<T, Failure> {
        lock(&self.pending).retain(|secret, pending| {
            *secret != credential.secret || pending.since.elapsed() < AFTER_REFUSAL
        });
        Err(Failure::new("get a certificate", reason))
    }

    async fn requests(&self) -> Result<&Cache<CertificateSigningRequest>, Failure> {
        let requests = self.requests.get_or_init(|| {
            let scope = Scope::labels(format!(
                "{CLUSTER_NAME_LABEL}={},{ADDON_NAME_LABEL}",
                self.session.name
            ));
            let (requests, waker) = (
                Cache::<CertificateSigningRequest>::of(&self.session.hub, scope),
                self.queue.clone(),
            );
            requests.on_change(move |_, old, new| {
                new.or(old)
                    .and_then(|r| r.labels().get(ADDON_NAME_LABEL))
                    .into_iter()
                    .for_each(|addon| waker.add(addon.clone()));
            });
            requests
        });
        match requests.is_current().await {
            true => Ok(requests),
            false => Err(Failure::new(
                "ask for a certificate",
                "the hub's certificate requests cannot be read",
            )),
        }
    }

    async fn token(
        &self,
        credential: &Credential,
        conditions: &mut Conditions,
    ) -> Result<Next, Failure> {
        // The add-on's manager passes the account's UID only within this message.
        let ready = conditions
            .get("TokenInfrastructureReady")
            .filter(|_| conditions.is_true("TokenInfrastructureReady"));
        let Some((uid, _)) =
            ready.and_then(|ready| ready.message.split_once("UID: ")?.1.split_once(')'))
        else {
            return Ok(Next::Idle);
        };
        let (now, uid, stored) =
            (Timestamp::now(), uid.to_owned(), self.stored(&credential.secret).await?);
        let due = stored
            .annotations
            .get(RENEW_ANNOTATION)
            .and_then(|time| time.parse::<Timestamp>().ok());
        let due =
            due.filter(|due| now < *due && stored.annotations.get(ISSUER_ANNOTATION) == Some(&uid));
        let (token, due) = match stored.text("token").zip(due) {
            Some((token, due)) => (token.to_owned(), due),
            None => self.new_token(&credential.addon, now).await?,
        };
        let kubeconfig =
            self.session.identity.borrow().route.kubeconfig(&StoredUser::TokenFile("token"));
        let mut change = self.change(credential, &uid, Some(due));
        change.data.extend([
            ("kubeconfig", Some(kubeconfig.into())),
            ("token", Some(token.into())),
            ("tls.crt", None),
            ("tls.key", None),
        ]);
        change.write(&self.secrets, &credential.secret).await?;
        conditions.set(
            Condition::new(
                "TokenRefreshed",
                true,
                "AddonTokenRefreshed",
                format!("The token is renewed at {due}."),
            ),
            now,
        );
        Ok(Next::After(enrol::time_to(due).max(LEAST_INTERVAL)))
    }

    /// A token, and the time when a fifth of its life will be left.
    async fn new_token(&self, addon: &str, now: Timestamp) -> Result<(String, Timestamp), Failure> {
        let account = wanted::service_account(&self.session.name, addon);
        let step = format!("get a token for service account {account}");
        let request =
            json!({ "spec": { "expirationSeconds": self.session.options.addon_token_seconds } });
        let accounts = Objects::of::<ServiceAccount>(&self.session.hub);
        let answer = accounts.post_subresource(&account, "token", &request).await.step(&step)?;
        let lifetime = answer["spec"]["expirationSeconds"]
            .as_i64()
            .map(|seconds| SignedDuration::from_secs(seconds / 5 * 4));
        let due = lifetime.and_then(|lifetime| {
            Timestamp::from_second(now.as_second()).ok()?.checked_add(lifetime).ok()
        });
        answer["status"]["token"]
            .as_str()
            .map(str::to_owned)
            .zip(due)
            .ok_or_else(|| Failure::new(&step, "the answer holds none"))
    }

    /// A Secret that OCM's agent wrote lacks our label, so the cache doesn't have it.
    async fn stored(&self, secret: &Key) -> Result<Contents, Failure> {
        if let Some(contents) = self.secrets.get(secret) {
            return Ok((*contents).clone());
        }
        let live =
            self.secrets.objects().get(secret).await.step(format_args!("read Secret {secret}"))?;
        Ok(live.and_then(Contents::read).unwrap_or_default())
    }

    fn change(&self, credential: &Credential, issuer: &str, renew_at: Option<Timestamp>) -> Change {
        Change {
            data: vec![("cluster-name", Some(self.session.name.clone().into()))],
            labels: vec![(CLUSTER_LABEL, self.session.name.clone())],
            annotations: vec![
                (ADDON_ANNOTATION, Some(credential.addon.clone())),
                (ISSUER_ANNOTATION, Some(issuer.to_owned())),
                (RENEW_ANNOTATION, renew_at.map(|time| time.to_string())),
            ],
        }
    }
}
