//! Tests a kubeconfig's route hop by hop, then examines the hub and the agents that it leads to.

mod access;
mod agent;
mod check;
mod expiry;
mod hub;
mod leader;
mod remedy;
mod rights;
mod route;
mod run;
mod session;

pub use self::{
    check::{Check, Section, Verdict},
    run::examine,
};
