//! Grants and withdraws a cluster's rights on the hub.

use std::{
    collections::{BTreeMap, HashSet},
    convert::Infallible,
    sync::{Arc, Mutex},
    time::Duration,
};

use k8s_openapi::api::rbac::v1::{ClusterRole, ClusterRoleBinding, RoleBinding};
use kube::{Client, ResourceExt};
use serde_json::json;
use towline_api::{
    Condition,
    cluster::{ACCEPTED, JOINED, ManagedCluster},
    names::{self, CLUSTER_NAME_LABEL},
};
use towline_control::{Backoff, Cache, Failure, Key, Next, Queue, Step, lock};

use super::{
    WORKERS,
    addon_access::{self, AddOnBindings},
    approval::Approval,
    by_name,
    holder::Holder,
    kept::{Kept, Outline},
    marks::{ACCESS_FINALIZER, CONTENTS_FINALIZER},
    namespace::{Claim, Namespaces},
    record,
    removal::{self, Remaining, Removal},
    roles::{self, Duty},
    set_conditions, wake, was_accepted,
};

/// For what we don't watch: a foreign namespace's contents, and those of a cluster that leaves.
const LOOK_AGAIN: Duration = Duration::from_secs(10);
const LOOK_AGAIN_SOON: Duration = Duration::from_secs(1);

pub(crate) fn denied() -> Condition {
    let message = "The hub denies the cluster. Its workloads stay as they are.";
    Condition::new(ACCEPTED, false, "HubClusterAdminDenied", message)
}

pub(super) struct Access<'a> {
    client: &'a Client,
    clusters: &'a Cache<ManagedCluster>,
    approval: &'a Approval<'a>,
    labels: &'a BTreeMap<String, String>,
    namespaces: Namespaces,
    cluster_roles: Kept<ClusterRole>,
    cluster_bindings: Kept<ClusterRoleBinding>,
    duty_bindings: Kept<RoleBinding>,
    addon_bindings: AddOnBindings,
    /// Clusters that we saw go before their works had. A name that is merely absent, as during a
    /// restore from backup, loses its rights but keeps its works.
    vanished: Arc<Mutex<HashSet<String>>>,
}

impl<'a> Access<'a> {
    pub(super) fn new(
        client: &'a Client,
        clusters: &'a Cache<ManagedCluster>,
        approval: &'a Approval<'a>,
        labels: &'a BTreeMap<String, String>,
    ) -> Self {
        Self {
            client,
            clusters,
            approval,
            labels,
            namespaces: Namespaces::new(client),
            cluster_roles: Kept::new(client),
            cluster_bindings: Kept::new(client),
            duty_bindings: Kept::new(client),
            addon_bindings: AddOnBindings::new(client),
            vanished: Arc::default(),
        }
    }

    pub(super) async fn run(&self) -> Infallible {
        let queue = Queue::of_names(self.clusters.objects(), "");
        let vanished = self.vanished.clone();
        self.clusters.on_change(move |key, old, new| {
            match (old, new) {
                (Some(old), None) if old.spec.hub_accepts_client => {
                    lock(&vanished).insert(key.name.clone())
                }
                _ => lock(&vanished).remove(&key.name),
            };
        });
        wake(&queue, self.clusters, by_name);
        wake(&queue, &self.namespaces.cache, by_name);
        wake(&queue, &self.approval.holders, Holder::cluster);
        self.addon_bindings.wake(&queue);
        tokio::join!(self.namespaces.cache.synced(), self.addon_bindings.synced());
        for cache in
            [&self.cluster_roles.cache, &self.cluster_bindings.cache, &self.duty_bindings.cache]
        {
            wake(&queue, cache, Outline::cluster);
            cache.synced().await;
        }
        queue.run("cluster access", WORKERS, async |name: String| self.reconcile(&name).await).await
    }

    async fn reconcile(&self, name: &str) -> Result<Next, Failure> {
        self.namespaces.label_if_terminating(name).await?;
        let Some(cluster) = self.clusters.get(&Key::global(name)) else {
            return self.absent(name).await;
        };
        if let Err(reason) = names::check_cluster_name(name) {
            return self.refuse(&cluster, reason.to_string()).await.map(|()| Next::Idle);
        }
        if cluster.metadata.deletion_timestamp.is_some() {
            self.leave(name, &cluster).await
        } else if !cluster.spec.hub_accepts_client || self.approval.stored(name).denial_pending {
            self.deny(name, &cluster).await.map(|()| Next::Idle)
        } else if cluster.finalizers().iter().any(|finalizer| finalizer == ACCESS_FINALIZER) {
            self.grant(name, &cluster).await
        } else {
            // Nothing is granted before something guarantees its removal.
            Ok(Next::Idle)
        }
    }

