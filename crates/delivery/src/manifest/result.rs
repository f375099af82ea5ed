//! What the reconcile of one manifest hands back to its work.

use std::collections::BTreeMap;

use towline_api::{
    ConditionStatus, application::WAITING_FOR_WAVE, work::ResourceIdentifier,
    work_status::AppliedResource,
};
use towline_control::Next;

use crate::{applied_work::ObjectNotes, status::ManifestReport};

/// By the manifests' indexes in the spec.
pub(crate) type Results = BTreeMap<usize, ManifestResult>;

pub(crate) struct ManifestResult {
    pub(crate) object: ResourceIdentifier,
    pub(crate) wave: i64,
    /// For the work's status.
    pub(crate) report: ManifestReport,
    /// For the AppliedManifestWork, as are the notes.
    pub(crate) entry: Option<AppliedResource>,
    pub(crate) notes: ObjectNotes,
    /// The AppliedManifestWork has another entry or other notes.
    pub(crate) changes_record: bool,
    pub(crate) next: Next,
    /// The outcome is about to be known, so the work's status can wait for it.
    pub(crate) delays_status: bool,
    /// The object's namespace doesn't exist, or the server has yet to say.
    pub(crate) may_be_misplaced: bool,
}

impl ManifestResult {
    pub(crate) fn is_applied(&self) -> bool {
        self.report.applied.status == ConditionStatus::True
    }

    /// It was not written, because a lower wave is not healthy.
    pub(crate) fn is_held_back(&self) -> bool {
        self.report.applied.reason == WAITING_FOR_WAVE
    }
}

#[cfg(test)]
mod example {
    use super::*;
    impl ManifestResult {
        pub(crate) fn example(target: &crate::target::Target<'_>) -> Self {
            Self {
                object: target.id(),
                wave: target.lifecycle.wave,
                report: crate::manifest::reconciler::first_report(target),
                entry: None,
                notes: ObjectNotes::default(),
                changes_record: false,
                next: Next::Idle,
                delays_status: false,
                may_be_misplaced: false,
            }
        }
    }
}
