//! What a rollout notes on a work that holds one part of an application.

use serde::{Deserialize, Serialize};
use serde_json::Value;
use towline_control::json;

pub(crate) const ROLLOUT_NOTE_ANNOTATION: &str = "towline.dev/rollout";

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct PartNote {
    pub(crate) index: usize,
    /// How many parts the cluster has.
    pub(crate) count: usize,
    /// While there are steps to come, how many of the first manifests must be healthy for the next.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) reached: Option<usize>,
}

impl PartNote {
    pub(crate) fn of(work: &Value) -> Option<Self> {
        #[derive(Deserialize)]
        struct RolloutNote {
            part: Option<PartNote>,
        }
        let note =
            serde_json::from_str::<RolloutNote>(json::annotation(work, ROLLOUT_NOTE_ANNOTATION)?);
        let mut part = note.ok()?.part?;
        // Someone may have edited the note.
        let manifests = json::items(&work["spec"]["workload"]["manifests"]).len();
        part.reached = part.reached.map(|reached| reached.min(manifests));
        Some(part)
    }
}
