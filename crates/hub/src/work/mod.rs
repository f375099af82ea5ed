//! The hub's part in ManifestWork: writing its own, reading what agents report, admission and TTL.

pub(crate) mod admission;
pub(crate) mod application_admission;
pub(crate) mod expiry;
pub(crate) mod feedback;
pub(crate) mod health_rules;
pub(crate) mod names;
pub(crate) mod part_note;
pub(crate) mod report;
pub(crate) mod team_admission;
pub(crate) mod writer;