    async fn grant(&self, name: &str, cluster: &Arc<ManagedCluster>) -> Result<Next, Failure> {
        let refusal = match self.namespaces.claim(name, self.labels).await? {
            Claim::Ours => None,
            Claim::Terminating => {
                // The agent still has to release the works that hold the namespace.
                if removal::remaining(self.client, name).await?.works.is_empty() {
                    self.duty_bindings.remove(&Duty::Work.binding_key(name)).await?;
                }
                let message =
                    format!("Namespace {name} is being deleted. It is made again once it is gone.");
                return self.refuse(cluster, message).await.map(|()| Next::After(LOOK_AGAIN_SOON));
            }
            Claim::Foreign(evidence) => Some(format!(
                "Namespace {name} seems to belong to something else: {evidence}. Rename the cluster, \
                 or hand the namespace over with the label {CLUSTER_NAME_LABEL}={name}."
            )),
        };
        if let Some(message) = refusal {
            return self.refuse(cluster, message).await.map(|()| Next::After(LOOK_AGAIN));
        }
        let is_new = self.duty_bindings.cache.is_absent(&Duty::Work.binding_key(name));
        let holder = self.approval.holder(name, is_new).await?;
        let duty =
            |duty| self.duty_bindings.ensure(roles::duty_binding(name, duty, &holder), self.labels);
        let granted = tokio::try_join!(
            self.grant_cluster_role(
                roles::cluster_role(name, true),
                roles::cluster_binding(name, &holder)
            ),
            self.keep_rejoin_rights(name, &holder),
            duty(Duty::Registration),
            duty(Duty::Work),
        );
        if let Err(failure) = granted {
            self.refuse(cluster, failure.to_string()).await?;
            return Err(failure);
        }
        if is_new
            && !holder.withdrawn_bindings.is_empty()
            && let Err(failure) = addon_access::restore(self.client, name).await
        {
            tracing::info!(cluster = name, "`towline accept` is left to {}", failure.step);
        }
        // A retirement sets the condition to false, so only the new agent can have set it again.
        if holder.may_rejoin && !holder.is_retired() && cluster.conditions().is_true(JOINED) {
            record::update(self.client, name, |mut newest| {
                newest.may_rejoin &= newest.user != holder.user;
                newest
            })
            .await?;
        }
        if !cluster.conditions().is_true(ACCEPTED) {
            let accepted = Condition::new(
                ACCEPTED,
                true,
                "HubClusterAdminAccepted",
                "The hub accepts the cluster.",
            );
            set_conditions(self.clusters, cluster, [accepted]).await?;
            tracing::info!(cluster = name, "accepted");
        }
        Ok(Next::Idle)
    }

    /// A hub that is no administrator may bind a role only once the server's own cache has it.
    async fn grant_cluster_role(
        &self,
        role: ClusterRole,
        binding: ClusterRoleBinding,
    ) -> Result<(), Failure> {
        self.cluster_roles.ensure(role, self.labels).await?;
        let bind = || self.cluster_bindings.ensure(binding.clone(), self.labels);
        let mut backoff = Backoff::default();
        for _ in 0..3 {
            match bind().await {
                Err(failure) if failure.cause.is_not_found() => {
                    tokio::time::sleep(backoff.next_wait()).await
                }
                outcome => return outcome,
            }
        }
        bind().await
    }

    async fn keep_rejoin_rights(&self, name: &str, holder: &Holder) -> Result<(), Failure> {
        match holder.rejoining_user().map(|user| roles::rejoin(name, user)) {
            Some((role, binding)) => self.grant_cluster_role(role, binding).await,
            None => self.remove_cluster_role(&roles::rejoin_key(name)).await,
        }
    }

    async fn remove_cluster_role(&self, key: &Key) -> Result<(), Failure> {
        self.cluster_bindings.remove(key).await?;
        self.cluster_roles.remove(key).await
    }

    async fn refuse(&self, cluster: &Arc<ManagedCluster>, message: String) -> Result<(), Failure> {
        if cluster.spec.hub_accepts_client {
            set_conditions(
                self.clusters,
                cluster,
                [Condition::new(ACCEPTED, false, "Error", message)],
            )
            .await?;
        }
        Ok(())
    }

