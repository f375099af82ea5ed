//! Karmada's decisions: which policy claims an object, where it goes, and what each cluster gets.
//!
//! ```text
//! claim ─► affinity, taints ─► spread ─► divide ─► moves ─► overrides, prune ─► status
//!                └──────────── failover ◄─────────┴──────────────────────────── health
//! ```

mod candidate;
pub mod claim;
mod divide;
pub mod failover;
pub mod groups;
mod limits;
mod member;
pub mod moves;
pub mod overrides;
mod request;
mod spread;
#[cfg(test)]
mod tests;
mod validity;
mod webster;
pub mod workload;

pub use towline_kinds::{dependencies, status};

pub use self::{
    candidate::{Barrier, Candidate, Exclusion},
    divide::Strategy,
    limits::Limits,
    member::{InvalidAffinity, KARMADA_TAINT_KEYS, Member, check_affinity, find},
    request::{Assignment, Refusal, Request, Shares, UNSCHEDULABLE},
    validity::{InvalidPolicy, validate},
};
#[expect(deprecated, reason = "it is released under this path")]
pub use crate::compat::check;
