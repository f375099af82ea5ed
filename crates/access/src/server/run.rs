//! Starts the access API.

use std::{
    convert::Infallible,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use tokio::{
    net::TcpListener,
    sync::{mpsc, watch},
    time::sleep,
};
use towline_connect::Access;

use super::{
    listener,
    members::{Members, NameHolders},
    peers::Peers,
    registry::Registry,
    search_turns::SearchTurns,
    serving_certificate::CertificateSource,
    state::State,
    trust,
};
use crate::tasks::Tasks;

/// A replica's gauges are dropped when it stops leading, and this one must come back.
const UPDATE_METRIC_EVERY: Duration = Duration::from_secs(10);

#[non_exhaustive]
pub struct Options {
    pub listener: TcpListener,
    pub certificate: CertificateSource,
    /// The host and port of other replicas.
    pub peers: Vec<String>,
}

impl Options {
    pub fn new(listener: TcpListener, certificate: CertificateSource) -> Self {
        Self { listener, certificate, peers: Vec::new() }
    }
}

/// Serves until it is dropped. `hub` is the way to the hub's API server. `once_serving` runs when
/// callers can first be believed and answered.
pub async fn serve(
    hub: &Access,
    options: Options,
    watch_holders: impl FnOnce(&kube::Client) -> NameHolders,
    once_serving: impl Future<Output = ()>,
) -> Infallible {
    let client = hub.link().client();
    let state = Arc::new(State {
        members: Members::watch(&client, watch_holders(&client)),
        client,
        watches: hub.streaming_link(),
        trust: watch::Sender::new(None),
        is_synced: AtomicBool::new(false),
        tunnels: Registry::default(),
        peers: Peers::new(options.peers),
        searches: SearchTurns::default(),
        tasks: Tasks::default(),
    });
    let _end_tasks = state.tasks.0.clone().drop_guard();
    let start = async {
        state.members.synced().await;
        state.is_synced.store(true, Relaxed);
        let _ = state.trust.subscribe().wait_for(Option::is_some).await;
        tracing::info!("serving access to clusters");
        once_serving.await;
        std::future::pending().await
    };
    tokio::select! {
        never = close_withdrawn_tunnels(&state) => never,
        never = start => never,
        never = trust::follow(&state.client, &options.certificate, &state.trust) => never,
        never = listener::accept_forever(options.listener, &state) => never,
    }
}

/// A tunnel outlives the role binding that allowed it, so each replica ends its own.
async fn close_withdrawn_tunnels(state: &State) -> Infallible {
    let (sender, mut changed) = mpsc::unbounded_channel();
    state.members.on_change(move |cluster| drop(sender.send(cluster.to_owned())));
    loop {
        state.tunnels.update_metric();
        tokio::select! {
            Some(cluster) = changed.recv() => state.close_withdrawn_tunnels(&cluster),
            () = sleep(UPDATE_METRIC_EVERY) => {}
        }
    }
}
