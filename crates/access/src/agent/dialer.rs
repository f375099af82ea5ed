//! Keeps one tunnel open, and replaces it in time.

use std::{convert::Infallible, future::pending, time::Duration};

use tokio::{
    sync::watch,
    time::{Instant, sleep},
};
use towline_connect::{Credentials, Route, StreamingLink};
use towline_control::Backoff;

use super::{
    connection::{Connection, OpenError},
    forward::Forwarder,
    state::TunnelState,
};

/// The hub starts nothing on a tunnel that is an hour old.
const SHORTEST_LIFE: Duration = Duration::from_mins(45);
const LIFE_SPREAD: Duration = Duration::from_mins(10);
/// A fleet that is cut off at once dials again over this long.
const REDIAL_SPREAD: Duration = Duration::from_secs(5);
const WAIT_AFTER_REFUSAL: Duration = Duration::from_secs(60);
/// The hub grants the right to a tunnel just as it accepts a cluster, so a first refusal may pass.
const QUICK_RETRIES_AFTER_REFUSAL: usize = 6;
/// A restart of the hub would otherwise cost two writes for each cluster.
const REPORT_FAILURE_AFTER: Duration = Duration::from_secs(15);

/// The hub to dial, and as whom.
#[derive(Clone, PartialEq)]
pub struct Hub {
    pub route: Route,
    pub credentials: Credentials,
    pub cluster: String,
    /// It stays the same through a renewal and a change of route. When it changes, the requests
    /// that are under way end.
    pub membership: String,
}

/// Runs until it is dropped. `hub` is `None` while the cluster is not accepted, and `member` leads
/// to the cluster's own API server.
pub async fn keep_tunnel_open(
    member: &StreamingLink,
    mut hub: watch::Receiver<Option<Hub>>,
    state: &watch::Sender<Option<TunnelState>>,
) -> Infallible {
    let mut dialer = Dialer { member, state, current: None, replaced: Vec::new() };
    let mut membership = None;
    loop {
        let wanted = hub.borrow_and_update().clone();
        let new_membership = wanted.as_ref().map(|hub| hub.membership.clone());
        if membership != new_membership {
            dialer.close_all();
            membership = new_membership;
        }
        tokio::select! {
            never = dialer.run(wanted.as_ref()) => return never,
            Ok(()) = hub.changed() => {}
        }
    }
}

struct Dialer<'a> {
    member: &'a StreamingLink,
    state: &'a watch::Sender<Option<TunnelState>>,
    current: Option<Connection>,
    /// The hub closes each of these after its last stream.
    replaced: Vec<Connection>,
}

impl Dialer<'_> {
    fn close_all(&mut self) {
        self.current = None;
        self.replaced.clear();
        self.state.send_replace(None);
    }

    async fn run(&mut self, hub: Option<&Hub>) -> Infallible {
        let Some(hub) = hub else { return pending().await };
        let link = StreamingLink::new(hub.route.clone(), hub.credentials.clone());
        loop {
            let opened = self.open_until_it_works(&link, &hub.cluster).await;
            self.report(TunnelState::Connected);
            self.replaced.retain(Connection::is_open);
            if let Some(old) = self.current.take() {
                old.mark_replaced();
                self.replaced.push(old);
            }
            let current = self.current.insert(opened);
            tokio::select! {
                () = sleep(SHORTEST_LIFE + LIFE_SPREAD.mul_f64(fastrand::f64())) => {}
                () = current.until_closed() => sleep(REDIAL_SPREAD.mul_f64(fastrand::f64())).await,
            }
        }
    }

    async fn open_until_it_works(&self, link: &StreamingLink, cluster: &str) -> Connection {
        let started = Instant::now();
        let mut backoff = Backoff::default();
        let mut refusals = 0;
        loop {
            let forwarder = Forwarder::new(self.member, cluster);
            let error = match Connection::open(link, cluster, forwarder).await {
                Ok(connection) => return connection,
                Err(error) => error,
            };
            tracing::debug!("cannot open a tunnel: {error}");
            if error.is_refusal() {
                refusals += 1;
            }
            let is_lasting_refusal = error.is_refusal() && refusals > QUICK_RETRIES_AFTER_REFUSAL;
            let is_lasting = is_lasting_refusal || started.elapsed() > REPORT_FAILURE_AFTER;
            if is_lasting && !self.current.as_ref().is_some_and(Connection::is_open) {
                self.report(match error {
                    OpenError::NotOffered => TunnelState::NotOffered,
                    other => TunnelState::Failed(other.to_string()),
                });
            }
            let wait = match is_lasting_refusal {
                true => WAIT_AFTER_REFUSAL + REDIAL_SPREAD.mul_f64(fastrand::f64()),
                false => backoff.next_wait(),
            };
            sleep(wait).await;
        }
    }

    fn report(&self, new: TunnelState) {
        if self.state.borrow().as_ref() == Some(&new) {
            return;
        }
        match new {
            TunnelState::Connected => tracing::info!("{}", new.condition().message),
            _ => tracing::warn!("{} (will keep trying)", new.condition().message),
        }
        self.state.send_replace(Some(new));
    }
}
