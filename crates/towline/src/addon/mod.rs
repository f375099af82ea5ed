//! `towline addon`, whose flags follow clusteradm's.

mod clusters;
mod command;
mod config_file;
mod create;
mod disable;
mod enable;
mod list;
mod lookup;

pub(crate) use self::{
    command::Args,
    list::summary_table,
    lookup::{is_kind, view},
};
