//! What people use to find what is wrong.

mod diff;
mod diff_findings;
pub(crate) mod doctor;
mod explaining;
mod listing;
mod monitoring;
mod status;
