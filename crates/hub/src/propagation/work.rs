//! The works that carry templates. A cluster's agent can edit its own, so nothing in one is trusted
//! for more than that cluster's report.

use serde::{Deserialize, Serialize};
use serde_json::Value;
use towline_api::{
    abridge,
    work::UpdateStrategy,
    work_extension::Reflection,
    work_status::{APPLIED, AVAILABLE, GUARDED},
};
use towline_control::json;
use towline_kinds::{health::Health, status::WHOLE};

use super::id::TemplateId;
use crate::work::{
    feedback::{answers, reflection},
    names::PROPAGATED_LABEL,
    report::{MAX_CAUSE_CHARS, object_health},
    writer::{Note, WorkMeta},
};

pub(super) const TEMPLATE_UID: &str = "resourcetemplate.karmada.io/uid";
const UNGUARDED: &str = "The cluster's agent is not Towline's, and cannot promise to leave an existing object alone, so it only reads. \
    Set conflictResolution to Overwrite, or switch the agent.";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct PropagationNote {
    pub(super) template: Option<TemplateId>,
    /// The digest of what its manifest was made from.
    pub(super) input: String,
    pub(super) replicas: i32,
    pub(super) is_suspended: bool,
    /// The cluster's agent runs no scripts, so the hub does.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub(super) is_hub_interpreting: bool,
    /// The generation that our write made.
    pub(super) generation: i64,
}

impl Note for PropagationNote {
    const ANNOTATION: &'static str = "towline.dev/propagation";
    const OWNER_LABEL: &'static str = PROPAGATED_LABEL;

    fn with_generation(&self, generation: i64) -> Self {
        Self { generation, ..self.clone() }
    }
}

#[derive(Debug, PartialEq)]
pub(super) struct Work {
    pub(super) meta: WorkMeta,
    pub(super) note: PropagationNote,
    pub(super) orphans: bool,
    /// A template that is made again under its name has another, and this work says nothing of it.
    pub(super) template_uid: String,

    // The rest is the agent's report.
    pub(super) applied: Applied,
    /// The values of its feedback. They are null unless its object exists.
    pub(super) answers: Value,
    /// Nothing for an object that has no health to speak of.
    pub(super) health: Option<Health>,
    /// What the agent's scripts have made of the object's status.
    pub(super) reflection: Option<Reflection>,
    /// If the hub runs the scripts: the manifest, with the status and generation that were reported.
    pub(super) rebuilt: Option<Box<Value>>,
    pub(super) has_feedback_failed: bool,
    /// The agent cannot tell whether the copy exists.
    pub(super) is_copy_unreadable: bool,
}

/// Whether a work's present generation is applied.
#[derive(Debug, PartialEq)]
pub(super) enum Applied {
    Yes,
    /// With the reason.
    No(String),
    NotReported,
}

impl Work {
    pub(super) fn read(work: Value) -> Option<Self> {
        let meta = WorkMeta::read(&work)?;
        let mut note = PropagationNote::of(&work);
        note.template.take_if(|id| id.work_name() != json::metadata(&work, "name"));
        let manifest = &work["status"]["resourceStatus"]["manifests"][0];
        let strategy =
            UpdateStrategy::deserialize(&work["spec"]["manifestConfigs"][0]["updateStrategy"]);
        let stated = condition(&work["status"], APPLIED);
        let is_reported = stated["observedGeneration"] == meta.generation;
        let is_unguarded = is_reported
            && strategy.is_ok_and(|strategy| strategy.is_guarded())
            && manifest["resourceMeta"]["resource"].as_str().is_some_and(|name| !name.is_empty())
            && condition(manifest, GUARDED).is_null();
        let applied = match stated["status"].as_str().filter(|_| is_reported) {
            _ if is_unguarded => Applied::No(UNGUARDED.into()),
            Some("True") => Applied::Yes,
            Some(_) => {
                // A status that was too large has no entry for the manifest.
                let entries = json::items(&work["status"]["resourceStatus"]["manifests"]).iter();
                let mut causes = entries.map(|entry| condition(entry, APPLIED));
                let cause = causes.find(|cause| cause["status"] != "True").unwrap_or(stated);
                Applied::No(abridge(cause["message"].as_str().unwrap_or_default(), MAX_CAUSE_CHARS))
            }
            None => Applied::NotReported,
        };
        let exists = condition(manifest, AVAILABLE)["status"] == "True" && !is_unguarded;
        let copy = &work["spec"]["workload"]["manifests"][0];
        let answers = if exists { answers(manifest).into() } else { Value::Null };
        Some(Self {
            reflection: reflection(manifest).filter(|_| exists),
            rebuilt: (exists && note.is_hub_interpreting).then(|| rebuilt(copy, &answers).into()),
            has_feedback_failed: condition(manifest, "StatusFeedbackSynced")["status"] == "False",
            is_copy_unreadable: condition(manifest, AVAILABLE)["status"] == "Unknown",
            orphans: work["spec"]["deleteOption"]["propagationPolicy"] == "Orphan",
            template_uid: json::annotation(copy, TEMPLATE_UID).unwrap_or_default().to_owned(),
            answers,
            health: object_health(&work, manifest),
            meta,
            note,
            applied,
        })
    }

    pub(super) fn is_edited(&self) -> bool {
        self.meta.generation != self.note.generation
    }

    /// Whether the two differ only in the agent's report.
    pub(super) fn has_same_spec(&self, other: &Self) -> bool {
        self.meta == other.meta
            && self.note == other.note
            && self.orphans == other.orphans
            && self.template_uid == other.template_uid
    }
}

fn rebuilt(manifest: &Value, answers: &Value) -> Value {
    let mut object = manifest.clone();
    json::map_at(&mut object, &["metadata"])
        .insert("generation".into(), answers["generation"].clone());
    json::map_at(&mut object, &[]).insert("status".into(), answers[WHOLE].clone());
    object
}

fn condition<'a>(holder: &'a Value, type_: &str) -> &'a Value {
    json::items(&holder["conditions"])
        .iter()
        .find(|condition| condition["type"] == type_)
        .unwrap_or(&Value::Null)
}
