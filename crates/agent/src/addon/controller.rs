use std::{convert::Infallible, sync::Arc, time::Duration};

use jiff::Timestamp;
use serde_json::Value;
use towline_api::{
    ConditionStatus, Conditions,
    addon::{ManagedClusterAddOn, ManagedClusterAddOnStatus},
    addon_versions::{self, in_both_versions},
    cluster::{AVAILABLE, CERTIFICATE_ROTATED, ManagedCluster},
};
use towline_control::{
    Because, Cache, Controller, Failure, Key, Next, ObjectRef, Objects, Outcome, Queue, Scope,
    Step, Unfinished, Watches,
};

use super::{
    certificates::{CertificateState, Certificates},
    hosted::HostedSecrets,
    leases::LeaseWatches,
    plan::{self, Credential, CredentialKind, Settings},
    secrets::{self, CredentialSecrets},
    status, tokens,
};
use crate::{certificate_request::RequestTemplate, session::Session, wall_clock};

/// A credential can be due as soon as it is issued, which must not become a busy loop.
const MIN_RENEWAL_INTERVAL: Duration = Duration::from_secs(2);
const RECHECK_LEASE_WATCH: Duration = Duration::from_secs(10);
const RECHECK_PAUSE: Duration = Duration::from_secs(5);

pub(crate) struct AddOnController<'a> {
    session: &'a Session<'a>,
    settings: Settings<'a>,
    /// The watches of leases and certificate requests start later, and add to this queue too.
    queue: Queue<String>,
    addons: Cache<ManagedClusterAddOn>,
    secrets: CredentialSecrets<'a>,
    /// Only an agent that runs outside its cluster has them.
    hosted_secrets: Option<HostedSecrets<'a>>,
    certificates: Certificates<'a>,
    leases: LeaseWatches,
}

impl Controller for AddOnController<'_> {
    /// An add-on's name.
    type Key = String;

    const NAME: &'static str = "add-on";
    const WORKERS: usize = 4;
    /// A credential must be renewed in time even while a watch is down. A Secret is deleted only
    /// for what a complete list or an event from the hub has shown.
    const RUNS_ON_STALE_CACHES: bool = true;

    fn watches(&self) -> Watches<String> {
        Watches::with_queue(&self.queue)
            .on_each_and_change(&self.addons, |queue, key, _, _| queue.add(key.name.clone()))
            .map(&self.secrets.cache, |_, secret| secrets::addon_of(secret).map(str::to_owned))
            .reads(&self.session.clusters)
    }

    /// Queues every add-on when the hub starts or stops hearing the cluster's heartbeats.
    async fn other_triggers(&self, queue: &Queue<String>) -> Infallible {
        loop {
            let was_reachable = is_reachable(self.session.cluster().as_deref());
            self.session.until(|cluster| is_reachable(cluster) != was_reachable).await;
            queue.add_all(self.addons.all().into_iter().map(|(key, _)| key.name));
        }
    }

    async fn reconcile(&self, name: &String) -> Outcome {
        let key = Key::new(&self.session.cluster_name, name);
        let Some(addon) = self.addons.get(&key) else {
            if self.addons.is_absent(&key) {
                self.leases.stop(name);
                self.delete_credentials_but(name, false, &[]).await?;
            }
            return Ok(Next::Idle);
        };
        let with_driver = plan::status_with_driver(&addon, &self.settings);
        let addon = self.write_status(&addon, &with_driver).await?;
        let mut status = addon.status_or_default();

        // One credential that fails or waits holds back neither the others nor the status.
        let credentials = plan::credentials(&addon, &self.settings);
        let is_hosted = self.hosted_secrets.is_some() && addon.hosting_cluster().is_some();
        let mut outcome = Ok(Next::Idle);
        for credential in &credentials {
            outcome =
                combine(outcome, self.ensure(credential, is_hosted, &mut status.conditions).await);
        }
        // A terminating add-on may need its credentials to clean up.
        if addon.metadata.deletion_timestamp.is_none() {
            let wanted: Vec<_> = credentials.into_iter().map(|it| it.secret).collect();
            self.delete_credentials_but(name, is_hosted, &wanted).await?;
        }
        let recheck = self.check_lease(name, &addon, is_hosted, &mut status.conditions).await;
        self.write_status(&addon, &status).await?;
        combine(outcome, Ok(recheck))
    }

    fn object(&self, name: &String) -> Option<ObjectRef> {
        Some(self.addons.object_ref(&Key::new(&self.session.cluster_name, name)))
    }
}

