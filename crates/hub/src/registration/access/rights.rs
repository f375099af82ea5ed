//! Writes the roles and bindings of one cluster. `roles.rs` says what is in them.

use std::collections::BTreeMap;

use k8s_openapi::api::rbac::v1::{ClusterRole, ClusterRoleBinding, RoleBinding};
use kube::Client;
use towline_api::names::CLUSTER_NAME_LABEL;
use towline_control::{Backoff, Failure, Key, Watches};

use crate::{
    rbac_applier::{RbacApplier, RbacSummary},
    registration::{
        cluster_label::named_cluster,
        holder::Holder,
        roles::{self, AgentRole},
    },
};

const BIND_RETRIES: usize = 3;

pub(super) struct Rights<'a> {
    cluster_roles: RbacApplier<'a, ClusterRole>,
    cluster_role_bindings: RbacApplier<'a, ClusterRoleBinding>,
    role_bindings: RbacApplier<'a, RoleBinding>,
    /// Whether agents may open tunnels.
    offers_access: bool,
}

impl<'a> Rights<'a> {
    pub(super) fn new(
        client: &Client,
        extra_labels: &'a BTreeMap<String, String>,
        offers_access: bool,
    ) -> Self {
        Self {
            offers_access,
            cluster_roles: RbacApplier::new(client, CLUSTER_NAME_LABEL, extra_labels),
            cluster_role_bindings: RbacApplier::new(client, CLUSTER_NAME_LABEL, extra_labels),
            role_bindings: RbacApplier::new(client, CLUSTER_NAME_LABEL, extra_labels),
        }
    }

    /// Queues a cluster whenever one of its roles or bindings changes.
    pub(super) fn add_watches(&self, watches: Watches<String>) -> Watches<String> {
        let cluster =
            |_: &Key, object: &RbacSummary| named_cluster(object.label(CLUSTER_NAME_LABEL)?);
        watches
            .map(&self.cluster_roles.cache, cluster)
            .map(&self.cluster_role_bindings.cache, cluster)
            .map(&self.role_bindings.cache, cluster)
    }

    pub(super) fn has_any(&self, cluster: &str) -> bool {
        let key = roles::cluster_role_key(cluster);
        self.cluster_roles.exists(&key)
            || self.cluster_role_bindings.exists(&key)
            || self.cluster_role_bindings.exists(&roles::rejoin_key(cluster))
            || !self.role_bindings.cache.in_namespace(cluster).is_empty()
    }

    pub(super) fn has_work_rights(&self, cluster: &str) -> bool {
        self.role_bindings.exists(&AgentRole::Work.binding_key(cluster))
    }

    /// Gives the holder every right of an accepted cluster.
    pub(super) async fn grant(&self, cluster: &str, holder: &Holder) -> Result<(), Failure> {
        let bind = |role| self.role_bindings.apply(roles::role_binding(cluster, role, holder));
        tokio::try_join!(
            self.apply_cluster_role(
                roles::accepted_cluster_role(cluster, self.offers_access),
                roles::cluster_role_binding(cluster, holder)
            ),
            self.sync_rejoin_rights(cluster, holder),
            bind(AgentRole::Registration),
            bind(AgentRole::Work),
        )?;
        Ok(())
    }

    /// Leaves the cluster only the right to read its own ManagedCluster, if it had that.
    pub(super) async fn restrict_to_reading(&self, cluster: &str) -> Result<(), Failure> {
        if self.cluster_roles.exists(&roles::cluster_role_key(cluster)) {
            self.cluster_roles.apply(roles::denied_cluster_role(cluster)).await?;
        }
        self.role_bindings.delete(&AgentRole::Registration.binding_key(cluster)).await?;
        self.withdraw_work_rights(cluster).await
    }

    /// Takes what a denied cluster has left from every agent that no longer holds the name.
    pub(super) async fn restrict_to_holder(
        &self,
        cluster: &str,
        holder: &Holder,
    ) -> Result<(), Failure> {
        let is_bound = self.cluster_role_bindings.exists(&roles::cluster_role_key(cluster));
        if is_bound && holder.sole_user().is_some() {
            self.cluster_role_bindings.apply(roles::cluster_role_binding(cluster, holder)).await?;
        }
        self.sync_rejoin_rights(cluster, holder).await
    }

    pub(super) async fn withdraw_all(&self, cluster: &str) -> Result<(), Failure> {
        self.withdraw_all_but_work_rights(cluster).await?;
        self.withdraw_work_rights(cluster).await
    }

    /// An agent needs its rights on works to release them.
    pub(super) async fn withdraw_all_but_work_rights(&self, cluster: &str) -> Result<(), Failure> {
        self.delete_cluster_role(&roles::cluster_role_key(cluster)).await?;
        self.delete_cluster_role(&roles::rejoin_key(cluster)).await?;
        self.role_bindings.delete(&AgentRole::Registration.binding_key(cluster)).await
    }

    pub(super) async fn withdraw_work_rights(&self, cluster: &str) -> Result<(), Failure> {
        self.role_bindings.delete(&AgentRole::Work.binding_key(cluster)).await
    }

    async fn sync_rejoin_rights(&self, cluster: &str, holder: &Holder) -> Result<(), Failure> {
        let Some(user) = holder.rejoining_user() else {
            return self.delete_cluster_role(&roles::rejoin_key(cluster)).await;
        };
        self.apply_cluster_role(roles::rejoin_role(cluster), roles::rejoin_binding(cluster, user))
            .await
    }

    async fn apply_cluster_role(
        &self,
        role: ClusterRole,
        binding: ClusterRoleBinding,
    ) -> Result<(), Failure> {
        self.cluster_roles.apply(role).await?;
        // A hub that is no administrator may bind a role only once the server's own cache has it.
        let mut backoff = Backoff::default();
        for _ in 0..BIND_RETRIES {
            match self.cluster_role_bindings.apply(binding.clone()).await {
                Err(failure) if failure.cause.is_not_found() => {
                    tokio::time::sleep(backoff.next_wait()).await;
                }
                applied => return applied,
            }
        }
        self.cluster_role_bindings.apply(binding).await
    }

    /// Deletes a role and the binding of the same name.
    async fn delete_cluster_role(&self, key: &Key) -> Result<(), Failure> {
        self.cluster_role_bindings.delete(key).await?;
        self.cluster_roles.delete(key).await
    }
}
