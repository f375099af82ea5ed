use std::{collections::BTreeMap, time::Duration};

use jiff::Timestamp;
use towline_api::quota::FederatedResourceQuota;
use towline_control::{Controller, Key, Next, ObjectRef, Outcome, Step, Watches};

use super::plan;
use crate::propagation::{caches::Caches, side_works, watches::is_binding_changed};

/// Each of the namespace's bindings changes the status.
const PAUSE: Duration = Duration::from_millis(250);

pub(in crate::propagation) struct QuotaController<'a>(pub(in crate::propagation) &'a Caches);

impl Controller for QuotaController<'_> {
    type Key = Key;
    const NAME: &'static str = "quotas";

    fn watches(&self) -> Watches<Key> {
        let of_bindings = self.0.quotas.clone();
        let of_clusters = self.0.quotas.clone();
        Watches::new()
            .map_ignoring_status(&self.0.quotas, Key::clone)
            .map(&self.0.works.cache, |_, work| {
                side_works::owner_of::<FederatedResourceQuota>(work)
            })
            .on_change(&self.0.bindings.namespaced, move |queue, key, old, new| {
                let quotas = of_bindings.in_namespace(&key.namespace);
                if !quotas.is_empty() && is_binding_changed(old, new) {
                    queue.add_all(quotas.into_iter().map(|(key, _)| key));
                }
            })
            .on_change(&self.0.clusters, move |queue, _, old, new| {
                if old.map(|it| it.spec.hub_accepts_client)
                    != new.map(|it| it.spec.hub_accepts_client)
                {
                    of_clusters.each(|key, _| queue.add(key.clone()));
                }
            })
    }

    async fn reconcile(&self, key: &Key) -> Outcome {
        let caches = self.0;
        let owner = side_works::owner_id::<FederatedResourceQuota>(key);
        let Some(quota) = caches.quotas.get(key) else {
            if caches.quotas.is_absent(key) {
                caches.usage.forget(&key.namespace);
                side_works::sync(caches, &owner, &BTreeMap::new()).await?;
            }
            return Ok(Next::Idle);
        };
        let wanted = plan::works(&quota).step("make its ResourceQuotas")?;
        let synced = side_works::sync(caches, &owner, &wanted).await;
        let scheduled = caches.usage.of(&key.namespace).total.clone();
        let works = caches.works_named(&owner.work_name());
        let status =
            plan::status(&quota, &scheduled, &works, &caches.members.all(), Timestamp::now());
        caches
            .quotas
            .patch_status(&quota, quota.status.as_ref(), &status)
            .await
            .step("update its status")?;
        synced?;
        Ok(Next::Idle)
    }

    fn object(&self, key: &Key) -> Option<ObjectRef> {
        Some(self.0.quotas.object_ref(key))
    }

    fn pause_after(&self, _: &Key) -> Duration {
        PAUSE
    }
}
