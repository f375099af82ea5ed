//! The tunnels that this replica holds.

use std::{
    collections::HashMap,
    sync::{
        Arc, Mutex,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

use tokio_util::sync::CancellationToken;
use towline_control::{lock, metrics::Gauge};

use super::{connection::Connection, members::Agent};

const TUNNELS: Gauge = Gauge::new("access_tunnels", "Clusters that have a tunnel to this replica");

#[derive(Default)]
pub(super) struct Registry {
    by_cluster: Mutex<HashMap<String, Vec<Entry>>>,
    last_id: AtomicU64,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) struct TunnelId(u64);

struct Entry {
    id: TunnelId,
    agent: Agent,
    closed: CancellationToken,
    /// It is `None` once the tunnel is retired. Then only its streams keep it open.
    connection: Option<Arc<Connection>>,
}

impl Registry {
    /// Retires the cluster's earlier tunnels.
    pub(super) fn add(
        &self,
        agent: &Agent,
        connection: Connection,
        closed: &CancellationToken,
    ) -> TunnelId {
        let id = TunnelId(self.last_id.fetch_add(1, Relaxed));
        let mut by_cluster = lock(&self.by_cluster);
        let entries = by_cluster.entry(agent.cluster.clone()).or_default();
        entries.iter_mut().for_each(|entry| entry.connection = None);
        let connection = Some(Arc::new(connection));
        entries.push(Entry { id, agent: agent.clone(), closed: closed.clone(), connection });
        id
    }

    pub(super) fn get(&self, cluster: &str) -> Option<Arc<Connection>> {
        let by_cluster = lock(&self.by_cluster);
        let newest = by_cluster.get(cluster)?.last()?;
        newest.connection.clone().filter(|_| !newest.closed.is_cancelled())
    }

    /// Starts nothing more on the tunnel, and lets its streams finish.
    pub(super) fn retire(&self, cluster: &str, id: TunnelId) {
        let mut by_cluster = lock(&self.by_cluster);
        for entry in by_cluster.get_mut(cluster).into_iter().flatten() {
            if entry.id == id {
                entry.connection = None;
            }
        }
    }

    pub(super) fn remove(&self, cluster: &str, id: TunnelId) {
        let mut by_cluster = lock(&self.by_cluster);
        let Some(entries) = by_cluster.get_mut(cluster) else { return };
        entries.retain(|entry| entry.id != id);
        if entries.is_empty() {
            by_cluster.remove(cluster);
        }
    }

    /// Ends the cluster's tunnels, retired or not, whose agent fails `is_admitted`.
    pub(super) fn close_unless(&self, cluster: &str, is_admitted: impl Fn(&Agent) -> bool) {
        for entry in lock(&self.by_cluster).get(cluster).into_iter().flatten() {
            if !entry.closed.is_cancelled() && !is_admitted(&entry.agent) {
                tracing::info!(cluster, "closing a tunnel, since its agent is no longer accepted");
                entry.closed.cancel();
            }
        }
    }

    pub(super) fn update_metric(&self) {
        TUNNELS.set(&[], lock(&self.by_cluster).len());
    }
}
