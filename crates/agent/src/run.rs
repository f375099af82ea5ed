//! Starts the agent.

use std::convert::Infallible;

use kube::Client;
use towline_connect::KubeconfigError;
use towline_control::{install, retry_forever};

use crate::{Features, Options, join};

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
    run_with(home, local, options, Features::default()).await
}

/// As [`run`], with further settings.
pub async fn run_with(
    home: Client,
    local: Client,
    options: Options,
    features: Features,
) -> Result<Infallible, Error> {
    let options = options.validated().map_err(|error| Error::Options(error.to_string()))?;
    options.check_for(features.identity).map_err(|error| Error::Options(error.to_string()))?;
    join::check_before_start(&home, &options).await.map_err(Error::Bootstrap)?;
    retry_forever(|| install::namespace(&home, &options.namespace)).await;
    let crds = towline_api::agent_crds();
    // A hosted agent must report that its cluster is down, so nothing waits for the CRDs.
    let install_crds = async {
        retry_forever(|| install::crds(&local, &crds)).await;
        std::future::pending().await
    };
    tokio::select! {
        never = install_crds => Ok(never),
        never = join::run(&home, &local, &options, features) => Ok(never),
    }
}
