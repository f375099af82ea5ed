//! FederatedHPAs: asks the target's clusters for their sums, and scales its template by them.

mod controller;
pub(super) mod plan;
mod status;

pub(super) use self::controller::AutoscalerController;
