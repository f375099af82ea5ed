//! `towline apply`.

mod command;
mod files;
mod input;
mod programs;
mod random_values;
mod request;
mod waiting;

pub(crate) use self::command::Args;
