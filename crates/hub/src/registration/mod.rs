//! Membership, seen from the hub: who may join, what a member may do, whether it is alive, and
//! how it leaves. Each concern has a controller of its own, so that one stuck step delays no other.
//!
//! | Controller | Writes |
//! |---|---|
//! | `approval` | Approvals of certificate requests, and the holder of each cluster name |
//! | `access` | A cluster's namespace and roles; its `HubAcceptedManagedCluster` and `Deleting` conditions |
//! | `tokens` | The token in an approved request for one, and the agent's service account |
//! | `recovery` | A cluster's recovery account, with its Secret and binding |
//! | `liveness` | A cluster's lease; `Available: Unknown` and the clock condition |
//! | `taints_and_labels` | A cluster's taints, labels, finalizers and holder annotation |
//! | `addon_health` | `Available: Unknown` on the add-ons of an unreachable cluster |
//! | `cluster_set` | The built-in sets, and each set's `ClusterSetEmpty` condition |
//! | `set_binding` | Each binding's `Bound` condition |
//! | `set_membership` | A cluster's `status.managedNamespaces` |

mod access;
pub(crate) mod addon_access;
mod addon_health;
pub(crate) mod admission;
pub(crate) mod agent_admission;
mod approval;
pub(crate) mod certificate_request;
mod cluster_conditions;
mod cluster_label;
mod cluster_set;
mod finalizers;
pub(crate) mod holder;
mod liveness;
mod metrics;
mod recovery;
pub(crate) mod removal;
pub(crate) mod roles;
mod run;
mod set_binding;
mod set_membership;
mod taints_and_labels;
mod tokens;

pub(crate) use self::{
    access::status::{DELETING, NOTHING_LEFT, denied},
    finalizers::was_accepted,
    run::run,
};
