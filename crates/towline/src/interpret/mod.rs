//! `towline interpret`: checks and runs the scripts of ResourceInterpreterCustomizations, offline.

mod check;
mod command;
mod run;

pub(crate) use self::command::Args;
