//! What the agent remembers of its hub, so that it can tell when the hub has forgotten it.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use towline_delivery::Heartbeat;

use crate::{
    identity::Identity,
    secret::{SecretPatch, WatchedSecret},
};

const NOTE: &str = "hub-history";

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct HubHistory {
    /// An agent that has joined anew, or another hub, has no history.
    membership: String,
    pub(crate) heartbeat: Option<Heartbeat>,
    pub(crate) restore_noticed: Option<Timestamp>,
}

impl HubHistory {
    pub(crate) fn load(notes: &WatchedSecret, identity: &Identity) -> Self {
        let membership = identity.membership();
        let stored = notes.contents().json::<Self>(NOTE);
        stored
            .filter(|it| it.membership == membership)
            .unwrap_or(Self { membership, ..Self::default() })
    }

    pub(crate) fn to_patch(&self) -> SecretPatch {
        SecretPatch::json(NOTE, Some(self))
    }
}
