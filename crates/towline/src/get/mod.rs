//! `get`, which lists or watches the objects of one of Towline's kinds.

mod app_row;
mod cells;
mod cluster_row;
mod command;
mod kind;
mod list;
mod printer;
mod rows;
mod watch;
mod work_row;

#[cfg(feature = "sandbox")]
pub(crate) use self::list::whole_table;
pub(crate) use self::printer::{Format, print_as_list};
pub(crate) use self::{command::Args, kind::Kind};
