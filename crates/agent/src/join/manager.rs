//! What all the steps of joining share. The other files of this folder add its methods.

use kube::Client;
use tokio::sync::watch;
use towline_api::credentials::IdentityKind;
use towline_connect::Access;

use super::bootstrap::BootstrapProblems;
use crate::{Options, connection::ConnectionState, secret::WatchedSecret};

/// Keys in the notes Secret. They hold the names that a pending join uses.
pub(super) const CLUSTER_NAME_NOTE: &str = "cluster-name";
pub(super) const AGENT_NAME_NOTE: &str = towline_api::names::AGENT_NAME_KEY;

pub(super) struct IdentityManager<'a> {
    pub(super) options: &'a Options,
    /// The kind of credential to ask for.
    pub(super) kind: IdentityKind,
    pub(super) home: &'a Client,
    pub(super) local: &'a Client,
    /// `hub-kubeconfig-secret`, as OCM lays it out.
    pub(super) identity_secret: WatchedSecret,
    /// Holds what else must outlive a restart, such as the key of a pending request.
    pub(super) notes: WatchedSecret,
    /// The readable bootstrap kubeconfigs, in order of preference.
    pub(super) bootstraps: watch::Receiver<Vec<Access>>,
    pub(super) bootstrap_problems: watch::Receiver<BootstrapProblems>,
    pub(super) connection: ConnectionState,
}
