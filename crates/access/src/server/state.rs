//! What all requests to one replica share.

use std::sync::{Arc, atomic::AtomicBool};

use kube::Client;
use tokio::sync::watch;
use towline_connect::StreamingLink;

use super::{
    members::Members, peers::Peers, registry::Registry, search_turns::SearchTurns, trust::Trust,
};
use crate::tasks::Tasks;

pub(super) struct State {
    /// The controllers use other connections, so that no user's request can delay them.
    pub(super) client: Client,
    /// For the watches that are passed on to users, who may stop reading.
    pub(super) watches: StreamingLink,
    pub(super) trust: watch::Sender<Option<Arc<Trust>>>,
    pub(super) members: Members,
    /// Before this is set, `members` may lack clusters and denials.
    pub(super) is_synced: AtomicBool,
    pub(super) tunnels: Registry,
    pub(super) peers: Peers,
    pub(super) searches: SearchTurns,
    pub(super) tasks: Tasks,
}

impl State {
    pub(super) fn close_withdrawn_tunnels(&self, cluster: &str) {
        self.tunnels.close_unless(cluster, |agent| self.members.still_admits(agent));
    }
}
