//! Lets an agent read the Bundles and the Secrets that its works name, and no others. The rights go
//! to whoever may read the cluster's works as its agent, so they end with a denial too.

mod controller;
mod plan;

pub(super) use self::controller::AccessController;
