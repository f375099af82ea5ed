//! What dividing means for replicas that are told apart by an index or an ordinal.

use towline_kinds::identity::{self, Identity};
use towline_schedule::propagation::Strategy;

use super::binding::BindingPlan;

const NOT_DIVIDED: &str = "An Indexed Job is not divided, because every part would start at index 0. It runs whole on one cluster.";
const NO_REVISION: &str =
    "Nothing says how to give a cluster a part of it, so it runs whole on one cluster.";
const INDEXES_REPEAT: &str = "This Indexed Job was already on several clusters, and each of them starts at index 0. \
    Delete it and create it again to run each index once.";
const ORDINALS_PER_CLUSTER: &str = "Each cluster numbers the StatefulSet's pods on its own. \
    If their names must differ over the fleet, give each cluster its own spec.ordinals.start with an override.";

impl BindingPlan<'_> {
    /// Whether all replicas must go to one cluster, though the policy divides them.
    pub(super) fn is_indivisible(&self) -> bool {
        self.is_divided()
            && (self.workload.is_whole || self.divided_identity() == Some(Identity::Index))
    }

    /// A condition's reason and message.
    pub(super) fn describe_identities(&self) -> Option<(&'static str, &'static str)> {
        if self.is_divided() && self.workload.is_whole {
            return Some(("NotDivided", NO_REVISION));
        }
        let is_on_several = self.object.spec.clusters.len() > 1;
        match self.divided_identity()? {
            Identity::Index if is_on_several => Some(("IndexesRepeat", INDEXES_REPEAT)),
            Identity::Index => Some(("NotDivided", NOT_DIVIDED)),
            // To number them over the fleet would rename pods, and part them from their volumes,
            // whenever a share changes.
            Identity::Ordinal if is_on_several => {
                Some(("OrdinalsPerCluster", ORDINALS_PER_CLUSTER))
            }
            _ => None,
        }
    }

    fn divided_identity(&self) -> Option<Identity> {
        identity::of(self.snapshot.template).filter(|_| self.is_divided())
    }

    fn is_divided(&self) -> bool {
        let placement = self.object.spec.placement.as_ref();
        placement.is_some_and(|placement| Strategy::of(placement) != Strategy::Duplicated)
    }
}