impl<'a> AddOnController<'a> {
    pub(crate) fn new(session: &'a Session<'a>, is_hosted: bool) -> Self {
        let cluster = &session.cluster_name;
        let queue = Queue::default();
        Self {
            session,
            settings: Settings {
                cluster,
                driver: session.options.addon_driver,
                certificate_seconds: session.options.certificate_seconds,
            },
            addons: Cache::start(
                Objects::of::<ManagedClusterAddOn>(&session.hub),
                Scope::namespace(cluster),
                read_addon,
            ),
            secrets: CredentialSecrets::watch(session.local, cluster, ""),
            hosted_secrets: is_hosted.then(|| HostedSecrets::new(session, &queue)),
            certificates: Certificates::new(session, &queue),
            leases: LeaseWatches::new(&queue),
            queue,
        }
    }

    /// Takes the next step for one credential, and notes in `conditions` what came of it.
    async fn ensure(
        &self,
        credential: &Credential,
        is_hosted: bool,
        conditions: &mut Conditions,
    ) -> Outcome {
        let secrets = match self.hosted_secrets.as_ref().filter(|_| is_hosted) {
            Some(hosted) => hosted.open(&credential.secret.namespace).await,
            None => Ok(self.secrets.clone()),
        };
        let secrets = secrets.inspect_err(|failure| {
            let failed = match credential.kind {
                CredentialKind::Certificate { .. } => status::certificate_failed(failure),
                CredentialKind::Token => status::token_failed(failure),
            };
            conditions.set(failed, Timestamp::now());
        })?;
        let outcome = match &credential.kind {
            CredentialKind::Certificate { request, with_kubeconfig } => {
                self.ensure_certificate(&secrets, credential, request, *with_kubeconfig, conditions)
                    .await
            }
            CredentialKind::Token => self.ensure_token(&secrets, credential, conditions).await,
        };
        combine(outcome, self.restart_pods_if_due(&secrets, &credential.secret).await)
    }

    async fn restart_pods_if_due(&self, secrets: &CredentialSecrets<'_>, secret: &Key) -> Outcome {
        let Some(change) = secrets.pending_restart(secret) else { return Ok(Next::Idle) };
        if self.session.cluster().is_some_and(|cluster| cluster.pause().is_some()) {
            return Ok(Next::After(RECHECK_PAUSE));
        }
        secrets.restart_pods(secret, &change).await.because("RestartFailed")?;
        Ok(Next::Idle)
    }

    async fn ensure_certificate(
        &self,
        secrets: &CredentialSecrets<'_>,
        credential: &Credential,
        request: &RequestTemplate,
        with_kubeconfig: bool,
        conditions: &mut Conditions,
    ) -> Outcome {
        match self.certificates.ensure(secrets, credential, request, with_kubeconfig).await {
            Ok(CertificateState::Valid { expiry, renew_at }) => {
                // An add-on's certificates share one condition, and must not take turns in it.
                if !conditions.is_true(CERTIFICATE_ROTATED) {
                    conditions.set(status::certificate_valid(expiry), Timestamp::now());
                }
                Ok(Next::After(wall_clock::wait_towards(renew_at)))
            }
            Ok(CertificateState::Requested) => {
                Err(Unfinished::waiting("CertificateRequested", "its request has no answer yet"))
            }
            Ok(CertificateState::Issued { expiry }) => {
                conditions.set(status::certificate_valid(expiry), Timestamp::now());
                Ok(Next::After(MIN_RENEWAL_INTERVAL))
            }
            Err(failure) => {
                conditions.set(status::certificate_failed(&failure), Timestamp::now());
                Err(failure).because("ClientCertificateUpdateFailed")
            }
        }
    }

