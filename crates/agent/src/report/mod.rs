//! What the agent tells its hub: a heartbeat, the cluster's status, and its labels and annotations.

mod claims;
mod health;
mod heartbeat;
pub(crate) mod metadata;
mod namespaces;
mod nodes;
mod room;

use std::convert::Infallible;

use jiff::Timestamp;
use kube::ResourceExt;
use tokio::sync::watch;
use towline_api::{
    Condition, ConditionStatus,
    cluster::{AVAILABLE, AgentFacts, JOINED},
    room::{FREE_CLAIM, WANTED_ANNOTATION},
};
use towline_control::{Failure, Next, Queue, Step};

use self::{claims::Claims, health::Probe, namespaces::Namespaces, nodes::Nodes, room::FreeRoom};
use crate::session::Session;

pub(crate) async fn run(session: &Session<'_>) -> Infallible {
    let queue = Queue::default();
    let status = Status {
        session,
        nodes: Nodes::watch(session.local, &queue),
        room: FreeRoom::new(session.local, &queue),
        claims: Claims::watch(session.local, &session.options.claims, &queue),
        namespaces: Namespaces::watch(session, &queue),
        probe: watch::Sender::new(None),
    };
    let on_news = async {
        let key = towline_control::Key::global(&session.name);
        let (mut heartbeats, mut routes) =
            (session.last_heartbeat.subscribe(), session.route_problem.subscribe());
        let (mut probes, mut rotations) = (status.probe.subscribe(), session.rotation.subscribe());
        loop {
            queue.add(STATUS);
            let known = session.cluster();
            tokio::select! {
                () = session.clusters.until(&key, |cluster| (cluster != known).then_some(())) => {}
                _ = heartbeats.changed() => {}
                _ = probes.changed() => {}
                _ = rotations.changed() => {}
                _ = routes.changed() => {}
            }
        }
    };
    tokio::select! {
        never = heartbeat::run(session) => never,
        never = health::run(session, status.nodes.health(), &status.probe) => never,
        never = metadata::run(session) => never,
        never = queue.run("report", 1, |_| status.write()) => never,
        never = on_news => never,
    }
}

const ROUTE_REFUSED: &str = "towline.dev/RouteChangeFailed";
/// The queue's only key.
const STATUS: &str = "status";

fn wake<T: PartialEq + Send + Sync + 'static>(
    queue: &Queue<&'static str>,
    cache: &towline_control::Cache<T>,
) {
    let queue = queue.clone();
    cache.on_change(move |_, _, _| queue.add(STATUS));
}

struct Status<'a> {
    session: &'a Session<'a>,
    nodes: Nodes,
    room: FreeRoom,
    claims: Claims<'a>,
    namespaces: Namespaces,
    probe: watch::Sender<Option<Probe>>,
}

impl Status<'_> {
    async fn write(&self) -> Result<Next, Failure> {
        let (Some(cluster), Some(probe)) = (self.session.cluster(), self.probe.borrow().clone())
        else {
            return Ok(Next::Idle);
        };
        let now = Timestamp::now();
        let mut status = cluster.status.clone().unwrap_or_default();
        status.conditions.set(
            Condition::new(JOINED, true, "ManagedClusterJoined", "The agent has joined the hub."),
            now,
        );
        // Unknown is the hub's word that it hears no heartbeat, and only a heartbeat answers it.
        let is_beating =
            self.session.last_heartbeat.borrow().elapsed() < cluster.lease_duration() * 2;
        if is_beating || status.conditions.status(AVAILABLE) != Some(ConditionStatus::Unknown) {
            status.conditions.set(probe.condition(), now);
        }
        if let Some(rotation) = self.session.rotation.borrow().clone() {
            status.conditions.set(rotation, now);
        }
        match &*self.session.route_problem.borrow() {
            Some(problem) => status
                .conditions
                .set(Condition::new(ROUTE_REFUSED, true, "NewRouteFailed", problem), now),
            None => status.conditions.retain(|condition| condition.type_ != ROUTE_REFUSED),
        }
        if let Probe::Answers { version } = probe {
            status.version.kubernetes = version;
            self.nodes.report(&mut status).await;
            self.claims.report(&mut status).await;
        }
        status.cluster_claims.retain(|claim| !AgentFacts::CLAIMS.contains(&&*claim.name));
        status.cluster_claims.extend(self.session.facts().claims());
        let is_room_wanted = cluster.annotations().contains_key(WANTED_ANNOTATION);
        let next =
            self.room.report(is_room_wanted, cluster.claim(FREE_CLAIM), &self.nodes, &mut status);
        let next = next.min(self.namespaces.report(&mut status.managed_namespaces, now).await);
        let written =
            self.session.clusters.patch_status(&cluster, cluster.status.as_ref(), &status).await;
        written.step("update the cluster's status on the hub")?;
        if !cluster.conditions().is_true(JOINED) {
            let route = self.session.identity.borrow().route.to_string();
            self.session.events.joined(&cluster, &format!("The cluster has joined {route}."));
        }
        Ok(next)
    }
}
