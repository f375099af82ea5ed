//! The agent on a managed cluster: it joins a hub, reports to it and applies its work. This crate
//! knows nothing of scheduling.

mod addon;
mod connection;
mod enrol;
mod events;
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

/// Runs the agent for the cluster behind `local` until the future is dropped. `home` holds the
/// agent's own Secrets, and is another cluster only for a hosted agent.
pub async fn run(home: Client, local: Client, options: Options) -> Result<Infallible, Error> {
    let options = options.checked().map_err(Error::Options)?;
    join::check_before_start(&home, &options).await.map_err(Error::Bootstrap)?;
    persist(|| install::namespace(&home, &options.namespace)).await;
    let crds = towline_api::agent_crds();
    // A hosted agent must report a cluster that is away, so nothing waits for this.
    let install = async {
        persist(|| install::crds(&local, &crds)).await;
        std::future::pending().await
    };
    tokio::select! {
        never = install => Ok(never),
        never = join::run(&home, &local, &options) => Ok(never),
    }
}
