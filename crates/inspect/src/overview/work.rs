//! The state of one work. Of its manifests, only the first few names are kept.

use std::sync::Arc;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use towline_api::{
    Conditions, abridge,
    application::{API_VERSION, Application, StandIn},
    replica_set::REPLICA_SET_LABEL,
    work::ManifestWork,
    work_status::{AVAILABLE, COMPLETE, DELETING},
};
use towline_control::{Key, Partial, Unreadable, is_outline, json};
use towline_schedule::rollout::Report;

use super::tone::Tone;
use crate::words::first_of;

const MAX_NOTE_CHARS: usize = 2048;
const MAX_NAMED_OBJECTS: usize = 3;
const MAX_OBJECTS_CHARS: usize = 400;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub enum WorkState {
    Failed,
    /// Its cluster is not reporting, so its status may be out of date.
    Stale,
    Deleting,
    Progressing,
    /// A rollout has not sent the current template to this cluster yet.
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
    pub reported: Arc<ReportedWork>,
}

impl Work {
    pub(super) fn of(reported: &Arc<ReportedWork>, is_cluster_reporting: bool) -> Self {
        let state = if is_cluster_reporting { reported.state } else { WorkState::Stale };
        Self { state, reported: reported.clone() }
    }

    /// What its agent last said is wrong, with any warning.
    pub fn reason(&self) -> String {
        let ReportedWork { note, warning, .. } = &*self.reported;
        if note == warning { note.clone() } else { format!("{note} {warning}").trim().to_owned() }
    }
}

/// What a work's agent last reported.
#[derive(Debug, PartialEq)]
pub struct ReportedWork {
    pub name: String,
    pub state: WorkState,
    pub since: Option<Timestamp>,
    pub note: String,
    /// What the agent warns of, such as a misspelt field or another writer of the same object.
    pub warning: String,
    /// The kinds and names of its first few manifests.
    pub objects: String,
    /// Its replica set, and the digest of the template that it has.
    pub rollout: Option<(Key, String)>,
}

impl ReportedWork {
    pub(crate) fn read(work: &Value) -> Self {
        let conditions = Conditions::deserialize(&work["status"]["conditions"]).unwrap_or_default();
        let warning = warnings(work, &conditions);
        let status = Status::of(work, &conditions);
        let note = if status.state == WorkState::Healthy { &warning } else { &status.note };
        Self {
            name: json::metadata(work, "name").to_owned(),
            state: status.state,
            since: status.since,
            note: abridge(note, MAX_NOTE_CHARS),
            warning: abridge(&warning, MAX_NOTE_CHARS),
            objects: abridge(
                &object_names(&work["spec"]["workload"]["manifests"]),
                MAX_OBJECTS_CHARS,
            ),
            rollout: rollout(work),
        }
    }
}

struct Status {
    state: WorkState,
    since: Option<Timestamp>,
    note: String,
}

impl Status {
    fn new(state: WorkState, since: Option<Timestamp>, note: impl Into<String>) -> Self {
        Self { state, since, note: note.into() }
    }

    fn of(work: &Value, conditions: &Conditions) -> Self {
        if json::is_terminating(work) {
            let note = conditions.get(DELETING).map_or("", |condition| &condition.message);
            return Self::new(WorkState::Deleting, metadata_time(work, "deletionTimestamp"), note);
        }
        match towline_hub::work_report(work) {
            Report::Silent => Self::unreported(work),
            Report::NotApplied { since, why } | Report::Degraded { since, why } => {
                Self::new(WorkState::Failed, since, why)
            }
            Report::Progressing { since } => Self::progressing(work, conditions, since),
            Report::Healthy { since } => Self::new(WorkState::Healthy, since, ""),
        }
    }

    fn unreported(work: &Value) -> Self {
        if let Some(why) = why_unreadable(work) {
            let note = format!("The agent leaves it alone, since {why}.");
            return Self::new(WorkState::Failed, None, note);
        }
        // Nothing records when a later generation was written.
        let is_first = work["metadata"]["generation"] == 1;
        let since = if is_first { metadata_time(work, "creationTimestamp") } else { None };
        Self::new(WorkState::Progressing, since, "The agent has not reported on this version.")
    }

    fn progressing(work: &Value, conditions: &Conditions, since: Option<Timestamp>) -> Self {
        let is_complete = conditions.is_true(COMPLETE);
        if let Some(available) = conditions.get(AVAILABLE)
            && available.status == false.into()
            && !is_complete
        {
            let since = available.last_transition_time.timestamp();
            return Self::new(WorkState::Failed, since, &available.message);
        }
        match towline_hub::work_waits_for(work) {
            // An object that is working meanwhile, like a running Job, is never stuck, so it gets no age.
            Some(health) if health.is_serving => {
                Self::new(WorkState::Progressing, None, health.reason)
            }
            Some(health) => Self::new(WorkState::Progressing, since, health.reason),
            None if is_complete => Self::new(WorkState::Healthy, since, ""),
            None => Self::new(WorkState::Progressing, since, ""),
        }
    }
}

/// Gives the same answer as [`Unreadable::of`], which would first copy the work with all its manifests.
fn why_unreadable(work: &Value) -> Option<Unreadable> {
    match Partial::<ManifestWork>::decode(work) {
        Err(why) => Some(why),
        Ok(_) if is_outline(work) => Some(Unreadable::TooDeep),
        Ok(partial) => partial.gap,
    }
}

fn metadata_time(work: &Value, field: &str) -> Option<Timestamp> {
    json::metadata(work, field).parse().ok()
}

/// Joins the messages of Towline's own conditions, which are present only while something is wrong.
fn warnings(work: &Value, conditions: &Conditions) -> String {
    let generation = &work["metadata"]["generation"];
    let mut messages = Vec::new();
    for condition in conditions.iter() {
        let is_current = condition.observed_generation.is_none_or(|seen| *generation == seen);
        if is_current && condition.type_.starts_with("towline.dev/") {
            messages.push(&*condition.message);
        }
    }
    messages.join("; ")
}

fn object_names(manifests: &Value) -> String {
    let title = |manifest: &Value| {
        format!("{} {}", manifest["kind"].as_str().unwrap_or_default(), Key::of_json(manifest))
    };
    let manifests = json::items(manifests);
    if let [only] = manifests
        && only["apiVersion"] == API_VERSION
        && only["kind"] == Application::KIND
    {
        return match only["bundle"].as_str() {
            Some(bundle) => format!(
                "Bundle {}",
                Key::new(only["namespace"].as_str().unwrap_or_default(), bundle)
            ),
            None => object_names(&only["manifests"]),
        };
    }
    let named: Vec<_> = manifests.iter().take(MAX_NAMED_OBJECTS).map(title).collect();
    first_of(&named, manifests.len())
}

fn rollout(work: &Value) -> Option<(Key, String)> {
    let (namespace, name) = json::label(work, REPLICA_SET_LABEL)?.split_once('.')?;
    Some((Key::new(namespace, name), towline_hub::template_of_work(work)))
}
