//! A replica set's works. Each bears a note of the template that it was given and when, which is
//! all the state that a rollout has.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use towline_api::{
    application::{API_VERSION, Application, ON_DELETE_ANNOTATION, StandIn},
    replica_set::REPLICA_SET_LABEL,
    work_status::{APPLIED, AVAILABLE, DELETING},
};
use towline_control::{Key, json};
use towline_schedule::rollout::Report;

use crate::{
    labels::Labels,
    work::{
        health_rules::{DEGRADED, PROGRESSING},
        part_note::{PartNote, ROLLOUT_NOTE_ANNOTATION},
        report::{
            ignored, is_held, is_observed, manifest_entry, reached_report, work_report,
            work_waits_for,
        },
        writer::{Note, WorkMeta},
    },
};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct RolloutNote {
    /// The template's digest.
    pub(super) template: String,
    /// The generation that our write made.
    pub(super) generation: i64,
    /// In milliseconds since the epoch, like the next.
    started: i64,
    #[serde(skip_serializing_if = "Option::is_none")]
    healthy_since: Option<i64>,
    /// For an application, a digest of the cluster's values, overrides and Secrets' versions.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub(super) inputs: String,
    /// For an application, a digest of the settings and policies that those were made from.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub(super) recipe: String,
    /// A digest of the health scripts that the work carries.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub(super) scripts: String,
    /// The cluster has had no earlier template as a whole.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub(super) is_install: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) part: Option<PartNote>,
}

impl Note for RolloutNote {
    const ANNOTATION: &'static str = ROLLOUT_NOTE_ANNOTATION;
    const OWNER_LABEL: &'static str = REPLICA_SET_LABEL;

    fn with_generation(&self, generation: i64) -> Self {
        Self { generation, ..self.clone() }
    }

    fn drops_managed_fields(&self) -> bool {
        !self.inputs.is_empty()
    }
}

impl RolloutNote {
    pub(super) fn new(template: &str, now: Timestamp) -> Self {
        Self {
            template: template.to_owned(),
            generation: 1,
            started: now.as_millisecond(),
            ..Self::default()
        }
    }

    pub(super) fn started(&self) -> Timestamp {
        Timestamp::from_millisecond(self.started).unwrap_or_default()
    }

    /// To compare with a condition's time, which has no fraction.
    pub(super) fn started_second(&self) -> Timestamp {
        Timestamp::from_second(self.started / 1000).unwrap_or_default()
    }

    pub(super) fn healthy_since(&self) -> Option<Timestamp> {
        Timestamp::from_millisecond(self.healthy_since?).ok()
    }

