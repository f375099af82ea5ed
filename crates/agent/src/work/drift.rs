//! What a repair has undone, who had done it, and telling people so.

use serde_json::Value;
use towline_control::{install::FIELD_MANAGER, json, vitals};

use super::{desired::Desired, visit::Visit};

const CAUSES: [&str; 2] = ["deleted", "edited"];

pub(super) struct Repair {
    pub(super) drift: Drift,
    /// The field managers whose change it undid. The server records none for a deletion.
    pub(super) managers: Vec<String>,
}

pub(super) enum Drift {
    Deleted,
    /// With the first field that differed.
    Edited(String),
    /// Only our own marks were amiss.
    Unmarked,
}

impl Drift {
    /// So that the first repair shows as an increase.
    pub(super) fn declare() {
        CAUSES.into_iter().for_each(|cause| vitals::note_repairs(cause, 0));
    }
}

impl Repair {
    /// By the object before and after, each with its `managedFields`. Nothing if the write changed nothing.
    pub(super) fn between(
        desired: &Desired,
        before: Option<&Value>,
        after: &Value,
    ) -> Option<Self> {
        let Some(before) = before else {
            return Some(Self { drift: Drift::Deleted, managers: Vec::new() });
        };
        if json::metadata(before, "resourceVersion") == json::metadata(after, "resourceVersion") {
            return None;
        }
        let left = desired.differing_paths(after);
        let undone =
            desired.differing_paths(before).into_iter().min_by_key(|path| left.contains(path));
        Some(Self {
            drift: undone.map_or(Drift::Unmarked, Drift::Edited),
            managers: rivals(before, after),
        })
    }

    /// As in "kubectl-edit keeps changing .spec.replicas".
    pub(super) fn as_a_habit(&self) -> String {
        let who = match &self.managers[..] {
            [] => "another controller or work".to_owned(),
            names => names.join(" or "),
        };
        match &self.drift {
            Drift::Deleted => format!("{who} keeps deleting the object"),
            Drift::Edited(field) => format!("{who} keeps changing {field}"),
            Drift::Unmarked => {
                format!("{who} keeps removing Towline's label, annotation or owner reference")
            }
        }
    }
}

/// Those that our write took fields from. One that only removed a field had none to lose, so then
/// it is whoever wrote last.
fn rivals(before: &Value, after: &Value) -> Vec<String> {
    let [before, after] =
        [before, after].map(|object| json::items(&object["metadata"]["managedFields"]));
    let is_ours = |name: &str| name == FIELD_MANAGER || name.starts_with("work-agent");
    let is_another = |entry: &&Value| {
        entry["subresource"] != "status" && !entry["manager"].as_str().is_some_and(is_ours)
    };
    let has_lost_fields = |entry: &&Value| {
        !after.iter().any(|other| {
            other["manager"] == entry["manager"] && other["fieldsV1"] == entry["fieldsV1"]
        })
    };
    let mut found: Vec<_> = before.iter().filter(is_another).filter(has_lost_fields).collect();
    if found.is_empty() {
        let latest = before
            .iter()
            .filter(|entry| entry["subresource"] != "status")
            .filter_map(|entry| entry["time"].as_str())
            .max();
        found.extend(
            before.iter().filter(is_another).filter(|entry| entry["time"].as_str() == latest),
        );
    }
    found.into_iter().filter_map(|entry| entry["manager"].as_str()).map(str::to_owned).collect()
}

impl Visit<'_> {
    pub(super) fn announce_removal(&self, fields: &str) {
        let note = format!(
            "{} {} lost {fields}, which ruled out the manifest's fields.",
            self.target.meta.kind,
            self.target.key()
        );
        tracing::warn!(work = self.pass.id.name, "{note}");
        self.pass.delivery.events.repaired(self.pass.work, &note);
    }

    pub(super) fn announce_repair(&self, repair: &Repair) {
        let (cause, words) = match (&repair.drift, repair.managers.first()) {
            (Drift::Deleted, _) => (CAUSES[0], "was deleted".to_owned()),
            (Drift::Edited(field), None) => (CAUSES[1], format!("was changed at {field}")),
            (Drift::Edited(field), Some(manager)) => {
                (CAUSES[1], format!("was changed at {field} by {manager}"))
            }
            (Drift::Unmarked, _) => return,
        };
        vitals::note_repairs(cause, 1);
        let note =
            format!("{} {} {words}, and is put back.", self.target.meta.kind, self.target.key());
        self.pass.delivery.events.repaired(self.pass.work, &note);
    }
}
