//! A FederatedHPA's decisions: how many replicas each metric asks for, and how fast to get there.

mod pace;
mod proposal;

pub use self::{
    pace::{History, Limit, Step},
    proposal::{Copies, Proposal, Sample, propose},
};
