//! When a work is left as it is: while the cluster is paused, and after a restore of the hub.

use std::{
    collections::{BTreeMap, BTreeSet},
    convert::Infallible,
    sync::atomic::Ordering::Relaxed,
    time::Duration,
};

use tokio::time::timeout;
use towline_api::{
    Condition, cluster::ManagedCluster, maintenance::PAUSE_ANNOTATION,
    work_status::AppliedManifestWork,
};
use towline_control::{Failure, Key, Objects, Step, json, retry_forever};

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
/// It is longer than a watch's back-off. A pause whose time is up never arrives.
const PAUSE_ARRIVES_WITHIN: Duration = Duration::from_secs(30);
/// It is listed among the works that differ. No work can have this name.
const LOST_PAUSE: &str = "its pause";

impl Context {
    pub(crate) fn is_paused(&self) -> bool {
        *self.oversight.is_paused.borrow()
    }

    /// After an outage, the works' watch can be back seconds before the one that tells of a pause.
    pub(crate) async fn learn_of_missed_pause(&self, id: &WorkId) -> Result<(), Failure> {
        // A list brings new versions a moment before its watch counts as live.
        let has_news = || self.is_hub_reachable() || has_new_version(&self.snapshot(id));
        if !self.may_have_missed_pause.load(Relaxed) || !self.is_from_current_hub(id) || !has_news()
        {
            return Ok(());
        }
        let Some(has_pause) = self.unless_away(self.hub_has_pause().await)? else { return Ok(()) };
        if has_pause == Some(true) {
            let mut is_paused = self.oversight.is_paused.clone();
            let _ = timeout(PAUSE_ARRIVES_WITHIN, is_paused.wait_for(|is_paused| *is_paused)).await;
        }
        self.may_have_missed_pause.store(false, Relaxed);
        Ok(())
    }

    /// An agent whose hub is away goes by what it knows.
    fn unless_away<T>(&self, answer: Result<T, Failure>) -> Result<Option<T>, Failure> {
        match answer {
            Err(failure) if failure.cause.code().is_none() && !self.is_hub_reachable() => Ok(None),
            answer => answer.map(Some),
        }
    }

    /// A cluster that is being removed cannot tell.
    async fn hub_has_pause(&self) -> Result<Option<bool>, Failure> {
        match Objects::of::<ManagedCluster>(&self.hub).get(&Key::global(&self.cluster_name)).await {
            Err(error) if error.code() == Some(403) => Ok(None),
            read => {
                let cluster = read.step("check whether the cluster is paused")?;
                Ok(cluster.map(|cluster| json::annotation(&cluster, PAUSE_ANNOTATION).is_some()))
            }
        }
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
        Ok((has_new_version(snapshot) && self.is_paused()).then(status::held_while_paused))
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
            Difference::HubLacks | Difference::ClusterLacks => {
                let is_held = guard.state().borrow().may_hold(&id.name);
                if !is_held && (self.is_hub_reachable() || has_new_version(snapshot)) {
                    self.unless_away(guard.check_hub(&self.hub, &self.cluster_name).await)?;
                }
            }
        }
        let state = guard.state().borrow().clone();
        let is_proof = difference == Difference::HubHasOlder && state.is_holding();
        Ok((is_proof || state.may_hold(&id.name)).then_some(difference))
    }

    /// Lists what differs after each restore, until nothing does.
    pub(crate) async fn follow_restores(&self) -> Infallible {
        let guard = &self.oversight.restore;
        let mut state = guard.state();
        loop {
            let _ = state.wait_for(|state| state.noticed.is_some()).await;
            let noticed = state.borrow().noticed;
            self.works.relist();
            let has_lost_pause =
                self.is_paused() && retry_forever(|| self.hub_has_pause()).await == Some(false);
            while state.borrow().noticed == noticed {
                if self.is_hub_reachable() {
                    let mut differences = self.differences();
                    if has_lost_pause && self.is_paused() && state.borrow().is_holding() {
                        differences.insert(LOST_PAUSE.into(), Difference::HubLacks);
                    }
                    guard.set_differences(differences);
                }
                tokio::time::sleep(COMPARE_INTERVAL).await;
            }
        }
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

fn has_new_version(snapshot: &Snapshot) -> bool {
    let work = snapshot.work.as_ref().filter(|it| it.metadata.deletion_timestamp.is_none());
    work.is_some_and(|work| match &snapshot.applied {
        Some(applied) => applied_work::delivered(applied)
            .is_some_and(|delivered| delivered.version() != SpecVersion::of(work)),
        None => true,
    })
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
