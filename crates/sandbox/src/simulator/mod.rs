//! Stands in for a scheduler, a kubelet, a volume provisioner and a cloud's load balancers. No image
//! is pulled and no container runs.

mod addresses;
mod behavior;
mod containers;
mod load_balancers;
mod log_lines;
mod log_server;
mod node;
mod pod_status;
mod pods;
mod volumes;

use std::convert::Infallible;

use k8s_openapi::api::{core::v1::Service, networking::v1::Ingress};
use kube::Client;
use tokio_util::task::AbortOnDropHandle;
use towline_control::{Objects, Scope, retry_forever};

use self::node::SimulatedNode;
pub use self::{behavior::SIMULATE_ANNOTATION, log_server::LogServer};

/// Starts to simulate the cluster's pods, volumes and load balancers: those of one namespace, or all.
/// [`SIMULATE_ANNOTATION`] makes a pod fail.
///
/// With a namespace, the rest of the cluster stays as it was. The node then reports no capacity and
/// has the taint `towline.dev/simulated`, so only a DaemonSet that tolerates it gets a pod.
///
/// Services get endpoints at addresses where nothing answers. Start the API server with
/// [`ControlPlane::block_pod_network`](crate::ControlPlane::block_pod_network), so that it never
/// dials them.
pub fn simulate_pods(client: &Client, namespace: Option<&str>) -> PodSimulator {
    let node = if namespace.is_some() { SimulatedNode::Tainted } else { SimulatedNode::Open };
    let scope = Scope::namespace(namespace.unwrap_or_default());
    PodSimulator { _task: AbortOnDropHandle::new(tokio::spawn(run(client.clone(), scope, node))) }
}

/// The simulation lasts for as long as this is held.
#[must_use]
pub struct PodSimulator {
    _task: AbortOnDropHandle<Infallible>,
}

/// Deletes the node of an earlier simulation of all namespaces. Kubernetes then deletes its pods.
pub(crate) async fn remove_node(client: &Client) -> Result<(), towline_control::Failure> {
    SimulatedNode::Open.remove(client).await
}

async fn run(client: Client, scope: Scope, node: SimulatedNode) -> Infallible {
    retry_forever(|| node.heartbeat(&client)).await;
    tokio::select! {
        never = node.keep_ready(&client) => never,
        never = pods::run(&client, &scope, node.name()) => never,
        never = volumes::run(&client, &scope) => never,
        never = load_balancers::run(Objects::of::<Service>(&client), &scope, load_balancers::is_load_balancer) => never,
        never = load_balancers::run(Objects::of::<Ingress>(&client), &scope, |_| true) => never,
    }
}
