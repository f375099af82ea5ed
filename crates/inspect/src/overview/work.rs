//! How one work stands. Nothing of its manifests is kept but their names.

use std::sync::Arc;

use jiff::Timestamp;
use serde::Serialize;
use serde_json::Value;
use towline_api::{
    Conditions, abridge,
    replica_set::REPLICA_SET_LABEL,
    work::ManifestWork,
    work_status::{AVAILABLE, COMPLETE, DELETING},
};
use towline_control::{Key, Unreadable, json};
use towline_schedule::rollout::Report;

use super::Tone;
use crate::words::some_of;

const MAX_NOTE_CHARS: usize = 2048;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub enum WorkState {
    Failed,
    /// Its cluster is not reporting, so what it last said may no longer hold.
    Stale,
    Deleting,
    Progressing,
    /// In a rollout: the cluster's turn has not come.
    Waiting,
    Healthy,
}

impl WorkState {
    pub fn tone(self) -> Tone {
        match self {
            Self::Failed => Tone::Bad,
            Self::Stale => Tone::Warning,
            Self::Deleting | Self::Progressing => Tone::Busy,
            Self::Waiting => Tone::Quiet,
            Self::Healthy => Tone::Good,
        }
    }
}

pub struct Work {
    pub state: WorkState,
    pub reported: Arc<Reported>,
}

impl Work {
    pub(super) fn of(reported: &Arc<Reported>, is_cluster_reporting: bool) -> Self {
        let state = if is_cluster_reporting { reported.state } else { WorkState::Stale };
        Self { state, reported: reported.clone() }
    }
}

/// What its agent last said.
#[derive(Debug, PartialEq)]
pub struct Reported {
    pub name: String,
    pub state: WorkState,
    pub since: Option<Timestamp>,
    pub note: String,
    /// What the agent warns of, such as a misspelt field or a rival writer.
    pub warning: String,
    pub objects: String,
    /// Its replica set, and the digest of the template that it has.
    pub rollout: Option<(Key, String)>,
}

impl Reported {
    pub(super) fn read(work: Value) -> Option<Self> {
        let conditions: Conditions =
            serde_json::from_value(work["status"]["conditions"].clone()).unwrap_or_default();
        let time = |field| json::metadata(&work, field).parse().ok();
        let message = |type_| {
            conditions.get(type_).map(|condition| condition.message.clone()).unwrap_or_default()
        };
        let missing = conditions
            .get(AVAILABLE)
            .filter(|c| c.status == false.into() && !conditions.is_true(COMPLETE));
        let warnings = conditions.iter().filter(|condition| {
            condition.type_.starts_with("towline.dev/")
                && condition
                    .observed_generation
                    .is_none_or(|seen| work["metadata"]["generation"] == seen)
        });
        let warning = warnings.map(|condition| &*condition.message).collect::<Vec<_>>().join("; ");
        let (state, since, note) = match towline_hub::work_report(&work) {
            _ if json::is_terminating(&work) => {
                (WorkState::Deleting, time("deletionTimestamp"), message(DELETING))
            }
            Report::Silent if let Some(why) = Unreadable::of::<ManifestWork>(&work) => {
                (WorkState::Failed, None, format!("The agent leaves it alone, since {why}."))
            }
            Report::Silent => {
                let since =
                    time("creationTimestamp").filter(|_| work["metadata"]["generation"] == 1);
                (
                    WorkState::Progressing,
                    since,
                    "The agent has not reported on this version.".into(),
                )
            }
            Report::NotApplied { since, why } | Report::Degraded { since, why } => {
                (WorkState::Failed, since, why)
            }
            Report::Progressing { .. } if let Some(missing) = missing => (
                WorkState::Failed,
                missing.last_transition_time.timestamp(),
                missing.message.clone(),
            ),
            // One that serves meanwhile, like a running Job, is not stuck however long it takes.
            Report::Progressing { since }
                if let Some(awaited) = towline_hub::work_waits_for(&work) =>
            {
                (WorkState::Progressing, since.filter(|_| !awaited.is_serving), awaited.reason)
            }
            Report::Progressing { since } if !conditions.is_true(COMPLETE) => {
                (WorkState::Progressing, since, String::new())
            }
            Report::Progressing { since } | Report::Healthy { since } => {
                (WorkState::Healthy, since, warning.clone())
            }
        };
        let title = |manifest: &Value| {
            format!("{} {}", manifest["kind"].as_str().unwrap_or_default(), Key::of_json(manifest))
        };
        let objects: Vec<_> =
            json::items(&work["spec"]["workload"]["manifests"]).iter().map(title).collect();
        let owner = json::label(&work, REPLICA_SET_LABEL).and_then(|label| label.split_once('.'));
        Some(Self {
            name: json::metadata(&work, "name").to_owned(),
            note: abridge(&note, MAX_NOTE_CHARS),
            warning: abridge(&warning, MAX_NOTE_CHARS),
            objects: abridge(&some_of(&objects, 3), 400),
            rollout: owner.map(|(namespace, name)| {
                (Key::new(namespace, name), towline_hub::template_of_work(&work))
            }),
            state,
            since,
        })
    }
}
