//! The hub's controllers, and the decisions that people take at a hub. This crate does not know
//! how a cluster applies its work.

pub mod admin;
pub mod installation;

mod registration;
mod selection;
mod work;

use std::{collections::BTreeMap, convert::Infallible};

use futures::{FutureExt, future};
use kube::Client;
pub use selection::{Controller, Controllers};
use towline_control::{persist, vitals};

/// Holds the hub's own records.
pub const NAMESPACE: &str = "open-cluster-management-hub";

#[derive(Clone, Debug, Default)]
pub struct Options {
    /// Install CRDs, roles and admission policies first.
    pub install: bool,
    pub controllers: Controllers,
    /// Users whose requests to join need no person's approval.
    pub auto_approved_users: Vec<String>,
    /// Labels that a cluster may change on itself, besides those under the agent prefix.
    pub agent_label_keys: Vec<String>,
    /// A work with no executor needs the right to act as the agent itself.
    pub guard_default_executor: bool,
    /// Put on the namespace and roles of every cluster.
    pub labels: BTreeMap<String, String>,
}

/// Runs the hub until the future is dropped. A server that is away is waited for.
pub async fn run(client: Client, options: Options) -> Infallible {
    if options.install {
        persist(|| installation::run(&client, &options)).await;
        tracing::info!("CRDs, roles and admission policies are installed");
    }
    // Registration says so itself, once its policies are in force and its caches are full.
    vitals::set_ready(!options.controllers.iter().any(|c| c == Controller::Registration));
    let controllers = options.controllers.iter().map(|controller| match controller {
        Controller::Registration => registration::run(&client, &options).boxed_local(),
        Controller::WorkTtl => work::expiry::run(&client).boxed_local(),
    });
    future::select_all(controllers.chain([future::pending().boxed_local()])).await.0
}
