//! `towline addon`, whose flags follow clusteradm's.

mod clusters;
mod command;
mod create;
mod disable;
mod enable;
mod list;

pub(crate) use self::{
    command::{Args, is_kind, view},
    list::summary_table,
};
