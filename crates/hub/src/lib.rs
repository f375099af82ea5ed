//! The hub's controllers, and the decisions that people take at a hub. This crate does not know
//! how a cluster applies its work.

pub mod admin;
mod fleet;
pub mod installation;
mod placement;
mod propagation;
mod proposal;
mod registration;
mod rollout;
mod selection;
mod work;

use std::{collections::BTreeMap, convert::Infallible};

use futures::{FutureExt, future};
use kube::Client;
pub use placement::{
    decisions::Page,
    explain::{ExplainError, Explanation, PlacementFacts, Reasons, explain},
};
pub use propagation::{
    explain::{Destination, Propagation, explain_template},
    preview::{Forecast, Shift, preview_propagation},
    scoped::global_kind,
};
pub use proposal::Proposal;
pub use rollout::{template_digest, works::template_of_work};
pub use selection::{Controller, Controllers};
use towline_control::persist;
pub use work::report::{work_report, work_waits_for};

use self::fleet::Fleet;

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
    /// Placements keep their clusters when over this share of the fleet turns unreachable at once.
    pub hold_percent: u8,
}

/// Runs the hub until the future is dropped. A server that is away is waited for.
pub async fn run(client: Client, options: Options) -> Infallible {
    if options.install {
        persist(|| installation::run(&client, &options)).await;
        tracing::info!("CRDs, roles and admission policies are installed");
    }
    let fleet = Fleet::new(client, options.controllers.iter().count() + 1);
    fleet.note_started();
    let controllers = options.controllers.iter().map(|controller| match controller {
        Controller::Registration => registration::run(&fleet, &options).boxed_local(),
        Controller::WorkTtl => work::expiry::run(&fleet).boxed_local(),
        Controller::Placement => placement::run(&fleet, options.hold_percent).boxed_local(),
        Controller::Rollout => rollout::run(&fleet).boxed_local(),
        Controller::Propagation => propagation::run(&fleet).boxed_local(),
    });
    future::select_all(controllers.chain([future::pending().boxed_local()])).await.0
}

/// Reads a value for [`Options::hold_percent`].
pub fn percent(text: &str) -> Result<u8, &'static str> {
    text.trim()
        .trim_end_matches('%')
        .parse()
        .ok()
        .filter(|percent| *percent <= 100)
        .ok_or("expected a percentage from 0 to 100")
}
