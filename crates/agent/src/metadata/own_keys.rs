//! Remembers which keys the agent has set, and on which object. Without that, a key that someone
//! removed could not be told from one that the agent has yet to set.

use serde::{Deserialize, Serialize};
use towline_control::Failure;

use crate::{
    Options,
    secret::{SecretPatch, WatchedSecret},
};

const SECRET_KEY: &str = "announced";

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct OwnKeys {
    /// The UID of the ManagedCluster.
    pub(super) uid: String,
    pub(super) annotations: Vec<String>,
    pub(super) labels: Vec<String>,
}

impl OwnKeys {
    /// The keys in the agent's flags.
    pub(crate) fn of(options: &Options, uid: &str) -> Self {
        Self {
            uid: uid.to_owned(),
            annotations: options.annotations.keys().cloned().collect(),
            labels: options.labels.keys().cloned().collect(),
        }
    }

    pub(super) fn load(notes: &WatchedSecret) -> Self {
        notes.contents().json(SECRET_KEY).unwrap_or_default()
    }

    pub(crate) async fn save(&self, notes: &WatchedSecret) -> Result<(), Failure> {
        notes.write(&SecretPatch::json(SECRET_KEY, Some(self))).await
    }
}
