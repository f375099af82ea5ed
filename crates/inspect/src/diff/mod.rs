//! What applying some objects to the hub would do to the clusters. The hub's API server checks
//! them in a dry run, and the controllers' own plans predict the rest.
//!
//! ```text
//! objects ─► edits on the hub ─► changes of works ─► changes of objects on the clusters
//! ```

mod applications;
mod changes;
mod edit;
mod manifests;
mod report;
mod rollouts;
mod run;
mod size;
pub(crate) mod text;
mod unknown_fields;
mod works;

pub use self::{
    changes::{Action, Change},
    report::{Difference, HubChange, Reselection, Review},
    run::{Apply, of, review},
    unknown_fields::UnknownField,
};
