//! Whether this cluster's API server answers.

use std::{convert::Infallible, time::Duration};

use kube::Client;
use tokio::{
    sync::watch,
    time::{Instant, sleep, timeout},
};
use towline_api::{Condition, cluster::AVAILABLE};
use towline_connect::{RequestError, with_deadline};
use towline_control::Health;

use crate::session::Session;

const RETRY: Duration = Duration::from_secs(5);
const FAILING_FOR: Duration = Duration::from_secs(20);

#[derive(Clone, PartialEq)]
pub(super) enum Probe {
    Answers { version: String },
    Down(String),
}

impl Probe {
    pub(super) fn condition(&self) -> Condition {
        match self {
            Self::Answers { .. } => Condition::new(
                AVAILABLE,
                true,
                "ManagedClusterAvailable",
                "The cluster's API server answers.",
            ),
            Self::Down(cause) => {
                let message = format!("The agent cannot use the cluster's API server: {cause}");
                Condition::new(AVAILABLE, false, "ManagedClusterKubeAPIServerUnavailable", message)
            }
        }
    }
}

/// Probes on a schedule, and as soon as a local watch breaks.
pub(super) async fn run(
    session: &Session<'_>,
    mut local_watch: watch::Receiver<Health>,
    verdict: &watch::Sender<Option<Probe>>,
) -> Infallible {
    let mut failing_since = None;
    let local = with_deadline(session.local, RETRY);
    loop {
        let probe = match probe(&local).await {
            Ok(version) => {
                failing_since = None;
                Some(Probe::Answers { version })
            }
            Err(error) => {
                let since = failing_since.get_or_insert_with(Instant::now);
                (since.elapsed() >= FAILING_FOR).then(|| Probe::Down(error.to_string()))
            }
        };
        if probe.is_some() && *verdict.borrow() != probe {
            verdict.send_replace(probe);
        }
        let period = session.options.health_check_period;
        sleep(RETRY.min(period)).await;
        if failing_since.is_none() {
            let _ = timeout(period.saturating_sub(RETRY), local_watch.changed()).await;
        }
    }
}

async fn probe(local: &Client) -> Result<String, RequestError> {
    let get = async |path| {
        let request = http::Request::get(path).body(Vec::new()).map_err(kube::Error::HttpError)?;
        Ok::<_, RequestError>(local.request_text(request).await?)
    };
    match get("/livez").await {
        Err(error) if matches!(error.code(), Some(403 | 404)) => get("/healthz").await?,
        other => other?,
    };
    Ok(local.apiserver_version().await?.git_version)
}
