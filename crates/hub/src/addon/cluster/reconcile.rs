use std::sync::Arc;

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::Resource;
use towline_api::{
    Condition,
    addon::{Driver, ManagedClusterAddOnStatus},
    cluster::ManagedCluster,
};
use towline_control::{Failure, Key, Next};

use crate::{addon::rollout::install, registration::holder::Holder, stored_addon::AddOn};

/// One reconcile's add-on, and what it has come to so far.
pub(super) struct Reconcile<'a> {
    pub(super) key: &'a Key,
    pub(super) addon: Arc<AddOn>,
    pub(super) cluster: Option<Arc<ManagedCluster>>,
    pub(super) holder: Arc<Holder>,
    pub(super) status: ManagedClusterAddOnStatus,
    /// One step that fails holds back neither the others nor the status.
    pub(super) failures: Vec<Failure>,
    pub(super) next: Next,
    pub(super) now: Timestamp,
}

impl Reconcile<'_> {
    /// A denial withdraws the add-ons' rights, and a removal decides what becomes of their works.
    pub(super) fn may_write(&self) -> bool {
        self.cluster.as_deref().is_some_and(install::is_active) && !self.holder.denial_pending
    }

    pub(super) fn has_token(&self) -> bool {
        let mut clients =
            self.status.registrations.iter().filter_map(|entry| entry.kube_client.as_ref());
        clients.any(|client| client.driver == Some(Driver::Token))
    }

    pub(super) fn owner(&self) -> Option<OwnerReference> {
        self.addon.owner_ref(&())
    }

    /// A conflict only means that a cache was behind, so it is not stated.
    pub(super) fn fail(&mut self, failure: Failure, condition: Condition) {
        if !failure.cause.is_conflict() {
            self.status.conditions.set(condition, self.now);
        }
        self.failures.push(failure);
    }
}
