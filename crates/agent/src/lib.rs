//! The agent on a managed cluster: it joins a hub, reports to it and applies its work. This crate
//! knows nothing of scheduling.

mod addon;
mod enrol;
mod join;
mod options;
mod pairs;
mod report;
mod secret;
mod session;
mod work;

use std::convert::Infallible;

use kube::Client;
pub use options::{Bootstrap, ClaimOptions, Options, WorkOptions};
pub use pairs::Pairs;
use towline_connect::KubeconfigError;
use towline_control::{install, persist};

/// A mistake in how the agent was started, which waiting cannot cure.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("bootstrap {0}")]
    Bootstrap(KubeconfigError),
    #[error("{0}")]
    Options(String),
}

/// Runs the agent on the cluster behind `local` until the future is dropped.
pub async fn run(local: Client, options: Options) -> Result<Infallible, Error> {
    let options = options.checked().map_err(Error::Options)?;
    join::check_before_start(&local, &options).await.map_err(Error::Bootstrap)?;
    persist(|| install::namespace(&local, &options.namespace)).await;
    let crds = towline_api::agent_crds();
    persist(|| install::crds(&local, &crds)).await;
    Ok(join::run(&local, &options).await)
}
