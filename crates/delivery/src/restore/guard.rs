//! What the agent knows of a restore. Its heartbeat, its report and delivery share this.

use std::{
    collections::BTreeMap,
    sync::{
        Mutex,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio::sync::watch;
use towline_control::{json, lock};

use super::Difference;

pub struct RestoreGuard {
    state: watch::Sender<RestoreState>,
    last_heartbeat: Mutex<Option<Heartbeat>>,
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
        if stored.zip(known).is_some_and(|(stored, known)| stored.cannot_follow(known)) {
            self.notice();
        }
    }

    pub fn set_released(&self, released: Option<Timestamp>) {
        self.update(|state| state.released = released);
    }

    /// Whether a work has come, changed or gone since the last call.
    pub fn take_work_changes(&self) -> bool {
        self.has_changed_works.swap(false, Relaxed)
    }

    pub(crate) fn note_work_change(&self) {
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
