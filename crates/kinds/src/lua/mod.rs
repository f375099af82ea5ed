//! Runs the scripts of ResourceInterpreterCustomizations, in Lua 5.1 and within limits.
//!
//! `sandbox` is what a script can see, `budget` stops it, and `background` takes over the few that
//! are slow, so that they hold up nothing else.

mod background;
mod budget;
mod error;
mod json;
mod key_order;
mod kube;
mod patterns;
mod sandbox;
mod strings;
#[cfg(test)]
mod tests;

pub use self::{
    background::call_briefly,
    error::ScriptError,
    sandbox::{Call, call, check},
};
