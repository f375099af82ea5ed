//! Telling people that an object was put back.

use serde_json::Value;
use towline_control::vitals;

use super::{desired::Desired, visit::Visit};

const CAUSES: [&str; 2] = ["deleted", "edited"];

pub(super) enum Drift {
    Deleted,
    /// With the first field that differs.
    Edited(String),
}

impl Drift {
    /// So that the first repair shows as an increase.
    pub(super) fn declare() {
        CAUSES.into_iter().for_each(|cause| vitals::note_repairs(cause, 0));
    }

    /// Nothing if only our own marks are amiss.
    pub(super) fn of(
        desired: &Desired,
        live: Option<&Value>,
        baseline: Option<&str>,
    ) -> Option<Self> {
        live.map_or(Some(Self::Deleted), |live| desired.drift(live, baseline).map(Self::Edited))
    }
}

impl Visit<'_> {
    pub(super) fn announce_repair(&self, drift: Drift) {
        let (cause, words) = match drift {
            Drift::Deleted => (CAUSES[0], "was deleted".to_owned()),
            Drift::Edited(field) => (CAUSES[1], format!("was changed at {field}")),
        };
        vitals::note_repairs(cause, 1);
        let note =
            format!("{} {} {words}, and is put back.", self.target.meta.kind, self.target.key());
        self.pass.delivery.events.repaired(self.pass.work, &note);
    }
}
