use towline_application::{hub_objects::InvalidRequest, limits::OverLimit};
use towline_control::{Failure, Key};

#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ApplyError {
    #[error(transparent)]
    Invalid(#[from] InvalidRequest),
    #[error(transparent)]
    Request(#[from] Failure),
    #[error(transparent)]
    OverLimit(#[from] OverLimit),
    #[error("cannot pack the application: {0}")]
    Pack(#[from] std::io::Error),
    #[error("this cluster is not a hub: it serves no manifestworkreplicasets")]
    NoHub,
    #[error(
        "this hub is from before applications: it serves no bundles. Upgrade it with `towline init`"
    )]
    OldHub,
    #[error("{0} is still being deleted. To follow that, run: towline delete {name} -n {namespace} --wait", name = .0.name, namespace = .0.namespace)]
    BeingDeleted(Key),
    #[error(
        "someone else has changed {0} since this command read it, and their revision stands. To replace it, run this command again"
    )]
    Conflict(Key),
    #[error("the dependencies would form a cycle: {}", .0.join(" -> "))]
    Cycle(Vec<String>),
    #[error("there is no {kind} {} in namespace {}", key.name, key.namespace)]
    Missing { kind: &'static str, key: Key },
    #[error(
        "namespace {0} belongs to the cluster of that name, and goes when that is removed. Keep the application in another, and choose its clusters with --clusters"
    )]
    ClustersNamespace(String),
    #[error("there is no cluster set {0}; `towline get sets` lists them")]
    NoSet(String),
    #[error("Placement {0} exists, and `apply` did not make it. To use it as it is, pass --placement {name}", name = .0.name)]
    PlacementTaken(Key),
    #[error(
        "cluster set {set} is not bound to namespace {namespace}, and you may not bind it. Someone with `create` on managedclustersets/bind must run:\n\
         echo '{{\"apiVersion\":\"cluster.open-cluster-management.io/v1beta2\",\"kind\":\"ManagedClusterSetBinding\",\"metadata\":{{\"name\":\"{set}\"}},\"spec\":{{\"clusterSet\":\"{set}\"}}}}' | kubectl create -n {namespace} -f -"
    )]
    MayNotBind { set: String, namespace: String },
}