    pub(super) fn with_healthy_since(&self, since: Option<Timestamp>) -> Self {
        Self { healthy_since: since.map(Timestamp::as_millisecond), ..self.clone() }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Work {
    pub(super) labels: Labels,
    pub(super) note: RolloutNote,
    pub(super) meta: WorkMeta,
    pub(super) report: Report,
    /// What keeps it from being healthy, if its agent says.
    pub(super) waits_for: Option<String>,
    /// The parts of it that have no effect, such as misspelt fields.
    pub(super) ignored: String,
    pub(super) conditions: TrueConditions,
    /// Its agent has read the present spec.
    pub(super) is_observed: bool,
    /// Its agent leaves it alone, because the cluster is paused or the hub was restored.
    pub(super) is_held: bool,
    /// It is a part of an application, and is ready for the next wave.
    pub(super) is_due_for_step: bool,
    /// It has been told how the rollout is being deleted.
    pub(super) has_delete_policy: bool,
    /// What its agent must be able to read, if it holds an [`Application`].
    pub(super) sources: Option<Box<Sources>>,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Sources {
    pub(super) namespace: String,
    /// Empty if the manifests are in the work.
    pub(super) bundle: String,
    pub(super) secrets: Vec<String>,
}

/// What OCM's summary counts, whichever generation they are about.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct TrueConditions {
    pub(super) applied: bool,
    pub(super) available: bool,
    pub(super) progressing: bool,
    pub(super) degraded: bool,
}

impl Work {
    pub(super) fn read(work: Value) -> Option<Self> {
        let conditions = json::items(&work["status"]["conditions"]);
        let is_true =
            |type_| conditions.iter().any(|c| c["type"] == type_ && c["status"] == "True");
        let sources = Sources::of(&work);
        let report = work_report(&work);
        // An application's work has no rules, which give these two conditions to others.
        let is_application = sources.is_some();
        let deleting = conditions.iter().find(|condition| condition["type"] == DELETING);
        let waits_for = match deleting.and_then(|condition| condition["message"].as_str()) {
            Some(message) => Some(message.to_owned()),
            None => work_waits_for(&work).map(|health| health.reason),
        };
        Some(Self {
            conditions: TrueConditions {
                applied: is_true(APPLIED),
                available: is_true(AVAILABLE),
                progressing: is_true(PROGRESSING)
                    || (is_application && matches!(report, Report::Progressing { .. })),
                degraded: is_true(DEGRADED)
                    || (is_application && matches!(report, Report::Degraded { .. })),
            },
            report,
            waits_for,
            sources,
            is_observed: is_observed(&work) && !(is_application && is_taken_for_an_object(&work)),
            is_held: is_held(&work),
            is_due_for_step: matches!(reached_report(&work), Some(Report::Healthy { .. }))
                || has_misplaced_namespace(&work),
            has_delete_policy: json::annotation(&work, ON_DELETE_ANNOTATION).is_some(),
            ignored: ignored(&work).to_owned(),
            note: RolloutNote::of(&work),
            meta: WorkMeta::read(&work)?,
            labels: Labels::of(&work),
        })
    }

    /// Whether the cluster would get this template with the hooks for installation. An earlier one that
    /// never reached its last wave has left nothing to upgrade.
    pub(super) fn is_still_installing(&self, template: &str) -> bool {
        let has_last_wave = self.note.part.is_none_or(|part| part.reached.is_none());
        let is_installed = has_last_wave && (self.conditions.applied || self.conditions.available);
        self.note.is_install && (self.note.template == template || !is_installed)
    }
}

impl Sources {
    fn of(work: &Value) -> Option<Box<Self>> {
        let [only] = json::items(&work["spec"]["workload"]["manifests"]) else { return None };
        if only["apiVersion"] != API_VERSION || only["kind"] != Application::KIND {
            return None;
        }
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        let secrets = json::items(&only["secrets"]).iter().map(text).collect();
        Some(Box::new(Self {
            namespace: text(&only["namespace"]),
            bundle: text(&only["bundle"]),
            secrets,
        }))
    }
}

/// An agent that knows no applications reports on the work's manifest as on any other.
fn is_taken_for_an_object(work: &Value) -> bool {
    let entry = &manifest_entry(work, 0)["resourceMeta"];
    entry["kind"] == Application::KIND && entry["name"].as_str().is_none_or(str::is_empty)
}

/// The entry of a manifest whose kind the cluster knows to have no namespace.
pub(super) fn is_cluster_scoped(entry: &Value) -> bool {
    let is_set =
        |field: &str| entry["resourceMeta"][field].as_str().is_some_and(|text| !text.is_empty());
    is_set("resource") && !is_set("namespace")
}

/// OCM's agent cannot apply such an object until the hub takes the namespace off.
fn has_misplaced_namespace(work: &Value) -> bool {
    let mut manifests = json::items(&work["spec"]["workload"]["manifests"]).iter().enumerate();
    PartNote::of(work).is_some()
        && is_observed(work)
        && manifests.any(|(ordinal, manifest)| {
            let entry = manifest_entry(work, ordinal);
            !json::metadata(manifest, "namespace").is_empty()
                && is_cluster_scoped(entry)
                && entry["resourceMeta"]["kind"] == manifest["kind"]
        })
}

/// The digest of the template that it was given.
pub fn template_of_work(work: &Value) -> String {
    RolloutNote::of(work).template
}

pub(super) fn replica_set_of(_: &Key, work: &Work) -> Key {
    let (namespace, name) = work
        .labels
        .get(REPLICA_SET_LABEL)
        .and_then(|label| label.split_once('.'))
        .unwrap_or_default();
    Key::new(namespace, name)
}
