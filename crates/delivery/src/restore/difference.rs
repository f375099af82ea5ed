//! The ways in which a work on the cluster can differ from the hub's.

use std::fmt;

/// How the cluster differs from the hub in one work.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Difference {
    /// The hub has other manifests than the cluster, and they are certainly older.
    HubHasOlder,
    /// The hub has other manifests than the cluster.
    HubHasOther,
    HubLacks,
    /// An agent has applied the hub's work before, and the cluster no longer has it.
    ClusterLacks,
}

impl fmt::Display for Difference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::HubHasOlder => "newer than on the hub",
            Self::HubHasOther => "not as on the hub",
            Self::HubLacks => "missing on the hub",
            Self::ClusterLacks => "deleted since the backup",
        })
    }
}
