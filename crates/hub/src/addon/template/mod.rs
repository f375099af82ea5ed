//! Turns an AddOnTemplate and a deployment config into what one cluster gets. All of it is pure.

mod error;
mod images;
mod pods;
pub(super) mod registration;
mod render;
#[cfg(test)]
mod tests;
mod variables;
pub(super) mod works;

pub(super) use self::render::{Configs, Template};
pub use self::{error::RenderError, render::check};