    async fn ensure_token(
        &self,
        secrets: &CredentialSecrets<'_>,
        credential: &Credential,
        conditions: &mut Conditions,
    ) -> Outcome {
        let Some(account_uid) = plan::service_account_uid(conditions) else {
            let message = "its manager has not prepared a service account yet";
            return Err(Unfinished::waiting("ServiceAccountNotReady", message));
        };
        match tokens::ensure(self.session, secrets, credential, account_uid).await {
            Ok(renew_at) => {
                conditions.set(status::token_valid(renew_at), Timestamp::now());
                Ok(Next::After(wall_clock::wait_towards(renew_at).max(MIN_RENEWAL_INTERVAL)))
            }
            Err(failure) => {
                conditions.set(status::token_failed(&failure), Timestamp::now());
                Err(failure).because("TokenCreationFailed")
            }
        }
    }

    /// Sets the `Available` condition, if it is the agent's to set, and returns when to look again.
    async fn check_lease(
        &self,
        name: &str,
        addon: &ManagedClusterAddOn,
        is_hosted: bool,
        conditions: &mut Conditions,
    ) -> Next {
        let Some(key) = plan::lease_key(addon) else {
            self.leases.stop(name);
            return Next::Idle;
        };
        let client = if is_hosted { self.session.home } else { self.session.local };
        let leases = self.leases.watch(client, is_hosted, &key);
        if !leases.is_current().await {
            return Next::After(RECHECK_LEASE_WATCH);
        }
        let now = Timestamp::now();
        let (available, expiry) = plan::availability(&key, leases.get(&key).as_deref(), now);
        // While the hub calls the cluster unreachable, it would set the condition back to `Unknown`.
        if is_reachable(self.session.cluster().as_deref()) {
            conditions.set(available, now);
        }
        expiry.map_or(Next::Idle, |expiry| Next::After(wall_clock::wait_towards(expiry)))
    }

    async fn write_status(
        &self,
        addon: &Arc<ManagedClusterAddOn>,
        status: &ManagedClusterAddOnStatus,
    ) -> Result<Arc<ManagedClusterAddOn>, Failure> {
        let old = in_both_versions(&addon.status_or_default());
        let new = in_both_versions(status);
        self.addons.patch_status(addon, Some(&old), &new).await.step("update its status")
    }

    /// `is_hosted` says on which of the two clusters the Secrets in `keep` are.
    async fn delete_credentials_but(
        &self,
        addon: &str,
        is_hosted: bool,
        keep: &[Key],
    ) -> Result<(), Failure> {
        self.certificates.forget_requests(addon, keep);
        let (local, hosted) = if is_hosted { (&[][..], keep) } else { (keep, &[][..]) };
        self.secrets.delete_all_but(addon, local).await?;
        for secrets in self.hosted_secrets.iter().flat_map(HostedSecrets::all) {
            secrets.delete_all_but(addon, hosted).await?;
        }
        Ok(())
    }
}

/// Its manager may have written either version's fields.
fn read_addon(mut addon: Value) -> Option<ManagedClusterAddOn> {
    addon_versions::complete(&mut addon);
    towline_control::typed(addon).ok()
}

/// Whether the hub hears the cluster's heartbeats.
fn is_reachable(cluster: Option<&ManagedCluster>) -> bool {
    cluster.is_some_and(|it| it.conditions().status(AVAILABLE) != Some(ConditionStatus::Unknown))
}

/// The outcome of two independent steps. A failure counts before a wait, and a wait before success.
fn combine(first: Outcome, second: Outcome) -> Outcome {
    match (first, second) {
        (Ok(first), Ok(second)) => Ok(first.min(second)),
        (Err(failed @ Unfinished::Retrying { .. }), _)
        | (_, Err(failed @ Unfinished::Retrying { .. })) => Err(failed),
        (Err(waiting), Ok(Next::After(wait))) | (Ok(Next::After(wait)), Err(waiting)) => {
            Err(waiting.recheck_after(wait))
        }
        (Err(waiting), _) | (_, Err(waiting)) => Err(waiting),
    }
}
