//! The plurals of the watched kinds that several pages ask about.

pub(super) const WORKS: &str = "manifestworks";
pub(super) const ROLLOUTS: &str = "manifestworkreplicasets";
pub(super) const DECISIONS: &str = "placementdecisions";
pub(super) const ADDONS: &str = "managedclusteraddons";
pub(super) const DEFINITIONS: &str = "clustermanagementaddons";
