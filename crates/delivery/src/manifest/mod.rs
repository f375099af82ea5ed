//! Reconciling one manifest of a work. Start in `reconciler.rs`.

mod completion;
mod contest;
mod feedback;
mod health;
pub(crate) mod reconciler;
mod reflection;
pub(crate) mod result;
mod rules;
mod run;
mod sharing;
pub(crate) mod state;
mod write;
