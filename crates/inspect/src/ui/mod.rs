//! The dashboard. Its pages are rendered here, and a small script fetches a page again when it changes.
//! Templates escape every value, and the content security policy allows no other script.
//!
//! ```text
//! watches ─► views ─► View ─┬─► pages ─► layout ─► dashboard (HTTP) ─► live.js
//! single reads ─► lookups ──┘
//! ```

mod address;
mod context;
mod dashboard;
mod filter;
mod guard;
mod layout;
mod log_tail;
mod lookups;
mod options;
mod pages;
mod readings;
mod views;
mod widgets;

pub use self::{dashboard::Dashboard, options::Options};
