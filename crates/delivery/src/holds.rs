//! When a work is left as it is: while the cluster is paused, and after a restore of the hub.

use std::{
    collections::{BTreeMap, BTreeSet},
    convert::Infallible,
    time::Duration,
};

use k8s_openapi::api::coordination::v1::Lease;
use towline_api::{Condition, names::CLUSTER_LEASE, work_status::AppliedManifestWork};
use towline_control::{Failure, Health, Key, Objects, Step};

use crate::{
    applied_work,
    context::Context,
    plan::Snapshot,
    restore::{self, Difference},
    status,
    work_id::{SpecVersion, WorkId},
};

/// Works are compared only while a restore lasts.
const COMPARE_INTERVAL: Duration = Duration::from_secs(1);

impl Context {
    pub(crate) fn is_paused(&self) -> bool {
        *self.oversight.is_paused.borrow()
    }

    /// The `Applied` condition of a work that must be left alone.
    pub(crate) async fn hold(
        &self,
        id: &WorkId,
        snapshot: &Snapshot,
    ) -> Result<Option<Condition>, Failure> {
        if self.is_from_current_hub(id)
            && let Some(difference) = self.difference_from_restore(id, snapshot).await?
        {
            return Ok(Some(status::held_after_restore(difference)));
        }
        let work = snapshot.work.as_ref().filter(|it| it.metadata.deletion_timestamp.is_none());
        let is_new = work.is_some_and(|work| match &snapshot.applied {
            Some(applied) => applied_work::delivered(applied)
                .is_some_and(|delivered| delivered.version() != SpecVersion::of(work)),
            None => true,
        });
        Ok((is_new && self.is_paused()).then(status::held_while_paused))
    }

    /// Why the objects of this record must stay for now.
    pub(crate) fn why_not_to_remove(
        &self,
        applied: &AppliedManifestWork,
        is_orphaned: bool,
    ) -> Option<&'static str> {
        // Someone on the cluster who deletes the record needs no word from the hub.
        let is_asked_locally = applied.metadata.deletion_timestamp.is_some();
        if self.is_paused() {
            Some("the cluster is paused")
        } else if !self.is_hub_reachable() && !is_orphaned && !is_asked_locally {
            Some("the hub is away")
        } else {
            None
        }
    }

    async fn difference_from_restore(
        &self,
        id: &WorkId,
        snapshot: &Snapshot,
    ) -> Result<Option<Difference>, Failure> {
        let Some(difference) = difference(snapshot) else { return Ok(None) };
        let guard = &self.oversight.restore;
        match difference {
            Difference::HubHasOlder => guard.notice(),
            Difference::HubHasOther => {}
            // The next heartbeat would find the restore too late for these.
            Difference::HubLacks | Difference::ClusterLacks => self.check_lease().await?,
        }
        let state = guard.state().borrow().clone();
        let is_proof = difference == Difference::HubHasOlder && state.is_holding();
        Ok((is_proof || state.may_hold(&id.name)).then_some(difference))
    }

    async fn check_lease(&self) -> Result<(), Failure> {
        let guard = &self.oversight.restore;
        let known = guard.last_heartbeat();
        if known.is_none() || guard.state().borrow().noticed.is_some() || !self.is_hub_reachable() {
            return Ok(());
        }
        let key = Key::new(&self.cluster_name, CLUSTER_LEASE);
        match Objects::of::<Lease>(&self.hub).get(&key).await {
            Ok(Some(lease)) => guard.check_lease(&lease, known.as_ref()),
            // A cluster that is being removed has lost its lease, or the right to read it.
            Ok(None) => {}
            Err(error) if error.code() == Some(403) => {}
            Err(error) => return Err(error).step("check that the hub was not restored"),
        }
        Ok(())
    }

    /// Lists what differs after each restore, until nothing does.
    pub(crate) async fn follow_restores(&self) -> Infallible {
        let guard = &self.oversight.restore;
        let mut state = guard.state();
        loop {
            let _ = state.wait_for(|state| state.noticed.is_some()).await;
            self.list_works_again().await;
            while state.borrow().noticed.is_some() {
                if self.is_hub_reachable() {
                    guard.set_differences(self.differences());
                }
                tokio::time::sleep(COMPARE_INTERVAL).await;
            }
        }
    }

    /// A watch can resume on a restored server and miss that its objects have changed.
    async fn list_works_again(&self) {
        let mut health = self.works.health();
        self.works.suspend(true);
        let _ = health.wait_for(|health| !matches!(health, Health::Live { .. })).await;
        self.works.suspend(*self.oversight.is_denied.borrow());
    }

    fn differences(&self) -> BTreeMap<String, Difference> {
        let state = self.oversight.restore.state().borrow().clone();
        let mut names: BTreeSet<_> =
            self.works.all().into_iter().map(|(key, _)| key.name).collect();
        names.extend(self.recorded_works().map(|id| id.name));
        let mut differences = BTreeMap::new();
        for name in names {
            let snapshot = self.snapshot(&WorkId::new(&self.hub_hash, &name));
            let counts = |difference: &Difference| match difference {
                Difference::HubHasOlder => true,
                // Once it is released, such a work is evicted like any other.
                Difference::HubLacks => state.may_hold(&name),
                _ => state.may_hold(&name) || !state.is_holding(),
            };
            if let Some(difference) = difference(&snapshot).filter(counts) {
                differences.insert(name, difference);
            }
        }
        differences
    }
}

fn difference(snapshot: &Snapshot) -> Option<Difference> {
    let is_in_doubt = snapshot.work.is_none() && !(snapshot.is_work_absent && snapshot.may_evict);
    let is_deleted_locally =
        snapshot.applied.as_ref().is_some_and(|it| it.metadata.deletion_timestamp.is_some());
    if is_in_doubt || is_deleted_locally {
        return None;
    }
    restore::compare(snapshot.work.as_deref(), snapshot.applied.as_deref())
}
