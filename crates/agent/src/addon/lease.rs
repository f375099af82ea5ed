//! Judges an add-on by the lease that it renews on this cluster.

use std::{collections::HashMap, sync::Mutex};

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::coordination::v1::Lease;
use kube::Client;
use serde_json::Value;
use towline_api::{
    Condition, ConditionStatus,
    addon::{AVAILABLE, HealthCheckMode, ManagedClusterAddOn},
};
use towline_control::{Cache, Key, Next, Objects, Queue, Scope, lock};

use super::wanted;
use crate::enrol;

const GRACE: SignedDuration = SignedDuration::from_secs(300);

/// A lease's `renewTime`, if it has one.
type Renewal = Option<Timestamp>;

pub(super) struct Leases {
    queue: Queue<String>,
    watches: Mutex<HashMap<String, (Key, Cache<Renewal>)>>,
}

impl Leases {
    pub(super) fn new(queue: &Queue<String>) -> Self {
        Self { queue: queue.clone(), watches: Mutex::default() }
    }

    pub(super) fn forget(&self, addon: &str) {
        lock(&self.watches).remove(addon);
    }

    /// The add-on's `Available` condition, if it is ours to set, and when it could change unaided.
    pub(super) async fn judge(
        &self,
        local: &Client,
        name: &str,
        addon: &ManagedClusterAddOn,
    ) -> (Option<Condition>, Next) {
        if addon
            .status_or_default()
            .health_check
            .is_some_and(|check| check.mode == HealthCheckMode::Customized)
        {
            self.forget(name);
            return (None, Next::Idle);
        }
        let key = Key::new(&wanted::namespace(addon), name);
        let leases = self.watch(local, &key);
        if !leases.is_current().await {
            return (None, Next::After(std::time::Duration::from_secs(10)));
        }
        let renewal = leases.get(&key).map(|renewal| *renewal);
        let end = renewal
            .flatten()
            .and_then(|time| time.checked_add(GRACE).ok())
            .filter(|end| Timestamp::now() < *end);
        let (status, reason, verb) = match (renewal, end) {
            (None, _) => {
                (ConditionStatus::Unknown, "ManagedClusterAddOnLeaseNotFound", "has not created")
            }
            (_, None) => (
                ConditionStatus::False,
                "ManagedClusterAddOnLeaseUpdateStopped",
                "has stopped renewing",
            ),
            (_, Some(_)) => (ConditionStatus::True, "ManagedClusterAddOnLeaseUpdated", "renews"),
        };
        let condition = Condition::new(
            AVAILABLE,
            status,
            reason,
            format!("The add-on {verb} its lease {key}."),
        );
        (Some(condition), end.map_or(Next::Idle, |end| Next::After(enrol::time_to(end))))
    }

    fn watch(&self, local: &Client, key: &Key) -> Cache<Renewal> {
        let mut watches = lock(&self.watches);
        if let Some((_, leases)) = watches.get(&key.name).filter(|(watched, _)| watched == key) {
            return leases.clone();
        }
        let renewal = |lease: Value| {
            Some(lease["spec"]["renewTime"].as_str().and_then(|time| time.parse().ok()))
        };
        let (leases, waker) = (
            Cache::start(Objects::of::<Lease>(local), Scope::named(key), renewal),
            self.queue.clone(),
        );
        leases.on_change(move |key, _, _| waker.add(key.name.clone()));
        watches.insert(key.name.clone(), (key.clone(), leases.clone()));
        leases
    }
}
