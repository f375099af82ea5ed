//! The decisions that a person takes on a cluster: accept, deny and remove. The commands write
//! them to the hub's API server, and the controllers in `registration` carry them out.

mod accept;
pub mod addon;
mod applicant;
pub mod application;
mod deny;
mod error;
pub mod hand_back;
mod join_account;
mod maintenance;
mod member;
pub mod operation;
mod remove;
mod shrink;
pub mod takeover;
mod team;
mod uninstall;

pub use self::{
    accept::unanswered,
    applicant::{Acceptance, Applicant, Choice, Refusal},
    deny::Retirement,
    error::Error,
    join_account::join_account,
    member::Member,
    team::{GrantError, Team},
    uninstall::clear_records,
};
pub use crate::registration::{addon_access::remaining_bindings, removal::Removal};
