//! What holds a cluster back: a pause, a cordon, or a hub that was restored from a backup.

use jiff::Timestamp;
use kube::ResourceExt;
use serde::{Deserialize, Serialize};

use crate::{
    cluster::{ManagedCluster, Taint, TaintEffect},
    is_default,
};

/// On a ManagedCluster: a [`Pause`] as JSON.
pub const PAUSE_ANNOTATION: &str = "towline.dev/pause";
/// On a ManagedCluster whose agent obeys a pause. On a work, it names the objects that have drifted.
pub const PAUSED: &str = "towline.dev/Paused";
/// A reason of a work's `Applied`: the cluster is paused.
pub const PAUSED_REASON: &str = "ClusterPaused";

/// `karmadactl cordon` sets the same key, so either program undoes the other's cordon.
pub const CORDON_TAINT: &str = "cluster.karmada.io/unschedulable";

/// On a ManagedCluster whose agent holds works that a restored hub would take back.
pub const HUB_RESTORED: &str = "towline.dev/HubRestored";
/// A reason of a work's `Applied`: the cluster has a newer version than the restored hub.
pub const HUB_RESTORED_REASON: &str = "HubRestored";
/// The time at which the agent noticed the restore.
pub const RESTORE_CLAIM: &str = "towline.dev/restore-noticed";
/// On a ManagedCluster: the value of that claim, once someone has released what the agent holds.
pub const RESTORE_RELEASED_ANNOTATION: &str = "towline.dev/restore-released";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Pause {
    #[serde(skip_serializing_if = "is_default")]
    pub reason: String,
    #[serde(skip_serializing_if = "is_default")]
    pub since: Option<Timestamp>,
    #[serde(skip_serializing_if = "is_default")]
    pub until: Option<Timestamp>,
}

impl Pause {
    /// The words that follow "is", such as `paused until 2027-01-01T10:00:00Z: new disk`.
    pub fn describe(&self) -> String {
        let until = self.until.map(|end| format!(" until {end:.0}")).unwrap_or_default();
        let separator = if self.reason.is_empty() { "" } else { ": " };
        format!("paused{until}{separator}{}", self.reason)
    }
}

impl ManagedCluster {
    /// An annotation that was written by hand counts as a pause with no end.
    pub fn pause(&self) -> Option<Pause> {
        let text = self.annotations().get(PAUSE_ANNOTATION)?;
        let by_hand = |_| Pause { reason: text.clone(), ..Pause::default() };
        Some(serde_json::from_str(text).unwrap_or_else(by_hand))
    }

    pub fn is_cordoned(&self) -> bool {
        self.spec.taints.iter().any(Taint::is_cordon)
    }
}

impl Taint {
    pub fn is_cordon(&self) -> bool {
        self.key == CORDON_TAINT && self.effect == TaintEffect::NoSelectIfNew
    }
}
