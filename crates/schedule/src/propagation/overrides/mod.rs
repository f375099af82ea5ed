//! Changes an object for one cluster, as override policies ask.

mod budget;
mod coverage;
mod document;
mod error;
mod image;
mod pointer;
mod policies;
mod rule;
mod selection;

pub use self::{
    coverage::{all_images_choice, images_left_out, is_for_all_images},
    error::OverrideError,
    policies::{apply_policies, title},
    selection::{first_mistake, may_apply},
};
#[expect(deprecated, reason = "it is released under this path")]
pub use crate::compat::apply;
