//! What people look at to find what is wrong. This crate stores nothing on any server, and knows
//! nothing of terminals.

pub mod addons;
pub mod diff;
pub mod doctor;
pub mod member;
pub mod overview;
pub mod revisions;
pub mod ui;
pub mod words;
mod work_objects;
