//! The cells that the rows of clusters and works have in common.

use jiff::Timestamp;
use kube::api::ObjectMeta;
use towline_api::Conditions;
use towline_inspect::words;

/// The cells of a row or a header.
pub(super) struct Row {
    pub(super) cells: Vec<String>,
    /// The cells that only `-o wide` shows.
    pub(super) wide_cells: Vec<String>,
    pub(super) note: String,
}

impl Row {
    pub(super) fn header(names: &[&str], wide_names: &[&str]) -> Self {
        let owned = |names: &[&str]| names.iter().map(|&name| name.to_owned()).collect();
        Self { cells: owned(names), wide_cells: owned(wide_names), note: "NOTE".into() }
    }

    /// The note comes last, since it can be long.
    pub(super) fn into_cells(self, is_wide: bool) -> Vec<String> {
        let mut cells = self.cells;
        if is_wide {
            cells.extend(self.wide_cells);
        }
        cells.push(self.note);
        cells
    }
}

pub(super) fn condition_status(conditions: &Conditions, type_: &str) -> String {
    conditions.status(type_).map_or("-".into(), |status| format!("{status:?}"))
}

/// The message of the first of these conditions that is present and not true.
pub(super) fn first_unmet(conditions: &Conditions, types: &[&str]) -> Option<String> {
    let unmet = types
        .iter()
        .filter(|type_| !conditions.is_true(type_))
        .find_map(|type_| conditions.get(type_));
    unmet.map(|condition| shortened(&condition.message))
}

pub(super) fn warning(conditions: &Conditions) -> Option<String> {
    let found = conditions.iter().find(|condition| condition.is_own_warning());
    found.map(|condition| shortened(&condition.message))
}

pub(super) fn shortened(message: &str) -> String {
    towline_api::abridge(message, 240)
}

pub(super) fn age(metadata: &ObjectMeta, now: Timestamp) -> String {
    words::age(metadata.creation_timestamp.as_ref().map(|created| created.0), now)
}
