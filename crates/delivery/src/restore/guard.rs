//! What the agent knows of a restore. Its heartbeat, its report and delivery share this.

use std::{
    collections::BTreeMap,
    sync::{
        Mutex,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::Lease;
use kube::Client;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio::sync::watch;
use towline_api::names::CLUSTER_LEASE;
use towline_control::{Failure, Key, Objects, Step, json, lock};

use super::Difference;

pub struct RestoreGuard {
    state: watch::Sender<RestoreState>,
    last_heartbeat: Mutex<Option<Heartbeat>>,
    heartbeat_at_start: Option<Timestamp>,
    has_changed_works: AtomicBool,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct RestoreState {
    /// It is set from when a restore is noticed until the cluster and the hub agree again.
    pub noticed: Option<Timestamp>,
    /// The value of `noticed` for which someone has released the works.
    pub released: Option<Timestamp>,
    /// The works that differ, by name. It is `None` until they have been compared.
    pub differences: Option<BTreeMap<String, Difference>>,
}

/// A heartbeat that the hub has stored.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Heartbeat {
    lease: String,
    time: Timestamp,
}

impl Heartbeat {
    pub fn in_lease(lease: &Value) -> Option<Self> {
        let time = lease["spec"]["renewTime"].as_str()?.parse().ok()?;
        Some(Self { lease: json::metadata(lease, "uid").to_owned(), time })
    }

    /// Both times are from the agent's own clock.
    pub fn cannot_follow(&self, earlier: &Self) -> bool {
        self.lease != earlier.lease || self.time < earlier.time
    }
}

impl RestoreState {
    pub fn is_holding(&self) -> bool {
        self.noticed.is_some() && self.released != self.noticed
    }

    /// A work that was found to agree with the hub follows the hub again.
    pub(crate) fn may_hold(&self, work: &str) -> bool {
        self.is_holding() && self.differences.as_ref().is_none_or(|all| all.contains_key(work))
    }
}

impl RestoreGuard {
    pub fn new(noticed: Option<Timestamp>, last_heartbeat: Option<Heartbeat>) -> Self {
        Self {
            state: watch::Sender::new(RestoreState { noticed, ..RestoreState::default() }),
            // Records have times in whole seconds.
            heartbeat_at_start: last_heartbeat
                .as_ref()
                .and_then(|it| Timestamp::from_second(it.time.as_second()).ok()),
            last_heartbeat: Mutex::new(last_heartbeat),
            has_changed_works: AtomicBool::new(false),
        }
    }

    pub fn state(&self) -> watch::Receiver<RestoreState> {
        self.state.subscribe()
    }

    pub fn last_heartbeat(&self) -> Option<Heartbeat> {
        lock(&self.last_heartbeat).clone()
    }

    pub fn note_heartbeat(&self, lease: &Value) {
        *lock(&self.last_heartbeat) = Heartbeat::in_lease(lease);
    }

    /// Notices a restore if the hub has forgotten `known`, a heartbeat from before `lease` was read.
    pub fn check_lease(&self, lease: &Value, known: Option<&Heartbeat>) {
        let stored = Heartbeat::in_lease(lease);
        if !stored.as_ref().zip(known).is_some_and(|(stored, known)| stored.cannot_follow(known)) {
            return;
        }
        let mut last = lock(&self.last_heartbeat);
        // The hub may have been restored once more, to a backup in which other works differ.
        if last.as_ref() == known {
            *last = stored;
            self.state.send_modify(|state| {
                state.noticed = None;
                state.differences = None;
            });
        }
        self.notice();
    }

    /// Reads the lease now, for a change that the next heartbeat would come too late to stop.
    pub async fn check_hub(&self, hub: &Client, cluster: &str) -> Result<(), Failure> {
        let Some(known) = self.last_heartbeat() else { return Ok(()) };
        match Objects::of::<Lease>(hub).get(&Key::new(cluster, CLUSTER_LEASE)).await {
            Ok(Some(lease)) => self.check_lease(&lease, Some(&known)),
            // A cluster that is being removed has lost its lease, or the right to read it.
            Ok(None) => {}
            Err(error) if error.code() == Some(403) => {}
            Err(error) => return Err(error).step("check that the hub was not restored"),
        }
        Ok(())
    }

    pub fn set_released(&self, released: Option<Timestamp>) {
        self.update(|state| state.released = released);
    }

    /// Whether a work has come, changed or gone since the last call.
    pub fn take_work_changes(&self) -> bool {
        self.has_changed_works.swap(false, Relaxed)
    }

    /// For a work that an earlier process applied, which may have ended before its next heartbeat.
    pub(crate) fn note_earlier_work(&self, applied: Option<Timestamp>) {
        if applied >= self.heartbeat_at_start {
            self.note_work_change();
        }
    }

    /// A pause counts as such a change too.
    pub fn note_work_change(&self) {
        self.has_changed_works.store(true, Relaxed);
    }

    pub(crate) fn notice(&self) {
        self.update(|state| {
            if state.noticed.is_none() {
                tracing::warn!(
                    "the hub has lost some of its state, as after a restore from a backup"
                );
                state.noticed = Some(Timestamp::now());
            }
        });
    }

    /// With no differences, the restore is over.
    pub(crate) fn set_differences(&self, differences: BTreeMap<String, Difference>) {
        self.update(|state| {
            if differences.is_empty() {
                tracing::info!("the cluster follows the hub again");
                state.noticed = None;
                state.differences = None;
            } else {
                state.differences = Some(differences);
            }
        });
    }

    fn update(&self, change: impl FnOnce(&mut RestoreState)) {
        self.state.send_if_modified(|state| {
            let before = state.clone();
            change(state);
            *state != before
        });
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn lease(second: u8) -> Value {
        json!({"metadata": {"uid": "a"}, "spec": {"renewTime": format!("2027-01-01T00:00:{second:02}Z")}})
    }

    #[test]
    fn a_second_restore_holds_every_work_again_and_the_same_one_does_not() {
        let guard = RestoreGuard::new(None, Heartbeat::in_lease(&lease(30)));
        let holds_after = |second| {
            guard.check_lease(&lease(second), guard.last_heartbeat().as_ref());
            guard.state().borrow().may_hold("other")
        };
        assert!(!holds_after(30));
        assert!(holds_after(20));
        guard.set_differences([("one".to_owned(), Difference::HubLacks)].into());
        assert!(!holds_after(20));
        assert!(holds_after(10));
    }
}
