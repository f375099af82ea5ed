//! Says on each ResourceInterpreterCustomization what is wrong with it. Propagation and rollouts
//! run the scripts.

mod controller;
mod plan;

pub(crate) use self::{controller::run, plan::problems};
