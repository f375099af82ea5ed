use std::{collections::BTreeMap, convert::Infallible};

use jiff::Timestamp;
use tokio::sync::watch;
use towline_api::cluster::{JOINED, ManagedCluster};
use towline_control::{Controller, Next, ObjectRef, Outcome, Queue, Step, Unfinished, Watches};

use super::{
    api_server::{self, ApiServerState},
    claims::Claims,
    free_capacity::FreeCapacity,
    namespaces::ManagedNamespaces,
    nodes::Nodes,
    plan::{self, Observations},
    trigger::Trigger,
};
use crate::{events, session::Session, tunnel::Tunnel};

pub(crate) struct ReportController<'a> {
    session: &'a Session<'a>,
    tunnel: &'a Tunnel,
    is_hosted: bool,
    trigger: Trigger,
    /// It is `None` until the first probe has a result.
    api_server: watch::Sender<Option<ApiServerState>>,
    nodes: Nodes,
    free_capacity: FreeCapacity,
    claims: Claims,
    namespaces: ManagedNamespaces,
}

impl Controller for ReportController<'_> {
    type Key = &'static str;

    const NAME: &'static str = "report";
    const WORKERS: usize = 1;
    /// On a slow link the watch of the hub can be down while writes get through. The write names
    /// the version that it was decided on.
    const RUNS_ON_STALE_CACHES: bool = true;

    /// The watches of the cluster itself are not declared, since they never sync while its API
    /// server is down, and that must be reported. Each of them says whether it is current.
    fn watches(&self) -> Watches<Self::Key> {
        Watches::with_queue(&self.trigger.queue).reads(&self.session.clusters)
    }

    async fn other_triggers(&self, _: &Queue<Self::Key>) -> Infallible {
        tokio::select! {
            never = api_server::probe_forever(self.session, self.nodes.health(), &self.api_server) => never,
            never = self.follow_session() => never,
        }
    }

    async fn reconcile(&self, _: &Self::Key) -> Outcome {
        let session = self.session;
        let Some(cluster) = session.cluster() else { return Ok(Next::Idle) };
        let Some(api_server) = self.api_server.borrow().clone() else {
            return Err(Unfinished::waiting("NotProbed", "the API server is still being probed"));
        };
        let (observed, next) = self.observe(&cluster, api_server).await;
        let desired =
            plan::desired_status(&cluster, observed, &session.options.claims, Timestamp::now());
        let written = session.clusters.patch_status(&cluster, cluster.status.as_ref(), &desired);
        written.await.step("update the cluster's status on the hub")?;
        if !cluster.conditions().is_true(JOINED) {
            events::joined(session, &cluster);
        }
        Ok(next)
    }

    /// An Event about a ManagedCluster would go to namespace `default`, where an agent has no rights.
    fn object(&self, _: &Self::Key) -> Option<ObjectRef> {
        None
    }
}

impl<'a> ReportController<'a> {
    pub(crate) fn new(session: &'a Session<'a>, tunnel: &'a Tunnel, is_hosted: bool) -> Self {
        let trigger = Trigger::default();
        let hub_hash = session.identity.borrow().hub_hash.clone();
        Self {
            session,
            tunnel,
            is_hosted,
            api_server: watch::Sender::new(None),
            nodes: Nodes::watch(session.local, &trigger),
            free_capacity: FreeCapacity::new(&trigger),
            claims: Claims::watch(session.local, &session.options.claims, &trigger),
            namespaces: ManagedNamespaces::watch(session.local, &hub_hash, &trigger),
            trigger,
        }
    }

    /// The session outlives this controller, so its cache gets no listener, which would stay.
    async fn follow_session(&self) -> Infallible {
        let session = self.session;
        let mut heartbeats = session.last_heartbeat.subscribe();
        let mut route_problems = session.route_problem.subscribe();
        let mut renewals = session.last_renewal.subscribe();
        let mut pauses = session.is_paused.subscribe();
        let mut restores = session.restore.state();
        let mut identities = session.identity.subscribe();
        let mut authorities = session.hub_ca.subscribe();
        let mut probes = self.api_server.subscribe();
        let mut tunnel_states = self.tunnel.state.subscribe();
        loop {
            self.trigger.fire();
            let known = session.cluster();
            tokio::select! {
                () = session.until(|cluster| cluster != known.as_deref()) => {}
                _ = heartbeats.changed() => {}
                _ = route_problems.changed() => {}
                _ = renewals.changed() => {}
                _ = pauses.changed() => {}
                _ = restores.changed() => {}
                _ = identities.changed() => {}
                _ = authorities.changed() => {}
                _ = probes.changed() => {}
                _ = tunnel_states.changed() => {}
            }
        }
    }

    /// Also writes the managed namespaces, and returns when to look again.
    async fn observe(
        &self,
        cluster: &ManagedCluster,
        api_server: ApiServerState,
    ) -> (Observations, Next) {
        let mut nodes = None;
        let mut claims = None;
        if matches!(api_server, ApiServerState::Up { .. }) {
            nodes = self.nodes.current().await;
            claims = self.claims.current().await;
        }
        let (free_capacity, recount) =
            self.free_capacity.claim_value(self.session, cluster, &self.nodes);
        let (namespaces, retry) = match cluster.pause() {
            Some(_) => (BTreeMap::new(), Next::Idle),
            None => self.namespaces.sync(cluster).await,
        };
        let session = self.session;
        let observed = Observations {
            api_server,
            since_heartbeat: session.last_heartbeat.borrow().elapsed(),
            renewal: session.last_renewal.borrow().clone(),
            route_problem: session.route_problem.borrow().clone(),
            agent: session.facts(),
            answers: session.identity.borrow().answers.claims(cluster),
            hub_ca: session.hub_ca.borrow().clone(),
            is_paused: *session.is_paused.borrow(),
            restore: session.restore.state().borrow().clone(),
            is_hosted: self.is_hosted,
            has_consent: self.tunnel.has_consent(),
            tunnel: self.tunnel.state.borrow().clone(),
            nodes,
            claims,
            free_capacity,
            namespaces,
        };
        (observed, recount.min(retry))
    }
}
