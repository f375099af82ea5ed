//! What the caller decides.

use std::{sync::Arc, time::Duration};

use tokio::sync::watch;
use towline_control::Key;

use crate::{restore::RestoreGuard, saved::WorkSecrets};

#[derive(Clone, Debug)]
pub struct WorkOptions {
    /// Marks this agent's records in place of the agent id. Records under the others are its own too.
    pub record_ids: Vec<String>,
    /// How long the hub must be reachable without a work before its objects go.
    pub eviction_grace: Duration,
    /// How often to read objects that cannot be watched.
    pub resync: Duration,
    /// Report feedback that is not a single integer, text or boolean as JSON.
    pub raw_feedback: bool,
}

/// Whose works to deliver, and how to recognise what this agent applied earlier.
#[derive(Clone, Debug)]
pub struct AgentIdentity {
    /// The cluster's name, which is also the namespace of its works on the hub.
    pub cluster: String,
    pub hub_hash: String,
    /// The hashes of the hubs that this agent served before.
    pub former_hubs: Vec<String>,
    pub agent_id: Option<String>,
    /// The Secret in which this agent keeps its identity. It tells two agents on one cluster apart.
    pub secret: Key,
}

/// What the rest of the agent knows, and that decides what delivery may do.
pub struct Oversight {
    /// While it holds, the works are not watched.
    pub is_denied: watch::Receiver<bool>,
    /// While it holds, no object is written or deleted.
    pub is_paused: watch::Receiver<bool>,
    pub restore: Arc<RestoreGuard>,
    pub work_secrets: WorkSecrets,
}