    /// Withdraws the rights first. Nothing that the cluster writes can hold that up.
    async fn deny(&self, name: &str, cluster: &Arc<ManagedCluster>) -> Result<(), Failure> {
        let role = Key::global(&roles::role_name(name));
        if !self.cluster_roles.cache.is_absent(&role) {
            self.cluster_roles.ensure(roles::cluster_role(name, false), self.labels).await?;
        }
        for duty in [Duty::Registration, Duty::Work] {
            self.duty_bindings.remove(&duty.binding_key(name)).await?;
        }
        let holder = self.approval.stored(name);
        if holder.sole_user().is_some() && !self.cluster_bindings.cache.is_absent(&role) {
            self.cluster_bindings
                .ensure(roles::cluster_binding(name, &holder), self.labels)
                .await?;
        }
        self.keep_rejoin_rights(name, &holder).await?;
        let conditions = cluster.conditions();
        if !was_accepted(cluster) && conditions.get(ACCEPTED).is_none() {
            return Ok(());
        }
        self.withdraw_addons(name).await?;
        if holder.denial_pending && !cluster.spec.hub_accepts_client {
            let settled = |mut holder: Holder| {
                holder.denial_pending = false;
                holder
            };
            record::update(self.client, name, settled).await?;
        }
        let retired = (holder.is_retired() && conditions.is_true(JOINED)).then(|| {
            let message = "The agent's certificate is retired. It must ask for a new one.";
            Condition::new(JOINED, false, "AgentRetired", message)
        });
        set_conditions(self.clusters, cluster, [denied()].into_iter().chain(retired)).await?;
        Ok(())
    }

    /// In a namespace that is not the cluster's, an account can only look like an add-on's.
    async fn withdraw_addons(&self, name: &str) -> Result<(), Failure> {
        match self.namespaces.is_ours(name) {
            true => self.addon_bindings.withdraw(name).await,
            false => Ok(()),
        }
    }

    async fn leave(&self, name: &str, cluster: &Arc<ManagedCluster>) -> Result<Next, Failure> {
        let removal = Removal::of(cluster);
        let remaining = self.clear(name, removal.unwrap_or_default().for_cluster(cluster)).await;
        // The cluster may have left no room for the condition, which is only a report.
        let reported =
            set_conditions(self.clusters, cluster, [removal::condition(&remaining)]).await;
        let cluster = reported.unwrap_or_else(|_| cluster.clone());
        if !remaining?.is_empty() {
            return Ok(Next::After(LOOK_AGAIN_SOON));
        }
        if removal.is_some() {
            self.withdraw_addons(name).await?;
            self.approval.retire(name).await?;
        }
        let step = format!("release cluster {name}");
        if removal.is_some_and(|removal| removal.force) {
            let released =
                self.clusters.patch(&cluster, json!({ "metadata": { "finalizers": null } })).await;
            return released.step(step).map(|_| Next::Idle);
        }
        let cluster =
            self.clusters.set_finalizer(&cluster, CONTENTS_FINALIZER, false).await.step(&step)?;
        self.clusters.set_finalizer(&cluster, ACCESS_FINALIZER, false).await.step(&step)?;
        Ok(Next::Idle)
    }

    async fn absent(&self, name: &str) -> Result<Next, Failure> {
        let key = Key::global(name);
        let has_rights = !self.cluster_roles.cache.is_absent(&Key::global(&roles::role_name(name)))
            || !self.cluster_bindings.cache.is_absent(&Key::global(&roles::role_name(name)))
            || !self.cluster_bindings.cache.is_absent(&roles::rejoin_key(name))
            || !self.duty_bindings.cache.in_namespace(name).is_empty();
        let is_gone = has_rights
            && names::check_cluster_name(name).is_ok()
            && self
                .clusters
                .objects()
                .get(&key)
                .await
                .step(format_args!("read cluster {name}"))?
                .is_none();
        if is_gone {
            let saw_it_go = lock(&self.vanished).contains(name);
            if !saw_it_go {
                self.withdraw(name, false).await?;
            } else if !self.clear(name, Removal::default()).await?.is_empty() {
                return Ok(Next::After(LOOK_AGAIN_SOON));
            }
        }
        lock(&self.vanished).remove(name);
        Ok(Next::Idle)
    }

    /// Takes the next step of emptying the cluster's namespace and withdrawing its rights.
    async fn clear(&self, name: &str, removal: Removal) -> Result<Remaining, Failure> {
        self.withdraw(name, !removal.force).await?;
        let remaining = match self.namespaces.is_ours(name) {
            true => removal::advance(self.client, name, removal).await?,
            false => Remaining::default(),
        };
        if remaining.is_empty() {
            self.withdraw(name, false).await?;
        }
        Ok(remaining)
    }

    async fn withdraw(&self, name: &str, keep_work_rights: bool) -> Result<(), Failure> {
        self.remove_cluster_role(&Key::global(&roles::role_name(name))).await?;
        self.remove_cluster_role(&roles::rejoin_key(name)).await?;
        self.duty_bindings.remove(&Duty::Registration.binding_key(name)).await?;
        if !keep_work_rights {
            self.duty_bindings.remove(&Duty::Work.binding_key(name)).await?;
        }
        Ok(())
    }
}
