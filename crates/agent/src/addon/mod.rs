//! Add-ons: their credentials for the hub, and whether they are alive.

mod credentials;
mod lease;
mod wanted;

use std::{convert::Infallible, sync::Arc};

use jiff::Timestamp;
use serde_json::Value;
use towline_api::{
    ConditionStatus,
    addon::{Driver, ManagedClusterAddOn, ManagedClusterAddOnStatus, RegistrationType},
    cluster::AVAILABLE,
};
use towline_control::{Cache, Failure, Key, Next, Queue, Scope, Step};

use self::{credentials::Issuer, lease::Leases};
use crate::session::Session;

const WORKERS: usize = 4;

pub(crate) async fn run(session: &Session<'_>) -> Infallible {
    let addons = Cache::of(&session.hub, Scope::namespace(&session.name));
    let queue = Queue::of_names(addons.objects(), &session.name);
    let waker = queue.clone();
    addons.on_change(move |key, _, _| waker.add(key.name.clone()));
    let keeper = AddOns {
        session,
        addons,
        issuer: Issuer::new(session, &queue),
        leases: Leases::new(&queue),
    };
    tokio::join!(keeper.addons.synced(), keeper.issuer.secrets.synced());

    // Reports wait until the hub hears us again.
    let on_news = async {
        loop {
            let was_heard = is_heard(session);
            session.until(|_| is_heard(session) != was_heard).await;
            keeper.addons.all().into_iter().for_each(|(key, _)| queue.add(key.name));
        }
    };
    tokio::select! {
        never = queue.run("add-on", WORKERS, async |name: String| keeper.reconcile(&name).await) => never,
        never = on_news => never,
    }
}

/// While the hub calls the cluster Unknown, it calls its add-ons so too.
fn is_heard(session: &Session<'_>) -> bool {
    session
        .cluster()
        .is_some_and(|c| c.conditions().status(AVAILABLE) != Some(ConditionStatus::Unknown))
}

struct AddOns<'a> {
    session: &'a Session<'a>,
    addons: Cache<ManagedClusterAddOn>,
    issuer: Issuer<'a>,
    leases: Leases,
}

impl AddOns<'_> {
    async fn reconcile(&self, name: &str) -> Result<Next, Failure> {
        let key = Key::new(&self.session.name, name);
        let Some(addon) = self.addons.get(&key) else {
            if self.addons.is_absent(&key) {
                self.leases.forget(name);
                self.remove_secrets(name, &[]).await?;
            }
            return Ok(Next::Idle);
        };
        let addon = self.state_driver(&addon).await?;
        let mut status = addon.status_or_default();
        let wanted = wanted::credentials(self.session, name, &addon);
        let mut outcome = Ok(Next::Idle);
        for credential in &wanted {
            let kept = self.issuer.keep(credential, &mut status.conditions).await;
            outcome = outcome.and_then(|next| Ok(next.min(kept?)));
        }
        // A terminating add-on may need its credentials to clean up.
        if addon.metadata.deletion_timestamp.is_none() {
            self.remove_secrets(name, &wanted.iter().map(|c| c.secret.clone()).collect::<Vec<_>>())
                .await?;
        }
        let (available, recheck) = self.leases.judge(self.session.local, name, &addon).await;
        if let Some(available) = available.filter(|_| is_heard(self.session)) {
            status.conditions.set(available, Timestamp::now());
        }
        self.write(&addon, &status).await?;
        outcome.map(|next| next.min(recheck))
    }

    /// Tells the add-on's manager what kind of credential to prepare for.
    async fn state_driver(
        &self,
        addon: &Arc<ManagedClusterAddOn>,
    ) -> Result<Arc<ManagedClusterAddOn>, Failure> {
        let driver = self.session.options.addon_driver;
        let mut status = addon.status_or_default();
        if let Some(first) =
            status.registrations.iter_mut().find(|r| r.type_ == RegistrationType::KubeClient)
        {
            let client = first.kube_client.get_or_insert_default();
            client.driver = Some(driver);
            if driver == Driver::Token {
                let account = wanted::service_account(&self.session.name, &Key::of(&**addon).name);
                client.subject.user =
                    format!("system:serviceaccount:{}:{}", account.namespace, account.name);
                client.subject.groups.clear();
            }
        }
        self.write(addon, &status).await
    }

    async fn write(
        &self,
        addon: &Arc<ManagedClusterAddOn>,
        status: &ManagedClusterAddOnStatus,
    ) -> Result<Arc<ManagedClusterAddOn>, Failure> {
        self.addons
            .patch_status(addon, Some(&addon.status_or_default()), status)
            .await
            .step("update its status")
    }

    async fn remove_secrets(&self, addon: &str, keep: &[Key]) -> Result<(), Failure> {
        self.issuer.forget_requests(addon, keep);
        for (key, contents) in self.issuer.secrets.all() {
            if credentials::addon_of(&contents) == Some(addon) && !keep.contains(&key) {
                let deleted = self.issuer.secrets.objects().delete(&key, Value::Null).await;
                deleted.step(format_args!("delete Secret {key}"))?;
            }
        }
        Ok(())
    }
}
