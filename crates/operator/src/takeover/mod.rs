//! Replaces a running hub of Open Cluster Management in place, and hands it back. This is the only
//! code that changes a CRD which Towline did not install.
//!
//! Each step reads what is there and does what is left, so a run can be cut off anywhere and repeated.

mod addon_objects;
mod back;
mod forward;
mod record;

pub use self::{
    back::{BackStep, HandBack},
    forward::{ForwardStep, Takeover},
};

/// What a step still waits for, if anything.
pub type Pending = Option<String>;

#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    #[error("this cluster is no hub of Open Cluster Management: {0}")]
    NoOcm(&'static str),
    #[error("Towline cannot take over this hub: {0}")]
    Unsupported(String),
    #[error(
        "Towline has not taken this hub over from Open Cluster Management, or the record of that, ConfigMap {}, has been deleted",
        record::key()
    )]
    NotTakenOver,
    #[error(
        "OCM's Deployment {0} has been deleted. Install OCM's operator again, with no replicas, and repeat this"
    )]
    DeploymentGone(towline_control::Key),
    #[error(
        "OCM's operator holds Lease {0}, and has no Deployment called cluster-manager. Stop it, and repeat this in three minutes"
    )]
    UnknownOperator(towline_control::Key),
    #[error(transparent)]
    Request(#[from] towline_control::Failure),
}
